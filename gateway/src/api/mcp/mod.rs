//! `/mcp`: each of the caller's profiles as a tool. `adapters/src/mcp` does all the translating.

mod call;
mod http;

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use jangate_adapters::mcp::{self, Rejection, Request, Tool};
use jangate_auth::Identity;
use jangate_config::Config;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

pub(super) use self::http::SESSION_HEADER;
use self::http::{RpcProblem, json, read_headers};
use super::ApiState;
use super::body::Large;
use super::problem::Problem;
use super::run_routes::{RunCaller, RunRoutes};
use crate::access::require_scope;
use crate::current_config::CurrentConfig;
use crate::leases::{A_TURN, check_methods};
use crate::pool::Pool;
use crate::runs::RunError;

pub(super) fn routes() -> OpenApiRouter<ApiState> {
    let only_post = async || {
        let why = "send each MCP message by POST; the gateway has no stream to open and no session to delete";
        RpcProblem::from(Problem::new(StatusCode::METHOD_NOT_ALLOWED, why))
    };
    OpenApiRouter::new().routes(routes!(post).map(|methods| methods.fallback(only_post)))
}

/// Send one MCP message, on Streamable HTTP. Each of the caller's profiles is a tool.
#[utoipa::path(post, path = "/mcp", operation_id = "mcp", tag = "mcp", security(("token" = [])),
    params(
        ("MCP-Protocol-Version" = Option<String>, Header, description = "2026-07-28, 2025-11-25, 2025-06-18 or 2025-03-26"),
        ("Mcp-Session-Id" = Option<String>, Header, description = "In the 2025 revisions, what `initialize` gave"),
        ("Mcp-Method" = Option<String>, Header, description = "In 2026-07-28, the message's method"),
        ("Mcp-Name" = Option<String>, Header, description = "In 2026-07-28, the name of the tool that is called"),
    ),
    request_body(content = Object, content_type = "application/json", description = "A JSON-RPC request, notification or response"),
    responses(
        (status = 200, description = "The JSON-RPC response. As events, progress and questions come before it",
            content((Object = "application/json"), (Object = "text/event-stream")),
            headers(("Mcp-Session-Id" = String, description = "For `initialize`, the new session"),
                ("Jangate-Run-Id" = String, description = "For a tool's call, its run"))),
        (status = 202, description = "The notification or response has been taken"),
        (status = "default", description = "A JSON-RPC error, with 400, 401, 403, 404, 413, 429 or 503", body = Object, content_type = "application/json"),
    ))]
async fn post(
    State(routes): State<Arc<RunRoutes>>,
    State(config): State<CurrentConfig>,
    State(pool): State<Arc<Pool>>,
    caller: Result<RunCaller, Problem>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, RpcProblem> {
    let (RunCaller(caller), headers) = (caller?, read_headers(&headers));
    let read = move |body: &Bytes| Ok(mcp::read(&headers, body));
    // The body counts for what was made of it, until a run has that.
    let (request, _body) = routes.parse_body(&caller, body, Large::Request, read).await?;
    let accepted = || StatusCode::ACCEPTED.into_response();
    Ok(match request {
        Err(Rejection { status, response }) => {
            let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
            (status, json(response)).into_response()
        }
        Ok(Request::Answered { response, session }) => {
            (session.map(|id| [(SESSION_HEADER, id)]), json(response)).into_response()
        }
        Ok(Request::ListTools(responder)) => {
            json(responder.tools(&tools(&config.get(), &pool, &caller.identity)))
        }
        Ok(Request::Call(call)) => call::respond(&routes, &caller, *call).await,
        Ok(Request::Cancel { key }) => {
            routes.runs.cancel_call(caller.identity, key).await?;
            accepted()
        }
        Ok(Request::Decision { run_id, reply }) => {
            match routes.runs.answer(&caller.identity, &run_id, reply).await {
                // Another device answered first, or the run has ended.
                Ok(()) | Err(RunError::NotPending(_)) => accepted(),
                // A 404 would tell the client that its session has ended.
                Err(error @ RunError::UnknownRun) => Err(RunError::Invalid(error.to_string()))?,
                Err(error) => Err(error)?,
            }
        }
        Ok(Request::Ignored) => accepted(),
    })
}

/// The profiles in which the caller may start a run.
fn tools(config: &Config, pool: &Pool, caller: &Identity) -> Vec<Tool> {
    let profiles = config.profiles.keys().filter_map(|name| pool.profile(name));
    let usable = profiles.filter(|it| {
        require_scope(caller, it.profile().scope.as_deref()).is_ok()
            && check_methods(it.profile(), caller, A_TURN).is_ok()
    });
    usable
        .map(|it| Tool { name: it.profile().name.clone(), has_threads: it.capabilities().threads })
        .collect()
}
