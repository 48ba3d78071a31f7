//! A queue that knows how much memory it holds.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::frame::ClientFrame;

pub(crate) trait ByteSize {
    fn bytes(&self) -> usize;
}

impl ByteSize for Bytes {
    fn bytes(&self) -> usize {
        self.len()
    }
}

impl ByteSize for ClientFrame {
    fn bytes(&self) -> usize {
        self.text().len() + self.method.len()
    }
}

#[derive(Debug)]
pub(crate) struct ByteQueue<T> {
    entries: VecDeque<T>,
    bytes: usize,
}

impl<T> Default for ByteQueue<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), bytes: 0 }
    }
}

impl<T: ByteSize> ByteQueue<T> {
    pub(crate) fn push(&mut self, entry: T) {
        self.bytes += entry.bytes() + size_of::<T>();
        self.entries.push_back(entry);
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let entry = self.entries.pop_front()?;
        self.bytes -= entry.bytes() + size_of::<T>();
        // Most leases are idle, so an empty queue keeps no memory.
        if self.entries.is_empty() {
            self.entries = VecDeque::new();
        }
        Some(entry)
    }

    pub(crate) fn front(&self) -> Option<&T> {
        self.entries.front()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
