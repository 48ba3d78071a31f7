//! Decides when to start, hand out and evict children. No I/O.
//!
//! Each profile has a shelf. Callers keep waiters plus leased children within the pool's maximum,
//! so a waiter can always be served: at worst by evicting another shelf's spare.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::PoolStatus;

const MAX_STARTING: usize = 64;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// A waiter sits out a backoff this short, and is refused rather than wait out a longer one.
const BEARABLE_BACKOFF: Duration = Duration::from_millis(400);
/// Starting a child competes for cores and disk with the first requests of the lease that it replaces.
const REFILL_DELAY: Duration = Duration::from_millis(10);

#[derive(Debug, PartialEq)]
pub(super) enum Action<C, W> {
    Start {
        shelf: usize,
        number: u64,
    },
    Hand(W, C),
    /// The waiter's runtime does not start.
    Refuse(W),
}

struct Shelf<C, W> {
    spares: VecDeque<(u64, C)>,
    waiters: VecDeque<W>,
    starting: usize,
    /// The last child failed to start.
    failing: bool,
    has_started: bool,
    /// Zero while children start well. It is reset when one is leased, not when one is warm,
    /// because some die just after they have answered.
    backoff: Duration,
    retry_at: Option<Instant>,
    /// Until then, leased spares are replaced only if none is left.
    refill_at: Option<Instant>,
}

impl<C, W> Shelf<C, W> {
    /// Waiters for whom no child is starting.
    fn unserved(&self) -> usize {
        self.waiters.len().saturating_sub(self.starting)
    }

    fn back_off(&mut self, now: Instant) {
        if self.retry_at.is_none() {
            self.backoff = (2 * self.backoff).clamp(FIRST_BACKOFF, MAX_BACKOFF);
            self.retry_at = Some(now + self.backoff);
        }
    }

    fn may_start(&self) -> bool {
        let at_once = if self.backoff.is_zero() { MAX_STARTING } else { 1 };
        let holds_off = self.refill_at.is_some() && !self.spares.is_empty();
        self.retry_at.is_none() && !holds_off && self.starting < at_once
    }
}

pub(super) struct Ledger<C, W> {
    shelves: Vec<Shelf<C, W>>,
    refused: Vec<W>,
    /// Spares that were dropped to make room, and have not gone yet.
    evicted: Vec<u64>,
    warm: usize,
    max: usize,
    live: usize,
    started: u64,
    closed: bool,
}

impl<C, W> Ledger<C, W> {
    pub(super) fn new(shelves: usize, warm: usize, max: usize) -> Self {
        let shelf = |_| Shelf {
            spares: VecDeque::new(),
            waiters: VecDeque::new(),
            starting: 0,
            failing: false,
            has_started: false,
            backoff: Duration::ZERO,
            retry_at: None,
            refill_at: None,
        };
        let shelves = (0..shelves).map(shelf).collect();
        let (refused, evicted) = (Vec::new(), Vec::new());
        Self { shelves, refused, evicted, warm, max, live: 0, started: 0, closed: false }
    }

    pub(super) fn wait(&mut self, shelf: usize, waiter: W) {
        if !self.closed {
            self.shelves[shelf].waiters.push_back(waiter);
        }
    }

    pub(super) fn forget_waiters(&mut self, has_left: impl Fn(&W) -> bool) {
        for shelf in &mut self.shelves {
            shelf.waiters.retain(|waiter| !has_left(waiter));
        }
    }

    pub(super) fn started(&mut self, shelf: usize, number: u64, child: C) {
        self.shelves[shelf].starting -= 1;
        (self.shelves[shelf].failing, self.shelves[shelf].has_started) = (false, true);
        if !self.closed {
            self.shelves[shelf].spares.push_back((number, child));
        }
    }

