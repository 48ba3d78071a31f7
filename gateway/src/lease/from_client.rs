//! What a lease does with the client's frames.

use std::num::NonZeroU32;
use std::sync::Arc;

use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::gateway::{Refusal, TurnRecord};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{Decision, SessionRef, method};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Lease;
use super::pending::{Answerer, Kind, PendingKey};
use super::repeats::Seen;
use super::requests::{Purpose, ReplyTo};
use super::turn::TurnSlot;
use crate::clock::today;
use crate::frame::{BadFrame, ClientFrame, RequestId, Spliced, read_params};
use crate::offload::block_if_large;
use crate::policy::{Approved, NamesSession};
use crate::telemetry::LeaseEvent;

/// What forwarding a request does to the lease.
enum Step {
    Plain,
    StartTurn(TurnRecord, Option<NonZeroU32>),
    Interrupt { of_running_turn: bool },
    Answer(PendingKey, Option<Decision>),
    OpenSaved { thread_id: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NamesRequest {
    request_id: String,
    decision: Option<Decision>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NamesThread {
    thread_id: Option<String>,
}

#[derive(Deserialize)]
struct NamesInput {
    input: Option<Box<RawValue>>,
}

impl Lease {
    /// An error is for the transport to pass on, like that of a frame which did not parse.
    pub(crate) fn client_frame(
        &mut self,
        frame: ClientFrame,
        reply_to: ReplyTo,
    ) -> Result<(), Box<BadFrame>> {
        block_if_large(frame.text().len(), || self.take_in(frame, reply_to))
    }

    fn take_in(&mut self, frame: ClientFrame, reply_to: ReplyTo) -> Result<(), Box<BadFrame>> {
        self.clocks.idle.reset();
        let spent =
            if self.is_awaited(&frame) { Ok(()) } else { self.spend_frame(frame.text().len()) };
        if let Some(id) = &frame.id {
            let mut repeats = self.resumption.as_mut().map(|it| &mut it.repeats);
            match repeats.as_ref().map_or(Seen::Never, |it| it.look_up(id, frame.text())) {
                Seen::Running => {
                    self.requests.redirect(id, reply_to);
                    return Ok(());
                }
                Seen::Answered(response) => {
                    self.answer(id, reply_to, response, true);
                    return Ok(());
                }
                Seen::Never if let Err(refusal) = spent => {
                    // Or a client that missed this answer would send it again, and get two.
                    self.requests.note_arrival(id);
                    return Err(BadFrame::new(frame.id, refusal.into()));
                }
                Seen::Never if self.requests.admit(id, reply_to) => {
                    repeats.iter_mut().for_each(|it| it.note(id.clone(), frame.text()));
                }
                Seen::Never => {
                    let error =
                        RpcError::invalid_request("a request with this id is still in flight");
                    return Err(BadFrame::new(frame.id, error));
                }
            }
        }
        self.inbox.push(frame);
        self.advance_inbox();
        Ok(())
    }

    /// A user over their rate can still answer what the turn asks, and stop it.
    fn is_awaited(&self, frame: &ClientFrame) -> bool {
        let answers = |kind| {
            let key = frame
                .named()
                .map(|NamesRequest { request_id, .. }| PendingKey { kind, request_id });
            key.is_ok_and(|key| {
                self.pending.owed_by(Answerer::Client, &key).is_some_and(|it| !it.was_answered)
            })
        };
        match frame.method.as_str() {
            method::TURN_INTERRUPT => self.turn.running().is_some_and(|turn| {
                !turn.interrupted
                    && frame
                        .params()
                        .is_ok_and(|SessionRef { session_id }| session_id == turn.session_id)
            }),
            method::TOOL_RESPOND => answers(Kind::Tool),
            method::PERMISSION_RESPOND => answers(Kind::Permission),
            _ => false,
        }
    }

    /// Puts the refusal of a frame into the stream.
    pub(crate) fn bad_client_frame(&mut self, bad: &BadFrame) {
        let _ = self.spend_frame(bad.bytes);
        self.observe(LeaseEvent::Refused(bad.error.clone()));
        self.outbox.push_own(bad.reply(), true);
    }

    /// Takes frames in order until one has to wait, as the child itself would.
    pub(crate) fn advance_inbox(&mut self) {
        while self.preparing.is_none()
            && let Some(next) =
                self.inbox.front().filter(|it| self.requests.may_forward(it.id.as_ref()))
            && let Some(verdict) = self.judge(next).transpose()
            && let Some(frame) = self.inbox.pop()
        {
            if let Ok(Step::OpenSaved { thread_id }) = verdict {
                self.look_up_thread(frame, thread_id);
                continue;
            }
            let (id, bytes) = (frame.id.clone(), frame.text().len());
            match (id, verdict.and_then(|step| block_if_large(bytes, || self.approve(step, frame))))
            {
                (id, Err(error)) => self.refuse(id, error),
                // The child would refuse it under a null id, leaving the request unanswered.
                (id, Ok((_, approved))) if approved.text.len() >= MAX_LINE_BYTES => {
                    self.refuse(id, RpcError::line_too_long());
                }
                (None, Ok((_, approved))) => self.write_to_child(approved.text),
                (Some(id), Ok((step, Approved { text, project, change }))) => {
                    let purpose =
                        change.map_or_else(|| self.take_step(&id, step), Purpose::Session);
                    match project {
                        None => self.forward(id, text, purpose),
                        Some(project) => self.prepare_project(project, id, text, purpose),
                    }
                }
            }
        }
    }

    fn approve(&self, mut step: Step, frame: ClientFrame) -> Result<(Step, Approved), RpcError> {
        if let Step::StartTurn(turn, _) = &mut step
            && self.is_resumable()
        {
            turn.input = read_params::<NamesInput>(frame.params_text())?.input.map(Arc::new);
        }
        let approved = self.policy.judge(frame, &self.sessions)?;
        if matches!(step, Step::StartTurn(..)) {
            self.policy.account.begin_turn(self.now, today())?;
        }
        Ok((step, approved))
    }

    /// `None` while the verdict depends on an answer that the child still owes. It is asked again
    /// at each, so it never goes over a large frame.
    fn judge(&self, frame: &ClientFrame) -> Result<Option<Step>, RpcError> {
        self.policy.check_methods(frame)?;
        let turn_is_unsettled = self.turn.is_starting() || self.requests.awaits_interrupt();
        let running = self.turn.running();
        Ok(match frame.method.as_str() {
            method::TURN_START if self.clocks.drain.is_some() => {
                return Err(Refusal::draining().into());
            }
            method::INITIALIZE | method::TURN_START if turn_is_unsettled => None,
            // The session's tools have to be known before its toolsets can be brought up to date.
            method::TURN_START
                if !self.policy.profile.toolsets.is_empty()
                    && self.requests.awaits_session_change() =>
            {
                None
            }
            method::TURN_INTERRUPT if self.turn.is_starting() => None,
            // Both depend on which sessions there are, and a client can name one before it has started.
            method::SESSION_RESUME | method::SESSION_TOOLS_SET
                if self.requests.awaits_session_change() =>
            {
                None
            }
            method::SESSION_START if self.requests.awaits_archive() => None,
            method::SESSION_START if self.policy.is_embedded() => {
                let NamesThread { thread_id } = frame.named()?;
                Some(thread_id.map_or(Step::Plain, |thread_id| Step::OpenSaved { thread_id }))
            }
            method::SESSION_RESUME if self.policy.is_embedded() => match frame.params()? {
                SessionRef { session_id } if self.sessions.has(&session_id) => Some(Step::Plain),
                SessionRef { session_id } => Some(Step::OpenSaved { thread_id: session_id }),
            },
            // A new handshake would make the child refuse the turn's answers and interrupts.
            method::INITIALIZE if running.is_some() => return Err(RpcError::turn_active()),
            method::TURN_START if running.is_some() => {
                return Err(RpcError::another_turn_is_active());
            }
            method::TURN_START => {
                let NamesSession { session_id } = frame.named()?;
                let turn = TurnRecord { session_id, turn_id: None, input: None };
                Some(Step::StartTurn(turn, self.policy.steps_asked(frame)?))
            }
            method::TURN_INTERRUPT => {
                let NamesSession { session_id } = frame.params()?;
                let of_running_turn = running.is_some_and(|turn| turn.session_id == session_id);
                Some(Step::Interrupt { of_running_turn })
            }
            method::TOOL_RESPOND => self.judge_answer(Kind::Tool, frame)?,
            method::PERMISSION_RESPOND => self.judge_answer(Kind::Permission, frame)?,
            _ => Some(Step::Plain),
        })
    }

    fn judge_answer(&self, kind: Kind, frame: &ClientFrame) -> Result<Option<Step>, RpcError> {
        let NamesRequest { request_id, decision } = frame.named()?;
        let key = PendingKey { kind, request_id };
        match self.pending.owed_by(Answerer::Client, &key) {
            Some(question) => Ok((!question.answering).then_some(Step::Answer(key, decision))),
            None => Err(RpcError::not_pending(&key.request_id)),
        }
    }

    fn take_step(&mut self, id: &RequestId, step: Step) -> Purpose {
        match step {
            Step::Plain | Step::OpenSaved { .. } => Purpose::Other,
            Step::StartTurn(turn, max_steps) => {
                self.begin_counting_steps(max_steps);
                self.begin_remote_turn(&turn.session_id);
                self.turn =
                    TurnSlot::Starting { request: id.clone(), session_id: turn.session_id.clone() };
                if let Some(resumption) = &mut self.resumption {
                    resumption.proposed = Some(turn);
                }
                Purpose::StartTurn
            }
            Step::Interrupt { of_running_turn } => {
                if of_running_turn {
                    self.mark_interrupted();
                }
                Purpose::Interrupt
            }
            Step::Answer(key, decision) => {
                if let Some(question) = self.pending.get_mut(&key) {
                    (question.answering, question.was_answered) = (true, true);
                }
                match decision.filter(|_| key.kind == Kind::Permission) {
                    Some(decision) => Purpose::Decision(key, decision),
                    None => Purpose::Answer(key),
                }
            }
        }
    }

    pub(crate) fn forward(&mut self, id: RequestId, text: Spliced, purpose: Purpose) {
        self.requests.forward(id, purpose);
        self.write_to_child(text);
    }

    pub(crate) fn refuse(&mut self, id: Option<RequestId>, error: RpcError) {
        match id {
            Some(id) => {
                let reply_to = self.requests.withdraw(&id);
                self.answer_with_error(&id, reply_to, &error);
                self.observe(LeaseEvent::Refused(error));
            }
            None => self.bad_client_frame(&BadFrame::new(None, error)),
        }
    }
}
