//! What is done in the background each second: storing usage, and forgetting what has expired.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jangate_config::{Aliases, Config};
use jangate_store::{Error as StoreError, Store};
use tokio::time::sleep;

use crate::access::Access;
use crate::current_config::CurrentConfig;
use crate::quota::Quota;

/// A crash loses at most this much of the requests that are under way.
const INTERVAL: Duration = Duration::from_secs(1);
/// Between deletions of what has expired. A sweep also catches a run that was admitted under an old
/// name during a reload, and a move that failed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Housekeeping {
    pub(super) config: CurrentConfig,
    pub(super) store: Store,
    pub(super) access: Arc<Access>,
    pub(super) quota: Arc<Quota>,
}

impl Housekeeping {
    pub(super) async fn run(self) {
        let (mut was_failing, mut swept_at) = (false, Instant::now());
        loop {
            sleep(INTERVAL).await;
            let stored = self.store().await;
            if let (Err(error), false) = (&stored, was_failing) {
                let cause = error.to_string();
                tracing::error!(cause, "cannot store usage; it is kept in memory meanwhile");
            }
            was_failing = stored.is_err();
            if swept_at.elapsed() >= SWEEP_INTERVAL {
                follow_aliases(&self.store, &self.config.get()).await;
                // The store logs its own failures.
                let _ = (self.quota.forget_old_days().await, self.store.forget_names().await);
                let _ = self.access.forget_revoked_keys().await;
                swept_at = Instant::now();
            }
        }
    }

    /// The last writes before the gateway stops.
    pub(super) async fn finish(&self) -> Result<(), StoreError> {
        self.store().await.and(self.store.empty_log().await)
    }

    async fn store(&self) -> Result<(), StoreError> {
        self.quota.store().await.and(self.access.store().await)
    }
}

/// Moves what is stored of users whose issuer has `same_as` to the name that they now sign in under.
pub(super) async fn follow_aliases(store: &Store, config: &Config) {
    let issuers = &config.auth.issuers;
    if issuers.iter().any(|it| it.same_as.is_some()) {
        let aliases = Aliases::new(issuers);
        if let Err(error) = store.rename_issuers(|issuer| aliases.resolve(issuer)).await {
            tracing::error!(%error, "cannot move runs to the issuer that same_as names");
        }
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
