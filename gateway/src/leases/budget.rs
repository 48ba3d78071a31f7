//! The bound on what all leases together may hold.
//!
//! Frames that wait to be sent cannot be dropped, so leases stop reading once those fill their part.
//! What is kept for replay can, and the users who keep the most give way first.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use jangate_auth::Owner;

/// Any lease may queue this much, and keep as much for replay, so that none can stop the others.
const GUARANTEED_BYTES: usize = 64 * 1024;
/// Queues leave one such part of the budget to replay.
const REPLAY_PART: usize = 4;
/// One such part of the room is freed at a time, so that finding who gives way is rare.
const FREED_PART: usize = 8;
const NOT_ASKED: usize = usize::MAX;

#[derive(Debug)]
pub(crate) struct Budget {
    per_lease: AtomicUsize,
    total: AtomicUsize,
    /// What cannot be taken away: queues, and each lease's guaranteed replay.
    fixed: AtomicUsize,
    /// The rest of what is kept for replay.
    spare: AtomicUsize,
    keepers: Mutex<HashMap<Owner, Vec<Arc<Keeper>>>>,
}

/// A lease that keeps more than is guaranteed, or once did.
#[derive(Debug)]
struct Keeper {
    spare: AtomicUsize,
    /// The spare bytes that it has been asked to cut down to.
    asked: AtomicUsize,
    waker: AtomicWaker,
}

impl Budget {
    pub(crate) fn new(per_lease: usize, total: usize) -> Arc<Self> {
        let (fixed, spare, keepers) = Default::default();
        Arc::new(Self { per_lease: per_lease.into(), total: total.into(), fixed, spare, keepers })
    }

    pub(crate) fn set_limits(&self, per_lease: usize, total: usize) {
        self.per_lease.store(per_lease, Relaxed);
        self.total.store(total, Relaxed);
        self.make_room();
    }

    pub(crate) fn used(&self) -> usize {
        self.fixed.load(Relaxed).wrapping_add(self.spare.load(Relaxed))
    }

    pub(crate) fn share(self: &Arc<Self>, owner: &Owner) -> Share {
        Share { budget: self.clone(), owner: owner.clone(), fixed: 0, keeper: None }
    }

