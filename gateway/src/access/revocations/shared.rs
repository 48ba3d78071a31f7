//! Keeping a node's revocations the same as those in Postgres. The newest change to each wins, so the
//! order in which nodes write does not matter.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard, PoisonError};

use jangate_store::{Error as StoreError, StoredRevocation};

use super::{Revocations, stored};
use crate::cluster::{ClusterEvent, News, SharedState};

impl Revocations {
    /// Catches up once, and then at each heartbeat.
    pub(crate) async fn follow_cluster(self: &Arc<Self>) {
        let (this, mut beats, mut read_to) = (self.clone(), self.last_change.subscribe(), 0);
        // The store logs its own failures, and the next heartbeat brings another try.
        let _ = self.catch_up(&mut read_to).await;
        crate::tasks::spawn(async move {
            while beats.changed().await.is_ok() {
                let _ = this.catch_up(&mut read_to).await;
            }
        });
    }

    /// `read_to` is the number of the last change that has been read.
    async fn catch_up(&self, read_to: &mut u64) -> Result<(), StoreError> {
        let last = *self.last_change.borrow();
        if self.needs_comparing.swap(false, Relaxed) {
            self.compare().await.inspect_err(|_| self.needs_comparing.store(true, Relaxed))?;
        } else if last > *read_to {
            self.merge(stored::read(self.store.revocations_since(*read_to).await?)?);
        }
        *read_to = last;
        let unstored = self.unstored().clone();
        if !unstored.is_empty() {
            let count = unstored.len();
            self.store.add_revocations(unstored).await?;
            self.unstored().drain(..count);
        }
        Ok(())
    }

    pub(super) fn unstored(&self) -> MutexGuard<'_, Vec<StoredRevocation>> {
        self.unstored.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads all that the store has, and gives it what it lacks.
    async fn compare(&self) -> Result<(), StoreError> {
        let stored: HashSet<_> =
            stored::read(self.store.revocations().await?)?.into_iter().collect();
        self.merge(stored.iter().cloned());
        self.are_known.store(true, Relaxed);
        let all = self.table.borrow().all();
        let missing: Vec<_> =
            all.iter().filter(|it| !stored.contains(it)).map(stored::write).collect();
        if missing.is_empty() { Ok(()) } else { self.store.add_revocations(missing).await }
    }
}

impl SharedState for Revocations {
    fn on_event(&self, event: ClusterEvent<'_>) {
        match event {
            ClusterEvent::News(News::Revocation(change)) => {
                self.merge(stored::read(vec![change.clone()]).unwrap_or_default());
                self.unstored().push(change.clone());
            }
            ClusterEvent::Joined => self.needs_comparing.store(true, Relaxed),
            ClusterEvent::Beat { last_revocation } => {
                _ = self.last_change.send_replace(last_revocation)
            }
            ClusterEvent::News(_) | ClusterEvent::NodeLost | ClusterEvent::Disconnected => {}
        }
    }
}
