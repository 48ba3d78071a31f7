//! The tool hosts as one lease uses them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jangate_config::Profile;
use jangate_lease::toolsets::{
    CallId, HostCall, ToolAnswer, ToolsetVersion, Toolsets, TurnToolsets,
};
use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::Caller;
use tokio::time::{Instant, timeout_at};

use super::ToolHosts;
use super::call::{self, EncodedCall};
use super::router::TurnId;
use crate::offload::block_if_large;

/// How long after the gateway's start its tool hosts may need to connect again. The SDKs try at
/// least every 5 seconds.
const TIME_TO_RECONNECT: Duration = Duration::from_secs(15);

/// Where the answers to a lease's calls go.
pub(crate) trait AnswerSink: Send + Sync {
    /// It is called with the router locked, so it must only queue the answer.
    fn deliver(&self, call: CallId, answer: ToolAnswer);
}

impl ToolHosts {
    pub(crate) fn for_lease(self: &Arc<Self>, answers: Arc<dyn AnswerSink>) -> Box<dyn Toolsets> {
        Box::new(LeaseToolsets { hosts: self.clone(), answers })
    }

    /// Waits until each of the profile's toolsets has been registered, but only while the gateway
    /// has just started. Later, it remembers a toolset whose hosts have gone. `None` if there is
    /// nothing to wait for.
    pub(crate) fn reconnecting(
        self: &Arc<Self>,
        profile: &Arc<Profile>,
    ) -> Option<BoxFuture<'static, ()>> {
        let deadline = self.started + TIME_TO_RECONNECT;
        if deadline <= Instant::now() {
            return None;
        }
        let (hosts, profile) = (self.clone(), profile.clone());
        let are_back = move |(): &()| {
            hosts.with(|state| state.router.versions(&profile.toolsets)).len()
                == profile.toolsets.len()
        };
        let mut registrations = self.registrations.subscribe();
        (!are_back(&())).then(|| {
            let waiting = async move { drop(registrations.wait_for(are_back).await) };
            timeout_at(deadline, waiting).map(drop).boxed()
        })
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
