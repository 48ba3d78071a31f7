//! The address at which a request's sender reaches the gateway.

use std::convert::Infallible;

use axum::extract::{FromRef, FromRequestParts};
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::uri::Authority;

use super::ApiState;
use crate::current_config::CurrentConfig;

/// What goes before a route's path: `server.public_url`, or else the request's host. It has no
/// closing slash, and is empty if neither is known.
#[derive(Clone)]
pub(super) struct BaseUrl(pub(super) String);

impl FromRequestParts<ApiState> for BaseUrl {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &ApiState) -> Result<Self, Infallible> {
        if let Some(url) = &CurrentConfig::from_ref(state).get().server.public_url {
            return Ok(Self(url.join("").as_str().trim_end_matches('/').into()));
        }
        // A sender who lies in these headers misleads only themselves.
        let header = |name: &str| parts.headers.get(name).and_then(|it| it.to_str().ok());
        let scheme = if header("x-forwarded-proto") == Some("https") { "https" } else { "http" };
        let host = header(HOST.as_str()).and_then(|it| it.parse::<Authority>().ok());
        Ok(Self(host.map(|host| format!("{scheme}://{host}")).unwrap_or_default()))
    }
}
