//! One connection from a child: whose it is, and how long it may last.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http_body_util::{BodyExt, Either};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use jangate_protocol::broker::{ERROR_HEADER, Kind, TURN_PATH};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::api::{Api, Operation, Path};
use crate::credentials::{CONNECTIONS_PER_CHILD, Work};
use crate::egress::{self, AnyBody, Tunnel};
use crate::refusal::Refusal;
use crate::relay::{ReplyBody, whole};
use crate::turn_log::{LoggedRequest, TurnLog};
use crate::{Broker, Outcome, exchange, headers};

/// For a connection to show a credential.
const VISITOR_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than HTTP clients keep an idle connection, so that they are the ones to close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_BUFFER_BYTES: usize = 256 * 1024;
/// A child that has been told to stop gets this long to do so, before it sees a refusal. Otherwise
/// its turn would end as failed or as interrupted by chance.
const TIME_TO_STOP: Duration = Duration::from_secs(1);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
/// Those to its proxy, and those that have yet to ask for anything. More wait in its backlog.
const CONNECTIONS_PER_SANDBOX: usize = 128;

/// The right to accept one connection.
pub struct Visitor {
    permit: OwnedSemaphorePermit,
    sandbox: Option<Arc<Sandbox>>,
}

/// A listener that only one sandbox can reach, so that the proxy needs no credential from it.
pub struct Sandbox {
    /// That of the child that it belongs to.
    credential: String,
    address: String,
    visitors: Arc<Semaphore>,
}

impl Sandbox {
    pub fn new(credential: String, address: SocketAddr) -> Arc<Self> {
        let visitors = Arc::new(Semaphore::new(CONNECTIONS_PER_SANDBOX));
        Arc::new(Self { credential, address: address.to_string(), visitors })
    }

    pub async fn next_visitor(self: &Arc<Self>) -> Visitor {
        Visitor::admitted_by(&self.visitors, Some(self.clone())).await
    }

    /// A client that ignores `NO_PROXY` asks the proxy for the broker.
    fn asks_for_other_host(&self, request: &Request<Incoming>) -> bool {
        let is_tunnel = request.method() == hyper::Method::CONNECT;
        is_tunnel || request.uri().authority().is_some_and(|it| *it != *self.address)
    }
}

impl Visitor {
    async fn admitted_by(visitors: &Arc<Semaphore>, sandbox: Option<Arc<Sandbox>>) -> Self {
        Self {
            permit: visitors.clone().acquire_owned().await.expect("it is never closed"),
            sandbox,
        }
    }
}

/// A connection's place among the visitors, or among those of one child.
struct Place {
    work: Option<Arc<Work>>,
    _permit: OwnedSemaphorePermit,
    /// Its place among the user's connections through the proxy.
    proxied: Option<OwnedSemaphorePermit>,
}

impl Broker {
    /// Waits until there is room for another connection that has shown no credential.
    pub async fn next_visitor(&self) -> Visitor {
        Visitor::admitted_by(&self.visitors, None).await
    }

