//! The one ordered stream of frames to the client.

use bytes::Bytes;

use super::queue::ByteQueue;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    frames: ByteQueue<Bytes>,
    /// Bytes that the gateway itself has added, less all that the client has taken since.
    own_bytes: usize,
    discarding: bool,
}

impl Outbox {
    pub(super) fn push(&mut self, frame: Bytes) {
        if !self.discarding {
            self.frames.push(frame);
        }
    }

    /// Adds a frame that the gateway wrote. Pausing the child does not stop these.
    pub(super) fn push_own(&mut self, frame: String) {
        self.own_bytes += frame.len();
        self.push(frame.into());
    }

    pub(crate) fn bytes(&self) -> usize {
        self.frames.bytes()
    }

    pub(super) fn own_bytes(&self) -> usize {
        self.own_bytes
    }

    /// Hands over what is unsent, and drops every later frame.
    pub(super) fn close(&mut self) -> Self {
        std::mem::replace(self, Self { discarding: true, ..Self::default() })
    }
}

impl Iterator for Outbox {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let frame = self.frames.pop()?;
        self.own_bytes = self.own_bytes.saturating_sub(frame.len());
        Some(frame)
    }
}
