//! One host's offer of one toolset.

use std::collections::HashMap;

use serde::Serialize;

use super::board::{HostId, TurnId};
use super::call::{CallId, RemoteCall};
use super::{Definition, Registration};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    Serving,
    /// Still there for turns that began before this moment, if no other replica can serve them.
    Draining(u64),
    Drained,
}

pub(super) struct Replica {
    pub(super) host: HostId,
    pub(super) registration: Registration,
    pub(super) registered_at: u64,
    pub(super) last_call_at: u64,
    /// With the calls of all nodes. A call that is sent to it anyway waits at its node.
    pub(super) is_full: bool,
    pub(super) calls: HashMap<CallId, (TurnId, RemoteCall)>,
}

impl Replica {
    pub(super) fn definition(&self) -> &Definition {
        &self.registration.definition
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
