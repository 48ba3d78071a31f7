//! Runs: one input to a thread, and all that follows until the agent stops.
//!
//! Every HTTP front starts its work with [`Runs::start`]. The store is the truth for an open run.
//! An executor claims it, drives its turn as the client of an ordinary lease, and writes its journal.
//! Later requests add commands to the store, and each response is a [`Reader`] of the journal.

mod admission;
mod chats;
mod commands;
mod connection;
mod error;
mod execution;
mod export;
mod feed;
mod lookup;
mod other_nodes;
mod pages;
mod queueing;
mod reader;
mod scheduler;
mod schedules;
mod statistics;
mod stores;
mod threads;
mod upkeep;
mod webhooks;

use std::sync::Arc;

use jangate_auth::Identity;
use jangate_protocol::gateway::Owner;
use jangate_store::Store;

pub(crate) use self::admission::{IdempotencyKey, Input, RunRequest};
pub(crate) use self::error::RunError;
use self::feed::Feeds;
pub(crate) use self::lookup::ListFilter;
pub(crate) use self::reader::{OnHangUp, Reader};
use self::scheduler::Scheduler;
pub(crate) use self::schedules::{ScheduleError, ScheduleRequest, Schedules};
pub(crate) use self::statistics::RunStatistics;
use self::stores::Stores;
pub(crate) use self::webhooks::Webhooks;
use crate::access::Access;
use crate::cluster::Cluster;
use crate::current_config::CurrentConfig;
use crate::leases::{Leases, Reservation};
use crate::quota::Quota;
use crate::shutdown::Shutdown;
use crate::telemetry::TraceParent;

pub(crate) struct Runs {
    stores: Stores,
    feeds: Feeds,
    scheduler: Scheduler,
    config: CurrentConfig,
    access: Arc<Access>,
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
        store: Store,
        config: CurrentConfig,
        access: Arc<Access>,
        quota: Arc<Quota>,
        leases: Arc<Leases>,
        cluster: Option<Arc<Cluster>>,
        shutdown: Shutdown,
    ) -> Self {
        let (stores, feeds, scheduler) =
            (Stores::new(store), Feeds::default(), Scheduler::default());
        Self { stores, feeds, scheduler, config, access, quota, leases, cluster, shutdown }
    }

    pub(crate) fn reserve_buffer(&self, owner: &Owner) -> Reservation {
        self.leases.reserve_buffer(owner)
    }
}
