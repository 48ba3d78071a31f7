//! The spares, the starting children and the waiting clients of one version of a profile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MAX_STARTING: usize = 64;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

pub(super) struct Queue<P, C, W> {
    pub(super) profile: Arc<P>,
    /// False once a reload has replaced this version. The queue then lasts only while it has waiters.
    pub(super) is_current: bool,
    /// Each with its number.
    pub(super) spares: VecDeque<(u64, C)>,
    pub(super) waiters: VecDeque<W>,
    /// The numbers of the children that are starting.
    pub(super) starting: Vec<u64>,
    /// The last child failed to start.
    pub(super) is_failing: bool,
    /// A child has started, or the pool was ready when a reload made this queue.
    pub(super) is_proven: bool,
    /// Zero while children start well. It is reset when one is leased, not when one is warm,
    /// because some die just after they have answered.
    pub(super) backoff: Duration,
    pub(super) retry_at: Option<Instant>,
    /// Until then, a leased spare is replaced only if it was the last.
    pub(super) refill_at: Option<Instant>,
}

impl<P, C, W> Queue<P, C, W> {
    pub(super) fn new(profile: Arc<P>) -> Self {
        Self {
            profile,
            is_current: false,
            spares: VecDeque::new(),
            waiters: VecDeque::new(),
            starting: Vec::new(),
            is_failing: false,
            is_proven: false,
            backoff: Duration::ZERO,
            retry_at: None,
            refill_at: None,
        }
    }

    /// Waiters for whom no child is starting.
    pub(super) fn unserved(&self) -> usize {
        self.waiters.len().saturating_sub(self.starting.len())
    }

    /// Children that are warm or starting.
    pub(super) fn supply(&self) -> usize {
        self.spares.len() + self.starting.len()
    }

    /// Nothing says that this profile's children cannot start, and no first start is awaited.
    pub(super) fn is_ready(&self) -> bool {
        !self.is_failing && (self.is_proven || self.starting.is_empty())
    }

    pub(super) fn back_off(&mut self, now: Instant) {
        if self.retry_at.is_none() {
            self.backoff = (2 * self.backoff).clamp(FIRST_BACKOFF, MAX_BACKOFF);
            self.retry_at = Some(now + self.backoff);
        }
    }

    pub(super) fn may_start(&self) -> bool {
        let at_once = if self.backoff.is_zero() { MAX_STARTING } else { 1 };
        let delays_refill = self.refill_at.is_some() && !self.spares.is_empty();
        self.retry_at.is_none() && !delays_refill && self.starting.len() < at_once
    }
}
