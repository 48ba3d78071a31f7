//! Whether a client's frame may go on now, has to wait, or is refused. It changes nothing.
//!
//! A client may send requests without waiting for answers. So a frame whose verdict depends on an
//! answer that the child still owes waits for it, and the outcome is the same as if the client had.

use jangate_protocol::gateway::Refusal;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{Decision, SessionRef, method};
use serde::Deserialize;

use super::call::Stage;
use super::calls::Calls;
use super::turn::{NewTurn, TurnKind, TurnSlot};
use crate::frame::{CallKey, CallKind, ClientFrame, NamesSession};
use crate::outgoing::requests::Requests;
use crate::policy::{ClientKind, Policy};
use crate::sessions::Sessions;

/// What a frame that may go on will do to the lease.
pub(crate) enum Intent {
    Plain,
    Initialize,
    StartTurn(NewTurn),
    Interrupt {
        of_running_turn: bool,
    },
    Answer(CallKey, Option<Decision>),
    AnswerCheckpoint,
    /// The thread's saved options have to be read before policy can judge the frame.
    OpenThread {
        thread_id: String,
    },
}

pub(crate) struct Gate<'a> {
    pub(super) policy: &'a Policy,
    pub(super) sessions: &'a Sessions,
    pub(super) turn: &'a TurnSlot,
    pub(super) calls: &'a Calls,
    pub(super) requests: &'a Requests,
    pub(super) awaits_tool_hosts: bool,
}

impl Gate<'_> {
    /// Whether the frame is exempt from the frame rate. A user who is over it can still stop the
    /// turn, and give each call one answer.
    pub(crate) fn is_free_of_charge(&self, frame: &ClientFrame) -> bool {
        let is_first_answer = |kind| {
            read_answer(kind, frame)
                .is_ok_and(|(key, _)| self.calls.client_stage(&key) == Some(Stage::Unanswered))
        };
        match frame.method.as_str() {
            method::TURN_INTERRUPT => {
                self.turn.can_be_interrupted()
                    && frame.params().is_ok_and(|SessionRef { session_id }| self.runs(&session_id))
            }
            method::TOOL_RESPOND => is_first_answer(CallKind::Tool),
            method::PERMISSION_RESPOND => is_first_answer(CallKind::Permission),
            _ => false,
        }
    }

    /// `None` if the frame has to wait. It is then judged again after each of the child's answers,
    /// so nothing here reads a large frame in full.
    pub(crate) fn judge(
        &self,
        frame: &ClientFrame,
        is_draining: bool,
    ) -> Result<Option<Intent>, RpcError> {
        if !self.requests.may_forward(frame.id.as_ref()) {
            return Ok(None);
        }
        self.policy.check_methods(frame)?;
        let name = frame.method.as_str();
        if is_draining && matches!(name, method::TURN_START | method::TURN_CONTINUE) {
            return Err(Refusal::draining().into());
        }
        if self.must_wait(name) || self.awaits_tool_hosts && !is_draining && self.needs_hosts(name)
        {
            return Ok(None);
        }
        self.intent(frame)
    }

    /// Whether a run would lose tools that it was admitted with, if this went on without them.
    fn needs_hosts(&self, method: &str) -> bool {
        let ClientKind::Run { is_queued } = self.policy.client else { return false };
        method == method::TURN_CONTINUE || is_queued && method == method::SESSION_START
    }

    fn must_wait(&self, method: &str) -> bool {
        let turn_is_unsettled = || self.turn.is_starting() || self.requests.awaits_interrupt();
        match method {
            method::INITIALIZE => turn_is_unsettled(),
            // The session's own tools must be known before its toolsets can be brought up to date.
            method::TURN_START | method::TURN_CONTINUE => {
                turn_is_unsettled()
                    || self.policy.has_toolsets() && self.requests.awaits_session_change()
            }
            method::TURN_INTERRUPT => self.turn.is_starting(),
            // A client can name a session before the child has said that it has started.
            method::SESSION_RESUME | method::SESSION_TOOLS_SET => {
                self.requests.awaits_session_change()
            }
            // The archive frees a place under `limits.sessions_per_user`.
            method::SESSION_START => self.requests.awaits_archive(),
            _ => false,
        }
    }

    fn intent(&self, frame: &ClientFrame) -> Result<Option<Intent>, RpcError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct NamesThread {
            thread_id: Option<String>,
        }
        let (has_turn, has_threads) = (!self.turn.is_free(), self.policy.capabilities.threads);
        Ok(Some(match frame.method.as_str() {
            method::SESSION_START if has_threads => {
                let NamesThread { thread_id } = frame.named()?;
                thread_id.map_or(Intent::Plain, |thread_id| Intent::OpenThread { thread_id })
            }
            method::SESSION_RESUME if has_threads => match frame.params()? {
                SessionRef { session_id } if self.sessions.has(&session_id) => Intent::Plain,
                SessionRef { session_id } => Intent::OpenThread { thread_id: session_id },
            },
            // A new handshake would make the child refuse the turn's answers and interrupts.
            method::INITIALIZE if has_turn => return Err(RpcError::turn_active()),
            method::INITIALIZE => Intent::Initialize,
            method::TURN_START | method::TURN_CONTINUE if has_turn => {
                return Err(RpcError::another_turn_is_active());
            }
            method::TURN_START => {
                let NamesSession { session_id } = frame.named()?;
                let options = frame.named()?;
                let kind = match self.policy.has_checkpoints(&options) {
                    true => TurnKind::WithCheckpoints,
                    false => TurnKind::Plain,
                };
                let max_steps = self.policy.steps_to_enforce(&options);
                Intent::StartTurn(NewTurn { session_id, kind, input: None, max_steps })
            }
            method::TURN_CONTINUE => {
                let (NamesSession { session_id }, kind) = (frame.named()?, TurnKind::Continued);
                Intent::StartTurn(NewTurn { session_id, kind, input: None, max_steps: None })
            }
            method::CHECKPOINT_RESPOND => Intent::AnswerCheckpoint,
            method::TURN_INTERRUPT => {
                let NamesSession { session_id } = frame.params()?;
                Intent::Interrupt { of_running_turn: self.runs(&session_id) }
            }
            method::TOOL_RESPOND => return self.answer(CallKind::Tool, frame),
            method::PERMISSION_RESPOND => return self.answer(CallKind::Permission, frame),
            _ => Intent::Plain,
        }))
    }

    fn answer(&self, kind: CallKind, frame: &ClientFrame) -> Result<Option<Intent>, RpcError> {
        let (key, decision) = read_answer(kind, frame)?;
        match self.calls.client_stage(&key) {
            None => Err(RpcError::not_pending(&key.request_id)),
            // This answer counts only if the child refuses the earlier one.
            Some(Stage::WithChild) => Ok(None),
            Some(_) => Ok(Some(Intent::Answer(key, decision))),
        }
    }

    fn runs(&self, session_id: &str) -> bool {
        self.turn.running_session() == Some(session_id)
    }
}

fn read_answer(
    kind: CallKind,
    frame: &ClientFrame,
) -> Result<(CallKey, Option<Decision>), RpcError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct NamesRequest {
        request_id: String,
        decision: Option<Decision>,
    }
    let NamesRequest { request_id, decision } = frame.named()?;
    Ok((CallKey { kind, request_id }, decision.filter(|_| kind == CallKind::Permission)))
}
