//! The users who have signed in. An operator names one by subject alone, and this
//! says whether that could be more than one person.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jangate_protocol::gateway::Owner;
use jangate_store::{Error as StoreError, Store};

const MAX_UNSTORED: usize = 100_000;
const MAX_REMEMBERED: usize = 10_000;

pub(super) struct KnownUsers {
    store: Store,
    users: Mutex<Users>,
}

#[derive(Default)]
struct Users {
    unstored: HashSet<Owner>,
    /// Some who are in the table, so that their next requests cost no write. No row is ever deleted.
    stored: HashSet<Owner>,
}

impl KnownUsers {
    pub(super) fn new(store: Store) -> Self {
        Self { store, users: Mutex::default() }
    }

    fn users(&self) -> MutexGuard<'_, Users> {
        self.users.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does not wait for the disk.
    pub(super) fn note(&self, owner: &Owner) {
        let Users { unstored, stored } = &mut *self.users();
        if unstored.len() < MAX_UNSTORED && !stored.contains(owner) && !unstored.contains(owner) {
            unstored.insert(owner.clone());
        }
    }

    pub(super) async fn store(&self) -> Result<(), StoreError> {
        let users = self.users().unstored.clone();
        if users.is_empty() {
            return Ok(());
        }
        self.store.add_users(users.iter().cloned().collect()).await?;
        let Users { unstored, stored } = &mut *self.users();
        unstored.retain(|user| !users.contains(user));
        if stored.len() + users.len() > MAX_REMEMBERED {
            stored.clear();
        }
        stored.extend(users.into_iter().take(MAX_REMEMBERED));
        Ok(())
    }

    /// A user may be listed more than once.
    pub(super) async fn with_subject(&self, subject: &str) -> Result<Vec<Owner>, StoreError> {
        // Memory is read first: a user leaves it only after they are in the table.
        let mut found: Vec<_> =
            self.users().unstored.iter().filter(|it| it.subject == subject).cloned().collect();
        found.extend(self.store.users_with_subject(subject).await?);
        Ok(found)
    }
}
