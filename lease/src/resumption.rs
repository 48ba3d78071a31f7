//! What lets a lease outlive its connection, and the `gateway/*` requests that concern a lease.

use std::sync::Arc;

use bytes::Bytes;
use jangate_protocol::gateway::{
    AckParams, ErrorKind, Refusal, ResumableResult, ResumeParams, ResumeResult, method,
};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::Empty;
use serde_json::json;
use serde_json::value::RawValue;

use crate::conversation::{Conversation, Snapshot};
use crate::frame::{ClientFrame, RequestId, Spliced};
use crate::outgoing::Outgoing;
use crate::{Outbox, ReplyTo};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// The lease ends with its connection.
    Off,
    /// The lease outlives a lost connection by `resume.grace`.
    On,
    Ended,
}

pub(crate) struct Resumption {
    lease_id: Arc<str>,
    state: State,
    /// The count that the newest reloaded page began at. Lower counts are earlier pages'.
    reloaded_at: u64,
}

impl Resumption {
    pub(crate) fn new(lease_id: Arc<str>) -> Self {
        Self { lease_id, state: State::Off, reloaded_at: 0 }
    }

    pub(crate) fn is_resumable(&self) -> bool {
        self.state == State::On
    }

    pub(crate) fn enable(
        &mut self,
        conversation: &mut Conversation,
        out: &mut Outgoing,
    ) -> ResumableResult {
        if self.state == State::Off {
            self.state = State::On;
            out.outbox.start_counting(conversation.settings().replay_bytes);
            out.requests.reset_repeats(true);
            conversation.forget_last_turn();
        }
        self.terms(conversation)
    }

    pub(crate) fn end(&mut self, out: &mut Outgoing) {
        self.state = State::Ended;
        out.requests.reset_repeats(false);
    }

    /// Answers a `gateway/*` request from a client that is attached. None reaches the child.
    pub(crate) fn control(
        &mut self,
        frame: &ClientFrame,
        conversation: &mut Conversation,
        out: &mut Outgoing,
    ) -> Result<Spliced, RpcError> {
        match frame.method.as_str() {
            method::PING => {}
            method::RESUMABLE => {
                let Empty {} = frame.params()?;
                return Ok(jsonrpc::success(&frame.id, self.enable(conversation, out)).into());
            }
            method::ACK | method::RESUME if !self.is_resumable() => {
                let why = "this lease is not resumable; call gateway/resumable first";
                return Err(RpcError::invalid_params(why));
            }
            method::ACK => out.outbox.acknowledge(frame.params::<AckParams>()?.received)?,
            // The client is already attached, so the stream stays as it is.
            method::RESUME => {
                if *frame.params::<ResumeParams>()?.lease_id != *self.lease_id {
                    let why = "to resume another lease, connect to /v1/rpc?resume=1";
                    return Err(ErrorKind::UnknownLease.because(why).into());
                }
                let start = replay_start(conversation, &out.outbox)?.unwrap_or(out.outbox.end());
                return Ok(resume_reply(&frame.id, self.resumed(start, conversation, out)));
            }
            unknown => return Err(RpcError::method_not_found(unknown)),
        }
        Ok(jsonrpc::success(&frame.id, Empty {}).into())
    }

    /// Prepares the stream for a new connection. A reloaded page gives no count.
    pub(crate) fn resume(
        &mut self,
        received: Option<u64>,
        conversation: &Conversation,
        out: &mut Outgoing,
    ) -> Result<ResumeResult, RpcError> {
        if !self.is_resumable() {
            return Err(Refusal::unknown_lease().into());
        }
        let received = match received {
            // A `replay_gap` would tell this client to give up the lease, which another now holds.
            Some(count) if count < self.reloaded_at => return Err(Refusal::taken_over().into()),
            Some(count) => {
                out.outbox.seek(count).map_err(|gap| gap_error(gap, &out.outbox))?;
                count
            }
            None => self.start_afresh(replay_start(conversation, &out.outbox)?, out),
        };
        Ok(self.resumed(received, conversation, out))
    }

    /// A reloaded page knows nothing of the old page's requests, and will use their ids again.
    fn start_afresh(&mut self, replay_start: Option<u64>, out: &mut Outgoing) -> u64 {
        let error = ErrorKind::Forbidden.because(Refusal::taken_over().message).into();
        out.fail_requests(&error, |reply_to| reply_to == ReplyTo::Caller);
        out.requests.reset_repeats(true);
        self.reloaded_at = out.outbox.restart_from(replay_start);
        self.reloaded_at
    }

    fn resumed(
        &self,
        received: u64,
        conversation: &Conversation,
        out: &mut Outgoing,
    ) -> ResumeResult {
        let Snapshot { sessions, active_turn, last_turn, pending } = conversation.snapshot();
        ResumeResult {
            lease: self.terms(conversation),
            sessions,
            active_turn,
            last_turn,
            pending,
            highest_request_id: out.requests.resumed(),
            received,
            replay_end: out.outbox.end(),
        }
    }

    fn terms(&self, conversation: &Conversation) -> ResumableResult {
        let grace_seconds = conversation.settings().resume_grace.as_secs_f64().ceil() as u64;
        ResumableResult { lease_id: self.lease_id.to_string(), grace_seconds }
    }
}

/// Where the turn to replay began; `None` if there is none.
fn replay_start(conversation: &Conversation, outbox: &Outbox) -> Result<Option<u64>, RpcError> {
    let start = conversation.has_turn_to_replay().then(|| outbox.turn_start());
    start.transpose().map_err(|gap| gap_error(gap, outbox))
}

/// Tells a client that has lost frames for good where it could go on from.
fn gap_error(gap: Refusal, outbox: &Outbox) -> RpcError {
    let mut error = RpcError::from(gap);
    error.data["oldest"] = json!(outbox.oldest());
    error
}

struct SharedInput(Arc<Box<RawValue>>);

impl AsRef<[u8]> for SharedInput {
    fn as_ref(&self) -> &[u8] {
        self.0.get().as_bytes()
    }
}

/// The answer to `gateway/resume`. The turn's input can be as large as a frame, so it is not copied.
pub fn resume_reply(id: &Option<RequestId>, mut state: ResumeResult) -> Spliced {
    let turn = state.active_turn.as_mut().or(state.last_turn.as_mut());
    let input = turn.and_then(|turn| turn.input.take());
    let reply = jsonrpc::success(id, state);
    // Inside a string the quotes would be escaped, so this can only be the turn's key.
    match input.zip(reply.split_once(r#""input":null"#)) {
        Some((input, (before, after))) => Spliced::from(format!(r#"{before}"input":"#))
            .then(Bytes::from_owner(SharedInput(input)))
            .then(after.to_owned()),
        None => reply.into(),
    }
}
