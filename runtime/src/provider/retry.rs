//! When to send a failed request again. No I/O.

use std::time::Duration;

use super::Cause;

const FIRST_DELAY: Duration = Duration::from_millis(250);
/// A provider that asks for more gets no retry: the user is better served by its words.
const MAX_DELAY: Duration = Duration::from_secs(60);

/// The wait after the `failures`th failure, if another try is worth it.
pub(crate) fn delay(cause: Cause, failures: u32) -> Option<Duration> {
    let asked = match cause {
        Cause::Passing(asked) => asked,
        Cause::Crash => None,
        _ => return None,
    };
    let backoff = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(failures - 1)).min(MAX_DELAY / 2);
    // Spread out, so that a node's children do not all come back at once.
    let jitter = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0;
    Some(asked.unwrap_or(backoff.mul_f64(1.0 + jitter))).filter(|delay| *delay <= MAX_DELAY)
}
