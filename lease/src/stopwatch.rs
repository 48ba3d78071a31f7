//! Timing a condition, with the time passed in.

use std::time::{Duration, Instant};

/// Measures how long a condition has held without a break.
#[derive(Debug, Default)]
pub struct Stopwatch(Option<Instant>);

impl Stopwatch {
    /// Starts if the condition has begun to hold, and resets if it does not hold.
    pub fn observe(&mut self, holds: bool, now: Instant) {
        self.0 = holds.then(|| self.0.unwrap_or(now));
    }

    pub fn reset(&mut self) {
        self.0 = None;
    }

    pub fn is_running(&self) -> bool {
        self.0.is_some()
    }

    pub fn deadline(&self, limit: Duration) -> Option<Instant> {
        Some(self.0? + limit)
    }

    pub fn has_run(&self, limit: Duration, now: Instant) -> bool {
        self.deadline(limit).is_some_and(|deadline| deadline <= now)
    }

    /// Observes the condition. Gives `timeout` if it has held for `limit`, or else when it will have.
    pub(crate) fn check<E>(
        &mut self,
        holds: bool,
        limit: Duration,
        now: Instant,
        timeout: E,
    ) -> Result<Option<Instant>, E> {
        self.observe(holds, now);
        match self.deadline(limit) {
            Some(deadline) if deadline <= now => Err(timeout),
            deadline => Ok(deadline),
        }
    }
}

pub(crate) fn earliest<const N: usize>(deadlines: [Option<Instant>; N]) -> Option<Instant> {
    deadlines.into_iter().flatten().min()
}
