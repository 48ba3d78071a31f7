//! A child's answer to `turn/continue`, which lists the requests that are still open.

use bytes::Bytes;
use jangate_protocol::json;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{ChildFrame, Name};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Continued<'a> {
    turn_id: Name,
    #[serde(borrow)]
    pending: &'a RawValue,
}

impl<'a> Continued<'a> {
    /// The response's `line`, with only the open requests that `is_shown` accepts. All else stays
    /// as it was written.
    pub(crate) fn retain(
        self,
        line: &Bytes,
        session_id: &str,
        mut is_shown: impl FnMut(ChildFrame<'a>) -> bool,
    ) -> Bytes {
        let list = self.pending.get();
        let events: Vec<&RawValue> = json::try_read(list, json::MAX_VALUES).unwrap_or_default();
        let shown = events.iter().filter(|event| {
            ChildFrame::of_event(event, session_id, &self.turn_id.0).is_none_or(&mut is_shown)
        });
        let shown: Vec<_> = shown.map(|event| event.get()).collect();
        if shown.len() == events.len() {
            return line.clone();
        }
        let start = list.as_ptr().addr() - line.as_ptr().addr();
        let (before, after) = (&line[..start], &line[start + list.len()..]);
        [before, b"[", shown.join(",").as_bytes(), b"]", after].concat().into()
    }
}
