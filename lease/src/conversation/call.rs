//! One tool call or permission prompt that waits for its answer.

use std::time::Instant;

use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::rpc::{self, method};

use crate::frame::{CallKey, CallKind, ChildRequest};
use crate::outgoing::Outgoing;
use crate::outgoing::requests::Purpose;
use crate::toolsets::{CallId, ToolAnswer};

/// The one party that may answer a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Answerer {
    Client,
    /// `None` if the call could not be sent to a tool host, or waits to be sent again.
    ToolHost(Option<CallId>),
    /// The gateway has cancelled the call, and is giving the model an error in place of the answer.
    Gateway,
}

/// How far the answer to a call has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Unanswered,
    /// An answer is with the child, which may still refuse it.
    WithChild,
    /// The child refused an answer, so the call needs another.
    AnswerRefused,
}

#[derive(Debug, Clone)]
pub(super) struct Call {
    pub(super) kind: CallKind,
    pub(super) request: ChildRequest,
    pub(super) answerer: Answerer,
    pub(super) stage: Stage,
    pub(super) deadline: Option<Instant>,
}

impl Call {
    pub(super) fn key(&self) -> CallKey {
        CallKey::new(self.kind, &self.request)
    }

    pub(super) fn is(&self, key: &CallKey) -> bool {
        self.kind == key.kind && self.request.request_id == key.request_id
    }

    pub(super) fn waits_for(&self, answerer: Answerer) -> bool {
        self.answerer == answerer && self.stage != Stage::WithChild
    }

    /// A tool call whose end has not been reported yet.
    pub(super) fn is_live_tool_call(&self) -> bool {
        self.kind == CallKind::Tool && self.answerer != Answerer::Gateway
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.deadline.filter(|_| self.stage != Stage::WithChild)
    }
}

pub(super) fn send_answer(key: CallKey, answer: &ToolAnswer, out: &mut Outgoing) {
    let params = answer.params_for(&key.request_id);
    out.ask_child(method::TOOL_RESPOND, params, Purpose::Answer(key, None));
}

/// Tells the client that a tool call is cancelled, if the call was the client's.
pub(super) fn tell_client(call: &Call, reason: CancelReason, out: &mut Outgoing) {
    if call.kind == CallKind::Tool && call.answerer == Answerer::Client {
        let ChildRequest { session_id, turn_id, request_id, .. } = &call.request;
        let event = Event::ToolRequestCancelled { request_id: request_id.clone(), reason };
        out.outbox.push_own(rpc::item(session_id, turn_id, &event), false);
    }
}
