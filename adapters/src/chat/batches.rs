//! Messages to add to a thread, encoded as JSON lists that each fit in one frame.

use jangate_protocol::json::encoded_len;
use jangate_protocol::threads::ThreadMessage;
use serde_json::value::RawValue;

use crate::json;

/// Only a list of a single message can be larger.
pub(super) const BATCH_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct Batches {
    /// The JSON of each list, without its closing bracket.
    lists: Vec<Vec<u8>>,
    count: usize,
}

impl Batches {
    pub(super) fn push(&mut self, message: &ThreadMessage) {
        let list = self.with_room_for(encoded_len(message));
        json::write(list, message);
        self.count += 1;
    }

    pub(super) fn append(&mut self, more: Self) {
        for list in more.lists {
            match self.lists.last_mut().filter(|last| last.len() + list.len() <= BATCH_BYTES) {
                Some(last) => last.extend([b','].iter().chain(&list[1..])),
                None => self.lists.push(list),
            }
        }
        self.count += more.count;
    }

    fn with_room_for(&mut self, bytes: usize) -> &mut Vec<u8> {
        if self.lists.last().is_none_or(|last| last.len() + bytes > BATCH_BYTES) {
            self.lists.push(Vec::with_capacity(bytes + "[]".len()));
        }
        let last = self.lists.len() - 1;
        let list = &mut self.lists[last];
        list.push(if list.is_empty() { b'[' } else { b',' });
        list
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn bytes(&self) -> usize {
        self.lists.iter().map(Vec::len).sum()
    }

    /// Returns at least one list, which may be empty.
    pub(super) fn into_lists(mut self) -> Vec<Box<RawValue>> {
        if self.lists.is_empty() {
            self.lists.push(vec![b'[']);
        }
        let close = |mut list: Vec<u8>| {
            list.push(b']');
            let list = String::from_utf8(list).ok().and_then(|it| RawValue::from_string(it).ok());
            list.expect("serde wrote each message")
        };
        self.lists.into_iter().map(close).collect()
    }
}
