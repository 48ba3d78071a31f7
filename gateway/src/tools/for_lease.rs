//! The tool hosts as one lease uses them.

use std::sync::Arc;

use jangate_lease::toolsets::{
    CallId, HostCall, ToolAnswer, ToolsetVersion, Toolsets, TurnToolsets,
};
use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::Caller;

use super::ToolHosts;
use super::call::{self, EncodedCall};
use super::router::TurnId;
use crate::offload::block_if_large;

/// Where the answers to a lease's calls go.
pub(crate) trait AnswerSink: Send + Sync {
    /// It is called with the router locked, so it must only queue the answer.
    fn deliver(&self, call: CallId, answer: ToolAnswer);
}

impl ToolHosts {
    pub(crate) fn for_lease(self: &Arc<Self>, answers: Arc<dyn AnswerSink>) -> Box<dyn Toolsets> {
        Box::new(LeaseToolsets { hosts: self.clone(), answers })
    }
}

struct LeaseToolsets {
    hosts: Arc<ToolHosts>,
    answers: Arc<dyn AnswerSink>,
}

impl Toolsets for LeaseToolsets {
    fn versions(&self, toolsets: &[String]) -> Vec<Arc<ToolsetVersion>> {
        self.hosts.with(|state| state.router.versions(toolsets))
    }

    fn begin_turn(&self, toolsets: &[String]) -> (Box<dyn TurnToolsets>, Vec<Arc<ToolsetVersion>>) {
        let (id, versions) = self.hosts.with(|state| {
            let (id, versions) = state.router.begin_turn(toolsets);
            state.turns.insert(id, self.answers.clone());
            (id, versions)
        });
        (Box::new(Turn { hosts: self.hosts.clone(), id }), versions)
    }
}

struct Turn {
    hosts: Arc<ToolHosts>,
    id: TurnId,
}

impl TurnToolsets for Turn {
    fn new_call_id(&self) -> CallId {
        call::new_id()
    }

    fn call(&self, call: HostCall, caller: Caller<'_>, traceparent: Option<String>) {
        let call = block_if_large(call.event.len(), || EncodedCall::new(call, caller, traceparent));
        self.hosts.with(|state| state.router.call(self.id, call));
    }

    fn cancel(&self, call: CallId, reason: CancelReason) {
        self.hosts.with(|state| state.router.cancel(call, reason));
    }

    fn fail_waiting(&self) {
        self.hosts.with(|state| state.router.fail_waiting(self.id));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.hosts.with(|state| {
            state.turns.remove(&self.id);
            state.router.end_turn(self.id);
        });
    }
}
