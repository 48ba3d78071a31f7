//! The live leases, by owner.

use std::sync::Arc;

use dashmap::DashMap;
use jangate_auth::Owner;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use uuid::Uuid;

pub(crate) struct Registry {
    /// 0 is no limit.
    leases_per_user: usize,
    leases: DashMap<Owner, Vec<Arc<str>>>,
}

/// A lease's place in the registry, freed when dropped.
pub(crate) struct Registration {
    registry: Arc<Registry>,
    owner: Owner,
    pub(crate) id: Arc<str>,
}

impl Registry {
    pub(crate) fn new(leases_per_user: usize) -> Arc<Self> {
        Arc::new(Self { leases_per_user, leases: DashMap::new() })
    }

    pub(crate) fn register(self: &Arc<Self>, owner: &Owner) -> Result<Registration, Refusal> {
        let limit = self.leases_per_user;
        let mut held = self.leases.entry(owner.clone()).or_default();
        if limit > 0 && held.len() >= limit {
            let why = format!("you already hold {limit} leases, which is limits.leases_per_user");
            return Err(ErrorKind::QuotaExceeded.because(why));
        }
        let id: Arc<str> = Uuid::new_v4().simple().to_string().into();
        held.push(id.clone());
        Ok(Registration { registry: self.clone(), owner: owner.clone(), id })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.leases.remove_if_mut(&self.owner, |_, held| {
            held.retain(|id| *id != self.id);
            held.is_empty()
        });
    }
}