    /// Serves one connection. Its end closes any request that it has open at a provider.
    pub async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        Visitor { permit, sandbox }: Visitor,
    ) {
        let (place, changes) = watch::channel(Place { work: None, _permit: permit, proxied: None });
        let (sandbox, tunnel) = (sandbox.as_deref(), Mutex::new(None));
        let service = service_fn(|request| async {
            // Boxed, so that they take no memory while a reply streams.
            Ok::<_, Infallible>(match sandbox.filter(|it| it.asks_for_other_host(&request)) {
                None => Box::pin(self.answer(request, sandbox, &place)).await.map(Either::Left),
                Some(sandbox) => {
                    let (response, opened) = Box::pin(self.proxy(request, sandbox, &place)).await;
                    *tunnel.lock().unwrap_or_else(PoisonError::into_inner) = opened;
                    response
                }
            })
        });
        let serving = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        let serving = async {
            let _ = serving.await;
            let tunnel = tunnel.lock().unwrap_or_else(PoisonError::into_inner).take();
            if let Some(tunnel) = tunnel {
                Box::pin(tunnel.run()).await;
            }
        };
        tokio::select! {
            biased;
            () = serving => {}
            () = until_unwelcome(changes) => {}
        }
    }

    async fn proxy(
        &self,
        request: Request<Incoming>,
        sandbox: &Sandbox,
        place: &watch::Sender<Place>,
    ) -> (Response<AnyBody>, Option<Tunnel>) {
        let Some(work) = self.at_work.get(&sandbox.credential).map(|it| it.clone()) else {
            return (
                egress::text(StatusCode::FORBIDDEN, "this sandbox works for nobody now"),
                None,
            );
        };
        if place.borrow().proxied.is_none() {
            match self.proxied.add(work.payer.user()) {
                Ok(permit) => place.send_modify(|place| {
                    (place.work, place.proxied) = (Some(work.clone()), Some(permit));
                }),
                Err(why) => return (egress::text(StatusCode::SERVICE_UNAVAILABLE, &why), None),
            }
        }
        egress::answer(self, &work, request).await
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        sandbox: Option<&Sandbox>,
        place: &watch::Sender<Place>,
    ) -> Response<ReplyBody> {
        let (head, mut body) = request.into_parts();
        let path = Path::read(head.uri.path());
        let work = headers::credentials(&head)
            .filter(|it| sandbox.is_none_or(|sandbox| sandbox.credential == **it))
            .find_map(|it| self.at_work.get(&*it).map(|it| it.clone()));
        let provider =
            work.as_ref().and_then(|it| it.profile.providers.by_name.get(&path.provider));
        if let Some(work) =
            work.as_ref().filter(|_| sandbox.is_none() && head.uri.path() == TURN_PATH)
        {
            return about_turn(work, &head);
        }
        let asks_model =
            work.as_ref().filter(|_| path.operation(&head.method) == Operation::Generate);
        asks_model.inspect(|work| work.payer.note_request());
        let logged =
            asks_model.filter(|it| it.profile.acp().is_some()).map(|it| count_step(it)).transpose();
        let (logged, within_limit) = match logged {
            Ok(logged) => (logged, Ok(())),
            Err(refusal) => (None, Err(refusal)),
        };
        let answered = async {
            let work = work.as_ref().ok_or_else(stale)?;
            admit(work, place).await.and(within_limit)?;
            exchange::carry_out(self, work, &head, &path, &mut body, logged.as_ref()).await
        };
        let refusal = match answered.await {
            Ok(response) => return noted(response, logged).await,
            Err(refusal) => refusal,
        };
        if let Some(work) = work.as_ref().filter(|_| provider.is_some()) {
            work.payer.note_outcome(&path.provider, Outcome::Refused(refusal.kind));
        }
        if refusal.kind == Kind::Budget {
            sleep(TIME_TO_STOP).await;
        }
        // Many clients read no response until they have sent their whole request.
        tokio::spawn(timeout(DISCARD_TIMEOUT, async move {
            while let Some(Ok(_)) = body.frame().await {}
        }));
        let api = path.api().or(provider.map(|it| it.api().into()));
        noted(refusal.response(api.unwrap_or_else(|| Api::guess(&head))), logged).await
    }
}

fn count_step(work: &Work) -> Result<Arc<LoggedRequest>, Refusal> {
    let no_turn =
        || Refusal::new(Kind::Forbidden, "an agent may ask a model only once a turn has begun");
    work.turn().as_ref().ok_or_else(no_turn)?.admit()
}

fn about_turn(work: &Work, head: &Parts) -> Response<ReplyBody> {
    let mut turn = work.turn();
    if head.method == hyper::Method::POST {
        *turn = Some(TurnLog::new(head.uri.query().and_then(|it| it.parse().ok()).unwrap_or(0)));
    }
    let report = turn.as_ref().map(|it| it.report()).unwrap_or_default();
    Response::new(whole(serde_json::json!(report).to_string().into()))
}

/// Logs how a request has fared, before its agent can act on that.
async fn noted(
    response: Response<ReplyBody>,
    logged: Option<Arc<LoggedRequest>>,
) -> Response<ReplyBody> {
    let Some(logged) = logged else { return response };
    let kind = response.headers().get(ERROR_HEADER).and_then(|it| it.to_str().ok());
    match response.body() {
        Either::Left(error) if !response.status().is_success() => {
            let Ok(error) = error.clone().collect().await;
            logged.fail(Some(response.status().as_u16()), kind, &error.to_bytes());
        }
        _ => logged.accept(),
    }
    response
}

fn stale() -> Refusal {
    Refusal::new(
        Kind::Credential,
        "this credential is unknown, or its runtime no longer works for a user",
    )
}

async fn admit(work: &Arc<Work>, place: &watch::Sender<Place>) -> Result<(), Refusal> {
    if work.is_closing.load(Ordering::Relaxed) {
        sleep(TIME_TO_STOP).await;
        return Err(stale());
    }
    if !place.borrow().work.as_ref().is_some_and(|it| Arc::ptr_eq(it, work)) {
        let permit = work.connections.clone().try_acquire_owned().map_err(|_| {
            let why = format!(
                "this runtime already has {CONNECTIONS_PER_CHILD} connections to the gateway"
            );
            Refusal::new(Kind::Busy, why)
        })?;
        place.send_replace(Place { work: Some(work.clone()), _permit: permit, proxied: None });
    }
    Ok(())
}

/// Ends when the connection has shown no credential in time, or the work that it was for is over.
async fn until_unwelcome(mut changes: watch::Receiver<Place>) {
    let mut is_welcome = timeout(VISITOR_TIMEOUT, changes.changed()).await.is_ok();
    while is_welcome {
        let Some(work) = changes.borrow_and_update().work.clone() else { return };
        is_welcome =
            work.ended.run_until_cancelled(changes.changed()).await.is_some_and(|it| it.is_ok());
    }
}
