//! What is done in the background each second: storing usage, and forgetting what has expired.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::access::Access;
use crate::quota::Quota;
use crate::records::{FILE_NAME, RecordsError};
use crate::runs::Runs;

/// A crash loses at most this much usage.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Housekeeping {
    pub(super) access: Arc<Access>,
    pub(super) quota: Arc<Quota>,
    pub(super) runs: Arc<Runs>,
}

impl Housekeeping {
    pub(super) async fn run(self) {
        let mut was_failing = false;
        loop {
            sleep(INTERVAL).await;
            self.runs.forget_old_keys();
            let stored = self.store().await;
            if let (Err(error), false) = (&stored, was_failing) {
                let cause = format!("{FILE_NAME}: {error}");
                tracing::error!(cause, "cannot store usage; it is kept in memory meanwhile");
            }
            was_failing = stored.is_err();
        }
    }

    pub(super) async fn store(&self) -> Result<(), RecordsError> {
        self.quota.store().await.and(self.access.store().await)
    }
}

/// Gives freed memory back to the system each second, or less often if a large heap makes that slow.
pub(super) async fn release_memory() {
    loop {
        let started = Instant::now();
        jangate_os::release_free_memory();
        sleep((started.elapsed() * 200).clamp(INTERVAL, 10 * INTERVAL)).await;
    }
}
