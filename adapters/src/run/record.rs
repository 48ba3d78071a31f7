//! One line of a run's journal: a stream-json record, or a note that no client sees.
//!
//! A record is kept as text, because a parsed event can take many times the memory.

use bytes::Bytes;
use jangate_protocol::event::Event;
use jangate_protocol::json::{Object, encoded_len};
use jangate_protocol::rpc::Decision;
use jangate_protocol::tools::Capability;
use serde::{Deserialize, Serialize};

use super::{Handover, Outcome};
use crate::{Links, json};

const NOTE_MARK: &[u8] = b"#";
/// How far into a subagent's record its own event is looked for.
const SUBAGENT_HEAD_BYTES: usize = 1024;

/// Clones share their data.
#[derive(Debug, Clone, PartialEq)]
pub struct Record(Bytes);

#[expect(clippy::large_enum_variant, reason = "an entry is matched at once, and never kept")]
pub enum Entry {
    Note(Note),
    Event(Box<Event>),
    /// `init`, `result` and the like, whose facts a note has too.
    Other,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// The first record, unless the run ends before its turn begins.
    Opened(Opened),
    Answered(Answered),
    /// The turn has taken in one more steer.
    Steered,
    /// Only the `error` and `result` records follow.
    Ended(Outcome),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Opened {
    /// The ids that frontends give its calls are made from this.
    pub run_id: String,
    /// The gateway answers its permission requests, by the run's `approve`.
    pub decides_approvals: bool,
    /// The turn is an ACP agent's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_outside_agent: bool,
    /// `None` if the turn is not saved.
    pub thread_id: Option<String>,
    pub model: String,
    /// The advertised names of all the session's tools.
    pub tools: Vec<String>,
    /// The tools that the run's own client has declared, and runs.
    pub client_tools: Vec<ClientTool>,
    /// The id that a frontend gives the answer.
    pub message_id: String,
    /// The id of the saved reply that this turn's answer will replace.
    pub replaces: Option<String>,
    /// The thread that holds the old history, if that was changed before the turn.
    pub backup_thread_id: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_output_schema: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handover: Option<Handover>,
    /// What the run's codec needs of the request later. Only that codec reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Object>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClientTool {
    /// As it is declared to the runtime.
    pub name: String,
    pub capability: Option<Capability>,
}

/// Requests that were answered together.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answered {
    /// The number of the command. `None` if the gateway answered, by the run's `approve` or at a timeout.
    pub command: Option<u64>,
    pub requests: Vec<Settled>,
    pub marks: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Settled {
    pub request_id: String,
    /// `None` for a tool's result.
    pub decision: Option<Decision>,
}

impl Record {
    pub(super) fn of(record: &impl Serialize) -> Self {
        Self::after(b"", record)
    }

    pub fn note(note: &Note) -> Self {
        Self::after(NOTE_MARK, note)
    }

    fn after(mark: &[u8], value: &impl Serialize) -> Self {
        let mut line = Vec::with_capacity(mark.len() + encoded_len(value) + 1);
        line.extend(mark);
        json::write_on_one_line(&mut line, value);
        line.push(b'\n');
        Self(line.into())
    }

    /// The records whose lines are joined in `lines`.
    pub fn split(lines: &Bytes) -> impl Iterator<Item = Self> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', lines)
            .map(move |end| Self(lines.slice(std::mem::replace(&mut start, end + 1)..=end)))
    }

    /// With its line feed.
    pub fn line(&self) -> &Bytes {
        &self.0
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.len()
    }

    pub fn is_note(&self) -> bool {
        self.0.starts_with(NOTE_MARK)
    }

    /// Whether it is the last record.
    pub fn is_result(&self) -> bool {
        self.0.starts_with(br#"{"type":"result","#)
    }

    /// A `token` record's text. Most records are those, and this is much quicker than [`Self::entry`].
    pub(crate) fn token(&self) -> Option<String> {
        let text = self.0.strip_prefix(br#"{"type":"token","text":"#)?.strip_suffix(b"}\n")?;
        serde_json::from_slice(text).ok()
    }

    /// The record as a reader gets it: a shared file's has its link.
    pub fn with_link(self, links: &Links) -> Self {
        // Every record comes this way, so the others must not be parsed.
        let head = &self.0[..self.0.len().min(SUBAGENT_HEAD_BYTES)];
        let is_file = head.starts_with(br#"{"type":"file","#)
            || head.starts_with(br#"{"type":"subagent","#)
                && memchr::memmem::find(head, br#""event":{"type":"file","#).is_some();
        let Some(Entry::Event(mut event)) = is_file.then(|| self.entry()) else { return self };
        let inner = match &mut *event {
            Event::Subagent { event, .. } => &mut **event,
            event => event,
        };
        let Event::File(file) = inner else { return self };
        links.add_to(file);
        Self::of(&event)
    }

    pub fn entry(&self) -> Entry {
        if let Some(note) = self.0.strip_prefix(NOTE_MARK) {
            return serde_json::from_slice(note).map_or(Entry::Other, Entry::Note);
        }
        // These two can be large, and serde would build a tree of them before it saw their type.
        if self.is_result() || self.0.starts_with(br#"{"type":"init","#) {
            return Entry::Other;
        }
        match serde_json::from_slice(&self.0) {
            Ok(Event::Unknown) | Err(_) => Entry::Other,
            Ok(event) => Entry::Event(Box::new(event)),
        }
    }
}
