//! Start-up, the accept loop, and shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use jangate_auth::Verifier;
use jangate_config::{Config, ConfigError};
use jangate_os::Spawner;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::app::App;
use crate::lease::Budget;
use crate::pool::{Homes, Pool, Recipe, max_children};
use crate::registry::Registry;
use crate::transport;
use crate::users::Users;

const BACKLOG: u32 = 4096;
const MAX_REQUEST_HEAD_BYTES: usize = 64 * 1024;
/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// How long closing sockets may hold up the exit once the children have gone.
const LAST_SOCKETS_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
}

/// The parts of a config that only the gateway can check.
struct Checked {
    verifier: Verifier,
    recipes: Vec<Recipe>,
    max_children: usize,
}

impl Checked {
    fn new(config: &Config) -> Result<Self, ConfigError> {
        let recipes = config.profiles.values().map(|profile| Recipe::new(profile, config));
        Ok(Self {
            verifier: Verifier::new(config)?,
            recipes: recipes.collect::<Result<_, _>>()?,
            max_children: max_children(config)?,
        })
    }
}

/// Checks keys, commands and limits as [`Gateway::bind`] does, and writes nothing.
pub fn check(config: &Config) -> Result<(), ConfigError> {
    Checked::new(config).map(drop)
}

pub struct Gateway {
    app: Arc<App>,
    listener: TcpListener,
    address: SocketAddr,
    pool_task: JoinHandle<()>,
}

impl Gateway {
    /// Checks the config, prepares the folders, binds, and starts to warm the pool.
    pub async fn bind(config: Config) -> Result<Self, StartError> {
        let Checked { verifier, recipes, max_children } = Checked::new(&config)?;
        let verifier = verifier.with_local_key(&config)?;
        let Config { server, limits, origins, .. } = &config;
        let unusable = |key, path: &std::path::Path, error| {
            origins.error(
                key,
                format!("cannot use {}: {error}; choose a writable folder", path.display()),
            )
        };
        let homes = Homes::open(&server.data_dir)
            .map_err(|error| unusable("server.data_dir", &server.data_dir, error))?;
        let users = Users::open(&server.users_dir)
            .map_err(|error| unusable("server.users_dir", &server.users_dir, error))?;
        let listener = listen(server.listen).map_err(|error| {
            let why =
                format!("cannot listen on {}: {error}; choose another address", server.listen);
            origins.error("server.listen", why)
        })?;

        let stopping = CancellationToken::new();
        let (pool, pool_task) =
            Pool::start(&config, recipes, max_children, homes, Spawner::start()?, stopping.clone());
        let app = App {
            verifier,
            registry: Registry::new(limits.leases_per_user),
            pool,
            users,
            budget: Budget::new(limits.lease_buffer, limits.total_buffer),
            tasks: TaskTracker::new(),
            stopping,
            config,
        };
        Ok(Self { app: Arc::new(app), address: listener.local_addr()?, listener, pool_task })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` resolves, then ends every lease and reaps every child.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { app, listener, address, pool_task } = self;
        let router = transport::router(app.clone(), address);
        let accepting = tokio::spawn(accept(listener, router, app.config.auth.timeout));
        stop.await;
        tracing::info!("shutting down");
        accepting.abort();
        app.stopping.cancel();
        app.tasks.close();
        // A child has one grace time before SIGTERM and another before SIGKILL.
        let _ = timeout(2 * app.config.pool.exit_grace + LAST_SOCKETS_WAIT, pool_task).await;
        let _ = timeout(LAST_SOCKETS_WAIT, app.tasks.wait()).await;
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(listener: TcpListener, router: Router, head_timeout: Duration) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve(stream, router.clone(), head_timeout))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

async fn serve(stream: TcpStream, router: Router, head_timeout: Duration) {
    let _ = stream.set_nodelay(true);
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(head_timeout)
        .max_buf_size(MAX_REQUEST_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .with_upgrades();
    if let Err(error) = served.await {
        tracing::debug!(%error, "a connection failed");
    }
}
