//! The live leases, by owner.

use std::sync::Arc;
use std::time::SystemTime;

use dashmap::DashMap;
use jangate_auth::Owner;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use tokio::sync::Semaphore;

use crate::accounts::Account;
use crate::cluster::HeldLease;
use crate::lease::LeaseHandle;

/// HTTP requests that one lease may have open, each of which can hold a whole frame.
const MAX_POSTS: usize = 32;

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) handle: LeaseHandle,
    pub(crate) profile: String,
    pub(crate) started: SystemTime,
    pub(crate) posts: Arc<Semaphore>,
    /// A digest of the id of the chat whose turn it runs.
    pub(crate) chat: Option<String>,
}

impl From<&Entry> for HeldLease {
    fn from(Entry { handle, profile, started, chat, .. }: &Entry) -> Self {
        let started_at =
            started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        Self { id: handle.id().into(), profile: profile.clone(), started_at, chat: chat.clone() }
    }
}

pub(crate) fn too_many_leases(limit: usize) -> Refusal {
    ErrorKind::QuotaExceeded
        .because(format!("you already hold {limit} leases, which is limits.leases_per_user"))
}

pub(crate) struct Registry {
    /// 0 is no limit.
    leases: DashMap<Owner, Vec<Entry>>,
}

/// A lease's place in the registry, freed when dropped.
pub(crate) struct Registration {
    registry: Arc<Registry>,
    account: Arc<Account>,
    pub(crate) handle: LeaseHandle,
}

impl Registry {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { leases: DashMap::new() })
    }

    pub(crate) fn register(
        self: &Arc<Self>,
        account: Arc<Account>,
        limit: usize,
        profile: &str,
        chat: Option<String>,
        handle: LeaseHandle,
    ) -> Result<Registration, Refusal> {
        let owner = &account.owner;
        let mut held = self.leases.entry(owner.clone()).or_default();
        if limit > 0 && held.len() >= limit {
            return Err(too_many_leases(limit));
        }
        let posts = Arc::new(Semaphore::new(MAX_POSTS));
        held.push(Entry {
            handle: handle.clone(),
            profile: profile.into(),
            started: SystemTime::now(),
            posts,
            chat,
        });
        Ok(Registration { registry: self.clone(), account, handle })
    }

    /// Leases are only ever looked up under their owner, so another user's cannot be found.
    pub(crate) fn find(&self, owner: &Owner, id: &str) -> Result<Entry, Refusal> {
        let held = self.leases.get(owner);
        let entry =
            held.as_ref().and_then(|held| held.iter().find(|entry| entry.handle.id() == id));
        entry.cloned().ok_or_else(Refusal::unknown_lease)
    }

    pub(crate) fn of(&self, owner: &Owner) -> Vec<Entry> {
        self.leases.get(owner).map(|held| held.clone()).unwrap_or_default()
    }

    pub(crate) fn all(&self) -> Vec<(Owner, Entry)> {
        let of_owner = |owner: &Owner, held: &[Entry]| {
            held.iter().map(|it| (owner.clone(), it.clone())).collect::<Vec<_>>()
        };
        self.leases.iter().flat_map(|held| of_owner(held.key(), held.value())).collect()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.leases.remove_if_mut(&self.account.owner, |_, held| {
            held.retain(|entry| entry.handle.id() != self.handle.id());
            held.is_empty()
        });
        self.account.share();
    }
}
