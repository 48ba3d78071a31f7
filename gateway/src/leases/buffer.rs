//! `limits.total_buffer`: the bound on what leases, runs and chats together hold in memory.
//!
//! Frames that wait to be sent cannot be dropped, so leases stop reading once those fill their part.
//! Frames that are kept for replay can be, and the users who keep the most lose theirs first.
//! Posts and runs' output can neither wait nor be dropped, so they are refused when there is no room.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use dashmap::DashMap;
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
    /// What cannot be taken away: queues, reservations, and each lease's guaranteed replay.
    fixed: AtomicUsize,
    /// The part of `fixed` that is in [`Reservation`]s: in all, and for each user who has one.
    reserved: AtomicUsize,
    reserved_by: DashMap<Owner, Arc<AtomicUsize>>,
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
        let (fixed, reserved, reserved_by, droppable, holders) = Default::default();
        Arc::new(Self {
            per_lease: per_lease.into(),
            total: total.into(),
            fixed,
            reserved,
            reserved_by,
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

    pub(crate) fn reserve(self: &Arc<Self>, owner: &Owner) -> Reservation {
        let users_total = self.reserved_by.entry(owner.clone()).or_default().clone();
        Reservation { limit: self.clone(), owner: owner.clone(), users_total, bytes: 0 }
    }

    fn holders(&self) -> MutexGuard<'_, HashMap<Owner, Vec<Arc<ReplayHolder>>>> {
        self.holders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Cuts the largest users down to one level, and within each of them the largest leases.
    fn make_room(&self) {
        let total = self.total.load(Relaxed);
        let least = (total / REPLAY_PART).saturating_sub(self.reserved.load(Relaxed));
        let room = total.saturating_sub(self.fixed.load(Relaxed)).max(least);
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

/// Memory that a post or a run holds, counted until this is dropped.
///
/// A user's reservations together may not outgrow the room that is still free. So one user gets half
/// of the buffer at most, and whoever holds the most is the first to be refused.
#[derive(Debug)]
pub(crate) struct Reservation {
    limit: Arc<BufferLimit>,
    owner: Owner,
    users_total: Arc<AtomicUsize>,
    bytes: usize,
}

impl Reservation {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The most that it could hold if nothing else were buffered.
    pub(crate) fn max_bytes(&self) -> usize {
        (self.limit.total.load(Relaxed) / 2).max(GUARANTEED_BYTES)
    }

    /// Counts memory that is already in use, whether or not there is room for it.
    pub(crate) fn set(&mut self, bytes: usize) {
        let has_grown = bytes > self.bytes;
        self.count(bytes);
        if has_grown {
            self.limit.make_room();
        }
    }

    /// False, with nothing changed, if there is no room.
    pub(crate) fn grow_to(&mut self, bytes: usize) -> bool {
        let before = self.bytes;
        if bytes <= before {
            return true;
        }
        // Counted before the check, so that two posts cannot both be given the same room.
        self.count(bytes);
        let fits = self.fits();
        if fits {
            self.limit.make_room()
        } else {
            self.count(before)
        }
        fits
    }

    pub(crate) fn fits(&self) -> bool {
        self.bytes <= GUARANTEED_BYTES || self.users_total.load(Relaxed) <= self.free_bytes()
    }

    /// Its user has taken half of what they may, and should give up whatever they can do without.
    pub(crate) fn is_short_of_room(&self) -> bool {
        self.users_total.load(Relaxed) > GUARANTEED_BYTES.max(self.free_bytes() / 2)
    }

    fn free_bytes(&self) -> usize {
        self.limit.total.load(Relaxed).saturating_sub(self.limit.fixed.load(Relaxed))
    }

    fn count(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        for total in [&self.limit.fixed, &self.limit.reserved, &*self.users_total] {
            total.fetch_add(change, Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.count(0);
        // Let go first, or two reservations that end together could each leave the entry to the other.
        drop(std::mem::take(&mut self.users_total));
        self.limit.reserved_by.remove_if(&self.owner, |_, total| Arc::strong_count(total) == 1);
    }
}

#[cfg(test)]
impl Reservation {
    pub(crate) fn of_buffer(total: usize) -> Self {
        let owner = Owner { issuer: "i".into(), tenant: None, subject: "s".into() };
        BufferLimit::new(total, total).reserve(&owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn user(subject: &str) -> Owner {
        Owner { issuer: "i".into(), tenant: None, subject: subject.into() }
    }

    fn track(limit: &Arc<BufferLimit>, subject: &str) -> BufferUse {
        limit.track(&user(subject))
    }

    #[test]
    fn each_user_can_reserve_half_of_what_the_others_leave() {
        let limit = BufferLimit::new(MIB, 16 * MIB);
        let [mut first, mut second, mut other] = ["a", "a", "b"].map(|it| limit.reserve(&user(it)));
        assert!(!first.grow_to(9 * MIB) && first.grow_to(8 * MIB));
        assert!(!second.grow_to(MIB) && second.grow_to(GUARANTEED_BYTES));
        assert!(!other.grow_to(4 * MIB) && other.grow_to(2 * MIB));
        assert!(!first.fits() && other.fits());
        assert!(first.is_short_of_room() && !other.is_short_of_room());
        assert_eq!(limit.used(), 10 * MIB + GUARANTEED_BYTES);
        drop((first, second, other));
        assert_eq!((limit.used(), limit.reserved_by.len()), (0, 0));
    }

    #[test]
    fn a_reservation_takes_its_room_from_replay() {
        let limit = BufferLimit::new(MIB, 16 * MIB);
        let mut lease = track(&limit, "a");
        lease.set(0, 15 * MIB);
        let mut post = limit.reserve(&user("b"));
        assert!(post.grow_to(7 * MIB));
        assert!(asked(&lease).is_some_and(|bytes| bytes <= 9 * MIB));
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
