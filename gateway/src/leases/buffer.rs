//! `limits.total_buffer`: the bound on the frames that all leases together hold in memory.
//!
//! Frames that wait to be sent cannot be dropped, so leases stop reading once those fill their part.
//! Frames that are kept for replay can be, and the users who keep the most lose theirs first.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use jangate_protocol::gateway::Owner;

/// Any lease may queue this much, and keep as much for replay, so that none can stop the others.
const GUARANTEED_BYTES: usize = 64 * 1024;
/// Queues always leave a quarter of the total to replay.
const REPLAY_PART: usize = 4;
/// An eighth of the room for replay is freed at a time, so that making room is seldom needed.
const FREED_PART: usize = 8;
const NOT_ASKED: usize = usize::MAX;

#[derive(Debug)]
pub(crate) struct BufferLimit {
    per_lease: AtomicUsize,
    total: AtomicUsize,
    /// What cannot be taken away: queues, and each lease's guaranteed replay.
    fixed: AtomicUsize,
    /// The rest of what is kept for replay.
    droppable: AtomicUsize,
    holders: Mutex<HashMap<Owner, Vec<Arc<ReplayHolder>>>>,
}

/// A lease that keeps more than is guaranteed, or once did.
#[derive(Debug)]
struct ReplayHolder {
    droppable: AtomicUsize,
    /// The droppable bytes that it has been asked to cut down to.
    asked: AtomicUsize,
    waker: AtomicWaker,
}

impl BufferLimit {
    pub(crate) fn new(per_lease: usize, total: usize) -> Arc<Self> {
        let (fixed, droppable, holders) = Default::default();
        Arc::new(Self {
            per_lease: per_lease.into(),
            total: total.into(),
            fixed,
            droppable,
            holders,
        })
    }

    pub(crate) fn set_limits(&self, per_lease: usize, total: usize) {
        self.per_lease.store(per_lease, Relaxed);
        self.total.store(total, Relaxed);
        self.make_room();
    }

    pub(crate) fn used(&self) -> usize {
        self.fixed.load(Relaxed).wrapping_add(self.droppable.load(Relaxed))
    }

    pub(crate) fn track(self: &Arc<Self>, owner: &Owner) -> BufferUse {
        BufferUse { limit: self.clone(), owner: owner.clone(), fixed: 0, holder: None }
    }

    fn holders(&self) -> MutexGuard<'_, HashMap<Owner, Vec<Arc<ReplayHolder>>>> {
        self.holders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Cuts the largest users down to one level, and within each of them the largest leases.
    fn make_room(&self) {
        let total = self.total.load(Relaxed);
        let room = total.saturating_sub(self.fixed.load(Relaxed)).max(total / REPLAY_PART);
        if self.droppable.load(Relaxed) <= room {
            return;
        }
        let holders = self.holders();
        let holdings = |leases: &Vec<Arc<ReplayHolder>>| -> Vec<usize> {
            leases.iter().map(|lease| lease.droppable.load(Relaxed)).collect()
        };
        let by_user = holders.values().map(|leases| holdings(leases).iter().sum()).collect();
        let user_level = level(by_user, room - room / FREED_PART);
        for leases in holders.values() {
            let lease_level = level(holdings(leases), user_level);
            for lease in leases {
                // Count it as freed now. Otherwise every frame would ask again until that lease has run.
                let freed =
                    lease.droppable.fetch_min(lease_level, Relaxed).saturating_sub(lease_level);
                if freed > 0 {
                    self.droppable.fetch_sub(freed, Relaxed);
                    lease.asked.fetch_min(lease_level, Relaxed);
                    lease.waker.wake();
                }
            }
        }
    }
}

/// The highest level such that `holdings`, each cut down to it, fit in `room`.
fn level(mut holdings: Vec<usize>, mut room: usize) -> usize {
    holdings.sort_unstable();
    for (index, held) in holdings.iter().enumerate() {
        let even_part = room / (holdings.len() - index);
        if *held > even_part {
            return even_part;
        }
        room -= held;
    }
    usize::MAX
}

/// What one lease counts against the limit, until this is dropped.
#[derive(Debug)]
pub(crate) struct BufferUse {
    limit: Arc<BufferLimit>,
    owner: Owner,
    fixed: usize,
    holder: Option<Arc<ReplayHolder>>,
}

