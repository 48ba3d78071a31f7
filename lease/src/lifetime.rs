//! When a lease ends by itself: nobody is attached, nothing happens, or the gateway drains.

use std::time::{Duration, Instant};

use crate::stopwatch::earliest;
use crate::{Settings, Stopwatch};

/// A lease with no turn stays this long into a drain, so that a `turn/start` that is already on its
/// way gets a retryable error and not a closed socket.
const DRAIN_LINGER: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(crate) enum Expiry {
    Unattended,
    Idle,
}

#[derive(Debug)]
struct Drain {
    linger_until: Option<Instant>,
    began_during_turn: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Lifetime {
    /// A socket or an SSE listener is attached.
    has_reader: bool,
    /// An HTTP request waits for its answer.
    has_caller: bool,
    unattended: Stopwatch,
    idle: Stopwatch,
    drain: Option<Drain>,
}

impl Lifetime {
    pub(crate) fn set_attached(&mut self, has_reader: bool, has_caller: bool) {
        (self.has_reader, self.has_caller) = (has_reader, has_caller);
    }

    pub(crate) fn note_visit(&mut self) {
        self.unattended.reset();
    }

    pub(crate) fn note_activity(&mut self) {
        self.idle.reset();
    }

    pub(crate) fn begin_drain(&mut self, has_turn: bool, now: Instant) {
        let linger_until = Some(now + DRAIN_LINGER);
        self.drain.get_or_insert(Drain { linger_until, began_during_turn: has_turn });
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.drain.is_some()
    }

    /// Whether a drain may end the lease now. `has_work` says that a turn or a request is open.
    pub(crate) fn is_drained(&mut self, has_work: bool, has_unsent: bool, now: Instant) -> bool {
        let Some(drain) = &mut self.drain else { return false };
        drain.linger_until.take_if(|until| *until <= now);
        // A client that lost its connection during its last turn may yet come back for the rest.
        let will_be_read = has_unsent && (drain.began_during_turn || self.has_reader);
        drain.linger_until.is_none() && !has_work && !will_be_read
    }

    /// Gives the next deadline, or the one that has passed.
    pub(crate) fn check(
        &mut self,
        is_idle: bool,
        settings: &Settings,
        now: Instant,
    ) -> Result<Option<Instant>, Expiry> {
        let is_alone = !self.has_reader && !self.has_caller;
        let unattended =
            self.unattended.check(is_alone, settings.resume_grace, now, Expiry::Unattended)?;
        let idle = match settings.idle_timeout {
            Some(limit) => self.idle.check(is_idle, limit, now, Expiry::Idle)?,
            None => None,
        };
        Ok(earliest([unattended, idle, self.drain.as_ref().and_then(|it| it.linger_until)]))
    }
}
