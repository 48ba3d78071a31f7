//! Which of a provider's models keep failing. No I/O.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use jangate_config::Traffic;

/// Users choose models' names. Forgetting a streak only lets a few more requests through.
const MAX_STREAKS: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Works,
    /// It fails whatever it is asked.
    Down,
    /// The request may have caused it, so one user must not be able to shut the others out.
    Crashed,
}

#[derive(Default)]
struct Streak {
    failures: u32,
    refused_until: Option<Instant>,
}

/// By model, for everybody or for one user.
pub(super) struct Failures<User>(HashMap<(String, Option<User>), Streak>);

impl<User> Default for Failures<User> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<User: Clone + Eq + Hash> Failures<User> {
    fn keys(model: &str, user: &User) -> [(String, Option<User>); 2] {
        [(model.into(), Some(user.clone())), (model.into(), None)]
    }

    /// An error is how much longer the model is refused. After that one request at a time is let
    /// through, for which this gives `true`.
    pub(super) fn admit(
        &mut self,
        model: &str,
        user: &User,
        traffic: Traffic,
        now: Instant,
    ) -> Result<bool, Duration> {
        if self.0.is_empty() || traffic.max_failures == 0 {
            return Ok(false);
        }
        match Self::keys(model, user).iter().filter_map(|key| self.0.get(key)?.refused_until).max()
        {
            None => Ok(false),
            Some(until) if until > now => Err(until - now),
            Some(_) => {
                self.move_refusal(model, user, now + traffic.cooldown);
                Ok(true)
            }
        }
    }

    /// With the time that it is now, another request can take the place of one that ended with no verdict.
    pub(super) fn move_refusal(&mut self, model: &str, user: &User, to: Instant) {
        for key in Self::keys(model, user) {
            if let Some(Streak { refused_until: Some(until), .. }) = self.0.get_mut(&key) {
                *until = to;
            }
        }
    }

    pub(super) fn note(
        &mut self,
        model: &str,
        user: &User,
        verdict: Verdict,
        traffic: Traffic,
        now: Instant,
    ) {
        let [own, shared] = Self::keys(model, user);
        let key = match verdict {
            Verdict::Works => return [own, shared].iter().for_each(|key| _ = self.0.remove(key)),
            Verdict::Down => shared,
            Verdict::Crashed => own,
        };
        if self.0.len() >= MAX_STREAKS {
            self.0.clear();
        }
        let streak = self.0.entry(key).or_default();
        streak.failures = streak.failures.saturating_add(1);
        if (1..=streak.failures).contains(&traffic.max_failures) {
            streak.refused_until = Some(now + traffic.cooldown);
        }
    }

    pub(super) fn refuses_all(&self, now: Instant) -> bool {
        self.0.iter().any(|((_, user), it)| user.is_none() && it.refused_until > Some(now))
    }
}

#[cfg(test)]
mod tests {
    use jangate_config::Provider;

    use super::*;

    #[test]
    fn a_model_is_refused_for_a_while_and_then_tried_by_one_request() {
        let traffic = Traffic { max_failures: 2, ..Provider::default().traffic };
        let (mut failures, now) = (Failures::default(), Instant::now());
        for (model, verdict) in [("down", Verdict::Down), ("crashes", Verdict::Crashed)] {
            failures.note(model, &'a', verdict, traffic, now);
            assert_eq!(failures.admit(model, &'a', traffic, now), Ok(false));
            failures.note(model, &'a', verdict, traffic, now);
            assert_eq!(failures.admit(model, &'a', traffic, now), Err(traffic.cooldown));
        }
        let mut refuses = |model, user, at| failures.admit(model, &user, traffic, at).is_err();
        assert!(
            refuses("down", 'b', now)
                && !refuses("crashes", 'b', now)
                && !refuses("other", 'a', now)
        );
        let later = now + traffic.cooldown;
        assert!(!refuses("down", 'b', later) && refuses("down", 'a', later));
        failures.note("down", &'b', Verdict::Works, traffic, later);
        assert_eq!(failures.admit("down", &'a', traffic, later), Ok(false));
    }
}
