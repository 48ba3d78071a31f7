//! What lets a lease outlive its connection, and the `gateway/*` methods that concern a lease.

use std::sync::Arc;

use bytes::Bytes;
use jangate_protocol::gateway::{
    AckParams, ErrorKind, Refusal, ResumableResult, ResumeParams, ResumeResult, TurnRecord, method,
};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::Empty;
use serde_json::json;
use serde_json::value::RawValue;

use super::Lease;
use super::queue::ByteQueue;
use super::repeats::Repeats;
use super::requests::ReplyTo;
use super::turn::TurnSlot;
use crate::frame::{ClientFrame, RequestId, Spliced};

#[derive(Debug, Default)]
pub(crate) struct Resumption {
    pub(crate) repeats: Repeats,
    /// The active or last turn.
    pub(crate) turn: Option<TurnRecord>,
    /// A turn that the runtime has not accepted yet.
    pub(crate) proposed: Option<TurnRecord>,
}

struct Input(Arc<Box<RawValue>>);

impl AsRef<[u8]> for Input {
    fn as_ref(&self) -> &[u8] {
        self.0.get().as_bytes()
    }
}

/// The answer to `gateway/resume`. It shares the turn's input, which can be as large as a frame.
pub(crate) fn resume_reply(id: &Option<RequestId>, mut state: ResumeResult) -> Spliced {
    let turn = state.active_turn.as_mut().or(state.last_turn.as_mut());
    let input = turn.and_then(|turn| turn.input.take());
    let reply = jsonrpc::success(id, state);
    // Inside a string the quotes would be escaped, so this can only be the turn's key.
    match input.zip(reply.split_once(r#""input":null"#)) {
        Some((input, (before, after))) => Spliced::from(format!(r#"{before}"input":"#))
            .then(Bytes::from_owner(Input(input)))
            .then(after.to_owned()),
        None => reply.into(),
    }
}

impl Resumption {
    fn bytes(&self) -> usize {
        let inputs = self.turn.iter().chain(&self.proposed).filter_map(|turn| turn.input.as_ref());
        self.repeats.bytes() + inputs.map(|input| input.get().len()).sum::<usize>()
    }
}

impl Lease {
    pub(crate) fn is_resumable(&self) -> bool {
        self.resumption.is_some()
    }

    /// What it holds only for a client that may come back.
    pub(crate) fn kept_bytes(&self) -> usize {
        self.outbox.kept_bytes() + self.resumption.as_ref().map_or(0, |it| it.bytes())
    }

    /// Cuts that down to `bytes`. Frames matter most, so they get all that the rest leaves.
    pub(crate) fn give_way(&mut self, bytes: usize) {
        let Some(resumption) = &mut self.resumption else { return };
        resumption.repeats.cut_down_to(bytes / 4);
        for turn in resumption.turn.iter_mut().chain(&mut resumption.proposed) {
            turn.input.take_if(|input| input.get().len() > bytes / 4);
        }
        self.outbox.cut_down_to(bytes - resumption.bytes());
    }

    /// From now on frames are counted and kept, and losing the connection starts the grace time.
    pub(crate) fn make_resumable(&mut self) -> ResumableResult {
        if self.resumption.is_none() {
            self.outbox.start_counting();
            self.outbox.keep(self.settings.replay_bytes);
            let record = |session_id: &str, turn_id: Option<&String>| {
                Some(TurnRecord {
                    session_id: session_id.into(),
                    turn_id: turn_id.cloned(),
                    input: None,
                })
            };
            let (turn, proposed) = match &self.turn {
                TurnSlot::Free => (None, None),
                TurnSlot::Starting { session_id, .. } => (None, record(session_id, None)),
                TurnSlot::Running(turn) => (record(&turn.session_id, Some(&turn.turn_id)), None),
            };
            self.resumption =
                Some(Box::new(Resumption { turn, proposed, ..Resumption::default() }));
        }
        let grace_seconds = self.settings.grace.as_secs_f64().ceil() as u64;
        ResumableResult { lease_id: self.handle.id().to_owned(), grace_seconds }
    }

    /// Answers a `gateway/*` request. The reply belongs to the connection, and is not counted.
    pub(crate) fn control(&mut self, frame: &ClientFrame) -> Spliced {
        self.call_control(frame).unwrap_or_else(|error| jsonrpc::failure(&frame.id, &error).into())
    }

    fn call_control(&mut self, frame: &ClientFrame) -> Result<Spliced, RpcError> {
        let done = || jsonrpc::success(&frame.id, Empty {}).into();
        // An ack is never refused, since it only frees memory.
        self.spend_frame(frame.text().len())
            .or_else(|over| if frame.method == method::ACK { Ok(()) } else { Err(over) })?;
        match frame.method.as_str() {
            method::PING => Ok(done()),
            method::RESUMABLE => {
                frame.params::<Empty>()?;
                Ok(jsonrpc::success(&frame.id, self.make_resumable()).into())
            }
            method::ACK | method::RESUME if !self.is_resumable() => Err(RpcError::invalid_params(
                "this lease is not resumable; call gateway/resumable first",
            )),
            method::ACK => {
                self.outbox.acknowledge(frame.params::<AckParams>()?.received)?;
                Ok(done())
            }
            // From a client that is already attached, it leaves the stream as it is.
            method::RESUME => {
                if frame.params::<ResumeParams>()?.lease_id != self.handle.id() {
                    let why = "to resume another lease, connect to /v1/rpc?resume=1";
                    return Err(ErrorKind::UnknownLease.because(why).into());
                }
                let received = self.replay_start().map_err(|gap| self.with_oldest(gap))?;
                Ok(resume_reply(&frame.id, self.snapshot(received.unwrap_or(self.outbox.end()))))
            }
            unknown => Err(RpcError::method_not_found(unknown)),
        }
    }

    /// Prepares the stream for a new connection. An error changes nothing.
    pub(crate) fn resume(&mut self, received: Option<u64>) -> Result<ResumeResult, RpcError> {
        if !self.is_open() || !self.is_resumable() {
            return Err(Refusal::unknown_lease().into());
        }
        let received = match received {
            Some(count) => self.outbox.seek(count).map(|()| count),
            None => self.replay_start().map(|start| self.reload(start)),
        };
        let received = received.map_err(|gap| self.with_oldest(gap))?;
        Ok(self.snapshot(received))
    }

    /// Prepares the stream for a listener that has had `received` frames.
    pub(crate) fn listen(&mut self, received: u64) -> Result<(), Refusal> {
        self.outbox.seek(received)
    }

    /// Tells a client that has lost frames for good where it could go on from.
    fn with_oldest(&self, gap: Refusal) -> RpcError {
        let mut error = RpcError::from(gap);
        error.data["oldest"] = json!(self.outbox.oldest());
        error
    }

    /// Where the turn to replay began; `None` if there is none.
    fn replay_start(&self) -> Result<Option<u64>, Refusal> {
        let has_turn =
            self.resumption.as_ref().is_some_and(|it| it.turn.is_some() && it.proposed.is_none());
        has_turn.then(|| self.outbox.turn_start()).transpose()
    }

    /// The new client knows nothing of the old one's requests, and will use their ids again.
    fn reload(&mut self, replay_start: Option<u64>) -> u64 {
        (self.inbox, self.preparing) = (ByteQueue::default(), None);
        let error =
            RpcError::from(ErrorKind::Forbidden.because("another connection resumed this lease"));
        for (id, reply_to) in self.requests.forget() {
            if reply_to == ReplyTo::Caller {
                self.answer_with_error(&id, reply_to, &error);
            }
        }
        if let Some(resumption) = &mut self.resumption {
            resumption.repeats = Repeats::default();
        }
        self.outbox.restart_from(replay_start)
    }

    /// Whoever is given this may go on to send its unanswered requests again.
    fn snapshot(&mut self, received: u64) -> ResumeResult {
        self.resumption.iter_mut().for_each(|resumption| resumption.repeats.resumed());
        let turn = self
            .resumption
            .as_ref()
            .and_then(|it| it.proposed.as_ref().or(it.turn.as_ref()).cloned());
        let (active_turn, last_turn) =
            if self.turn.is_free() { (None, turn) } else { (turn, None) };
        ResumeResult {
            lease: self.make_resumable(),
            sessions: self.sessions.list(),
            active_turn,
            last_turn,
            pending: self.pending.owed_by_client(),
            highest_request_id: self.requests.highest_id,
            received,
            replay_end: self.outbox.end(),
        }
    }
}
