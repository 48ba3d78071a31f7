//! When to send a failed request again. No I/O.

use std::time::Duration;

use super::ProviderError;

const FIRST_DELAY: Duration = Duration::from_millis(250);
/// If a provider asks for a longer wait, the user gets its error at once instead.
const MAX_DELAY: Duration = Duration::from_secs(60);
const MAX_WAIT_WITH_FALLBACK: Duration = Duration::from_secs(2);

/// The wait after the `failures`th failure, or `None` if another attempt is not worth making.
pub(crate) fn delay(error: &ProviderError, failures: u32) -> Option<Duration> {
    if error.is_final || !(error.kind.is_transient() || error.kind.is_crash()) {
        return None;
    }
    let doubled = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
    // Up to half as much again, so that a node's children do not all retry at once.
    let jitter = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0;
    let backoff = doubled.min(MAX_DELAY / 2).mul_f64(1.0 + jitter);
    Some(error.retry_after.unwrap_or(backoff)).filter(|delay| *delay <= MAX_DELAY)
}

/// Whether a fallback is better than a retry after `delay`. An attempt that `took` long to reach no
/// provider, in a queue or connecting, would take as long again.
pub(crate) fn yields_to_fallback(error: &ProviderError, delay: Duration, took: Duration) -> bool {
    delay > MAX_WAIT_WITH_FALLBACK || (error.unreachable && took > MAX_WAIT_WITH_FALLBACK)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::provider::ErrorKind::{self, *};

    fn millis(kind: ErrorKind, retry_after: Option<u64>, failures: u32) -> Option<u128> {
        let retry_after = retry_after.map(Duration::from_secs);
        let error = ProviderError { retry_after, ..ProviderError::new(kind, "") };
        delay(&error, failures).map(|it| it.as_millis())
    }

    #[test]
    fn the_wait_doubles_up_to_a_limit() {
        for kind in [Unreachable, RateLimited, Unavailable, ServerError, BrokenStream] {
            for (failures, least) in [(1, 250), (2, 500), (3, 1000), (8, 30_000), (256, 30_000)] {
                let wait = millis(kind, None, failures).unwrap();
                assert!((least..least * 3 / 2).contains(&wait), "{kind:?} {failures}: {wait}");
            }
        }
    }

    #[test]
    fn a_providers_own_wait_is_used_unless_it_is_too_long() {
        assert_eq!(millis(RateLimited, Some(0), 3), Some(0));
        assert_eq!(millis(RateLimited, Some(60), 1), Some(60_000));
        assert_eq!(millis(RateLimited, Some(61), 1), None);
    }

    #[test]
    fn with_a_fallback_at_hand_no_retry_waits_long() {
        let yields = |unreachable, delay, took| {
            let error = ProviderError { unreachable, ..ProviderError::new(Unavailable, "") };
            yields_to_fallback(&error, Duration::from_millis(delay), Duration::from_millis(took))
        };
        assert!(!yields(true, 2000, 2000) && !yields(false, 250, 60_000));
        assert!(yields(false, 2001, 0) && yields(true, 250, 2001));
    }

    #[test]
    fn a_failure_that_would_come_again_is_not_retried() {
        let refusals = [ContentRefused, ImagesRefused, ContextOverflow, ToolsRefused];
        let of_account = [KeyRefused, OutOfCredit, Account, UnknownModel];
        for kind in
            [[Misconfigured, NeedsResponses, TimedOut, Unusable], refusals, of_account].concat()
        {
            assert_eq!(millis(kind, Some(1), 1), None, "{kind:?}");
        }
    }
}
