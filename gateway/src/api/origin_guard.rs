//! Keeps web pages out unless they are listed: by `Origin`, and by `Host` against DNS rebinding.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{HOST, LOCATION, ORIGIN, RETRY_AFTER};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method};
use axum::middleware::Next;
use axum::response::Response;
use jangate_config::Server;
use jangate_protocol::excerpt;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::problem::Problem;

const PREFLIGHT_LIFE: Duration = Duration::from_secs(600);
const MAX_QUOTED_BYTES: usize = 200;

pub(super) struct OriginGuard {
    origins: Vec<String>,
    /// `None` accepts any name: the gateway faces a network, and was not told what it is called.
    hosts: Option<Vec<String>>,
}

impl OriginGuard {
    pub(super) fn new(server: &Server, address: SocketAddr) -> Self {
        let mut origins = server.allowed_origins.clone();
        let mut hosts = server.allowed_hosts.clone();
        if let Some(url) = &server.public_url {
            origins.push(url.origin());
            hosts.push(url.host().to_owned());
        }
        // The gateway's own origin, which some native clients send as theirs.
        origins.push(format!("http://{address}"));
        origins
            .extend(["localhost", "127.0.0.1"].map(|it| format!("http://{it}:{}", address.port())));
        let checks_host = address.ip().is_loopback() || !hosts.is_empty();
        hosts.push("localhost".into());
        Self { origins, hosts: checks_host.then_some(hosts) }
    }

    /// Lets listed pages read responses. [`check`] has already refused the others.
    pub(super) fn cors(&self) -> CorsLayer {
        CorsLayer::new()
            .allow_origin(AllowOrigin::list(
                self.origins.iter().filter_map(|origin| origin.parse().ok()),
            ))
            .allow_methods([Method::GET, Method::POST, Method::PATCH, Method::DELETE])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([LOCATION, RETRY_AFTER])
            .max_age(PREFLIGHT_LIFE)
    }

    fn judge(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let values = |name| headers.get_all(name).iter().map(|it| it.to_str().unwrap_or_default());
        let refuse = |header: &str, value: &str, fix: &str| {
            let value = excerpt(value, MAX_QUOTED_BYTES);
            Err(ErrorKind::Forbidden.because(format!("the {header} `{value}` is not in {fix}")))
        };
        if let Some(host) = values(HOST).find(|host| !self.allows_host(host)) {
            return refuse("host", host, "server.public_url or server.allowed_hosts");
        }
        match values(ORIGIN).find(|origin| !is_listed(&self.origins, origin)) {
            Some(origin) => refuse("origin", origin, "server.allowed_origins"),
            None => Ok(()),
        }
    }

    fn allows_host(&self, header: &str) -> bool {
        let Some(hosts) = &self.hosts else { return true };
        let Ok(authority) = header.parse::<Authority>() else { return false };
        let name = authority.host().trim_end_matches('.');
        // DNS rebinding needs a name, so a bare address is safe.
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || is_listed(hosts, name)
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
