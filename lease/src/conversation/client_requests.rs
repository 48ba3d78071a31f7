//! What a client's request does to a conversation: as it is forwarded, and as the child answers it.

use std::sync::Arc;
use std::time::Instant;

use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{TurnStartResult, method};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::turn::TurnKind;
use super::{Conversation, Intent};
use crate::frame::{ClientFrame, NamesSession, RequestId, Response, Spliced, read_params};
use crate::inbox::ThreadRequest;
use crate::outgoing::Outgoing;
use crate::outgoing::requests::Purpose;
use crate::policy::{Approved, ClientKind};
use crate::sessions::SessionChange;
use crate::{Effect, LeaseEvent};

impl Conversation {
    /// Applies policy and quota to a frame that has passed the gate.
    pub(crate) fn approve(
        &self,
        frame: ClientFrame,
        intent: &mut Intent,
        keep_input: bool,
        now: Instant,
    ) -> Result<Approved, RpcError> {
        #[derive(Deserialize)]
        struct NamesInput {
            input: Option<Box<RawValue>>,
        }
        let Intent::StartTurn(turn) = intent else {
            return self.policy.judge(frame, &self.sessions);
        };
        if keep_input {
            turn.input = read_params::<NamesInput>(frame.params_text())?.input.map(Arc::new);
        }
        let approved = self.policy.judge(frame, &self.sessions)?;
        // A continued turn was admitted when it began. Over the budget, it is stopped at its next step.
        if turn.kind != TurnKind::Continued {
            self.policy.quota.admit_turn(now)?;
        }
        Ok(approved)
    }

    /// The same for a request that names a thread. `saved` is the child's answer to `thread/read`.
    pub(crate) fn approve_thread(
        &self,
        request: ThreadRequest,
        saved: &Response<'_>,
    ) -> Result<Approved, RpcError> {
        self.policy.judge_thread(request.frame, &request.thread_id, saved, &self.sessions)
    }

    /// Records a request that is about to be forwarded, and says what its answer will mean.
    pub(crate) fn begin(&mut self, id: &RequestId, intent: Intent, out: &mut Outgoing) -> Purpose {
        match intent {
            Intent::Plain | Intent::OpenThread { .. } => Purpose::Other,
            Intent::Initialize => Purpose::Initialize,
            Intent::StartTurn(turn) => {
                if !self.is_closing() {
                    self.pin_toolsets(&turn.session_id, out);
                }
                self.turn.start(id.clone(), turn, &self.settings);
                if self.turn.is_continued() { Purpose::ContinueTurn } else { Purpose::StartTurn }
            }
            Intent::Interrupt { of_running_turn } => {
                if of_running_turn {
                    self.turn.note_interrupt();
                    self.calls.stop_sending();
                }
                Purpose::Interrupt
            }
            Intent::Answer(key, decision) => {
                self.calls.client_answered(&key);
                Purpose::Answer(key, decision)
            }
            Intent::AnswerCheckpoint => {
                self.turn.set_awaits_store(false);
                Purpose::Other
            }
        }
    }

    /// Fixes the toolsets' versions for a turn. If the session has older ones, a `session/tools/set`
    /// goes just ahead of the turn; the child runs requests in order, so nothing need wait.
    fn pin_toolsets(&mut self, session_id: &str, out: &mut Outgoing) {
        let Some(session) = self.sessions.tools(session_id) else { return };
        let (pinned, versions) = self.policy.toolsets.begin_turn(session.toolsets());
        if let Some(updated) = session.updated(versions) {
            let id = out.requests.own_id();
            let params = self.policy.toolsets_update(session_id, &updated);
            let request = Spliced::request(&id, method::SESSION_TOOLS_SET, params);
            if request.len() < MAX_LINE_BYTES {
                let change = SessionChange::SetTools(session_id.to_owned(), Arc::new(updated));
                out.forward(id, request, Purpose::Session(change));
            }
        }
        self.calls.set_toolsets(Some(pinned));
    }

    /// Takes the child's response to a request that was forwarded for `purpose`.
    pub(crate) fn answered(
        &mut self,
        id: &RequestId,
        purpose: Purpose,
        response: &Response<'_>,
        now: Instant,
        out: &mut Outgoing,
    ) {
        match purpose {
            Purpose::StartTurn => self.start_answered(id, response, now, out),
            Purpose::Interrupt
                if response.is_error() && !id.is_gateways() && !out.requests.awaits_interrupt() =>
            {
                self.turn.forget_interrupt();
            }
            Purpose::Answer(key, decision) => {
                self.calls.answer_judged(&key, decision, response, out);
            }
            Purpose::Session(change) if !response.is_error() => {
                self.session_changed(change, response, out);
            }
            // The child refused newer toolsets, so the session keeps the ones that it has.
            Purpose::Session(_) if id.is_gateways() => {
                if let Some(error) = response.error() {
                    out.observe(LeaseEvent::ToolsetsRefused(error.message));
                }
            }
            Purpose::Other
            | Purpose::Initialize
            | Purpose::ContinueTurn
            | Purpose::Interrupt
            | Purpose::Session(_)
            | Purpose::ReadThread => {}
        }
    }

    fn session_changed(&mut self, change: SessionChange, answer: &Response, out: &mut Outgoing) {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct NamesTools {
            session_id: String,
            tools: Vec<String>,
        }
        if let SessionChange::Archive(id) | SessionChange::Delete(id) = &change
            && self.sessions.has(id)
        {
            out.effect(Effect::SessionEnded);
        }
        if let (SessionChange::Delete(id), ClientKind::Rpc) = (&change, self.policy.client) {
            out.effect(Effect::ThreadDeleted(id.clone()));
        }
        self.sessions.apply(change, answer.result().map(|NamesSession { session_id }| session_id));
        if self.serves_run()
            && let Some(NamesTools { session_id, tools }) = answer.result()
        {
            self.sessions.set_advertised(&session_id, tools);
        }
        self.policy.quota.publish();
    }

    pub(super) fn start_answered(
        &mut self,
        id: &RequestId,
        response: &Response<'_>,
        now: Instant,
        out: &mut Outgoing,
    ) {
        let turn_id = (!response.is_error())
            .then(|| response.result::<TurnStartResult>().map(|it| it.turn_id).unwrap_or_default());
        let deadline = self.settings.turn_timeout.map(|limit| now + limit);
        if let Some(turn) = self.turn.start_answered(id, turn_id, deadline) {
            let (session_id, turn_id) = (turn.session_id.clone(), turn.turn_id.clone());
            out.outbox.mark_turn_start();
            if !self.turn.is_continued() {
                self.policy.quota.record_turn();
            }
            out.observe(LeaseEvent::TurnStarted {
                session_id,
                turn_id: turn_id.unwrap_or_default(),
            });
        } else if self.turn.is_free() {
            self.calls.set_toolsets(None);
        }
    }
}
