//! Keeping a thread for a run, which may wait for days with no lease and so with no lock.

use std::io;
use std::time::Duration;

use jangate_protocol::gateway::Owner;
use jangate_protocol::holds::Hold;
use tokio::task::spawn_blocking;

use super::Leases;
use crate::clock::since_epoch;

impl Leases {
    /// Keeps every turn, edit and deletion but this run's own turn out of the thread, for at most
    /// `time`. It renews the run's hold, and leaves another's unless that has expired.
    pub(crate) async fn hold_thread(
        &self,
        owner: &Owner,
        storage: &str,
        thread_id: &str,
        run_id: &str,
        time: Duration,
    ) -> io::Result<()> {
        let Some(users) = self.pool.setup().storages.get(storage).cloned() else {
            let why = format!("there is no storage {storage:?}");
            return Err(io::Error::new(io::ErrorKind::NotFound, why));
        };
        let expires_at = since_epoch().saturating_add(time).as_millis();
        let hold = Hold::new(run_id, expires_at.try_into().unwrap_or(u64::MAX));
        let (owner, thread_id) = (owner.clone(), thread_id.to_owned());
        spawn_blocking(move || users.place_hold(&owner, &thread_id, &hold)).await?
    }

    /// Ends that run's hold, or with `None` any run's.
    pub(crate) async fn release_thread(
        &self,
        owner: &Owner,
        storage: &str,
        thread_id: &str,
        run_id: Option<&str>,
    ) {
        let storages = &self.pool.setup().storages;
        // A reload may have renamed the storage. A run's id is unique, so all can be searched for it.
        let is_renamed = run_id.is_some() && !storages.contains_key(storage);
        let searched = storages.iter().filter(|(name, _)| is_renamed || *name == storage);
        let searched: Vec<_> = searched.map(|(_, users)| users.clone()).collect();
        let (owner, thread_id, run_id) =
            (owner.clone(), thread_id.to_owned(), run_id.map(String::from));
        let release = move || {
            for users in searched {
                if let Err(error) = users.remove_hold(&owner, &thread_id, run_id.as_deref()) {
                    tracing::error!(%error, "cannot remove a thread's hold; it lasts until it expires");
                }
            }
        };
        let _ = spawn_blocking(release).await;
    }
}
