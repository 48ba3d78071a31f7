//! Requests that wait for the client: approvals, and calls of its own tools.
//!
//! An answer and a withdrawal both remove the request, so only one of them can happen.

use jangate_protocol::event::{Event, PermissionRequest, ToolRequest};
use jangate_protocol::rpc::{Decision, ToolRespondParams};
use serde::{Deserialize, Serialize};

use super::{AgentId, CallRef, State, Turn};
use crate::agent::NotPending;
use crate::tools::{Approval, ClientCall, ToolOutput};

/// How many ids of each kind have been used. The counts go on from turn to turn and across a resume,
/// so that a late or repeated answer never matches a newer request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct IssuedIds {
    approvals: u64,
    client_calls: u64,
    pub(super) subagents: u64,
}

impl IssuedIds {
    /// The ids that either has used.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            approvals: self.approvals.max(other.approvals),
            client_calls: self.client_calls.max(other.client_calls),
            subagents: self.subagents.max(other.subagents),
        }
    }

    pub(super) fn highest(self) -> u64 {
        self.approvals.max(self.client_calls).max(self.subagents)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OpenRequest {
    pub(super) id: String,
    call: CallRef,
    question: Question,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Question {
    Approval(Approval),
    ClientCall(ClientCall),
}

impl OpenRequest {
    fn is_client_call(&self) -> bool {
        matches!(self.question, Question::ClientCall(_))
    }
}

impl State {
    /// Whether each request has a call that waits for it, and each such call of the main agent has one.
    pub(super) fn requests_match_calls(&self) -> bool {
        let has_call = |request: &OpenRequest| match request.call.agent {
            AgentId::Sub(index) => self.subagents.is_live(index),
            AgentId::Main => self.main.calls.get(request.call.index).is_some_and(|call| {
                if request.is_client_call() { call.awaits_client() } else { call.awaits_approval() }
            }),
        };
        let has_request = |index| {
            let at = CallRef { agent: AgentId::Main, index };
            self.requests.iter().filter(|it| it.call == at).count() == 1
        };
        let calls = self.main.calls.iter().enumerate();
        let mut waiting = calls.filter(|(_, it)| it.awaits_client() || it.awaits_approval());
        self.requests.iter().all(has_call) && waiting.all(|(index, _)| has_request(index))
    }
}

impl Turn {
    pub(super) fn open_request(&mut self, call: CallRef, question: Question) {
        let (prefix, issued) = match question {
            Question::Approval(_) => ("perm", &mut self.state.ids.approvals),
            Question::ClientCall(_) => ("host", &mut self.state.ids.client_calls),
        };
        *issued += 1;
        let id = format!("{prefix}-{issued}");
        self.send_request(OpenRequest { id, call, question });
    }

    /// A client may have run a call already, so one that cannot be repeated only stays open.
    pub(super) fn send_requests_again(&mut self) {
        for request in std::mem::take(&mut self.state.requests) {
            let is_repeatable = self.effects(request.call).is_some_and(|it| it.is_repeatable());
            if request.is_client_call() && !is_repeatable {
                self.state.requests.push(request);
            } else {
                self.send_request(request);
            }
        }
    }

    /// The events of the requests that can still be answered, oldest first.
    pub(crate) fn open_requests(&mut self) -> Vec<Event> {
        if self.state.main.has_ended() {
            return Vec::new();
        }
        self.state.requests.clone().iter().map(|request| self.event_of(request)).collect()
    }

    fn send_request(&mut self, request: OpenRequest) {
        let event = self.event_of(&request);
        self.emit(request.call.agent, event);
        self.state.requests.push(request);
    }

    fn event_of(&mut self, request: &OpenRequest) -> Event {
        let (request_id, tool_call_id) = (request.id.clone(), self.call_id(request.call));
        match &request.question {
            Question::Approval(Approval { prompt, .. }) => {
                let prompt = PermissionRequest { request_id, tool_call_id, ..prompt.clone() };
                Event::PermissionRequest(prompt)
            }
            Question::ClientCall(call) => {
                let ClientCall { tool_name, args } = call.clone();
                let run = self.rules.run.as_ref();
                let idempotency_key = run.map(|run| format!("{}:{request_id}", run.id));
                Event::ToolRequest(ToolRequest {
                    request_id,
                    tool_name,
                    args,
                    run_id: None,
                    tool_call_id,
                    idempotency_key,
                })
            }
        }
    }

    pub(crate) fn decide(
        &mut self,
        request_id: &str,
        decision: Decision,
        reason: Option<&str>,
    ) -> Result<(), NotPending> {
        let Some(OpenRequest { call, question: Question::Approval(approval), .. }) =
            self.take_request(|it| it.id == request_id && !it.is_client_call())
        else {
            return Err(NotPending(request_id.into()));
        };
        if decision == Decision::AllowAlways {
            self.agent(call.agent).grants.insert(approval.grant);
        }
        match decision {
            Decision::AllowOnce | Decision::AllowAlways => {
                self.call_approved(call, approval.prompt)
            }
            Decision::Deny => self.finish_call(call, ToolOutput::denied(reason)),
        }
        Ok(())
    }

    pub(crate) fn answer_call(&mut self, answer: ToolRespondParams) -> Result<(), NotPending> {
        self.close_client_call(&answer.request_id.clone(), answer.into())
    }

    pub(crate) fn cancel_call(&mut self, request_id: &str) -> Result<(), NotPending> {
        self.close_client_call(request_id, ToolOutput::cancelled())
    }

    fn close_client_call(&mut self, id: &str, output: ToolOutput) -> Result<(), NotPending> {
        let request = self.take_request(|it| it.id == id && it.is_client_call());
        self.finish_call(request.ok_or_else(|| NotPending(id.into()))?.call, output);
        Ok(())
    }

    /// A turn that has ended keeps its requests for its report, but takes no answers.
    fn take_request(&mut self, is_wanted: impl Fn(&OpenRequest) -> bool) -> Option<OpenRequest> {
        let position = self.state.requests.iter().position(is_wanted)?;
        (!self.state.main.has_ended()).then(|| self.state.requests.remove(position))
    }

    /// Withdraws the requests of one agent, or of all. Returns the ids of the client calls among
    /// them, since the protocol has no event for a withdrawn approval.
    pub(super) fn withdraw_requests(&mut self, agent: Option<AgentId>) -> Vec<String> {
        let is_wanted = |it: &mut OpenRequest| agent.is_none_or(|agent| it.call.agent == agent);
        let withdrawn = self.state.requests.extract_if(.., is_wanted);
        withdrawn.filter(OpenRequest::is_client_call).map(|it| it.id).collect()
    }
}
