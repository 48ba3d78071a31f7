//! Start-up: builds the layers, hands each what it needs, and runs them until a signal.

mod broker;
mod drain;
mod housekeeping;
mod listener;
mod reload;
mod store;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use jangate_auth::Verifier;
use jangate_config::{Aliases, Config, ConfigError, Sources};
use jangate_os::Spawner;
use jangate_store::Store;
use tokio::task::JoinHandle;

use self::housekeeping::{Housekeeping, follow_aliases};
use self::listener::Listener;
use self::reload::Reloader;
use crate::access::{Access, Keys, Revocations};
use crate::api::{self, ApiState, Layers, ReloadQueue};
use crate::cluster::Cluster;
use crate::current_config::CurrentConfig;
use crate::files::Files;
use crate::leases::Leases;
use crate::pool::{Homes, Pool, PoolPlan, StoragePlan, check_storages};
use crate::quota::Quota;
use crate::runs::{Runs, Schedules, Webhooks};
use crate::shutdown::Shutdown;
use crate::tasks;
use crate::telemetry::{METRICS, audit};
use crate::tools::{HostConnections, ToolHosts};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
}

/// The parts of a config that only the gateway can check.
struct Checked {
    issuers: Verifier,
    pool: PoolPlan,
}

impl Checked {
    /// Reads key files and looks for commands, and writes nothing.
    fn new(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self { issuers: Verifier::new(config)?, pool: PoolPlan::new(config)? })
    }
}

/// The store and the membership of a node on Postgres. It connects to nothing.
fn cluster_of(config: &Config) -> Result<Option<(Store, Arc<Cluster>)>, ConfigError> {
    let Some(store) = store::postgres(config)? else { return Ok(None) };
    Ok(Some((store.clone(), Arc::new(Cluster::new(config, store)?))))
}

/// Checks keys, commands, limits and storages as [`Gateway::bind`] does, and writes nothing.
/// Returns, by profile, a sentence on what confines its tools.
pub fn check(config: &Config) -> Result<BTreeMap<String, String>, ConfigError> {
    cluster_of(config)?;
    let sandboxes = Checked::new(config)?.pool.sandboxes();
    check_storages(config).map(|()| sandboxes)
}

pub struct Gateway {
    config: CurrentConfig,
    listener: Listener,
    admin_listener: Option<Listener>,
    routes: ApiState,
    reloads: ReloadQueue,
    leases: Arc<Leases>,
    housekeeping: Housekeeping,
    shutdown: Shutdown,
    pool_task: JoinHandle<()>,
}

