//! The WebSocket routes: leases, and tool hosts.
//!
//! With a token in the header, refusals are HTTP statuses. A browser can send no such header and
//! read no such status, so it is upgraded first, and signs in on the socket.

mod connection;
mod decoder;
mod encoder;
mod handshake;
mod heartbeat;
mod resume;
mod sign_in;
mod socket;
mod tool_host;

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::response::Response;
use jangate_auth::Identity;
use jangate_protocol::gateway::Refusal;
use serde::Deserialize;
use utoipa::IntoParams;

use self::connection::Connection;
pub(super) use self::handshake::Upgrade;
use self::socket::Socket;
use super::lobby::Visit;
use super::problem::{PROBLEM_JSON, Problem};
use super::tokens;
use crate::admit::{Purpose, admit};
use crate::app::App;
use crate::lease::driver::Driver;
use crate::observe::TraceParent;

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
    State(app): State<Arc<App>>,
    request: Request,
) -> Result<Response, Problem> {
    let Query(Options { profile, resume, traceparent }) = Query::try_from_uri(request.uri())?;
    if resume.is_some_and(|resume| !matches!(&*resume, "0" | "false")) {
        let is_forwarded =
            request.extensions().get::<Arc<Visit>>().is_some_and(|visit| visit.is_node());
        let serve = move |app, identity, socket| resume::run(app, identity, socket, is_forwarded);
        return open(app, request, async |_, identity| Ok(identity), serve).await;
    }
    let trace =
        TraceParent::from_headers(request.headers()).or_else(|| TraceParent::parse(&traceparent?));
    let enter = move |app: Arc<App>, identity| async move {
        admit(&app, identity, profile.as_deref(), trace, Purpose::Client).await
    };
    open(app, request, enter, |app, admitted, socket| async move {
        Driver::new(&app, admitted).spawn(Some(Box::new(Connection::new(app.clone(), socket))));
    })
    .await
}

/// A WebSocket for a service that offers tools. Its token needs a scope `tools:NAME`.
#[utoipa::path(get, path = "/v1/tools", tag = "websockets", security(("token" = []), ()), responses(
    (status = 101, description = "Without a token in the header, the first request must be `gateway/auth`"),
    (status = "default", description = "401 or 403", body = Problem, content_type = PROBLEM_JSON),
))]
pub(super) async fn tools(
    State(app): State<Arc<App>>,
    request: Request,
) -> Result<Response, Problem> {
    open(app, request, async |_, identity| tool_host::admit(identity), tool_host::run).await
}

/// Signs the caller in, one way or the other, and has `enter` judge them. Then `serve` gets the socket.
async fn open<T, Entering, Serving>(
    app: Arc<App>,
    request: Request,
    enter: impl FnOnce(Arc<App>, Identity) -> Entering + Clone + Send + 'static,
    serve: impl FnOnce(Arc<App>, T, Socket) -> Serving + Send + 'static,
) -> Result<Response, Problem>
where
    T: Send + 'static,
    Entering: Future<Output = Result<T, Refusal>> + Send,
    Serving: Future<Output = ()> + Send,
{
    let (head, body) = request.into_parts();
    let identity = tokens::from_header(&app, &head).await?;
    let mut request = Request::from_parts(head, body);
    let visit = request.extensions_mut().remove::<Arc<Visit>>();
    let enter = async move |app: Arc<App>, identity| {
        app.spend_request(&identity).await?;
        enter(app, identity).await
    };
    let (response, upgrade) = handshake::accept(&mut request)?;
    let entered = match identity {
        Some(identity) => Some(enter.clone()(app.clone(), identity).await?),
        None => None,
    };
    app.connections.clone().spawn(async move {
        let Some(mut socket) = upgrade.socket(&app.config).await else { return };
        let entered = match entered {
            Some(entered) => Ok(entered),
            None => {
                sign_in::run(&app, &mut socket, visit.as_deref(), |identity| {
                    enter(app.clone(), identity)
                })
                .await
            }
        };
        match entered {
            Ok(entered) => serve(app, entered, socket).await,
            Err(close) => sign_in::turn_away(socket, close, visit.as_deref()).await,
        }
    });
    Ok(response)
}
