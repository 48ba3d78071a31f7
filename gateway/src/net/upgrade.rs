//! Taking a connection over from HTTP.

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use jangate_config::Config;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::{Socket, WriteTimeout};

/// The connection of a request, which comes free once its 101 response has been sent.
pub(crate) struct Upgrade(OnUpgrade);

impl Upgrade {
    pub(crate) fn of(request: &mut Request) -> Self {
        Self(hyper::upgrade::on(request))
    }

    /// Checks a WebSocket handshake, and also returns the 101 response to it.
    pub(crate) fn to_websocket(request: &mut Request) -> Result<(Response, Self), Error> {
        Ok((create_response_with_body(request, Body::empty)?, Self::of(request)))
    }

    /// The bare stream, and what hyper has already read of it. Taking it frees hyper's buffers.
    pub(crate) async fn stream(self, config: &Config) -> Option<(TcpStream, Bytes)> {
        let upgraded = tokio::time::timeout(config.auth.timeout, self.0).await.ok()?.ok()?;
        let parts = upgraded.downcast::<TokioIo<WriteTimeout>>().ok()?;
        Some((parts.io.into_inner().into_inner(), Bytes::copy_from_slice(&parts.read_buf)))
    }

    pub(crate) async fn socket(self, config: &Config) -> Option<Socket> {
        self.stream(config).await.map(|(stream, read)| Socket::new(stream, read, config))
    }
}
