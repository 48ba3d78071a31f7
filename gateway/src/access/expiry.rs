//! When a token's bearer is warned, and when the token ends. No I/O and no clock.

use std::time::{Duration, Instant};

use jangate_config::Auth;

/// Keeps deadlines far from the range where adding to an `Instant` overflows.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

#[derive(Debug, PartialEq)]
pub(super) enum Standing {
    Good,
    /// Reported once for each token.
    AboutToExpire,
    Expired,
}

pub(super) struct Expiry {
    /// Seconds since the Unix epoch.
    expires_at: u64,
    /// `None` once the warning has been given.
    warn_at: Option<Instant>,
    ends_at: Instant,
}

impl Expiry {
    /// `now` and `since_epoch` are the same moment, on the two clocks.
    pub(super) fn new(expires_at: u64, auth: &Auth, now: Instant, since_epoch: Duration) -> Self {
        let expiry = Duration::from_secs(expires_at);
        let left_until = |moment: Duration| moment.saturating_sub(since_epoch).min(LONGEST);
        let left = left_until(expiry);
        Self {
            expires_at,
            // A short-lived token gets half of its life first, or each new one would draw a warning at once.
            warn_at: Some(now + left - auth.expiry_warning.min(left / 2)),
            ends_at: now + left_until(expiry.saturating_add(auth.expiry_grace)),
        }
    }

    /// A token that expires at the same time is not warned about twice.
    pub(super) fn renew(&mut self, renewed: Self) {
        let is_same = renewed.expires_at == self.expires_at;
        *self = Self { warn_at: if is_same { self.warn_at } else { renewed.warn_at }, ..renewed };
    }

    pub(super) fn check(&mut self, now: Instant) -> Standing {
        if now >= self.ends_at {
            Standing::Expired
        } else if self.warn_at.take_if(|at| *at <= now).is_some() {
            Standing::AboutToExpire
        } else {
            Standing::Good
        }
    }

    /// When [`Self::check`] will next have something to say.
    pub(super) fn deadline(&self) -> Instant {
        self.warn_at.unwrap_or(self.ends_at).min(self.ends_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// A token with `life` seconds left at `now`, a warning 60 s ahead, and 10 s of grace.
    fn token(life: u64, now: Instant) -> Expiry {
        let mut auth = Auth::default();
        (auth.expiry_warning, auth.expiry_grace) = (seconds(60), seconds(10));
        Expiry::new(life.saturating_add(1000), &auth, now, seconds(1000))
    }

    #[test]
    fn a_token_draws_one_warning_and_ends_after_its_grace() {
        let now = Instant::now();
        let mut expiry = token(300, now);
        let standings = [239, 240, 241, 309, 310].map(|at| expiry.check(now + seconds(at)));
        use Standing::*;
        assert_eq!(standings, [Good, AboutToExpire, Good, Good, Expired]);
    }

    #[test]
    fn a_short_lived_token_is_warned_about_at_half_of_its_life() {
        let now = Instant::now();
        assert_eq!(token(20, now).deadline(), now + seconds(10));
    }

    #[test]
    fn only_a_token_with_another_expiry_is_warned_about_again() {
        let now = Instant::now();
        let mut expiry = token(300, now);
        assert_eq!(expiry.check(now + seconds(240)), Standing::AboutToExpire);
        expiry.renew(token(300, now));
        assert_eq!(expiry.deadline(), now + seconds(310));
        expiry.renew(token(600, now));
        assert_eq!(expiry.deadline(), now + seconds(540));
    }

    #[test]
    fn the_latest_possible_expiry_does_not_overflow() {
        let now = Instant::now();
        let mut of_a_grant = token(u64::MAX, now);
        of_a_grant.renew(token(u64::MAX, now));
        assert_eq!(of_a_grant.check(now + LONGEST / 2), Standing::Good);
        assert!(of_a_grant.deadline() <= now + LONGEST);
    }
}
