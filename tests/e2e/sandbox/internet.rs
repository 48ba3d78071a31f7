//! A small internet of the test's own, in a network namespace with nothing but loopback.

use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use tokio::net::TcpListener;

use super::stage::{Mechanism, ProfileKeys};
use crate::support::*;

/// From the ranges for documentation, which count as public.
pub const PUBLIC: &str = "203.0.113.7";
pub const PUBLIC_V6: &str = "2001:db8::7";
pub const PRIVATE: &str = "10.0.0.5";
/// More that are not public. The last two carry [`PRIVATE`], for NAT64 and for 6to4.
pub const OTHER_PRIVATE: [&str; 8] = [
    "172.16.0.5",
    "192.168.0.5",
    "100.64.0.5",
    "169.254.7.5",
    "240.0.0.5",
    "fd00::5",
    "64:ff9b::a00:5",
    "2002:a00:5::1",
];
const PUBLIC_NAMES: &str = "packages.test other.test cdn.test a.cdn.test b.a.cdn.test notcdn.test \
    packages.test.other.test";

/// Moves the test into the namespace; see [`PrivateNetwork::enter`].
#[must_use]
pub fn enter() -> bool {
    let addresses = [PUBLIC, PUBLIC_V6, PRIVATE].into_iter().chain(OTHER_PRIVATE);
    let network = addresses.fold(PrivateNetwork::new(), PrivateNetwork::address);
    network
        .host(PUBLIC, PUBLIC_NAMES)
        .host(PUBLIC_V6, "six.test")
        .host(PRIVATE, "intranet.test")
        .host("fd00::5", "intranet-six.test")
        .host("127.0.0.1", "loop.test")
        .enter()
}

/// A web server on the ports 80 and 8080 of every address.
pub struct Internet {
    requests: Arc<Mutex<Vec<String>>>,
}

impl Internet {
    /// `None` in the process that only waits for the test; see [`enter`].
    pub async fn start() -> Option<Self> {
        if !enter() {
            return None;
        }
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        let answer = async move |request: Request| {
            let host = request.headers()["host"].to_str().unwrap();
            seen.lock().unwrap().push(format!("{host}{}", request.uri().path()));
            match request.uri().query() {
                Some(target) => Redirect::temporary(target).into_response(),
                None => "hello".into_response(),
            }
        };
        let routes = axum::Router::new()
            .route(
                "/echo",
                get(async |request: Request| format!("{:?}", request.headers()))
                    .post(async |body: String| body),
            )
            .fallback(answer);
        for port in [80, 8080] {
            serve_everywhere(port, routes.clone()).await;
        }
        Some(Self { requests })
    }

    /// The host and path of each request since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

pub async fn serve_everywhere(port: u16, routes: axum::Router) {
    assert!(PrivateNetwork::is_inside());
    let listener = TcpListener::bind(("::", port)).await.unwrap();
    tokio::spawn(axum::serve(listener, routes).into_future());
}

/// A gateway whose profile has this `network`, in TOML, and alice's shell on it.
pub async fn online(mechanism: Mechanism, network: &str) -> (Gateway, Workbench) {
    let setup = mechanism.setup().config(&format!("profiles.default.network = {network}"));
    let gateway = setup.profile("shell_timeout", "50s").start().await;
    let bench = gateway.workbench("alice").await;
    (gateway, bench)
}

/// Sends the proxy a request as it is written, since curl would tidy the address first.
/// It prints the status.
const ASK: &str = r#"ask() {
    proxy=${HTTP_PROXY#http://}; proxy=${proxy%/}
    exec 3<>/dev/tcp/${proxy%:*}/${proxy##*:}
    printf '%s %s HTTP/1.1\r\nHost: %s\r\n\r\n' "$@" >&3
    read -r _ status _ <&3; exec 3<&-; printf '%s ' "$status"
}"#;

/// Asks for each `host:port` in plain HTTP and with `CONNECT`. Both have to get its status.
pub async fn assert_statuses(bench: &mut Workbench, expected: &[(&str, u16)]) {
    let (mut script, mut lines) = (format!("{ASK}\n"), String::new());
    for (target, status) in expected {
        script += &format!(
            "t='{target}'; ask GET \"http://$t/\" \"$t\"; ask CONNECT \"$t\" \"$t\"; echo \"$t\"\n"
        );
        lines += &format!("{status} {status} {target}\n");
    }
    let printed = bench.shell(&script).await;
    assert!(printed == lines, "expected:\n{lines}\ngot:\n{printed}");
}

pub fn with_port(address: &str, port: u16) -> String {
    std::net::SocketAddr::new(address.parse().unwrap(), port).to_string()
}
