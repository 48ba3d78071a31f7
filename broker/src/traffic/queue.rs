//! Who is next under `max_concurrent`. No I/O.
//!
//! A free place goes to the waiting user who has the fewest running, and among those in turn. It needs
//! no bound of its own, since each request in it holds one of a child's connections.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

pub(super) struct Queue<User, Waiter> {
    /// 0 is no limit.
    limit: usize,
    running: HashMap<User, usize>,
    total: usize,
    /// The user who has waited longest for their turn comes first. No list is empty.
    waiting: VecDeque<(User, VecDeque<(u64, Waiter)>)>,
    last_ticket: u64,
}

impl<User, Waiter> Default for Queue<User, Waiter> {
    fn default() -> Self {
        Self {
            limit: 0,
            running: HashMap::new(),
            total: 0,
            waiting: VecDeque::new(),
            last_ticket: 0,
        }
    }
}

impl<User: Clone + Eq + Hash, Waiter> Queue<User, Waiter> {
    /// Returns the request's ticket. `limit` is the one now in force.
    pub(super) fn enter(&mut self, user: &User, waiter: Waiter, limit: usize) -> u64 {
        (self.limit, self.last_ticket) = (limit, self.last_ticket + 1);
        let request = (self.last_ticket, waiter);
        match self.waiting.iter_mut().find(|(it, _)| it == user) {
            Some((_, requests)) => requests.push_back(request),
            None => self.waiting.push_back((user.clone(), [request].into())),
        }
        self.last_ticket
    }

    /// Starts a request, if there is one and a place for it.
    pub(super) fn next(&mut self) -> Option<Waiter> {
        if (1..=self.total).contains(&self.limit) {
            return None;
        }
        let held = |index: &usize| self.running.get(&self.waiting[*index].0).copied();
        let (user, mut requests) =
            self.waiting.remove((0..self.waiting.len()).min_by_key(held)?)?;
        let (_, waiter) = requests.pop_front()?;
        if !requests.is_empty() {
            self.waiting.push_back((user.clone(), requests));
        }
        *self.running.entry(user).or_default() += 1;
        self.total += 1;
        Some(waiter)
    }

    /// For a request that has ended, or has given up waiting.
    pub(super) fn leave(&mut self, user: &User, ticket: u64) {
        if let Some(index) = self.waiting.iter().position(|(it, _)| it == user) {
            let requests = &mut self.waiting[index].1;
            if let Some(at) = requests.iter().position(|(it, _)| *it == ticket) {
                requests.remove(at);
                return self.waiting.retain(|(_, requests)| !requests.is_empty());
            }
            // They have just had their turn.
            let theirs = self.waiting.remove(index);
            self.waiting.extend(theirs);
        }
        self.total -= 1;
        match self.running.get_mut(user) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.running.remove(user)),
        }
    }

    /// How many run, and how many wait.
    pub(super) fn counts(&self) -> (usize, usize) {
        (self.total, self.waiting.iter().map(|(_, requests)| requests.len()).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_one_user_delays_another_by_one_request_at_most() {
        let mut queue = Queue::default();
        let flood: Vec<_> = (0..5).map(|n| queue.enter(&'a', ('a', n), 2)).collect();
        assert_eq!(
            [queue.next(), queue.next(), queue.next()],
            [Some(('a', 0)), Some(('a', 1)), None]
        );
        let (first, second) = (queue.enter(&'b', ('b', 0), 2), queue.enter(&'b', ('b', 1), 2));
        queue.leave(&'a', flood[0]);
        assert_eq!([queue.next(), queue.next()], [Some(('b', 0)), None]);
        queue.leave(&'a', flood[2]);
        queue.leave(&'a', flood[1]);
        assert_eq!((queue.next(), queue.counts()), (Some(('a', 3)), (2, 2)));
        [('b', second), ('b', first), ('a', flood[4]), ('a', flood[3])]
            .into_iter()
            .for_each(|(user, ticket)| queue.leave(&user, ticket));
        assert!(queue.counts() == (0, 0) && queue.running.is_empty() && queue.waiting.is_empty());
    }
}
