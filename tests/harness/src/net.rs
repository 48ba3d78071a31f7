//! Loopback addresses, and HTTP on them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU16, Ordering};

use axum::serve::ListenerExt;

/// For a server that must be told its address before it starts. Each call uses another loopback IP,
/// so that no other socket takes the port in the meantime.
pub fn free_address() -> SocketAddr {
    static MADE: AtomicU16 = AtomicU16::new(0);
    let [high, low] = (257 + MADE.fetch_add(1, Ordering::Relaxed)).to_be_bytes();
    TcpListener::bind((Ipv4Addr::new(127, 9, high, low), 0)).unwrap().local_addr().unwrap()
}

/// Like [`free_address`], for a server that has to be on 127.0.0.1.
pub fn free_localhost_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Serves `routes` on a port that the kernel picks, until the test ends.
pub async fn serve(routes: axum::Router) -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    // Without this, the kernel holds a small chunk of a stream back to merge it with the next.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}

/// A client that ignores the machine's proxy variables and certificates.
pub fn http() -> reqwest::Client {
    client_builder().build().unwrap()
}

pub(crate) fn client_builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}
