//! A limit of so many a minute, all of which may come at once. No I/O.

use std::time::{Duration, Instant};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Rate {
    /// When the whole allowance will be available again.
    full_at: Option<Instant>,
    /// The limit under which `full_at` was worked out.
    per_minute: u32,
}

impl Rate {
    pub(crate) const UNTOUCHED: Self = Self { full_at: None, per_minute: 0 };

    /// Takes `count` if there is room for one, so that no single large thing is refused for ever.
    /// A `per_minute` of 0 is no limit.
    pub(crate) fn take(&mut self, count: u32, per_minute: u32, now: Instant) -> bool {
        let Some(interval) = MINUTE.checked_div(per_minute) else { return true };
        // After a reload, what has been used comes back at the new rate.
        let before = std::mem::replace(&mut self.per_minute, per_minute);
        if let Some(at) = self.full_at.as_mut().filter(|_| before != per_minute) {
            let left = at.saturating_duration_since(now).saturating_mul(before) / per_minute;
            *at = now + left.min(MINUTE);
        }
        let from = self.full_at.map_or(now, |at| at.max(now));
        let has_room = from + interval <= now + MINUTE;
        if has_room {
            self.full_at = Some(from + (interval * count).min(MINUTE));
        }
        has_room
    }

    pub(crate) fn is_untouched(&self, now: Instant) -> bool {
        self.full_at.is_none_or(|at| at <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minutes_worth_comes_at_once_and_then_at_the_rate() {
        let (mut rate, start) = (Rate::UNTOUCHED, Instant::now());
        let mut taken = |seconds| {
            (0..99).filter(|_| rate.take(1, 6, start + Duration::from_secs(seconds))).count()
        };
        assert_eq!([taken(0), taken(9), taken(10), taken(35), taken(1000)], [6, 0, 1, 2, 6]);
    }

    #[test]
    fn a_new_limit_counts_what_was_taken_under_the_old_one() {
        let (mut rate, now) = (Rate::UNTOUCHED, Instant::now());
        let mut taken = |limit| (0..99).filter(|_| rate.take(1, limit, now)).count();
        assert_eq!([taken(2), taken(10), taken(5), taken(6)], [2, 8, 0, 1]);
    }
}
