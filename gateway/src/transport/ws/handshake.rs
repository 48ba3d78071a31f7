//! The HTTP side of opening a WebSocket.

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use bytes::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use jangate_config::Config;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::socket::Socket;
use crate::transport::impatient::Impatient;
use crate::transport::problem::Problem;

pub(in crate::transport) struct Upgrade(pub(in crate::transport) OnUpgrade);

/// Checks the request, and returns the 101 response with the promise of a socket.
pub(super) fn accept(request: &mut Request) -> Result<(Response, Upgrade), Problem> {
    let response = create_response_with_body(request, Body::empty).map_err(|error| {
        Problem::new(StatusCode::BAD_REQUEST, format!("this route is a WebSocket: {error}"))
    })?;
    Ok((response, Upgrade(hyper::upgrade::on(request))))
}

impl Upgrade {
    /// Takes the bare stream back from hyper, with what has been read of it. That frees hyper's buffers.
    pub(in crate::transport) async fn stream(self, config: &Config) -> Option<(TcpStream, Bytes)> {
        let upgraded = tokio::time::timeout(config.auth.timeout, self.0).await.ok()?.ok()?;
        let parts = upgraded.downcast::<TokioIo<Impatient>>().ok()?;
        Some((parts.io.into_inner().into_inner(), Bytes::copy_from_slice(&parts.read_buf)))
    }

    pub(super) async fn socket(self, config: &Config) -> Option<Socket> {
        self.stream(config).await.map(|(stream, read)| Socket::new(stream, read, config))
    }
}
