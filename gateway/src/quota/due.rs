//! The users for whom a background task has work.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jangate_protocol::gateway::Owner;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct DueUsers {
    owners: Mutex<HashSet<Owner>>,
    pub(super) added: Notify,
}

impl DueUsers {
    fn owners(&self) -> MutexGuard<'_, HashSet<Owner>> {
        self.owners.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, owner: &Owner) {
        self.owners().insert(owner.clone());
        self.added.notify_one();
    }

    pub(super) fn contains(&self, owner: &Owner) -> bool {
        self.owners().contains(owner)
    }

    pub(super) fn take(&self) -> HashSet<Owner> {
        std::mem::take(&mut *self.owners())
    }
}
