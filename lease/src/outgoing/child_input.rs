//! The bytes that wait to be written to the child's stdin.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::Stopwatch;
use crate::frame::Spliced;
use crate::queue::ByteQueue;

#[derive(Debug, Default)]
pub(crate) struct ChildInput {
    pieces: ByteQueue<Bytes>,
    /// How much of the first piece the child already has.
    written: usize,
    stalled: Stopwatch,
}

impl ChildInput {
    pub(crate) fn bytes(&self) -> usize {
        self.pieces.bytes()
    }

    pub(crate) fn push_line(&mut self, frame: Spliced) {
        frame.then("\n").into_writes().into_iter().for_each(|piece| self.pieces.push(piece));
    }

    pub(crate) fn unwritten(&self) -> Option<&[u8]> {
        Some(&self.pieces.front()?[self.written..])
    }

    pub(crate) fn wrote(&mut self, bytes: usize) {
        self.stalled.reset();
        self.written += bytes;
        if self.unwritten().is_some_and(<[u8]>::is_empty) {
            self.pieces.pop();
            self.written = 0;
        }
    }

    /// Gives the time by which the child must read more, or an error if it has not.
    /// A child is not timed while the gateway is not reading its output, since that can block it.
    pub(crate) fn check(
        &mut self,
        child_is_read: bool,
        limit: Duration,
        now: Instant,
    ) -> Result<Option<Instant>, &'static str> {
        let is_waiting = child_is_read && !self.pieces.is_empty();
        self.stalled.check(is_waiting, limit, now, "the runtime stopped reading its input")
    }
}
