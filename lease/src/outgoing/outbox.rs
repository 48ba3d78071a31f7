//! The one numbered stream of frames to the client.
//!
//! A *count* is a number of frames from the start of the stream, and so also the index of the next.

use std::collections::VecDeque;

use bytes::Bytes;
use jangate_protocol::gateway::{ErrorKind, Refusal};

/// An empty outbox keeps room for this many frames, so that a stream of tokens does not allocate for each.
const IDLE_CAPACITY: usize = 8;

#[derive(Debug, Clone)]
pub struct Frame {
    pub bytes: Bytes,
    pub is_response: bool,
}

impl Frame {
    fn weight(&self) -> usize {
        self.bytes.len() + size_of::<Self>()
    }
}

#[derive(Debug, Default)]
pub struct Outbox {
    /// The sent frames that are kept for replay, and then the unsent ones.
    frames: VecDeque<Frame>,
    /// The count before the first of `frames`.
    dropped: u64,
    sent: u64,
    acknowledged: u64,
    /// The count at which the active or last turn began.
    turn_start: Option<u64>,
    /// The most bytes to keep of what has been sent.
    keep: usize,
    kept_bytes: usize,
    unsent_bytes: usize,
    /// Bytes that the gateway itself has added, less all that the client has taken since.
    own_bytes: usize,
    discarding: bool,
}

impl Outbox {
    pub(crate) fn push(&mut self, bytes: Bytes, is_response: bool) {
        if !self.discarding {
            let frame = Frame { bytes, is_response };
            self.unsent_bytes += frame.weight();
            self.frames.push_back(frame);
        }
    }

    /// Adds a frame that the gateway wrote. Pausing the child does not stop these.
    pub(crate) fn push_own(&mut self, bytes: impl Into<Bytes>, is_response: bool) {
        let bytes = bytes.into();
        self.own_bytes += bytes.len();
        self.push(bytes, is_response);
    }

    pub(crate) fn end(&self) -> u64 {
        self.dropped + self.frames.len() as u64
    }

    /// The frame after `count` frames, for a reader with a cursor of its own.
    pub fn after(&mut self, count: u64) -> Result<Option<Frame>, Refusal> {
        self.check(count)?;
        let frame = self.frames.get((count - self.dropped) as usize).cloned();
        // The furthest reader sets the pace, even if another has rewound the stream and left.
        while self.sent <= count && self.next().is_some() {}
        Ok(frame)
    }

    /// What follows `count` frames, or what is unsent.
    pub fn rest(&self, count: Option<u64>) -> impl Iterator<Item = &Frame> {
        self.frames.iter().skip(count.unwrap_or(self.sent).saturating_sub(self.dropped) as usize)
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent_bytes
    }

    pub(crate) fn kept_bytes(&self) -> usize {
        self.kept_bytes
    }

    pub(crate) fn own_bytes(&self) -> usize {
        self.own_bytes
    }

    /// Hands over all that it holds, and drops every later frame.
    pub(crate) fn close(&mut self) -> Self {
        std::mem::replace(self, Self { discarding: true, ..Self::default() })
    }

    /// Makes the next frame to be sent the first of the stream, and keeps up to `keep` bytes of
    /// sent frames from then on.
    pub(crate) fn start_counting(&mut self, keep: usize) {
        self.turn_start = self.turn_start.and_then(|start| start.checked_sub(self.sent));
        (self.dropped, self.sent, self.keep) = (0, 0, keep);
    }

    fn keep(&mut self, bytes: usize) {
        self.keep = bytes;
        self.trim();
    }

    /// Drops the oldest sent frames beyond `bytes`, this once.
    pub(crate) fn cut_down_to(&mut self, bytes: usize) {
        let usual = self.keep;
        self.keep(bytes.min(usual));
        self.keep = usual;
    }

    pub(crate) fn mark_turn_start(&mut self) {
        self.turn_start = Some(self.end());
    }

    /// The count at which the active or last turn began, if it can still be replayed from there.
    pub(crate) fn turn_start(&self) -> Result<u64, Refusal> {
        self.turn_start
            .filter(|start| *start >= self.dropped)
            .ok_or_else(|| self.gap("the turn's start"))
    }

    pub(crate) fn acknowledge(&mut self, count: u64) -> Result<(), Refusal> {
        if count > self.end() {
            return Err(self.gap(&format!("frame {count}")));
        }
        self.acknowledged = self.acknowledged.max(count);
        self.trim();
        Ok(())
    }