impl Gateway {
    /// Checks the config, prepares the folders, binds, and starts to warm the pool.
    ///
    /// `config` has to come from `sources`, which each reload reads again.
    pub fn bind(
        config: Config,
        sources: Sources,
    ) -> LocalBoxFuture<'static, Result<Self, StartError>> {
        // Without the box, the caller's crate would compile this future and all that it spawns.
        Box::pin(Self::start(config, sources))
    }

    async fn start(config: Config, sources: Sources) -> Result<Self, StartError> {
        let ((postgres, cluster), shutdown) = (cluster_of(&config)?.unzip(), Shutdown::default());
        let checked = Checked::new(&config)?;
        let (replace_config, current) = CurrentConfig::new(Arc::new(config));
        let config = current.get();
        let server = &config.server;

        let keys = Keys::new(checked.issuers, &config, cluster.as_deref())?;
        let homes = Homes::open(&server.data_dir)
            .map_err(|error| unwritable(&config, "server.data_dir", &server.data_dir, error))?;
        let store = store::open(&config, postgres).await?;
        let (access, quota) = restore(&current, keys, &store, &cluster).await?;
        audit::start(&config.audit)
            .map_err(|error| unwritable(&config, "audit.file", &config.audit.file, error))?;
        let listener = Listener::bind(&config, "server.listen", server.listen).await?;
        let admin_listener = match server.admin_listen {
            Some(address) => Some(Listener::bind(&config, "server.admin_listen", address).await?),
            None => None,
        };
        let broker = broker::start(current.clone()).await?;
        // This comes last, so that a config which cannot start decides nothing about stored data.
        let pool = checked.pool.commit(StoragePlan::new(&config)?, &config)?;
        METRICS.config_loaded(config.profiles.values());
        follow_aliases(&store, &config).await;

        let (spawner, draining) = (Spawner::start()?, shutdown.draining.clone());
        let (pool, pool_task) =
            Pool::start(pool, homes, broker.clone(), spawner, current.clone(), draining);
        let (pool, tool_hosts) = (Arc::new(pool), ToolHosts::new(config.profiles.values()));
        let host_connections = Arc::new(HostConnections {
            tool_hosts: tool_hosts.clone(),
            config: current.clone(),
            access: access.clone(),
            quota: quota.clone(),
            cluster: cluster.clone(),
            shutdown: shutdown.clone(),
        });
        let leases = Arc::new(Leases::new(
            current.clone(),
            access.clone(),
            quota.clone(),
            pool.clone(),
            tool_hosts.clone(),
            shutdown.clone(),
        ));
        let files = Arc::new(Files::new(
            current.clone(),
            access.clone(),
            pool.clone(),
            leases.clone(),
            shutdown.clone(),
        ));
        let runs = Arc::new(Runs::new(
            store.clone(),
            current.clone(),
            access.clone(),
            quota.clone(),
            leases.clone(),
            files.clone(),
            cluster.clone(),
            shutdown.clone(),
        ));
        let webhooks = Webhooks::start(&runs);
        let (reloads, reload_requests) = ReloadQueue::new();
        let reloader = Reloader {
            sources,
            config: replace_config,
            store: store.clone(),
            access: access.clone(),
            pool: pool.clone(),
            leases: leases.clone(),
            tool_hosts,
            webhooks: webhooks.clone(),
            cluster: cluster.clone(),
            draining: shutdown.draining.clone(),
        };
        tasks::spawn(reloader.run(reload_requests));

        if let Some(cluster) = &cluster {
            cluster.join(vec![access.revocations.clone(), quota.clone(), runs.clone()]).await;
            shutdown.connections.spawn(cluster.clone().stay_joined(shutdown.stopping.clone()));
            tasks::spawn(quota.clone().keep_in_sync());
            access.revocations.follow_cluster().await;
        }
        tasks::spawn(quota.clone().store_as_due());
        runs.start_upkeep().await;
        Ok(Self {
            housekeeping: Housekeeping {
                config: current.clone(),
                store: store.clone(),
                access: access.clone(),
                quota: quota.clone(),
            },
            routes: ApiState::new(Layers {
                schedules: Schedules::start(&runs),
                webhooks,
                broker,
                runs,
                files,
                leases: leases.clone(),
                pool,
                tool_hosts: host_connections,
                access,
                quota,
                cluster,
                config: current.clone(),
                reloads: reloads.clone(),
                shutdown: shutdown.clone(),
            }),
            reloads,
            config: current,
            listener,
            admin_listener,
            leases,
            shutdown,
            pool_task,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin_listener.as_ref().map(|listener| listener.address)
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.get()
    }

    /// Serves until the first of `stop_signals`, and then drains. A second one cuts the drain short.
    /// Each of `reload_signals` reloads the config.
    pub async fn run(self, stop_signals: impl AsyncFnMut(), mut reload_signals: impl AsyncFnMut()) {
        let reloads = self.reloads.clone();
        let reload_at_each_signal = async {
            loop {
                reload_signals().await;
                // The reloader logs the outcome.
                let _ = reloads.reload(None).await;
            }
        };
        tokio::select! {
            () = self.serve_and_drain(stop_signals) => {}
            () = reload_at_each_signal => {}
        }
    }

    async fn serve_and_drain(self, mut signals: impl AsyncFnMut()) {
        let Self {
            config,
            listener,
            admin_listener,
            routes,
            leases,
            housekeeping,
            shutdown,
            pool_task,
            ..
        } = self;
        spawn_servers(listener, admin_listener, routes, &housekeeping, &config, &shutdown);
        signals().await;
        let last_work = async {
            let _ = tokio::join!(pool_task, housekeeping.finish(), audit::flush());
        };
        let limit = config.get().server.drain_timeout;
        drain::run(&shutdown, &leases, limit, last_work, signals()).await;
    }
}

/// It is neither generic nor async, so the servers are compiled in this crate and not in the caller's.
fn spawn_servers(
    listener: Listener,
    admin_listener: Option<Listener>,
    routes: ApiState,
    housekeeping: &Housekeeping,
    config: &CurrentConfig,
    shutdown: &Shutdown,
) {
    if let Some(listener) = admin_listener {
        let router = api::admin_router(routes.clone(), listener.address);
        tasks::spawn(listener.serve(router, config.clone(), shutdown.clone()));
    }
    let router = api::router(routes, listener.address);
    tasks::spawn(listener.serve(router, config.clone(), shutdown.clone()));
    tasks::spawn(housekeeping.clone().run());
    tasks::spawn(housekeeping::release_memory());
}

/// Reads what earlier processes stored. Starting without it would forget revocations, so damage is an error.
async fn restore(
    current: &CurrentConfig,
    keys: Keys,
    store: &Store,
    cluster: &Option<Arc<Cluster>>,
) -> Result<(Arc<Access>, Arc<Quota>), ConfigError> {
    let config = current.get();
    let (aliases, unusable) =
        (Aliases::new(&config.auth.issuers), |why| store::unusable(&config, why));
    let quota = Quota::new(current.clone(), store.clone(), cluster.clone());
    let revocations =
        Revocations::restore(aliases, store.clone(), cluster.clone()).await.map_err(unusable)?;
    let access = Access::new(current.clone(), keys, Arc::new(revocations), store.clone());
    Ok((Arc::new(access), Arc::new(quota)))
}

fn unwritable(config: &Config, key: &str, path: &Path, error: io::Error) -> ConfigError {
    let why = format!("cannot use {}: {error}; choose a writable folder", path.display());
    config.origins.error(key, why)
}
