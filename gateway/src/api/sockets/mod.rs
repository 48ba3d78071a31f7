//! The WebSocket routes: leases, tool hosts and editors.
//!
//! With a token in the header, refusals are HTTP statuses. A browser can send no such header and
//! read no such status, so it is upgraded first, and signs in on the socket.

mod resume;
mod sign_in;

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use jangate_auth::Identity;
use jangate_protocol::gateway::Refusal;
use serde::Deserialize;
use utoipa::IntoParams;

use super::acp::{self, Editor, EditorRequest};
use super::base_url::BaseUrl;
use super::caller::identify_header;
use super::connection_slots::ConnectionSlot;
use super::problem::{INVALID_REQUEST, PROBLEM_JSON, Problem};
use super::run_routes::RunRoutes;
use crate::access::Access;
use crate::cluster::Cluster;
use crate::current_config::CurrentConfig;
use crate::leases::{LeaseRequest, Leases, NewLease, Purpose, SocketAttachment};
use crate::net::{Socket, Upgrade};
use crate::pool::Pool;
use crate::quota::Quota;
use crate::shutdown::Shutdown;
use crate::telemetry::TraceParent;
use crate::tools::{HostConnections, admit_host};

/// What it takes to sign a socket in and find its lease.
pub(super) struct Sockets {
    pub(super) config: CurrentConfig,
    pub(super) access: Arc<Access>,
    pub(super) quota: Arc<Quota>,
    pub(super) leases: Arc<Leases>,
    pub(super) cluster: Option<Arc<Cluster>>,
    pub(super) shutdown: Shutdown,
}

/// What a socket has come for.
enum Wanted {
    Lease { profile: Option<String>, trace: Option<TraceParent> },
    Resume { is_forwarded: bool },
    ToolHost(Arc<HostConnections>),
    Editor(Box<EditorRequest>),
}

/// The same, once its caller has signed in and been admitted.
enum Admitted {
    Lease(NewLease),
    Resume { caller: Identity, is_forwarded: bool },
    ToolHost(Arc<HostConnections>, Identity),
    Editor(Box<Editor>),
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Options {
    /// The profile to use, if not `default`.
    profile: Option<String>,
    /// `1` to lease nothing, and send `gateway/resume` instead.
    resume: Option<String>,
    /// For browsers, which cannot send the header of this name.
    traceparent: Option<String>,
}

/// A WebSocket that carries one JSON-RPC message per text frame, to and from a runtime of its own.
#[utoipa::path(get, path = "/v1/rpc", tag = "websockets", security(("token" = []), ()), params(Options), responses(
    (status = 101, description = "Without a token in the header, the first request must be `gateway/auth`"),
    (status = "default", description = "401, 403, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
))]
pub(super) async fn rpc(
    State(sockets): State<Arc<Sockets>>,
    request: Request,
) -> Result<Response, Problem> {
    let Query(Options { profile, resume, traceparent }) = Query::try_from_uri(request.uri())?;
    if resume.is_some_and(|resume| !matches!(&*resume, "0" | "false")) {
        let is_forwarded =
            request.extensions().get::<Arc<ConnectionSlot>>().is_some_and(|slot| slot.is_node());
        return sockets.open(request, Wanted::Resume { is_forwarded }).await;
    }
    let trace =
        TraceParent::from_headers(request.headers()).or_else(|| TraceParent::parse(&traceparent?));
    sockets.open(request, Wanted::Lease { profile, trace }).await
}

