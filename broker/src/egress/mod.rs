//! The proxy through which a sandbox reaches the hosts that its profile lists.
//!
//! It follows no redirect, so the client's next request is judged like its first.

mod connect;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use http_body_util::Either;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use jangate_config::parse_host;
use jangate_protocol::gateway::Owner;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use url::Host;

use crate::credentials::Work;
use crate::headers::OF_ONE_HOP;
use crate::relay::{ReplyBody, whole};
use crate::{Broker, Egress};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(300);
const TUNNEL_BUFFER_BYTES: usize = 64 * 1024;
/// A lease's names are looked up this many at a time, so that slow ones hold up nobody else's.
const LOOKUPS_PER_LEASE: usize = 4;
/// Each takes a line in the audit log, so more are refused.
const MAX_HOSTS_PER_LEASE: usize = 4096;
/// For all of a user's sandboxes on this node. Each takes two descriptors, and a tunnel's buffers.
const CONNECTIONS_PER_USER: usize = 256;

pub(crate) type AnyBody = Either<ReplyBody, Incoming>;

/// What the proxy keeps for one lease.
pub(crate) struct Visits {
    lookups: Arc<Semaphore>,
    reported: Mutex<HashSet<(Host, u16, Egress)>>,
}

impl Default for Visits {
    fn default() -> Self {
        Self { lookups: Arc::new(Semaphore::new(LOOKUPS_PER_LEASE)), reported: Mutex::default() }
    }
}

impl Visits {
    fn reported(&self) -> MutexGuard<'_, HashSet<(Host, u16, Egress)>> {
        self.reported.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_room_for(&self, host: &Host, port: u16) -> bool {
        let reported = self.reported();
        reported.len() < MAX_HOSTS_PER_LEASE
            || reported.contains(&(host.clone(), port, Egress::Allowed))
    }
}

/// The connections that each user has open through the proxy.
#[derive(Default)]
pub(crate) struct OpenConnections(Mutex<HashMap<Owner, Weak<Semaphore>>>);

impl OpenConnections {
    pub(crate) fn add(&self, user: &Owner) -> Result<OwnedSemaphorePermit, String> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let places = all.get(user).and_then(Weak::upgrade).unwrap_or_else(|| {
            all.retain(|_, places| places.strong_count() > 0);
            let places = Arc::new(Semaphore::new(CONNECTIONS_PER_USER));
            all.insert(user.clone(), Arc::downgrade(&places));
            places
        });
        places.try_acquire_owned().map_err(|_| {
            format!("you have {CONNECTIONS_PER_USER} connections through the proxy already")
        })
    }
}

/// The two ends of an accepted `CONNECT`.
pub(crate) struct Tunnel(OnUpgrade, TcpStream);

impl Tunnel {
    pub(crate) async fn run(mut self) {
        if let Ok(client) = self.0.await {
            let (client, size) = (&mut TokioIo::new(client), TUNNEL_BUFFER_BYTES);
            let _ = copy_bidirectional_with_sizes(client, &mut self.1, size, size).await;
        }
    }
}

pub(crate) async fn answer(
    broker: &Broker,
    work: &Work,
    mut request: Request<Incoming>,
) -> (Response<AnyBody>, Option<Tunnel>) {
    let Some((host, port)) = target(&request) else {
        let why = "the proxy takes CONNECT with a host and port, and http:// addresses";
        return (text(StatusCode::BAD_REQUEST, why), None);
    };
    if !work.visits.has_room_for(&host, port) {
        let why = format!("this lease has asked for its limit of {MAX_HOSTS_PER_LEASE} hosts");
        return (text(StatusCode::TOO_MANY_REQUESTS, &why), None);
    }
    let connected = connect::to(&host, port, work, &broker.lookups).await;
    let outcome = connected.as_ref().map_or_else(|(outcome, _)| *outcome, |_| Egress::Allowed);
    if work.visits.reported().insert((host.clone(), port, outcome)) {
        work.payer.note_egress(&host.to_string(), port, outcome);
    }
    match connected {
        Ok(server) if request.method() == Method::CONNECT => {
            let tunnel = Tunnel(hyper::upgrade::on(&mut request), server);
            (Response::new(Either::Left(whole("".into()))), Some(tunnel))
        }
        Ok(server) => match timeout(RESPONSE_TIMEOUT, forward(request, server)).await {
            Ok(Ok(response)) => (response.map(Either::Right), None),
            Ok(Err(error)) => (text(StatusCode::BAD_GATEWAY, &format!("{host}: {error}")), None),
            Err(_) => (text(StatusCode::GATEWAY_TIMEOUT, &format!("{host} did not answer")), None),
        },
        Err((Egress::Refused, why)) => (text(StatusCode::FORBIDDEN, &why), None),
        Err((_, why)) => (text(StatusCode::BAD_GATEWAY, &why), None),
    }
}

fn target(request: &Request<Incoming>) -> Option<(Host, u16)> {
    let uri = request.uri();
    let port = match (request.method(), uri.scheme_str()) {
        (&Method::CONNECT, _) => uri.port_u16()?,
        (_, Some("http")) => uri.port_u16().unwrap_or(80),
        _ => return None,
    };
    Some((parse_host(uri.host()?)?, port))
}

/// Clients show only the status line of a refused `CONNECT`, so the cause is there too.
pub(crate) fn text(status: StatusCode, why: &str) -> Response<AnyBody> {
    let mut response = Response::new(Either::Left(whole(format!("{why}\n").into())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    if let Ok(phrase) = hyper::ext::ReasonPhrase::try_from(why.as_bytes()) {
        response.extensions_mut().insert(phrase);
    }
    response
}

async fn forward(
    mut request: Request<Incoming>,
    server: TcpStream,
) -> Result<Response<Incoming>, tower::BoxError> {
    let uri = std::mem::take(request.uri_mut());
    *request.uri_mut() = uri.path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    drop_hop_headers(request.headers_mut());
    // The client's own could name another site at the same address.
    let authority = uri.authority().and_then(|it| it.as_str().rsplit('@').next());
    request.headers_mut().insert(HOST, authority.unwrap_or_default().parse()?);
    let (mut sender, connection) = http1::handshake(TokioIo::new(server)).await?;
    // It ends with its one response, or when that is dropped.
    tokio::spawn(connection);
    let mut response = sender.send_request(request).await?;
    drop_hop_headers(response.headers_mut());
    Ok(response)
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    let lists = headers.get_all(CONNECTION).iter().filter_map(|it| it.to_str().ok());
    let named: Vec<String> =
        lists.flat_map(|it| it.split(',')).map(|it| it.trim().into()).collect();
    for name in named.iter().map(String::as_str).chain(OF_ONE_HOP) {
        headers.remove(name);
    }
}
