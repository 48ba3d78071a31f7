//! The live leases on this node, by id.

use std::sync::Arc;
use std::time::SystemTime;

use dashmap::DashMap;
use jangate_config::Profile;
use jangate_protocol::gateway::Owner;
use tokio::sync::Semaphore;

use super::LeaseHandle;
use super::room::UsersRoom;

/// How many HTTP requests one lease may have open. Each can hold a whole frame in memory.
const MAX_POSTS: usize = 32;

pub(crate) struct LiveLease {
    pub(crate) handle: LeaseHandle,
    pub(crate) owner: Owner,
    /// As it was at admission.
    pub(crate) profile: Arc<Profile>,
    pub(crate) started: SystemTime,
    pub(crate) posts: Semaphore,
}

#[derive(Clone, Default)]
pub(super) struct Registry(Arc<DashMap<String, Arc<LiveLease>>>);

/// Keeps a lease listed, and counted against its owner, until it is dropped.
pub(super) struct Registration {
    registry: Registry,
    handle: LeaseHandle,
    _room: UsersRoom,
}

impl Registry {
    pub(super) fn register(
        &self,
        handle: LeaseHandle,
        owner: Owner,
        profile: Arc<Profile>,
        room: UsersRoom,
    ) -> Registration {
        let (started, posts) = (SystemTime::now(), Semaphore::new(MAX_POSTS));
        let lease = LiveLease { handle: handle.clone(), owner, profile, started, posts };
        self.0.insert(handle.id().into(), Arc::new(lease));
        Registration { registry: self.clone(), handle, _room: room }
    }

    /// Another user's lease looks the same as one that does not exist.
    pub(super) fn find(&self, owner: &Owner, id: &str) -> Option<Arc<LiveLease>> {
        self.0.get(id).filter(|lease| lease.owner == *owner).map(|lease| lease.clone())
    }

    pub(super) fn has_owner(&self, owner: &Owner) -> bool {
        self.0.iter().any(|lease| lease.owner == *owner)
    }

    pub(super) fn all(&self) -> Vec<Arc<LiveLease>> {
        self.0.iter().map(|lease| lease.clone()).collect()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.0.remove(self.handle.id());
    }
}
