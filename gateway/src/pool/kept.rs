//! Children that have served a lease, and wait for another of the same owner.
//!
//! A kept child still has its owner's folders and its slot. It is in no lease, so it counts against
//! no limit of theirs, and it gives way to any client who finds the pool full.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::{BoxFuture, select};
use jangate_protocol::gateway::Owner;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::capacity::Slot;
use super::{Child, Pool, PooledProfile};
use crate::tasks;

/// For threads, and as many again for turns.
const MAX_KEPT: usize = 64;
/// At most a quarter of the pool is kept, which leaves room for spares.
const KEPT_PART: usize = 4;
/// A page that loads asks for its list of threads and for one thread at the same time.
const MAX_KEPT_ALIKE: usize = 2;
/// Long enough for an agent that was ended to have freed its memory.
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
pub(crate) enum KeptUse {
    /// Such a child has had its priority lowered for good, so it must never serve a turn.
    Threads,
    /// Its MCP servers may remember what they were asked, so it serves only callers with the same rights.
    Turns { scopes: BTreeSet<String>, actor: Option<Owner> },
}

/// Which leases a kept child may serve, and how long it waits for one.
pub(crate) struct KeepFor {
    pub(crate) owner: Owner,
    /// This very version, so that no child outlasts a reload.
    pub(crate) profile: Arc<PooledProfile>,
    pub(crate) used_for: KeptUse,
    pub(crate) time: Duration,
}

impl KeepFor {
    fn is_like(&self, other: &Self) -> bool {
        self.owner == other.owner
            && self.used_for == other.used_for
            && Arc::ptr_eq(&self.profile, &other.profile)
    }
}

pub(super) struct KeptChild {
    child: Child,
    keep_for: KeepFor,
    /// The task that ends the child if it is not taken.
    _ending: AbortOnDropHandle<()>,
}

impl KeptChild {
    fn is_for_threads(&self) -> bool {
        self.keep_for.used_for == KeptUse::Threads
    }

    fn holds_agent(&self) -> bool {
        !self.is_for_threads() && self.keep_for.profile.profile().acp().is_some()
    }
}

/// Takes the oldest child for threads, since one for turns costs far more to start again. With none,
/// it takes the oldest.
fn take_cheapest(kept: &mut VecDeque<KeptChild>) -> Option<KeptChild> {
    kept.remove(kept.iter().position(KeptChild::is_for_threads).unwrap_or(0))
}

impl Pool {
    /// Keeps a child that is at rest until its time is up or `unwanted` is ready. If there is no
    /// room for it, it ends now.
    pub(crate) fn keep(
        self: &Arc<Self>,
        child: Child,
        keep_for: KeepFor,
        unwanted: BoxFuture<'static, ()>,
    ) {
        // The checks are made under the lock, so that neither a reload nor a client who needs the
        // slot can miss this child.
        let mut kept = self.kept();
        let current = self.profile(&keep_for.profile.profile().name);
        if !current.is_some_and(|it| Arc::ptr_eq(&it, &keep_for.profile))
            || !self.slots.any_free()
            || kept.iter().filter(|it| it.keep_for.is_like(&keep_for)).count() >= MAX_KEPT_ALIKE
        {
            return;
        }
        let (pool, number, time) = (self.clone(), child.number, keep_for.time);
        let ending = tasks::spawn(async move {
            let in_the_way = std::pin::pin!(pool.until_memory_is_needed(number));
            let _ = timeout(time, select(unwanted, in_the_way)).await;
            pool.kept().retain(|it| it.child.number != number);
        });
        let added = KeptChild { child, keep_for, _ending: AbortOnDropHandle::new(ending) };
        let has_same_use = |it: &KeptChild| it.is_for_threads() == added.is_for_threads();
        if kept.iter().filter(|it| has_same_use(it)).count() >= MAX_KEPT {
            let oldest = kept.iter().position(has_same_use);
            kept.remove(oldest.unwrap_or(0));
        }
        if added.holds_agent() {
            tracing::info!(pid = added.child.pid, "an agent is kept for its user");
        }
        kept.push_back(added);
        if kept.len() > self.setup.borrow().max / KEPT_PART {
            take_cheapest(&mut kept);
        }
    }

    /// Agents are large. The oldest gives way once there is no room for another to reach its limit.
    async fn until_memory_is_needed(&self, number: u64) {
        loop {
            sleep(MEMORY_CHECK_INTERVAL).await;
            let (is_agent, needed) = {
                let kept = self.kept();
                let mut agents = kept.iter().filter(|it| it.holds_agent());
                let oldest = agents.clone().next().filter(|it| it.child.number == number);
                let needed = oldest.map(|it| it.keep_for.profile.profile().resources.memory as u64);
                (agents.any(|it| it.child.number == number), needed)
            };
            if !is_agent {
                std::future::pending::<()>().await;
            }
            if needed.is_some_and(|needed| jangate_os::free_memory() < needed) {
                return tracing::info!("ending an idle agent, since memory is short");
            }
        }
    }

    pub(crate) fn take_kept(&self, wanted: &KeepFor) -> Option<Child> {
        let mut kept = self.kept();
        kept.retain_mut(|it| !it.child.has_exited());
        // The newest, so that a second one which is seldom needed runs out of time.
        let newest = kept.iter().rposition(|it| it.keep_for.is_like(wanted))?;
        kept.remove(newest).map(|it| it.child)
    }

    /// Ends a kept child, and returns its slot. The scheduler still counts
    /// that child until it is reaped, so the pool stays within its maximum.
    pub(super) fn evict_kept(&self) -> Option<Slot> {
        take_cheapest(&mut self.kept())?.child.slot.take()
    }

    /// Oldest first.
    pub(super) fn kept(&self) -> MutexGuard<'_, VecDeque<KeptChild>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
