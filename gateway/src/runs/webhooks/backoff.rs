//! When a failed delivery is tried again. No I/O, and no clock.

use std::time::Duration;

/// How long after its event a delivery is last tried.
pub(super) const RETRY_PERIOD: Duration = Duration::from_hours(24);
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// The wait after `attempts` have failed, or `None` to give up. `age` is the event's. A random
/// `jitter` takes off up to a quarter, so that deliveries which failed together come apart.
pub(super) fn wait(attempts: u32, age: Duration, jitter: u8) -> Option<Duration> {
    let time_left = RETRY_PERIOD.checked_sub(age).filter(|left| !left.is_zero())?;
    let doubled = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1)));
    let wait = doubled.min(LONGEST_WAIT);
    Some((wait - wait * u32::from(jitter) / 1024).min(time_left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_begin_within_five_seconds_slow_down_and_end_after_a_day() {
        for jitter in [0, u8::MAX] {
            let (mut age, mut waits) = (Duration::ZERO, Vec::new());
            while let Some(wait) = wait(waits.len() as u32 + 1, age, jitter) {
                age += wait;
                waits.push(wait);
            }
            assert!((1..5).contains(&waits[0].as_secs()), "{waits:?}");
            assert!(waits[..waits.len() - 1].is_sorted(), "{waits:?}");
            assert!((30..50).contains(&waits.len()), "{waits:?}");
            assert_eq!(age, RETRY_PERIOD);
        }
        assert_eq!(wait(u32::MAX, Duration::ZERO, 0), Some(LONGEST_WAIT));
    }
}