    pub(super) fn failed(&mut self, shelf: usize, now: Instant) {
        let shelf = &mut self.shelves[shelf];
        shelf.starting -= 1;
        shelf.failing = true;
        shelf.back_off(now);
        self.refused.extend(shelf.waiters.drain(shelf.waiters.len() - shelf.unserved()..));
    }

    /// A child has been reaped, whether it failed to start, was a spare or was leased.
    pub(super) fn gone(&mut self, number: u64, now: Instant) {
        self.live -= 1;
        self.evicted.retain(|evicted| *evicted != number);
        for shelf in &mut self.shelves {
            if let Some(position) = shelf.spares.iter().position(|spare| spare.0 == number) {
                shelf.spares.remove(position);
                shelf.back_off(now);
            }
        }
    }

    /// Drops the spares and the waiters, and starts no more children.
    pub(super) fn close(&mut self) {
        self.closed = true;
        for shelf in &mut self.shelves {
            shelf.spares.clear();
            shelf.waiters.clear();
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(super) fn is_finished(&self) -> bool {
        self.closed && self.live == 0
    }

    pub(super) fn report(&self, status: &mut PoolStatus) {
        status.children = self.live;
        for (profile, shelf) in status.profiles.iter_mut().zip(&self.shelves) {
            (profile.warm, profile.starting) = (shelf.spares.len(), shelf.starting);
            profile.proven = shelf.has_started;
            (profile.waiting, profile.failing) = (shelf.waiters.len(), shelf.failing);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.shelves.iter().flat_map(|shelf| [shelf.retry_at, shelf.refill_at]).flatten().min()
    }

    pub(super) fn next_action(&mut self, now: Instant) -> Option<Action<C, W>> {
        for shelf in &mut self.shelves {
            shelf.retry_at.take_if(|retry_at| *retry_at <= now);
            shelf.refill_at.take_if(|refill_at| *refill_at <= now);
            if !shelf.spares.is_empty()
                && let Some(waiter) = shelf.waiters.pop_front()
            {
                (shelf.backoff, shelf.retry_at) = (Duration::ZERO, None);
                shelf.refill_at.get_or_insert(now + REFILL_DELAY);
                return Some(Action::Hand(waiter, shelf.spares.pop_front()?.1));
            }
            if shelf.unserved() > 0 && shelf.retry_at.is_some_and(|at| at > now + BEARABLE_BACKOFF)
            {
                return shelf.waiters.pop_back().map(Action::Refuse);
            }
        }
        // Children that were started for waiters who then left.
        for shelf in self.shelves.iter_mut().filter(|shelf| shelf.spares.len() > self.warm) {
            self.evicted.extend(shelf.spares.drain(self.warm..).map(|(number, _)| number));
        }
        if let Some(waiter) = self.refused.pop() {
            return Some(Action::Refuse(waiter));
        }
        let unserved: usize = self.shelves.iter().map(Shelf::unserved).sum();
        self.evict_for(unserved);
        if self.closed || self.live >= self.max {
            return None;
        }
        // Spares get only the room that waiters do not need.
        let has_room = self.live + unserved < self.max;
        // A failing shelf keeps trying even with no spares wanted: an unready node gets no clients.
        let warm =
            |shelf: &Shelf<C, W>| if has_room { self.warm.max(shelf.failing.into()) } else { 0 };
        let startable = self.shelves.iter_mut().enumerate().filter(|(_, it)| it.may_start());
        let (index, shelf) = startable
            .filter(|(_, it)| it.spares.len() + it.starting < warm(it) + it.waiters.len())
            .min_by_key(|(_, it)| (it.unserved() == 0, it.spares.len() + it.starting))?;
        shelf.starting += 1;
        self.live += 1;
        self.started += 1;
        Some(Action::Start { shelf: index, number: self.started })
    }

    fn evict_for(&mut self, unserved: usize) {
        while self.live + unserved > self.max + self.evicted.len()
            && let Some(fullest) = self.shelves.iter_mut().max_by_key(|shelf| shelf.spares.len())
            && let Some((number, _)) = fullest.spares.pop_back()
        {
            self.evicted.push(number);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type TestLedger = Ledger<u64, &'static str>;

    fn actions(ledger: &mut TestLedger, now: Instant) -> Vec<Action<u64, &'static str>> {
        std::iter::from_fn(|| ledger.next_action(now)).collect()
    }

    fn start(shelf: usize, number: u64) -> Action<u64, &'static str> {
        Action::Start { shelf, number }
    }

    #[test]
    fn a_leased_spare_is_replaced_only_within_the_maximum() {
        let (mut ledger, now) = (TestLedger::new(1, 1, 2), Instant::now());
        assert_eq!(actions(&mut ledger, now), [start(0, 1)]);
        ledger.started(0, 1, 1);
        ledger.wait(0, "a");
        assert_eq!(actions(&mut ledger, now), [Action::Hand("a", 1), start(0, 2)]);
        ledger.wait(0, "b");
        ledger.started(0, 2, 2);
        assert_eq!(actions(&mut ledger, now), [Action::Hand("b", 2)]);
        ledger.gone(1, now);
        assert_eq!(actions(&mut ledger, now), [start(0, 3)]);
    }

    #[test]
    fn a_spare_is_replaced_after_a_moment_and_the_last_one_at_once() {
        let (mut ledger, now) = (TestLedger::new(1, 2, 8), Instant::now());
        assert_eq!(actions(&mut ledger, now), [start(0, 1), start(0, 2)]);
        ledger.started(0, 1, 1);
        ledger.started(0, 2, 2);
        ledger.wait(0, "a");
        assert_eq!(actions(&mut ledger, now), [Action::Hand("a", 1)]);
        let later = ledger.deadline().unwrap();
        assert_eq!(actions(&mut ledger, later), [start(0, 3)]);
        assert_eq!(ledger.deadline(), None);
        ledger.wait(0, "b");
        assert_eq!(actions(&mut ledger, later), [Action::Hand("b", 2), start(0, 4)]);
    }

    #[test]
    fn a_child_started_for_a_waiter_who_left_is_not_kept() {
        let (mut ledger, now) = (TestLedger::new(1, 0, 2), Instant::now());
        ledger.wait(0, "a");
        assert_eq!(actions(&mut ledger, now), [start(0, 1)]);
        ledger.forget_waiters(|_| true);
        ledger.started(0, 1, 1);
        assert_eq!((actions(&mut ledger, now), ledger.evicted), (vec![], vec![1]));
    }

    #[test]
    fn another_profiles_spare_makes_room_for_a_waiter() {
        let (mut ledger, now) = (TestLedger::new(2, 1, 1), Instant::now());
        assert_eq!(actions(&mut ledger, now), [start(0, 1)]);
        ledger.started(0, 1, 1);
        ledger.wait(1, "a");
        assert_eq!(actions(&mut ledger, now), []);
        assert_eq!(ledger.evicted, [1]);
        ledger.gone(1, now);
        assert_eq!(actions(&mut ledger, now), [start(1, 2)]);
    }

    #[test]
    fn failures_double_the_wait_up_to_a_cap_and_refuse_waiters_meanwhile() {
        let (mut ledger, mut now) = (TestLedger::new(1, 1, 8), Instant::now());
        let mut waits = Vec::new();
        for number in 1..=9 {
            assert_eq!(actions(&mut ledger, now), [start(0, number)]);
            ledger.wait(0, "early");
            ledger.failed(0, now);
            ledger.gone(number, now);
            assert_eq!(actions(&mut ledger, now), [Action::Refuse("early")]);
            let wait = ledger.deadline().unwrap() - now;
            if wait > BEARABLE_BACKOFF {
                ledger.wait(0, "late");
                assert_eq!(actions(&mut ledger, now), [Action::Refuse("late")]);
            }
            waits.push(wait.as_millis());
            now += wait;
        }
        assert_eq!(waits, [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]);
    }
}
