//! Runs: one input to a thread, and all that follows until the agent stops.
//!
//! Every HTTP front starts its work with [`Runs::start`]. A run is a task that drives one turn as
//! the client of an ordinary lease, so sign-in, policy and limits stay with the lease. The task
//! writes a journal, and each response is a [`Reader`] of that journal. What the records look like
//! is up to the codecs in the `adapters` crate.

mod admission;
mod chats;
mod connection;
mod error;
mod idempotency;
mod journal;
mod opening;
mod other_nodes;
mod pages;
mod reader;
mod run;
mod task;
mod threads;

use std::sync::Arc;

use jangate_auth::Identity;
use jangate_protocol::gateway::Owner;

pub(crate) use self::admission::{Input, RunRequest};
use self::chats::ThreadRuns;
pub(crate) use self::error::RunError;
pub(crate) use self::idempotency::IdempotencyKey;
use self::idempotency::KeyedRuns;
pub(crate) use self::reader::{OnHangUp, Reader};
use crate::cluster::Cluster;
use crate::current_config::CurrentConfig;
use crate::leases::{Leases, Reservation};
use crate::quota::Quota;
use crate::shutdown::Shutdown;
use crate::telemetry::TraceParent;

pub(crate) struct Runs {
    by_thread: ThreadRuns,
    keyed: KeyedRuns,
    config: CurrentConfig,
    quota: Arc<Quota>,
    leases: Arc<Leases>,
    /// `None` on a lone node.
    cluster: Option<Arc<Cluster>>,
    shutdown: Shutdown,
}

/// Who a request is from, and how it got here.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) identity: Identity,
    pub(crate) trace: Option<TraceParent>,
    /// Another node sent the request here, so it must not be sent on again.
    pub(crate) is_forwarded: bool,
}

impl Runs {
    pub(crate) fn new(
        config: CurrentConfig,
        quota: Arc<Quota>,
        leases: Arc<Leases>,
        cluster: Option<Arc<Cluster>>,
        shutdown: Shutdown,
    ) -> Self {
        let (by_thread, keyed) = Default::default();
        Self { by_thread, keyed, config, quota, leases, cluster, shutdown }
    }

    pub(crate) fn reserve_buffer(&self, owner: &Owner) -> Reservation {
        self.leases.reserve_buffer(owner)
    }

    /// Forgets the ended runs whose idempotency keys are too old, or too many.
    pub(crate) fn forget_old_keys(&self) {
        self.keyed.sweep();
    }
}
