//! What every codec shares with the code that drives a run.
//!
//! ```text
//! child ─ RunEvent ─▶ Recorder ─ Record ─▶ journal ─▶ Viewer ─▶ response bytes
//!   ▲                   │   ▲
//!   └────── Reply ──────┘   └─ Answer, from a later request
//! ```
//!
//! A run has one [`Recorder`], and a [`Viewer`] for each response that reads its journal.

mod outcome;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jangate_protocol::content::Content;
use jangate_protocol::event::Event;
use jangate_protocol::gateway::Notice;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{Decision, PermissionRespondParams, ToolRespondParams, ToolView};

pub use self::outcome::{Failure, Outcome, OutcomeTracker};
pub(crate) use self::outcome::{INVALID_OUTPUT, MAX_STEPS};
use crate::chat::ChatEvent;

/// What happens in a run, in the order that its recorder is told.
pub enum RunEvent {
    /// The session is ready, and the turn is about to be requested. A run can end without this.
    Opened(Opened),
    Agent(Box<Event>),
    /// From the gateway, such as a limit that stops the turn.
    Notice(Notice),
    /// Always the last event.
    Ended {
        outcome: Outcome,
        took: Duration,
    },
}

#[derive(Default)]
pub struct Opened {
    pub session_id: String,
    pub model: String,
    pub tools: ToolView,
    /// Whether the turn will be saved in a thread.
    pub is_saved: bool,
    /// The id of the saved reply that this turn's answer will replace.
    pub replaces: Option<String>,
    /// The thread that holds the old history, if that was changed before the turn.
    pub backup_thread_id: Option<String>,
}

/// One entry of a run's journal. Clones share their data. A viewer skips kinds that it cannot show.
#[derive(Clone)]
pub enum Record {
    /// A stream-json record with its line feed. It is kept as text, because a parsed event can
    /// take many times the memory that the journal's limit would count.
    Line(Bytes),
    /// The last line: the `result` record.
    ResultLine(Bytes),
    /// What a viewer needs to write a `result` record of its own, if its response is cut off.
    Session(Arc<SessionNames>),
    Chat(Arc<ChatEvent>),
}

#[derive(Clone, Default)]
pub struct SessionNames {
    /// `None` if the turn is not saved.
    pub(crate) thread_id: Option<String>,
    pub(crate) model: String,
}

impl Record {
    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Line(line) | Self::ResultLine(line) => line.len(),
                Self::Session(_) => size_of::<SessionNames>(),
                Self::Chat(event) => size_of::<ChatEvent>() + event.text_bytes(),
            }
    }
}

/// What a client says about a call that the run waits for.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Approval {
        id: String,
        is_approved: bool,
        reason: Option<String>,
    },
    Result {
        call_id: String,
        result: Result<Content, String>,
        /// It may only be the frontend's own record of an approval or a denial.
        reads_as_decision: bool,
    },
}

/// Why a post's answers cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum AnswerError {
    #[error("the turn has already gone on; resume its stream, or reload")]
    NotWaiting,
    #[error("the turn still waits for a tool's result or an approval")]
    StillWaiting,
    #[error(
        "the turn that asked for this approval has ended, so it cannot be used; send a message, or regenerate"
    )]
    LateApproval,
    #[error("an approval cannot come with a new message; cancel the interrupt, or resume it first")]
    ApprovalWithMessage,
    #[error(
        "this result is for a tool that the page does not run; declare the tool, or send a message"
    )]
    ForeignResult,
}

impl From<AnswerError> for RpcError {
    fn from(error: AnswerError) -> Self {
        Self::invalid_params(error.to_string())
            .with_data(serde_json::json!({"kind": "not_pending"}))
    }
}

/// The response to one of the child's requests.
#[derive(Debug)]
pub enum Reply {
    Permission(PermissionRespondParams),
    Tool(ToolRespondParams),
}

impl Reply {
    /// Only a denial carries its `reason` to the model.
    pub(crate) fn permission(
        request_id: String,
        is_approved: bool,
        reason: Option<String>,
    ) -> Self {
        let reason = reason.filter(|_| !is_approved);
        Self::Permission(PermissionRespondParams {
            request_id,
            decision: decision(is_approved),
            reason,
        })
    }
}

pub(crate) fn decision(is_approved: bool) -> Decision {
    if is_approved { Decision::AllowOnce } else { Decision::Deny }
}

/// What a recorder asks its run to do.
#[derive(Default)]
pub struct Output {
    /// To append to the journal.
    pub records: Vec<Record>,
    /// To send to the child.
    pub replies: Vec<Reply>,
}

/// Turns a run's events into journal records, and decides who answers the child's requests.
pub trait Recorder: Send {
    fn record(&mut self, event: RunEvent, output: &mut Output);

    /// Takes a client's answers. Returns the journal position at which that client reads on.
    fn answer(&mut self, answers: Vec<Answer>, output: &mut Output) -> Result<usize, AnswerError>;
}

/// Writes journal records as the body of one response.
pub trait Viewer: Send {
    /// Writes what comes before any record. `message_id` names the answer that the run writes.
    fn begin(&mut self, _message_id: &str, _body: &mut BodyWriter) {}

    /// About how many bytes [`Self::begin`] writes, if that can be many.
    fn begin_bytes(&self) -> usize {
        0
    }

    /// Returns `Break` once the response is complete, which can be before the run is.
    fn view(&mut self, position: usize, record: &Record, body: &mut BodyWriter) -> ControlFlow<()>;

    /// Completes a response that may read no further, with its protocol's error.
    fn cut_off(&mut self, failure: Failure, body: &mut BodyWriter);
}

/// The next part of a response's body, in as few chunks as can be had without large copies.
#[derive(Default)]
pub struct BodyWriter {
    chunks: Vec<Bytes>,
    buffer: Vec<u8>,
}

impl BodyWriter {
    /// Shared bytes longer than this get a chunk of their own, and are not copied.
    const MAX_COPIED_BYTES: usize = 16 * 1024;

    pub(crate) fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    pub(crate) fn push_shared(&mut self, bytes: &Bytes) {
        if bytes.len() <= Self::MAX_COPIED_BYTES {
            return self.buffer.extend_from_slice(bytes);
        }
        self.flush();
        self.chunks.push(bytes.clone());
    }

    fn flush(&mut self) {
        if !self.buffer.is_empty() {
            self.chunks.push(std::mem::take(&mut self.buffer).into());
        }
    }

    /// No chunk is empty.
    pub fn into_chunks(mut self) -> Vec<Bytes> {
        self.flush();
        self.chunks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_records_share_a_chunk_and_a_large_one_is_not_copied() {
        let (small, large) = (Bytes::from("a"), Bytes::from(vec![b'b'; 1 << 20]));
        let mut body = BodyWriter::default();
        [&small, &small, &large, &small].into_iter().for_each(|it| body.push_shared(it));
        let chunks = body.into_chunks();
        assert!(chunks == ["aa".into(), large.clone(), small]);
        assert_eq!(chunks[1].as_ptr(), large.as_ptr());
    }
}