impl BufferUse {
    /// `kept` is what the lease can drop if it is asked to.
    pub(crate) fn set(&mut self, queued: usize, kept: usize) {
        let droppable = kept.saturating_sub(GUARANTEED_BYTES);
        if droppable > 0 && self.holder.is_none() {
            let (droppable, waker) = Default::default();
            let holder = Arc::new(ReplayHolder { droppable, asked: NOT_ASKED.into(), waker });
            self.limit.holders().entry(self.owner.clone()).or_default().push(holder.clone());
            self.holder = Some(holder);
        }
        let fixed = queued + kept - droppable;
        let was_fixed = std::mem::replace(&mut self.fixed, fixed);
        let was_droppable =
            self.holder.as_ref().map_or(0, |holder| holder.droppable.swap(droppable, Relaxed));
        for (total, was, is) in [
            (&self.limit.fixed, was_fixed, fixed),
            (&self.limit.droppable, was_droppable, droppable),
        ] {
            if is != was {
                total.fetch_add(is.wrapping_sub(was), Relaxed);
            }
        }
        if fixed > was_fixed || droppable > was_droppable {
            self.limit.make_room();
        }
    }

    /// What the lease may queue in each direction just now.
    pub(super) fn queue_limit(&self) -> usize {
        let BufferLimit { per_lease, total, fixed, .. } = &*self.limit;
        let (per_lease, total) = (per_lease.load(Relaxed), total.load(Relaxed));
        let is_spent = fixed.load(Relaxed) >= total - total / REPLAY_PART;
        if is_spent { GUARANTEED_BYTES.min(per_lease) } else { per_lease }
    }

    /// What the lease has to cut its kept bytes down to, if it has been asked since the last call.
    /// Call it after each [`Self::set`], so that the lease is woken when it is asked.
    pub(super) fn take_cut(&self, waker: &Waker) -> Option<usize> {
        let holder = self.holder.as_ref()?;
        holder.waker.register(waker);
        let asked = holder.asked.swap(NOT_ASKED, Relaxed);
        (asked != NOT_ASKED).then(|| asked + GUARANTEED_BYTES)
    }
}

impl Drop for BufferUse {
    fn drop(&mut self) {
        self.set(0, 0);
        let Some(holder) = &self.holder else { return };
        let mut holders = self.limit.holders();
        if let Some(leases) = holders.get_mut(&self.owner) {
            leases.retain(|other| !Arc::ptr_eq(other, holder));
            if leases.is_empty() {
                holders.remove(&self.owner);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn track(limit: &Arc<BufferLimit>, subject: &str) -> BufferUse {
        limit.track(&Owner { issuer: "i".into(), tenant: None, subject: subject.into() })
    }

    fn asked(lease: &BufferUse) -> Option<usize> {
        lease.take_cut(Waker::noop())
    }

    #[test]
    fn full_queues_shrink_every_queue_limit_until_they_are_given_back() {
        let limit = BufferLimit::new(MIB, 2 * MIB);
        let (mut a, mut b) = (track(&limit, "a"), track(&limit, "b"));
        a.set(MIB, 0);
        assert_eq!(b.queue_limit(), MIB);
        b.set(MIB / 2, 0);
        assert_eq!(b.queue_limit(), GUARANTEED_BYTES);
        drop(a);
        assert_eq!(b.queue_limit(), MIB);
    }

    #[test]
    fn the_user_who_keeps_the_most_is_cut_down_however_it_is_spread_over_leases() {
        let limit = BufferLimit::new(MIB, 16 * MIB);
        let mut many = [(); 15].map(|()| track(&limit, "many"));
        many.iter_mut().for_each(|lease| lease.set(0, MIB));
        assert!(many.iter().all(|lease| asked(lease).is_none()));
        let mut one = track(&limit, "one");
        one.set(0, 3 * MIB);
        assert_eq!((asked(&one), one.queue_limit()), (None, MIB));
        for lease in &mut many {
            let cut = asked(lease).unwrap();
            assert!((MIB / 2..MIB).contains(&cut), "{cut}");
            lease.set(0, cut);
        }
        assert!(limit.used() <= 16 * MIB);
        drop((many, one));
        assert_eq!((limit.used(), limit.holders().len()), (0, 0));
    }

    #[test]
    fn another_users_queues_take_room_from_replay_but_never_all_of_it() {
        let limit = BufferLimit::new(16 * MIB, 16 * MIB);
        let [mut large, mut small, mut slow] = ["a", "b", "c"].map(|user| track(&limit, user));
        large.set(0, 10 * MIB);
        small.set(0, MIB);
        slow.set(16 * MIB, 0);
        assert!(asked(&large).is_some_and(|limit| limit < 3 * MIB));
        assert_eq!(asked(&small), None);
    }
}
