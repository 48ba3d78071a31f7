//! A limit of so many a minute, all of which may come at once. No I/O.

use std::time::{Duration, Instant};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Rate {
    /// `None` is no limit.
    interval: Option<Duration>,
    /// When all that has been taken will have been earned back.
    repaid_at: Option<Instant>,
}

impl Rate {
    /// 0 is no limit.
    pub(crate) const fn per_minute(limit: u32) -> Self {
        Self { interval: MINUTE.checked_div(limit), repaid_at: None }
    }

    /// Allows it if there is room for one, so that no single thing is too large for ever.
    pub(crate) fn take(&mut self, count: u32, now: Instant) -> bool {
        let Some(interval) = self.interval else { return true };
        let from = self.repaid_at.map_or(now, |at| at.max(now));
        let has_room = from + interval <= now + MINUTE;
        if has_room {
            self.repaid_at = Some(from + (interval * count).min(MINUTE));
        }
        has_room
    }

    pub(crate) fn is_untouched(&self, now: Instant) -> bool {
        self.repaid_at.is_none_or(|at| at <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minutes_worth_comes_at_once_and_then_at_the_rate() {
        let (mut rate, start) = (Rate::per_minute(6), Instant::now());
        let mut taken = |seconds| {
            (0..99).filter(|_| rate.take(1, start + Duration::from_secs(seconds))).count()
        };
        assert_eq!([taken(0), taken(9), taken(10), taken(35), taken(1000)], [6, 0, 1, 2, 6]);
    }
}
