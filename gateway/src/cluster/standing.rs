//! What a node may conclude from its own heartbeats. No I/O.

use std::time::{Duration, Instant};

pub(super) struct Standing {
    /// How long a heartbeat keeps the node a member.
    lapse: Duration,
    member: Option<Member>,
    /// Why the last heartbeat failed, or none has been sent.
    pub(super) failure: Option<String>,
}

struct Member {
    since: Instant,
    /// Since when its heartbeats have got through without a break.
    steady_since: Instant,
    /// When the last of them was sent.
    last_beat: Instant,
}

impl Standing {
    pub(super) fn new(lapse: Duration) -> Self {
        Self { lapse, member: None, failure: Some("Postgres has not answered yet".into()) }
    }

    /// Says whether the node has joined, or is back after a failure.
    pub(super) fn beat(&mut self, sent: Instant, answered: Instant, was_missing: bool) -> bool {
        let (was_steady, had_failed) = (self.is_steady(answered), self.failure.take().is_some());
        let earlier = self.member.take();
        self.member = Some(Member {
            since: earlier.as_ref().filter(|_| !was_missing).map_or(answered, |it| it.since),
            steady_since: earlier.filter(|_| was_steady).map_or(answered, |it| it.steady_since),
            last_beat: sent,
        });
        had_failed || was_missing
    }

    fn is_steady(&self, now: Instant) -> bool {
        let is_recent = |it: &Member| now.saturating_duration_since(it.last_beat) < self.lapse / 2;
        self.failure.is_none() && self.member.as_ref().is_some_and(is_recent)
    }

    /// Another node's silence means nothing while Postgres may have been the one that was away.
    pub(super) fn may_remove_others(&self, now: Instant) -> bool {
        let has_seen_a_lapse =
            |it: &Member| now.saturating_duration_since(it.steady_since) >= self.lapse;
        self.is_steady(now) && self.member.as_ref().is_some_and(has_seen_a_lapse)
    }

    /// Whether it is certain that no other node has removed this one between `time` and `now`.
    pub(super) fn has_been_member_since(&self, time: Instant, now: Instant) -> bool {
        let is_current = |it: &Member| now.saturating_duration_since(it.last_beat) < self.lapse;
        self.member.as_ref().is_some_and(|it| it.since <= time && is_current(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A node that has joined at second 0, and sent a heartbeat each second up to `last`.
    fn beating_until(last: u64) -> (Standing, impl Fn(u64) -> Instant) {
        let (start, mut standing) = (Instant::now(), Standing::new(Duration::from_secs(5)));
        let at = move |second| start + Duration::from_secs(second);
        for second in 0..=last {
            assert_eq!(standing.beat(at(second), at(second), second == 0), second == 0);
        }
        (standing, at)
    }

    #[test]
    fn only_a_node_that_has_been_steady_for_a_lapse_removes_others() {
        let (mut standing, at) = beating_until(4);
        assert_eq!([4, 5, 7].map(|it| standing.may_remove_others(at(it))), [false, true, false]);
        // Postgres hung, and then answered.
        standing.beat(at(5), at(8), false);
        standing.beat(at(8), at(8), false);
        assert!(!standing.may_remove_others(at(9)));

        let (mut standing, at) = beating_until(9);
        standing.failure = Some("refused".into());
        assert!(standing.beat(at(10), at(10), false) && !standing.may_remove_others(at(11)));
    }

    #[test]
    fn a_node_that_was_paused_is_in_doubt_until_it_finds_itself_still_listed() {
        let (mut standing, at) = beating_until(3);
        assert_eq!([7, 8].map(|it| standing.has_been_member_since(at(1), at(it))), [true, false]);
        standing.beat(at(20), at(20), false);
        assert!(standing.has_been_member_since(at(1), at(20)));
        assert!(standing.beat(at(40), at(41), true));
        assert_eq!(
            [40, 41].map(|it| standing.has_been_member_since(at(it), at(41))),
            [false, true]
        );
    }
}
