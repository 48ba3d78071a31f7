//! What a lease does with the client's frames.

use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::method;
use serde::Deserialize;

use super::pending::{Answerer, Kind, PendingKey};
use super::requests::Purpose;
use super::turn::TurnSlot;
use super::{Effect, Lease};
use crate::frame::{BadFrame, ClientFrame, RequestId};
use crate::policy::Approved;

/// What forwarding a request does to the lease.
enum Step {
    Plain,
    StartTurn { session_id: String },
    Interrupt { of_running_turn: bool },
    Answer(PendingKey),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NamesSession {
    session_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NamesRequest {
    request_id: String,
}

impl Lease {
    pub(crate) fn client_frame(&mut self, frame: ClientFrame) {
        if !self.is_open() {
            return;
        }
        self.clocks.idle.reset();
        if let Some(id) = &frame.id
            && !self.requests.admit(id)
        {
            let error = RpcError::invalid_request("a request with this id is still in flight");
            return self.bad_client_frame(&BadFrame { id: frame.id, error });
        }
        self.inbox.push(frame);
        self.advance_inbox();
    }

    pub(crate) fn bad_client_frame(&mut self, bad: &BadFrame) {
        self.outbox.push_own(bad.reply());
    }

    pub(super) fn project_prepared(&mut self, outcome: Result<(), RpcError>) {
        let Some((id, text)) = self.preparing.take() else { return };
        match outcome {
            Ok(()) => self.forward(&id, text, Step::Plain),
            Err(error) => self.refuse(&id, &error),
        }
        self.advance_inbox();
    }

    /// Takes frames in order until one has to wait, as the child itself would.
    pub(super) fn advance_inbox(&mut self) {
        while self.preparing.is_none()
            && self.requests.has_room()
            && let Some(verdict) =
                self.inbox.front().and_then(|frame| self.judge(frame).transpose())
            && let Some(frame) = self.inbox.pop()
        {
            let id = frame.id.clone();
            let approved = verdict.and_then(|step| Ok((step, self.policy.judge(frame)?)));
            match (id, approved) {
                (id, Ok((_, Approved { text, .. }))) if text.len() >= MAX_LINE_BYTES => {
                    // The child would refuse it under a null id, leaving the request unanswered.
                    self.refuse_maybe_request(id, RpcError::line_too_long());
                }
                (id, Err(error)) => self.refuse_maybe_request(id, error),
                (None, Ok((_, Approved { text, .. }))) => self.write_to_child(text),
                (Some(id), Ok((_, Approved { text, project: Some(project) }))) => {
                    self.preparing = Some((id, text));
                    self.effects.push_back(Effect::PrepareProject(project));
                }
                (Some(id), Ok((step, Approved { text, .. }))) => self.forward(&id, text, step),
            }
        }
    }

    /// `None` while the verdict depends on an answer that the child still owes.
    fn judge(&self, frame: &ClientFrame) -> Result<Option<Step>, RpcError> {
        let turn_is_unsettled = self.turn.is_starting() || self.requests.awaits_interrupt();
        let running = self.turn.running();
        Ok(match frame.method.as_str() {
            method::INITIALIZE | method::TURN_START if turn_is_unsettled => None,
            method::TURN_INTERRUPT if self.turn.is_starting() => None,
            // A new handshake would make the child refuse the turn's answers and interrupts.
            method::INITIALIZE if running.is_some() => return Err(RpcError::turn_active()),
            method::TURN_START if running.is_some() => {
                return Err(RpcError::another_turn_is_active());
            }
            method::TURN_START => {
                Some(Step::StartTurn { session_id: frame.params::<NamesSession>()?.session_id })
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
        let key = PendingKey { kind, request_id: frame.params::<NamesRequest>()?.request_id };
        match self.pending.owed_by(Answerer::Client, &key) {
            Some(question) => Ok((!question.answering).then_some(Step::Answer(key))),
            None => Err(RpcError::not_pending(&key.request_id)),
        }
    }

    fn forward(&mut self, id: &RequestId, text: String, step: Step) {
        let purpose = match step {
            Step::Plain => Purpose::Other,
            Step::StartTurn { session_id } => {
                self.turn = TurnSlot::Starting { request: id.clone(), session_id };
                Purpose::StartTurn
            }
            Step::Interrupt { of_running_turn } => {
                if let Some(turn) = self.turn.running_mut() {
                    turn.interrupted |= of_running_turn;
                }
                Purpose::Interrupt
            }
            Step::Answer(key) => {
                if let Some(question) = self.pending.get_mut(&key) {
                    question.answering = true;
                }
                Purpose::Answer(key)
            }
        };
        self.requests.forward(id, purpose);
        self.write_to_child(text);
    }

    fn refuse(&mut self, id: &RequestId, error: &RpcError) {
        self.requests.withdraw(id);
        self.outbox.push_own(jsonrpc::failure(id, error));
    }

    fn refuse_maybe_request(&mut self, id: Option<RequestId>, error: RpcError) {
        match id {
            Some(id) => self.refuse(&id, &error),
            None => self.bad_client_frame(&BadFrame { id: None, error }),
        }
    }
}
