//! Decides when to start, give out and evict children. No I/O.
//!
//! Each version of a profile has a queue. Callers keep waiters plus leased children within the
//! pool's maximum, so a waiter can always be served: at worst by evicting another queue's spare.
//!
//! `P` is a version of a profile, which gives its name as `AsRef<str>`. `C` is a child, which ends
//! when it is dropped, and `W` is a client that waits for one.

mod queue;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::queue::Queue;

/// A waiter waits out a backoff of up to this long. During a longer one it is refused.
const LONGEST_AWAITED_BACKOFF: Duration = Duration::from_millis(400);
/// Starting a replacement at once would compete for cores and disk with the lease's first requests.
const REFILL_DELAY: Duration = Duration::from_millis(10);

#[derive(Debug, PartialEq)]
pub(super) enum Action<P, C, W> {
    Start {
        profile: Arc<P>,
        number: u64,
    },
    /// This child is starting for a version of a profile that nobody wants any more.
    CancelStart {
        number: u64,
    },
    Give(W, C),
    /// The waiter's runtime does not start.
    Refuse(W),
}

pub(super) struct Counts {
    pub(super) spares: usize,
    pub(super) starting: usize,
    pub(super) waiters: usize,
    pub(super) is_failing: bool,
    pub(super) is_ready: bool,
}

pub(super) struct Scheduler<P, C, W> {
    queues: Vec<Queue<P, C, W>>,
    to_refuse: Vec<W>,
    to_cancel: Vec<u64>,
    /// Children that were evicted or cancelled, and have not been reaped yet.
    leaving: Vec<u64>,
    warm: usize,
    max: usize,
    /// Children that have been started and not reaped.
    live: usize,
    last_number: u64,
    is_closed: bool,
}

impl<P: AsRef<str>, C, W> Scheduler<P, C, W> {
    pub(super) fn new() -> Self {
        Self {
            queues: Vec::new(),
            to_refuse: Vec::new(),
            to_cancel: Vec::new(),
            leaving: Vec::new(),
            warm: 0,
            max: 0,
            live: 0,
            last_number: 0,
            is_closed: false,
        }
    }

    /// Makes `profiles` the current ones. Earlier versions lose their spares, but their waiters are
    /// still served, so that reloads in quick succession cannot starve a client.
    pub(super) fn configure(
        &mut self,
        profiles: impl Iterator<Item = Arc<P>>,
        warm: usize,
        max: usize,
    ) {
        (self.warm, self.max) = (warm, max);
        // Readiness changes only when a child starts or fails, and never by the reload itself.
        let was_ready = self.current().any(Queue::is_ready);
        let queue_for = |profile: Arc<P>| {
            let name: &str = (*profile).as_ref();
            let is_failing =
                self.current().any(|it| it.is_failing && (*it.profile).as_ref() == name);
            Queue { is_current: true, is_failing, is_proven: was_ready, ..Queue::new(profile) }
        };
        let mut queues: Vec<_> = profiles.map(queue_for).collect();
        queues.extend(self.queues.drain(..).map(|old| Queue { is_current: false, ..old }));
        self.queues = queues;
    }

    fn current(&self) -> impl Iterator<Item = &Queue<P, C, W>> {
        self.queues.iter().filter(|queue| queue.is_current)
    }

    pub(super) fn wait(&mut self, profile: Arc<P>, waiter: W) {
        if self.is_closed {
            return;
        }
        match self.queues.iter_mut().find(|queue| Arc::ptr_eq(&queue.profile, &profile)) {
            Some(queue) => queue.waiters.push_back(waiter),
            // The client was admitted just before a reload.
            None => self.queues.push(Queue { waiters: [waiter].into(), ..Queue::new(profile) }),
        }
    }

    pub(super) fn forget_waiters(&mut self, has_left: impl Fn(&W) -> bool) {
        for queue in &mut self.queues {
            queue.waiters.retain(|waiter| !has_left(waiter));
        }
    }

    /// A child whose start was cancelled is in no queue, and is dropped.
    pub(super) fn started(&mut self, number: u64, child: C) {
        let Some(queue) = end_start(&mut self.queues, number) else { return };
        (queue.is_failing, queue.is_proven) = (false, true);
        if !self.is_closed {
            queue.spares.push_back((number, child));
        }
    }

    pub(super) fn failed(&mut self, number: u64, now: Instant) {
        let Some(queue) = end_start(&mut self.queues, number) else { return };
        queue.is_failing = true;
        queue.back_off(now);
        self.to_refuse.extend(queue.waiters.drain(queue.waiters.len() - queue.unserved()..));
    }

    /// A child has been reaped, whether it failed to start, was a spare or was leased.
    pub(super) fn reaped(&mut self, number: u64, now: Instant) {
        self.live -= 1;
        self.leaving.retain(|leaving| *leaving != number);
        for queue in &mut self.queues {
            if let Some(position) = queue.spares.iter().position(|spare| spare.0 == number) {
                queue.spares.remove(position);
                queue.back_off(now);
            }
        }
    }

