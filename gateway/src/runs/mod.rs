//! Runs: one input to a thread, and all that follows until the agent stops.
//!
//! Every HTTP front starts its work with [`Runs::start`]. The store is the truth for an open run.
//! An executor claims it, drives its turn as the client of an ordinary lease, and writes its journal.
//! Later requests add commands to the store, and each response is a [`Reader`] of the journal.

mod admission;
mod attachments;
mod chats;
mod commands;
mod connection;
mod error;
mod execution;
mod export;
mod feed;
mod links;
mod lookup;
mod mcp_calls;
mod other_nodes;
mod pages;
mod queueing;
mod reader;
mod responses;
mod retries;
mod saved_threads;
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
use self::other_nodes::Due;
pub(crate) use self::other_nodes::TAIL_ROUTE;
pub(crate) use self::reader::{OnHangUp, Reader};
pub(crate) use self::retries::{EarlierTry, RetryName};
use self::scheduler::Scheduler;
pub(crate) use self::schedules::{ScheduleError, ScheduleRequest, Schedules};
pub(crate) use self::statistics::RunStatistics;
pub(crate) use self::stores::EPHEMERAL_PREFIX;
use self::stores::Stores;
pub(crate) use self::webhooks::Webhooks;
use crate::access::Access;
use crate::cluster::{Cluster, News};
use crate::current_config::CurrentConfig;
use crate::files::Files;
use crate::leases::{Leases, Reservation};
use crate::quota::Quota;
use crate::shutdown::Shutdown;
use crate::telemetry::TraceParent;

pub(crate) struct Runs {
    stores: Stores,
    feeds: Feeds,
    scheduler: Scheduler,
    due: Due,
    config: CurrentConfig,
    access: Arc<Access>,
    quota: Arc<Quota>,
    leases: Arc<Leases>,
    files: Arc<Files>,
    /// `None` on SQLite.
    cluster: Option<Arc<Cluster>>,
    shutdown: Shutdown,
}

/// Who a request is from, and how it got here.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) identity: Identity,
    pub(crate) trace: Option<TraceParent>,
    /// The gateway's address as the caller knows it, for links. Empty if that is not known.
    pub(crate) base_url: String,
    /// Another node sent the request here, so it must not be sent on again.
    pub(crate) is_forwarded: bool,
}

impl Runs {
    #[expect(clippy::too_many_arguments, reason = "it is handed each layer that it calls")]
    pub(crate) fn new(
        store: Store,
        config: CurrentConfig,
        access: Arc<Access>,
        quota: Arc<Quota>,
        leases: Arc<Leases>,
        files: Arc<Files>,
        cluster: Option<Arc<Cluster>>,
        shutdown: Shutdown,
    ) -> Self {
        let (stores, (feeds, scheduler, due)) = (Stores::new(store), Default::default());
        Self {
            stores,
            feeds,
            scheduler,
            due,
            config,
            access,
            quota,
            leases,
            files,
            cluster,
            shutdown,
        }
    }

    /// The cluster, if its other nodes can change this run.
    fn cluster_of(&self, run_id: &str) -> Option<&Cluster> {
        self.cluster.as_deref().filter(|_| !stores::is_ephemeral(run_id))
    }

    /// Tells the run's executor and its waiters, on every node, that the store has news of it.
    fn announce(&self, run_id: &str) {
        self.feeds.announce(run_id);
        self.tell_other_nodes(run_id);
    }

    fn tell_other_nodes(&self, run_id: &str) {
        self.cluster_of(run_id).into_iter().for_each(|it| it.tell_all(&News::Run(run_id.into())));
    }

    pub(crate) fn reserve_buffer(&self, owner: &Owner) -> Reservation {
        self.leases.reserve_buffer(owner)
    }
}
