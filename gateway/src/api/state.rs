//! Hands each route the layers that it names in its arguments, and no others.

use std::sync::Arc;

use axum::extract::FromRef;
use jangate_broker::Broker;

use super::ReloadQueue;
use super::nodes::Forwarder;
use super::run_routes::RunRoutes;
use super::schedules::ScheduleRoutes;
use super::sockets::Sockets;
use super::streaming::Streamer;
use crate::access::Access;
use crate::cluster::Cluster;
use crate::current_config::CurrentConfig;
use crate::files::Files;
use crate::leases::Leases;
use crate::pool::Pool;
use crate::quota::Quota;
use crate::runs::{Runs, Schedules, Webhooks};
use crate::shutdown::Shutdown;
use crate::tools::HostConnections;

/// What the server builds the routes from.
pub(crate) struct Layers {
    pub(crate) runs: Arc<Runs>,
    pub(crate) schedules: Arc<Schedules>,
    pub(crate) webhooks: Arc<Webhooks>,
    pub(crate) broker: Arc<Broker>,
    pub(crate) files: Arc<Files>,
    pub(crate) leases: Arc<Leases>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) tool_hosts: Arc<HostConnections>,
    pub(crate) access: Arc<Access>,
    pub(crate) quota: Arc<Quota>,
    pub(crate) cluster: Option<Arc<Cluster>>,
    pub(crate) config: CurrentConfig,
    pub(crate) reloads: ReloadQueue,
    pub(crate) shutdown: Shutdown,
}

/// axum allows a router one state. Its parts are private, so a handler can only take them one by one.
#[derive(Clone)]
pub(crate) struct ApiState(Arc<Parts>);

struct Parts {
    layers: Layers,
    forwarder: Forwarder,
    sockets: Arc<Sockets>,
    run_routes: Arc<RunRoutes>,
    schedule_routes: Arc<ScheduleRoutes>,
}

impl ApiState {
    pub(crate) fn new(layers: Layers) -> Self {
        let Layers { leases, access, quota, cluster, config, shutdown, .. } = &layers;
        let forwarder = Forwarder { cluster: cluster.clone(), shutdown: shutdown.clone() };
        let sockets = Arc::new(Sockets {
            config: config.clone(),
            access: access.clone(),
            quota: quota.clone(),
            leases: leases.clone(),
            cluster: cluster.clone(),
            shutdown: shutdown.clone(),
        });
        let run_routes = Arc::new(RunRoutes {
            runs: layers.runs.clone(),
            access: access.clone(),
            quota: quota.clone(),
            forwarder: forwarder.clone(),
            streamer: Streamer { access: access.clone(), config: config.clone() },
        });
        let schedule_routes = Arc::new(ScheduleRoutes {
            schedules: layers.schedules.clone(),
            runs: run_routes.clone(),
        });
        Self(Arc::new(Parts { layers, forwarder, sockets, run_routes, schedule_routes }))
    }
}

macro_rules! extractable {
    ($($part:ty => $($field:ident).+,)*) => {$(
        impl FromRef<ApiState> for $part {
            fn from_ref(state: &ApiState) -> Self {
                state.0.$($field).+.clone()
            }
        }
    )*};
}

extractable! {
    Arc<Runs> => layers.runs,
    Arc<Broker> => layers.broker,
    Arc<Files> => layers.files,
    Arc<Leases> => layers.leases,
    Arc<Pool> => layers.pool,
    Arc<HostConnections> => layers.tool_hosts,
    Arc<Access> => layers.access,
    Arc<Quota> => layers.quota,
    CurrentConfig => layers.config,
    ReloadQueue => layers.reloads,
    Forwarder => forwarder,
    Arc<Sockets> => sockets,
    Arc<RunRoutes> => run_routes,
    Arc<ScheduleRoutes> => schedule_routes,
    Arc<Webhooks> => layers.webhooks,
}