    /// Drops the spares and the waiters, and starts no more children.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        for queue in &mut self.queues {
            queue.spares.clear();
            queue.waiters.clear();
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_closed && self.live == 0
    }

    pub(super) fn children_and_max(&self) -> (usize, usize) {
        (self.live, self.max)
    }

    /// The state of each current profile.
    pub(super) fn queues(&self) -> impl Iterator<Item = (&P, Counts)> {
        self.current().map(|queue| {
            let counts = Counts {
                spares: queue.spares.len(),
                starting: queue.starting.len(),
                waiters: queue.waiters.len(),
                is_failing: queue.is_failing,
                is_ready: queue.is_ready(),
            };
            (&*queue.profile, counts)
        })
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.queues.iter().flat_map(|queue| [queue.retry_at, queue.refill_at]).flatten().min()
    }

    /// Call it until it returns `None`, after each event and at each deadline.
    pub(super) fn next_action(&mut self, now: Instant) -> Option<Action<P, C, W>> {
        if let Some(answer) = self.answer_a_waiter(now) {
            return Some(answer);
        }
        self.drop_unwanted_children();
        if let Some(number) = self.to_cancel.pop() {
            return Some(Action::CancelStart { number });
        }
        let unserved: usize = self.queues.iter().map(Queue::unserved).sum();
        self.evict_for(unserved);
        self.start_a_child(unserved)
    }

    fn answer_a_waiter(&mut self, now: Instant) -> Option<Action<P, C, W>> {
        for queue in &mut self.queues {
            queue.retry_at.take_if(|retry_at| *retry_at <= now);
            queue.refill_at.take_if(|refill_at| *refill_at <= now);
            if !queue.spares.is_empty()
                && let Some(waiter) = queue.waiters.pop_front()
            {
                (queue.backoff, queue.retry_at) = (Duration::ZERO, None);
                queue.refill_at.get_or_insert(now + REFILL_DELAY);
                return Some(Action::Give(waiter, queue.spares.pop_front()?.1));
            }
            let is_far_off = |retry_at| retry_at > now + LONGEST_AWAITED_BACKOFF;
            if queue.unserved() > 0 && queue.retry_at.is_some_and(is_far_off) {
                return queue.waiters.pop_back().map(Action::Refuse);
            }
        }
        self.to_refuse.pop().map(Action::Refuse)
    }

    /// Drops the children of replaced profiles, and those that were started for waiters who left.
    fn drop_unwanted_children(&mut self) {
        for queue in self.queues.extract_if(.., |it| !it.is_current && it.waiters.is_empty()) {
            self.leaving.extend(queue.spares.iter().map(|spare| spare.0));
            self.leaving.extend(&queue.starting);
            self.to_cancel.extend(&queue.starting);
        }
        for queue in self.queues.iter_mut().filter(|queue| queue.spares.len() > self.warm) {
            self.leaving.extend(queue.spares.drain(self.warm..).map(|(number, _)| number));
        }
    }

    fn evict_for(&mut self, unserved: usize) {
        while self.live + unserved > self.max + self.leaving.len()
            && let Some(fullest) = self.queues.iter_mut().max_by_key(|queue| queue.spares.len())
            && let Some((number, _)) = fullest.spares.pop_back()
        {
            self.leaving.push(number);
        }
    }

    /// Waiters come first, and then the queue that has the fewest children.
    fn start_a_child(&mut self, unserved: usize) -> Option<Action<P, C, W>> {
        if self.is_closed || self.live >= self.max {
            return None;
        }
        // Spares get only the room that waiters do not need.
        let has_room = self.live + unserved < self.max;
        // A failing queue wants one spare even if `warm` is 0. Its node is not ready and gets no
        // clients, so nothing else would find out that children start again.
        let spares_wanted = |queue: &Queue<P, C, W>| match has_room && queue.is_current {
            true => self.warm.max(queue.is_failing.into()),
            false => 0,
        };
        let queue = (self.queues.iter_mut())
            .filter(|it| it.may_start() && it.supply() < spares_wanted(it) + it.waiters.len())
            .min_by_key(|it| (it.unserved() == 0, it.supply()))?;
        self.live += 1;
        self.last_number += 1;
        queue.starting.push(self.last_number);
        Some(Action::Start { profile: queue.profile.clone(), number: self.last_number })
    }
}

/// Takes `number` off the list of starting children, and returns the queue that it was started for.
fn end_start<P, C, W>(queues: &mut [Queue<P, C, W>], number: u64) -> Option<&mut Queue<P, C, W>> {
    let queue = queues.iter_mut().find(|queue| queue.starting.contains(&number))?;
    queue.starting.retain(|starting| *starting != number);
    Some(queue)
}
