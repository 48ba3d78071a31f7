//! Whether the pool could give a new client a child.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jangate_os::check_writable;
use tokio::time::timeout;

use super::{Pool, PoolStatus};

const DISK_WAIT: Duration = Duration::from_secs(5);
/// A probe that comes just after the start waits this long for the first child to answer.
const FIRST_START_WAIT: Duration = Duration::from_millis(800);

impl Pool {
    /// An error says why no profile can be leased.
    ///
    /// A pool that is only full passes: its leases still need their requests sent to this node.
    pub(crate) async fn check(&self) -> Result<(), String> {
        let storages = self.ready_storages().await;
        if storages.is_empty() {
            return Err("no runtime can start".into());
        }
        let (homes, lock) = (self.homes.clone(), self.checking_folders.clone());
        let check_folders = move || {
            let unusable =
                |key, error: io::Error| format!("{key} cannot be written: {}", error.kind());
            homes.check().map_err(|error| unusable("server.data_dir", error))?;
            let verdicts = storages.iter().map(|folder| check_writable(folder));
            let best = verdicts.reduce(Result::or).unwrap_or(Ok(()));
            best.map_err(|error| unusable("server.users_dir", error))
        };
        // Checks take turns, so that a hung disk blocks one thread, and not one for each probe.
        let checked = timeout(DISK_WAIT, async {
            let held = lock.lock_owned().await;
            tokio::task::spawn_blocking(move || (check_folders(), held).0).await
        });
        let checked = checked.await.ok().and_then(Result::ok);
        checked.unwrap_or_else(|| Err("the disk does not answer".into()))
    }

    /// The users' folder of each profile whose children start.
    async fn ready_storages(&self) -> Vec<Arc<Path>> {
        let has_verdict = |status: &PoolStatus| {
            status.profiles.iter().any(|it| it.failing || it.ready_storage.is_some())
        };
        let mut status = self.status.clone();
        let _ = timeout(FIRST_START_WAIT, status.wait_for(has_verdict)).await.map(drop);
        status.borrow().profiles.iter().filter_map(|it| it.ready_storage.clone()).collect()
    }
}
