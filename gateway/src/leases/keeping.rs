//! Which leases' children go on to another lease, and for how long they wait for it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use jangate_auth::{Grant, Identity};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Purpose;
use super::release::Release;
use crate::access::Access;
use crate::pool::{Child, KeepFor, KeptUse, Pool, PooledProfile};

/// Long enough for someone to click through their threads.
const THREAD_CHILD_KEPT: Duration = Duration::from_secs(30);

/// Where a child goes if it outlives its lease.
pub(super) struct Keeping {
    pool: Arc<Pool>,
    keep_for: KeepFor,
    /// The child is kept only while this is honoured.
    grant: Grant,
    /// Set once the client has asked for that.
    pub(super) asker: Option<oneshot::Sender<()>>,
    /// Set once the lease has ended, if the child can end its own work and stay.
    pub(super) release: Option<Release>,
}

impl Keeping {
    /// `None` if the child ends with its lease, whatever the client asks.
    pub(super) fn new(
        pool: &Arc<Pool>,
        purpose: &Purpose,
        caller: &Identity,
        profile: &Arc<PooledProfile>,
    ) -> Option<Box<Self>> {
        let (used_for, time) = match purpose {
            Purpose::Rpc if !profile.capabilities().release => return None,
            Purpose::Threads { .. } => (KeptUse::Threads, THREAD_CHILD_KEPT),
            Purpose::Rpc | Purpose::Run { .. } => {
                let time = profile.profile().keep_warm?;
                let scopes = caller.scopes.iter().cloned().collect();
                (KeptUse::Turns { scopes, actor: caller.acted_by().cloned() }, time)
            }
        };
        let (owner, profile) = (caller.owner.clone(), profile.clone());
        let keep_for = KeepFor { owner, profile, used_for, time };
        Some(Box::new(Self {
            pool: pool.clone(),
            keep_for,
            grant: Grant::of(caller),
            asker: None,
            release: None,
        }))
    }

    pub(super) fn begin_release(&mut self) {
        self.release = Some(Release::new(self.keep_for.profile.interrupt_grace()));
    }

    pub(super) fn is_due(&self) -> bool {
        self.asker.is_some() || self.release.as_ref().is_some_and(Release::is_done)
    }

    /// A child that an earlier lease of this kind has left.
    pub(super) fn take_kept(&self) -> Option<Child> {
        self.pool.take_kept(&self.keep_for)
    }

    pub(super) fn keep(self, child: Child, access: Arc<Access>, draining: CancellationToken) {
        let Self { pool, keep_for, grant, asker, .. } = self;
        let revoked = async move {
            let mut changes = access.grant_changes();
            while access.honour(&grant).is_ok() {
                changes.changed().await;
            }
        };
        pool.keep(child, keep_for, draining.run_until_cancelled_owned(revoked).map(drop).boxed());
        drop(asker);
    }
}
