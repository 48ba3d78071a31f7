//! Keeps web pages out unless they are listed: by `Origin`, and by `Host` against DNS rebinding.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{
    ACCEPT_RANGES, CONTENT_DISPOSITION, CONTENT_RANGE, ETAG, HOST, LOCATION, ORIGIN, RETRY_AFTER,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method};
use axum::middleware::Next;
use axum::response::Response;
use jangate_config::Server;
use jangate_protocol::excerpt;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::problem::Problem;
use crate::current_config::CurrentConfig;

const PREFLIGHT_LIFE: Duration = Duration::from_secs(600);
const MAX_QUOTED_BYTES: usize = 200;

pub(super) struct OriginGuard {
    config: CurrentConfig,
    /// The gateway's own origins, which some native clients send as theirs.
    own_origins: [String; 3],
    is_on_loopback: bool,
}

/// Lets pages read responses. It allows every origin, so it must be layered inside [`check`].
pub(super) fn cors() -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_methods([
            Method::GET,
            Method::HEAD,
            Method::POST,
            Method::PUT,
            Method::PATCH,
            Method::DELETE,
        ])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            LOCATION,
            RETRY_AFTER,
            super::streaming::RUN_ID_HEADER,
            super::mcp::SESSION_HEADER,
            super::openai::SHOULD_RETRY_HEADER,
            ACCEPT_RANGES,
            CONTENT_DISPOSITION,
            CONTENT_RANGE,
            ETAG,
        ])
        .max_age(PREFLIGHT_LIFE)
}

impl OriginGuard {
    pub(super) fn new(config: CurrentConfig, address: SocketAddr) -> Self {
        let named = |host| format!("http://{host}:{}", address.port());
        let own_origins = [format!("http://{address}"), named("localhost"), named("127.0.0.1")];
        Self { config, own_origins, is_on_loopback: address.ip().is_loopback() }
    }

    fn judge(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let server = &self.config.get().server;
        let values = |name| headers.get_all(name).iter().map(|it| it.to_str().unwrap_or_default());
        let refuse = |header: &str, value: &str, fix: &str| {
            let value = excerpt(value, MAX_QUOTED_BYTES);
            Err(ErrorKind::Forbidden.because(format!("the {header} `{value}` is not in {fix}")))
        };
        if let Some(host) = values(HOST).find(|host| !self.allows_host(server, host)) {
            return refuse("host", host, "server.public_url or server.allowed_hosts");
        }
        match values(ORIGIN).find(|origin| !self.allows_origin(server, origin)) {
            Some(origin) => refuse("origin", origin, "server.allowed_origins"),
            None => Ok(()),
        }
    }

    fn allows_origin(&self, server: &Server, origin: &str) -> bool {
        is_listed(&self.own_origins, origin)
            || is_listed(&server.allowed_origins, origin)
            || server
                .public_url
                .as_ref()
                .is_some_and(|url| url.origin().eq_ignore_ascii_case(origin))
    }

    fn allows_host(&self, server: &Server, header: &str) -> bool {
        // The gateway faces a network, and was not told what it is called.
        if !self.is_on_loopback && server.allowed_hosts.is_empty() && server.public_url.is_none() {
            return true;
        }
        let Ok(authority) = header.parse::<Authority>() else { return false };
        let name = authority.host().trim_end_matches('.');
        // DNS rebinding needs a name, so a bare address is safe.
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.eq_ignore_ascii_case("localhost")
            || is_listed(&server.allowed_hosts, name)
            || server.public_url.as_ref().is_some_and(|url| url.host().eq_ignore_ascii_case(name))
    }
}

fn is_listed(list: &[String], value: &str) -> bool {
    list.iter().any(|listed| listed.trim().eq_ignore_ascii_case(value))
}

pub(super) async fn check(
    State(guard): State<Arc<OriginGuard>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    guard.judge(request.headers())?;
    Ok(next.run(request).await)
}
