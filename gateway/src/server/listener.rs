//! Accepting connections, and serving HTTP on them.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use jangate_config::{Config, ConfigError};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::api::{ConnectionSlot, PendingConnections};
use crate::current_config::CurrentConfig;
use crate::net::{HeadTimer, WriteTimeout};
use crate::shutdown::Shutdown;

const BACKLOG: u32 = 4096;
const MAX_REQUEST_HEAD_BYTES: usize = 64 * 1024;
/// Accepting fails when descriptors run out, and would fail again at once.
pub(super) const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// A gateway that was killed while it started a child leaves that child its socket, until the exec.
const BIND_RETRIES: usize = 25;
const BIND_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Listener {
    socket: TcpListener,
    /// With the port that the system chose, if the config said 0.
    pub(super) address: SocketAddr,
}

impl Listener {
    pub(super) fn of(socket: TcpListener) -> io::Result<Self> {
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// `key` is the setting that gave the address.
    pub(super) async fn bind(
        config: &Config,
        key: &str,
        address: SocketAddr,
    ) -> Result<Self, ConfigError> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Self::of(socket.listen(BACKLOG)?)
        };
        let mut bound: io::Result<Self> = bind();
        for _ in 0..BIND_RETRIES {
            if bound.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::AddrInUse) {
                tokio::time::sleep(BIND_PAUSE).await;
                bound = bind();
            }
        }
        bound.map_err(|error| {
            let why = format!("cannot listen on {address}: {error}; choose another address");
            config.origins.error(key, why)
        })
    }

    /// It goes on accepting through a drain, since running turns still need answers and resumes.
    pub(super) async fn serve(self, router: Router, config: CurrentConfig, shutdown: Shutdown) {
        let (pending, stopping) = (PendingConnections::default(), &shutdown.stopping);
        while let Some(stream) = stopping.run_until_cancelled(self.accept()).await {
            let config = config.get();
            let slot = pending.add(config.auth.max_pending);
            shutdown.connections.spawn(serve(
                stream,
                slot,
                router.clone(),
                config,
                stopping.clone(),
            ));
        }
    }

    pub(super) async fn accept(&self) -> TcpStream {
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) => {
                    let _ = stream.set_nodelay(true);
                    return stream;
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}

async fn serve(
    stream: TcpStream,
    slot: Arc<ConnectionSlot>,
    router: Router,
    config: Arc<Config>,
    stopping: CancellationToken,
) {
    let Config { server, auth, limits, .. } = &*config;
    // An event stream has no pongs, so only TCP can tell that its reader has vanished. TCP waits
    // longer than the gateway's own limits do, because those can tell the client why.
    jangate_os::give_up_on_dead_peer(
        &stream,
        server.ping_interval + server.ping_timeout + limits.stall_timeout,
    );
    let stream = WriteTimeout::new(stream, limits.stall_timeout);
    let evicted = slot.evicted.clone();
    let router = router.map_request(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(slot.clone());
        request
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(HeadTimer::new(stream.has_read.clone(), auth.timeout))
            .header_read_timeout(server.keep_alive)
            .max_buf_size(MAX_REQUEST_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
            .with_upgrades()
    );
    // A connection can last for days, and should not keep a replaced config in memory.
    drop(config);
    let served = tokio::select! {
        served = connection.as_mut() => served,
        () = evicted.cancelled() => return,
        () = stopping.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = served {
        tracing::debug!(%error, "a connection failed");
    }
}

#[cfg(test)]
mod tests {
    use jangate_config::{Environment, Settings};

    use super::*;

    #[tokio::test]
    async fn an_address_that_is_about_to_be_free_is_waited_for() {
        let config = Config::resolve(Settings::default(), &Environment::default()).unwrap();
        let earlier = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = earlier.local_addr().unwrap();
        let (bound, ()) =
            tokio::join!(biased; Listener::bind(&config, "key", address), async { drop(earlier) });
        assert_eq!(bound.unwrap().address, address);
    }
}