    fn keepers(&self) -> MutexGuard<'_, HashMap<Owner, Vec<Arc<Keeper>>>> {
        self.keepers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Cuts the largest users down to one level, and within each of them the largest leases.
    fn make_room(&self) {
        let total = self.total.load(Relaxed);
        let room = total.saturating_sub(self.fixed.load(Relaxed)).max(total / REPLAY_PART);
        if self.spare.load(Relaxed) <= room {
            return;
        }
        let keepers = self.keepers();
        let holdings = |leases: &Vec<Arc<Keeper>>| -> Vec<usize> {
            leases.iter().map(|lease| lease.spare.load(Relaxed)).collect()
        };
        let by_user = keepers.values().map(|leases| holdings(leases).iter().sum()).collect();
        let user_level = level(by_user, room - room / FREED_PART);
        for leases in keepers.values() {
            let lease_level = level(holdings(leases), user_level);
            for lease in leases {
                // Counted as freed at once, or every frame would ask again until the lease has run.
                let freed = lease.spare.fetch_min(lease_level, Relaxed).saturating_sub(lease_level);
                if freed > 0 {
                    self.spare.fetch_sub(freed, Relaxed);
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

/// One holder's part of the budget, given back when dropped.
#[derive(Debug)]
pub(crate) struct Share {
    budget: Arc<Budget>,
    owner: Owner,
    fixed: usize,
    keeper: Option<Arc<Keeper>>,
}

impl Share {
    /// `kept` is what the holder can drop if it is asked to.
    pub(crate) fn set(&mut self, queued: usize, kept: usize) {
        let spare = kept.saturating_sub(GUARANTEED_BYTES);
        if spare > 0 && self.keeper.is_none() {
            let (spare, waker) = Default::default();
            let keeper = Arc::new(Keeper { spare, asked: NOT_ASKED.into(), waker });
            self.budget.keepers().entry(self.owner.clone()).or_default().push(keeper.clone());
            self.keeper = Some(keeper);
        }
        let fixed = queued + kept - spare;
        let was_fixed = std::mem::replace(&mut self.fixed, fixed);
        let was_spare = self.keeper.as_ref().map_or(0, |keeper| keeper.spare.swap(spare, Relaxed));
        for (total, was, is) in
            [(&self.budget.fixed, was_fixed, fixed), (&self.budget.spare, was_spare, spare)]
        {
            if is != was {
                total.fetch_add(is.wrapping_sub(was), Relaxed);
            }
        }
        if fixed > was_fixed || spare > was_spare {
            self.budget.make_room();
        }
    }

    /// What this holder may queue in each direction just now.
    pub(super) fn allowance(&self) -> usize {
        let Budget { per_lease, total, fixed, .. } = &*self.budget;
        let (per_lease, total) = (per_lease.load(Relaxed), total.load(Relaxed));
        let is_spent = fixed.load(Relaxed) >= total - total / REPLAY_PART;
        if is_spent { GUARANTEED_BYTES.min(per_lease) } else { per_lease }
    }

    /// What the holder has to cut its kept bytes down to, if it has been asked since the last call.
    /// Call it after each [`Self::set`], so that the holder is woken when it is asked.
    pub(super) fn take_request(&self, waker: &Waker) -> Option<usize> {
        let keeper = self.keeper.as_ref()?;
        keeper.waker.register(waker);
        let asked = keeper.asked.swap(NOT_ASKED, Relaxed);
        (asked != NOT_ASKED).then(|| asked + GUARANTEED_BYTES)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0, 0);
        let Some(keeper) = &self.keeper else { return };
        let mut keepers = self.budget.keepers();
        if let Some(leases) = keepers.get_mut(&self.owner) {
            leases.retain(|other| !Arc::ptr_eq(other, keeper));
            if leases.is_empty() {
                keepers.remove(&self.owner);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn share(budget: &Arc<Budget>, subject: &str) -> Share {
        budget.share(&Owner { issuer: "i".into(), tenant: None, subject: subject.into() })
    }

    fn asked(share: &Share) -> Option<usize> {
        share.take_request(Waker::noop())
    }

    #[test]
    fn full_queues_shrink_every_allowance_until_they_are_given_back() {
        let budget = Budget::new(MIB, 2 * MIB);
        let (mut a, mut b) = (share(&budget, "a"), share(&budget, "b"));
        a.set(MIB, 0);
        assert_eq!(b.allowance(), MIB);
        b.set(MIB / 2, 0);
        assert_eq!(b.allowance(), GUARANTEED_BYTES);
        drop(a);
        assert_eq!(b.allowance(), MIB);
    }

    #[test]
    fn the_user_who_keeps_the_most_gives_way_however_it_is_spread_over_leases() {
        let budget = Budget::new(MIB, 16 * MIB);
        let mut many = [(); 15].map(|()| share(&budget, "many"));
        many.iter_mut().for_each(|lease| lease.set(0, MIB));
        assert!(many.iter().all(|lease| asked(lease).is_none()));
        let mut one = share(&budget, "one");
        one.set(0, 3 * MIB);
        assert_eq!((asked(&one), one.allowance()), (None, MIB));
        for lease in &mut many {
            let limit = asked(lease).unwrap();
            assert!((MIB / 2..MIB).contains(&limit), "{limit}");
            lease.set(0, limit);
        }
        assert!(budget.used() <= 16 * MIB);
        drop((many, one));
        assert_eq!((budget.used(), budget.keepers().len()), (0, 0));
    }

    #[test]
    fn another_users_queues_take_room_from_replay_but_never_all_of_it() {
        let budget = Budget::new(16 * MIB, 16 * MIB);
        let [mut large, mut small, mut slow] = ["a", "b", "c"].map(|user| share(&budget, user));
        large.set(0, 10 * MIB);
        small.set(0, MIB);
        slow.set(16 * MIB, 0);
        assert!(asked(&large).is_some_and(|limit| limit < 3 * MIB));
        assert_eq!(asked(&small), None);
    }
}
