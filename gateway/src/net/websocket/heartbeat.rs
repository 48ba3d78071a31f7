//! Notices a peer that has gone silent, or has stopped reading. No I/O.

use std::time::{Duration, Instant};

use jangate_config::Config;
use jangate_lease::Stopwatch;
use jangate_protocol::gateway::Close;

pub(super) struct Heartbeat {
    ping_interval: Duration,
    ping_timeout: Duration,
    pub(super) stall_timeout: Duration,
    next_ping: Instant,
    unanswered: Stopwatch,
    blocked: Stopwatch,
}

impl Heartbeat {
    pub(super) fn new(Config { server, limits, .. }: &Config, now: Instant) -> Self {
        Self {
            ping_interval: server.ping_interval,
            ping_timeout: server.ping_timeout,
            stall_timeout: limits.stall_timeout,
            next_ping: now + server.ping_interval,
            unanswered: Stopwatch::default(),
            blocked: Stopwatch::default(),
        }
    }

    /// Any byte from the peer counts, since its pong may be behind a long message.
    pub(super) fn heard(&mut self) {
        self.unanswered.reset();
    }

    /// A pong shows that the peer has read as far as a ping.
    pub(super) fn ponged(&mut self) {
        self.blocked.reset();
    }

    pub(super) fn write_blocked(&mut self, now: Instant) {
        self.blocked.observe(true, now);
    }

    pub(super) fn wrote(&mut self) {
        // If a full socket has taken more bytes, the peer is reading, and its pong is only late.
        if self.blocked.is_running() {
            self.heard();
        }
        self.blocked.reset();
    }

    /// Whether to send a ping now. An error is the reason to close the connection.
    pub(super) fn check(&mut self, now: Instant) -> Result<bool, Close> {
        let silent = self.unanswered.has_run(self.ping_timeout, now);
        if self.blocked.has_run(self.stall_timeout, now) || silent && self.blocked.is_running() {
            return Err(Close::timed_out("slow consumer: the client is not reading"));
        }
        if silent {
            return Err(Close::timed_out("the client did not answer a ping"));
        }
        let ping_is_due = now >= self.next_ping;
        if ping_is_due {
            self.next_ping = now + self.ping_interval;
            self.unanswered.observe(true, now);
        }
        Ok(ping_is_due)
    }

    pub(super) fn deadline(&self) -> Instant {
        [self.unanswered.deadline(self.ping_timeout), self.blocked.deadline(self.stall_timeout)]
            .into_iter()
            .flatten()
            .fold(self.next_ping, Instant::min)
    }
}
