//! One tool host's offer of one toolset.

use std::collections::HashMap;

use jangate_lease::toolsets::{CallId, ToolsetVersion};
use serde::Serialize;

use super::Registration;
use super::call::EncodedCall;
use super::router::{HostId, TurnId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum HostState {
    Serving,
    /// It serves only turns with a lower id than this, and only if no other replica can.
    Draining(u64),
    Drained,
}

pub(super) struct Replica {
    pub(super) host: HostId,
    pub(super) registration: Registration,
    pub(super) registered_at: u64,
    pub(super) last_call_at: u64,
    /// The host is at its limit when the calls of all nodes are counted. A call that is sent to it
    /// anyway waits at the node that the host is connected to.
    pub(super) is_full: bool,
    pub(super) calls: HashMap<CallId, (TurnId, EncodedCall)>,
}

impl Replica {
    pub(super) fn version(&self) -> &ToolsetVersion {
        &self.registration.version
    }

    pub(super) fn has_room(&self) -> bool {
        self.calls.len() < self.registration.max_concurrent
    }
}

/// A toolset as an operator sees it.
#[derive(Serialize)]
pub(crate) struct ToolsetStatus {
    pub(crate) name: String,
    pub(crate) tools: Vec<String>,
    /// Calls that wait for a replica with room.
    pub(crate) waiting: usize,
    pub(crate) replicas: Vec<ReplicaStatus>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReplicaStatus {
    pub(super) subject: String,
    pub(super) calls: usize,
    pub(super) max_concurrent: usize,
    pub(super) draining: bool,
}
