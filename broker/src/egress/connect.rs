//! Connecting to a host for a sandbox. A name is looked up once, and only the addresses that were
//! judged are tried, so its owner cannot answer differently the second time.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use url::Host;

use crate::Egress;
use crate::credentials::Work;

const STEP_TIMEOUT: Duration = Duration::from_secs(15);
/// An address that stays silent does not keep the next one from being tried.
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: u32 = 8;

/// An error has a sentence for the client. It names no address that a name led to.
pub(super) async fn to(
    host: &Host,
    port: u16,
    work: &Work,
    all_lookups: &Arc<Semaphore>,
) -> Result<TcpStream, (Egress, String)> {
    let network = &work.profile.network;
    // A lookup alone could carry data out, in the name.
    if !network.allows_host(host, port) {
        return Err((Egress::Refused, format!("{host}:{port} is not in this profile's `network`")));
    }
    let unreachable = |why: io::Error| (Egress::Unreachable, format!("{host}:{port}: {why}"));
    let mut addresses = match host {
        Host::Ipv4(address) => vec![(*address, port).into()],
        Host::Ipv6(address) => vec![(*address, port).into()],
        Host::Domain(name) => {
            let found = look_up(name.clone(), port, [&work.visits.lookups, all_lookups]);
            in_time(found).await.map_err(unreachable)?
        }
    };
    addresses.retain(|address| network.allows_address(*address));
    if addresses.is_empty() {
        let why = format!("{host} is not public, and `network` does not list its address and port");
        return Err((Egress::Refused, why));
    }
    let attempts = addresses.into_iter().zip(0..MAX_ADDRESSES).map(|(address, place)| {
        Box::pin(async move {
            if place > 0 {
                sleep(NEXT_ADDRESS_DELAY * place).await;
            }
            TcpStream::connect(address).await
        })
    });
    let (stream, _) = in_time(select_ok(attempts)).await.map_err(unreachable)?;
    stream.set_nodelay(true).map_err(unreachable)?;
    Ok(stream)
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(STEP_TIMEOUT, step).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
}

async fn look_up(
    name: String,
    port: u16,
    limits: [&Arc<Semaphore>; 2],
) -> io::Result<Vec<SocketAddr>> {
    let mut permits = Vec::new();
    for limit in limits {
        permits.push(limit.clone().acquire_owned().await);
    }
    // The thread keeps its permits, since giving up on it does not stop it.
    spawn_blocking(move || ((name, port).to_socket_addrs().map(Vec::from_iter), permits).0).await?
}
