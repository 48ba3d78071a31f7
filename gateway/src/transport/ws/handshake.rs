//! The HTTP side of opening a WebSocket.

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use bytes::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use jangate_config::Config;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::socket::Socket;
use crate::transport::impatient::Impatient;
use crate::transport::problem::Problem;

pub(super) struct Upgrade(OnUpgrade);

/// Checks the request, and returns the 101 response with the promise of a socket.
pub(super) fn accept(request: &mut Request) -> Result<(Response, Upgrade), Problem> {
    let response = create_response_with_body(request, Body::empty).map_err(|error| {
        Problem::new(StatusCode::BAD_REQUEST, format!("this route is a WebSocket: {error}"))
    })?;
    Ok((response, Upgrade(hyper::upgrade::on(request))))
}

impl Upgrade {
    /// Takes the bare stream back from hyper, which frees hyper's buffers.
    pub(super) async fn socket(self, config: &Config) -> Option<Socket> {
        let upgraded = tokio::time::timeout(config.auth.timeout, self.0).await.ok()?.ok()?;
        let parts = upgraded.downcast::<TokioIo<Impatient>>().ok()?;
        Some(Socket::new(
            parts.io.into_inner().into_inner(),
            Bytes::copy_from_slice(&parts.read_buf),
            config,
        ))
    }
}