/// A WebSocket for a service that offers tools. Its token needs a scope `tools:NAME`.
#[utoipa::path(get, path = "/v1/tools", tag = "websockets", security(("token" = []), ()), responses(
    (status = 101, description = "Without a token in the header, the first request must be `gateway/auth`"),
    (status = "default", description = "401 or 403", body = Problem, content_type = PROBLEM_JSON),
))]
pub(super) async fn tools(
    State(sockets): State<Arc<Sockets>>,
    State(hosts): State<Arc<HostConnections>>,
    request: Request,
) -> Result<Response, Problem> {
    sockets.open(request, Wanted::ToolHost(hosts)).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct EditorOptions {
    /// The profile to use, if not `default`.
    profile: Option<String>,
    /// The project of every new session, in place of the one that the editor's folder names.
    cwd: Option<String>,
}

/// A WebSocket that carries the Agent Client Protocol, version 1, one message per text frame.
#[utoipa::path(get, path = "/acp", tag = "websockets", security(("token" = []), ()), params(EditorOptions), responses(
    (status = 101, description = "Without a token in the header, the first request must be `gateway/auth`"),
    (status = "default", description = "400, 401, 403, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
))]
pub(super) async fn acp(
    State(sockets): State<Arc<Sockets>>,
    State(routes): State<Arc<RunRoutes>>,
    State(pool): State<Arc<Pool>>,
    BaseUrl(base_url): BaseUrl,
    request: Request,
) -> Result<Response, Problem> {
    let Query(EditorOptions { profile, cwd }) = Query::try_from_uri(request.uri())?;
    let project = cwd.map(|cwd| acp::project_name(Some(&cwd))).transpose();
    let project = project
        .map_err(|why| Problem::new(StatusCode::BAD_REQUEST, why).with_kind(INVALID_REQUEST))?;
    let trace = TraceParent::from_headers(request.headers());
    let wanted = EditorRequest { routes, pool, profile, project, base_url, trace };
    sockets.open(request, Wanted::Editor(Box::new(wanted))).await
}

impl Sockets {
    /// Admits the caller before the upgrade if the request has a token, and otherwise after it.
    async fn open(self: Arc<Self>, request: Request, wanted: Wanted) -> Result<Response, Problem> {
        let (head, body) = request.into_parts();
        let caller = identify_header(&self.access, &self.quota, &head).await?;
        let mut request = Request::from_parts(head, body);
        let slot = request.extensions_mut().remove::<Arc<ConnectionSlot>>();
        let (response, upgrade) = Upgrade::to_websocket(&mut request).map_err(|error| {
            Problem::new(StatusCode::BAD_REQUEST, format!("this route is a WebSocket: {error}"))
        })?;
        let admitted = match caller {
            Some(caller) => Some(self.admit(caller, &wanted).await?),
            None => None,
        };
        self.shutdown.connections.clone().spawn(async move {
            let Some(mut socket) = upgrade.socket(&self.config.get()).await else { return };
            let admitted = match admitted {
                Some(admitted) => Ok(admitted),
                None => sign_in::run(&self, &mut socket, slot.as_deref(), &wanted).await,
            };
            match admitted {
                Ok(admitted) => self.serve(admitted, socket).await,
                Err(close) => sign_in::turn_away(socket, close, slot.as_deref()).await,
            }
        });
        Ok(response)
    }

    async fn admit(&self, caller: Identity, wanted: &Wanted) -> Result<Admitted, Refusal> {
        self.quota.spend_request(&caller).await?;
        Ok(match wanted {
            Wanted::Lease { profile, trace } => {
                let (profile, trace) = (profile.as_deref(), trace.clone());
                let request = LeaseRequest { caller, profile, trace, purpose: Purpose::Rpc };
                Admitted::Lease(self.leases.open(request).await?)
            }
            &Wanted::Resume { is_forwarded } => Admitted::Resume { caller, is_forwarded },
            Wanted::ToolHost(hosts) => Admitted::ToolHost(hosts.clone(), admit_host(caller)?),
            Wanted::Editor(_) if self.shutdown.draining.is_cancelled() => {
                return Err(caller.attribute(Refusal::draining()));
            }
            Wanted::Editor(request) => Admitted::Editor(Box::new(request.admit(caller)?)),
        })
    }

    async fn serve(self: Arc<Self>, admitted: Admitted, socket: Socket) {
        match admitted {
            Admitted::Lease(lease) => {
                lease.start(Box::new(SocketAttachment::new(self.access.clone(), socket)));
            }
            Admitted::Resume { caller, is_forwarded } => {
                resume::run(self, caller, socket, is_forwarded).await;
            }
            Admitted::ToolHost(hosts, caller) => hosts.serve(caller, socket).await,
            Admitted::Editor(editor) => Box::pin(acp::serve(*editor, socket, &self.shutdown)).await,
        }
    }
}
