//! Start-up: builds the layers, hands each what it needs, and runs them until a signal.

mod drain;
mod housekeeping;
mod listener;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use jangate_auth::{LocalKey, Verifier};
use jangate_config::{Aliases, Config, ConfigError};
use jangate_os::Spawner;
use tokio::task::JoinHandle;

use self::housekeeping::Housekeeping;
use self::listener::Listener;
use crate::access::{Access, Links, Revocations, check_links};
use crate::api::{self, ApiState, KeyedRuns, Layers};
use crate::clock::since_epoch;
use crate::cluster::{Cluster, SharedState};
use crate::current_config::CurrentConfig;
use crate::leases::Leases;
use crate::pool::users::{self, Users};
use crate::pool::{Homes, Pool, Recipe, max_children};
use crate::quota::Quota;
use crate::records::{self, Records, RecordsError};
use crate::shutdown::Shutdown;
use crate::telemetry::{METRICS, audit};
use crate::tools::{HostConnections, Hub};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
}

/// The parts of a config that only the gateway can check.
struct Checked {
    cluster: Option<Cluster>,
    verifier: Verifier,
    recipes: Vec<Recipe>,
    max_children: usize,
}

impl Checked {
    fn new(config: &Config) -> Result<Self, ConfigError> {
        let recipes = config.profiles.values().map(|profile| Recipe::new(profile, config));
        Ok(Self {
            cluster: Cluster::new(config)?,
            verifier: Verifier::new(config)?,
            recipes: recipes.collect::<Result<_, _>>()?,
            max_children: max_children(config)?,
        })
    }
}

/// Checks keys, commands, limits and storages as [`Gateway::bind`] does, and writes nothing.
pub fn check(config: &Config) -> Result<(), ConfigError> {
    Checked::new(config).and_then(|_| users::check(config))
}

pub struct Gateway {
    config: CurrentConfig,
    listener: Listener,
    admin_listener: Option<Listener>,
    routes: ApiState,
    leases: Arc<Leases>,
    housekeeping: Housekeeping,
    shutdown: Shutdown,
    pool_task: JoinHandle<()>,
}

impl Gateway {
    /// Checks the config, prepares the folders, binds, and starts to warm the pool.
    pub async fn bind(config: Config) -> Result<Self, StartError> {
        let Checked { cluster, verifier, recipes, max_children } = Checked::new(&config)?;
        let (cluster, shutdown) = (cluster.map(Arc::new), Shutdown::default());
        let (_, current) = CurrentConfig::new(Arc::new(config));
        let config = current.get();
        let server = &config.server;

        let verifier = verifier.with_local_key(&config)?;
        let homes = Homes::open(&server.data_dir)
            .map_err(|error| unwritable(&config, "server.data_dir", &server.data_dir, error))?;
        let (access, quota) = open_access_and_quota(&current, verifier, &cluster, &shutdown)?;
        audit::start(&config.audit)
            .map_err(|error| unwritable(&config, "audit.file", &config.audit.file, error))?;
        let listener = Listener::bind(&config, "server.listen", server.listen)?;
        let bind_admin = |address| Listener::bind(&config, "server.admin_listen", address);
        let admin_listener = server.admin_listen.map(bind_admin).transpose()?;
        // This comes last, so that a config which cannot start decides nothing about stored data.
        let users = Users::open(&config)?;
        METRICS.declare(config.profiles.keys());

        let (spawner, draining) = (Spawner::start()?, shutdown.draining.clone());
        let (pool, pool_task) =
            Pool::start(&config, recipes, max_children, homes, spawner, draining);
        let (pool, hub) = (Arc::new(pool), Hub::new(config.profiles.values()));
        let tool_hosts = Arc::new(HostConnections {
            hub: hub.clone(),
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
            users,
            hub,
            shutdown.clone(),
        ));
        let keyed_runs = Arc::new(KeyedRuns::default());

        if let Some(cluster) = &cluster {
            let shared: Vec<Arc<dyn SharedState>> = vec![access.revocations.clone(), quota.clone()];
            tokio::spawn(quota.clone().keep_in_sync());
            shutdown
                .connections
                .spawn(cluster.clone().stay_joined(shared, shutdown.stopping.clone()));
            cluster.wait_for_valkey().await;
        }
        Ok(Self {
            housekeeping: Housekeeping {
                access: access.clone(),
                quota: quota.clone(),
                keyed_runs: keyed_runs.clone(),
            },
            routes: ApiState::new(Layers {
                keyed_runs,
                leases: leases.clone(),
                pool,
                tool_hosts,
                access,
                quota,
                cluster,
                config: current.clone(),
                shutdown: shutdown.clone(),
            }),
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

    /// Serves until the first of `signals`, and then drains. A second one cuts the drain short.
    pub async fn run(self, mut signals: impl AsyncFnMut()) {
        let Self {
            config,
            listener,
            admin_listener,
            routes,
            leases,
            housekeeping,
            shutdown,
            pool_task,
        } = self;
        if let Some(listener) = admin_listener {
            let router = api::admin_router(routes.clone(), listener.address);
            tokio::spawn(listener.serve(router, config.clone(), shutdown.clone()));
        }
        let router = api::router(routes, listener.address);
        tokio::spawn(listener.serve(router, config.clone(), shutdown.clone()));
        tokio::spawn(housekeeping.clone().run());
        tokio::spawn(housekeeping::release_memory());

        signals().await;
        let last_work = async {
            let _ = tokio::join!(pool_task, housekeeping.store(), audit::flush());
        };
        let limit = config.get().server.drain_timeout;
        drain::run(&shutdown, &leases, limit, last_work, signals()).await;
    }
}

/// Reads what earlier runs stored. Starting without it would forget revocations, so damage is an error.
fn open_access_and_quota(
    current: &CurrentConfig,
    verifier: Verifier,
    cluster: &Option<Arc<Cluster>>,
    shutdown: &Shutdown,
) -> Result<(Arc<Access>, Arc<Quota>), ConfigError> {
    let config = current.get();
    let Config { server, auth, origins, .. } = &*config;
    let takes_links = check_links(server, auth, &config.cluster).is_ok();
    let key = takes_links.then(|| LocalKey::open(&server.data_dir)).transpose();
    let key = key.map_err(|why| origins.error("server.data_dir", why))?;
    let links = key.map(|key| Links::new(key, since_epoch()));
    let restore = || {
        let (records, aliases) = (Records::open(&server.data_dir)?, Aliases::new(&auth.issuers));
        let quota = Quota::restore(current.clone(), records.clone(), cluster.clone())?;
        let revocations =
            Revocations::restore(aliases, records.clone(), cluster.clone(), shutdown.clone())?;
        let access = Access::new(current.clone(), verifier, links, Arc::new(revocations), records);
        Ok((Arc::new(access), Arc::new(quota)))
    };
    restore().map_err(|why: RecordsError| {
        let file = server.data_dir.join(records::FILE_NAME);
        origins.error("server.data_dir", format!("{}: {why}", file.display()))
    })
}

fn unwritable(config: &Config, key: &str, path: &Path, error: io::Error) -> ConfigError {
    let why = format!("cannot use {}: {error}; choose a writable folder", path.display());
    config.origins.error(key, why)
}
