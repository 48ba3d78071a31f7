//! How a lease ends, and the clocks that end it.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use jangate_config::Config;
use jangate_protocol::gateway::{Refusal, close};

/// Why a connection or a lease ended, as a WebSocket close frame puts it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Close {
    pub(crate) code: u16,
    pub(crate) reason: Cow<'static, str>,
}

impl Close {
    /// The code that stands for a connection lost without a close frame. It is never sent.
    pub(crate) const LOST: u16 = 1006;

    pub(crate) fn new(code: u16, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { code, reason: reason.into() }
    }

    pub(crate) fn timed_out(reason: &'static str) -> Self {
        Self::new(close::TIMED_OUT, reason)
    }
}

impl From<Refusal> for Close {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.kind.close_code(), refusal.message)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Life {
    Open,
    /// The client has gone, and the child is winding down. What it says is still noted.
    Abandoned,
    /// Everything is settled.
    Over,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) idle: Option<Duration>,
    pub(crate) turn: Option<Duration>,
    pub(crate) tool: Option<Duration>,
    pub(crate) answer: Duration,
    pub(crate) max_steps: Option<NonZeroU32>,
    pub(crate) interrupt: Duration,
    pub(crate) stall: Duration,
    pub(crate) grace: Duration,
    pub(crate) replay_bytes: usize,
}

impl From<&Config> for Settings {
    fn from(Config { limits, pool, resume, .. }: &Config) -> Self {
        Self {
            idle: limits.idle_timeout,
            turn: limits.turn_timeout,
            tool: limits.tool_timeout,
            answer: limits.answer_timeout,
            max_steps: NonZeroU32::new(limits.max_steps),
            interrupt: pool.interrupt_grace,
            stall: limits.stall_timeout,
            grace: resume.grace,
            replay_bytes: resume.buffer,
        }
    }
}

/// Measures how long a condition has held without a break.
#[derive(Debug, Default)]
pub(crate) struct Watch(Option<Instant>);

impl Watch {
    pub(crate) fn observe(&mut self, holds: bool, now: Instant) {
        self.0 = holds.then(|| self.0.unwrap_or(now));
    }

    pub(crate) fn reset(&mut self) {
        self.0 = None;
    }

    pub(crate) fn is_running(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn deadline(&self, limit: Duration) -> Option<Instant> {
        Some(self.0? + limit)
    }

    pub(crate) fn has_run(&self, limit: Duration, now: Instant) -> bool {
        self.deadline(limit).is_some_and(|deadline| deadline <= now)
    }
}
