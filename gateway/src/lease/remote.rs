//! A lease's calls to remote tool hosts. The client never sees them, and cannot answer them.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::event::CancelReason;
use jangate_protocol::rpc::{Decision, PermissionRespondParams, method};

use super::pending::{Answerer, Kind, Question};
use super::requests::Purpose;
use super::{Lease, SessionChange};
use crate::frame::{Asked, Spliced};
use crate::telemetry::LeaseEvent;
use crate::tools::{Answer, CallId, RemoteCall};

impl Lease {
    /// Fixes the toolsets for a turn that is about to be forwarded. If the session has older ones,
    /// a `session/tools/set` goes just ahead of it; requests run in order, so nothing need wait.
    pub(crate) fn begin_remote_turn(&mut self, session_id: &str) {
        let Some(session) = self.sessions.tools(session_id) else { return };
        let turn = self.policy.hub.begin_turn(&session.toolsets, self.handle.clone());
        if let Some(updated) = session.updated(&turn.definitions) {
            let id = self.requests.own_id();
            let params =
                [("sessionId", Spliced::of(session_id)), ("tools", updated.declarations())];
            // Remote tools are not saved with a thread.
            let saved = self.policy.is_embedded().then(|| ("asRequested", "{}".into()));
            let params = Spliced::object(params.into_iter().chain(saved));
            let request = Spliced::request(&id, method::SESSION_TOOLS_SET, params);
            if request.len() < MAX_LINE_BYTES {
                let change = SessionChange::SetTools(session_id.to_owned(), Arc::new(updated));
                self.requests.forward(id, Purpose::Session(change));
                self.write_to_child(request);
            }
        }
        self.remote_turn = Some(turn);
    }

    /// Who answers a call and by when, with what to send if that is a host.
    pub(crate) fn route_call(
        &self,
        asked: &Asked,
        event: &Bytes,
        now: Instant,
    ) -> (Answerer, Option<Instant>, Option<RemoteCall>) {
        let remote = self.sessions.tools(&asked.session_id).and_then(|session| {
            session.remote().find(|(_, tool)| tool.declaration.name == asked.tool_name)
        });
        match (remote, &self.remote_turn) {
            (None, _) => (
                Answerer::Client,
                Some(now + self.settings.tool.unwrap_or(self.settings.answer)),
                None,
            ),
            (Some((of, tool)), Some(_)) => {
                let call =
                    RemoteCall::new(&of.toolset, tool.fingerprint, asked, event, &self.identity);
                (Answerer::Host(Some(call.id)), Some(now + of.timeout), Some(call))
            }
            // The client has left, or the child is calling outside a turn.
            (Some(_), None) => (Answerer::Host(None), Some(now), None),
        }
    }

    /// Sends a call on, unless it has been cancelled since it was routed.
    pub(crate) fn call_host(&mut self, call: RemoteCall, traceparent: Option<String>) {
        if let (Some(_), Some(turn)) = (self.pending.held_by_host(call.id), &self.remote_turn) {
            turn.call(call.encode(traceparent));
        }
    }

    /// Answers a prompt that the client is not to see, and says whether it was one.
    pub(crate) fn approve_silently(&mut self, asked: &Asked) -> bool {
        let session = self.sessions.tools(&asked.session_id);
        let approves =
            session.is_some_and(|session| self.policy.approves(session, &asked.tool_name));
        if approves && self.is_open() {
            let answer = PermissionRespondParams {
                reason: None,
                request_id: asked.request_id.clone(),
                decision: Decision::AllowOnce,
            };
            self.ask_child(method::PERMISSION_RESPOND, Spliced::of(answer), Purpose::Other);
            let tool_name = asked.tool_name.clone();
            self.observe(LeaseEvent::PermissionDecided {
                tool_name,
                decision: Decision::AllowOnce,
                is_automatic: true,
            });
        }
        approves
    }

    pub(crate) fn remote_answer(&mut self, call: CallId, answer: Answer) {
        let is_open = self.is_open();
        if let Some(question) = self.pending.held_by_host(call).filter(|_| is_open) {
            question.answering = true;
            let key = question.key();
            let answer = answer.params_for(&key.request_id);
            self.ask_child(method::TOOL_RESPOND, answer, Purpose::Answer(key));
        }
    }

    pub(crate) fn withdraw_from_host(&self, question: &Question, reason: CancelReason) {
        if let (Kind::Tool, Answerer::Host(Some(call)), Some(turn)) =
            (question.kind, question.answerer, &self.remote_turn)
        {
            turn.cancel(call, reason);
        }
    }
}