    /// Goes on from `count`, for a client that has had just that many frames.
    pub fn seek(&mut self, count: u64) -> Result<(), Refusal> {
        self.check(count)?;
        (self.sent, self.acknowledged) = (count, self.acknowledged.min(count));
        self.unsent_bytes = self.rest(None).map(Frame::weight).sum();
        self.kept_bytes = self.frames.iter().map(Frame::weight).sum::<usize>() - self.unsent_bytes;
        Ok(())
    }

    /// Starts the stream afresh with the notifications after `count`, and returns the new count.
    /// That is higher than any before it, so no older cursor can be taken for a place in it.
    pub(crate) fn restart_from(&mut self, count: Option<u64>) -> u64 {
        let start = self.end() + 1;
        let mut fresh = Self { dropped: start, sent: start, keep: self.keep, ..Self::default() };
        fresh.turn_start = count.map(|_| start);
        for frame in self.rest(count.or(Some(start))).filter(|frame| !frame.is_response) {
            fresh.push(frame.bytes.clone(), false);
        }
        *self = fresh;
        start
    }

    fn check(&self, count: u64) -> Result<(), Refusal> {
        if (self.dropped..=self.end()).contains(&count) {
            return Ok(());
        }
        Err(self.gap(&format!("the place after frame {count}")))
    }

    fn gap(&self, wanted: &str) -> Refusal {
        let (oldest, newest) = (self.dropped, self.end());
        ErrorKind::ReplayGap
            .because(format!("{wanted} is not held; counts from {oldest} to {newest} are"))
    }

    pub fn oldest(&self) -> u64 {
        self.dropped
    }

    fn trim(&mut self) {
        while self.dropped < self.sent {
            let is_needed =
                self.dropped >= self.acknowledged || self.turn_start == Some(self.dropped);
            if is_needed && self.kept_bytes <= self.keep {
                break;
            }
            self.kept_bytes -= self.frames.pop_front().map_or(0, |frame| frame.weight());
            self.dropped += 1;
        }
        if self.frames.is_empty() && self.frames.capacity() > IDLE_CAPACITY {
            self.frames = VecDeque::new();
        }
    }
}

/// Takes the unsent frames.
impl Iterator for Outbox {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let frame = if self.keep == 0 && self.dropped == self.sent {
            let frame = self.frames.pop_front()?;
            self.dropped += 1;
            frame
        } else {
            let frame = self.frames.get((self.sent - self.dropped) as usize)?.clone();
            self.kept_bytes += frame.weight();
            frame
        };
        self.sent += 1;
        self.unsent_bytes -= frame.weight();
        self.own_bytes = self.own_bytes.saturating_sub(frame.bytes.len());
        self.trim();
        Some(frame.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames `1` to `6`, all sent; the turn began after the second, and the fourth is a response.
    fn sent(keep: usize) -> Outbox {
        let mut outbox = Outbox::default();
        outbox.keep(keep);
        for number in 1..=6 {
            outbox.push(number.to_string().into(), number == 4);
            if number == 2 {
                outbox.mark_turn_start();
            }
        }
        assert_eq!(outbox.by_ref().count(), 6);
        outbox
    }

    #[test]
    fn an_ack_frees_everything_but_the_turn() {
        let mut outbox = sent(usize::MAX);
        outbox.acknowledge(6).unwrap();
        assert!(
            outbox.acknowledge(7).is_err() && outbox.seek(1).is_err() && outbox.seek(7).is_err()
        );
        outbox.seek(4).unwrap();
        assert_eq!(outbox.by_ref().collect::<Vec<_>>(), ["5", "6"]);

        let start = outbox.turn_start().unwrap();
        assert_eq!(outbox.restart_from(Some(start)), 7);
        assert!(outbox.seek(6).is_err());
        assert_eq!(outbox.by_ref().collect::<Vec<_>>(), ["3", "5", "6"]);

        outbox.mark_turn_start();
        outbox.acknowledge(10).unwrap();
        assert_eq!(outbox.kept_bytes(), 0);
    }

    #[test]
    fn a_reader_that_rewinds_and_leaves_holds_nobody_up() {
        let mut outbox = sent(usize::MAX);
        outbox.seek(0).unwrap();
        assert!(outbox.after(6).unwrap().is_none());
        assert_eq!(outbox.unsent_bytes(), 0);
    }

    #[test]
    fn the_cap_drops_the_oldest_sent_frames_even_of_the_turn() {
        let mut outbox = sent(3 * (1 + size_of::<Frame>()));
        assert_eq!(outbox.turn_start().unwrap_err().kind, ErrorKind::ReplayGap);
        assert!(outbox.seek(2).is_err());
        outbox.seek(3).unwrap();
        assert_eq!(outbox.collect::<Vec<_>>(), ["4", "5", "6"]);
    }
}
