//! `/v1/ai-sdk/chat` and `/v1/ag-ui`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use jangate_adapters::chat::{Encoder, Post};
use jangate_adapters::run::Outcome;
use jangate_adapters::{ag_ui, ai_sdk};
use jangate_config::Profile;
use jangate_protocol::gateway::Refusal;

use super::body::Large;
use super::problem::{PROBLEM_JSON, Problem};
use super::run_routes::{InProfile, RunCaller, RunRoutes};
use super::streaming::StreamKind;
use crate::runs::{Caller, OnHangUp};

async fn post_to_chat(
    routes: &RunRoutes,
    caller: &Caller,
    query: InProfile,
    (mut post, encoder): (Post, impl Encoder + 'static),
    on_hang_up: OnHangUp,
) -> Result<Response, Problem> {
    let profile = routes.profile(caller, query.profile.or(post.profile.take()))?;
    let (reader, viewer) =
        routes.runs.post_to_chat(caller, profile, Box::new(post), encoder, on_hang_up).await?;
    Ok(routes.streamer.respond(&caller.identity, StreamKind::Events, reader, viewer))
}

/// Without `?profile=`, a chat's run is looked for under every profile, not just the default one.
fn named_profile(
    routes: &RunRoutes,
    caller: &Caller,
    query: InProfile,
) -> Result<Option<Arc<Profile>>, Refusal> {
    query.profile.map(|name| routes.profile(caller, Some(name))).transpose()
}

fn as_ui_message_stream(mut response: Response) -> Response {
    if response.status() == StatusCode::OK {
        let version = HeaderValue::from_static("v1");
        response.headers_mut().insert("x-vercel-ai-ui-message-stream", version);
    }
    response
}

/// A message or answers from the AI SDK's `useChat`.
#[utoipa::path(post, path = "/v1/ai-sdk/chat", tag = "frontends", security(("token" = [])), params(InProfile),
    request_body(content = Object, description = "`id` and `messages`, and perhaps `tools` and session options, such as `settings: {temperature, topP, maxTokens, reasoningEffort}`"),
    responses(
        (status = 200, description = "A UI message stream", body = str, content_type = "text/event-stream",
            headers(("Jangate-Run-Id" = String, description = "The run's id"))),
        (status = "default", description = "400, 401, 403, 409, 413, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn ai_sdk_chat(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    query: Result<Query<InProfile>, QueryRejection>,
    body: Body,
) -> Result<Response, Problem> {
    let (post, _) = routes.parse_body(&caller, body, Large::History, ai_sdk::read).await?;
    // The AI SDK's `stop()` and a page reload look the same from here.
    let (post, on_hang_up) = ((post, ai_sdk::Chunks::default()), OnHangUp::KeepRunning);
    let response = post_to_chat(&routes, &caller, query?.0, post, on_hang_up).await?;
    Ok(as_ui_message_stream(response))
}

/// A chat's running turn, from the start of its message.
#[utoipa::path(get, path = "/v1/ai-sdk/chat/{id}/stream", tag = "frontends", security(("token" = [])),
    params(("id" = String, Path, description = "The chat's id"), InProfile),
    responses(
        (status = 200, description = "A UI message stream", body = str, content_type = "text/event-stream",
            headers(("Jangate-Run-Id" = String, description = "The run's id"))),
        (status = 204, description = "The chat is idle"),
        (status = "default", description = "401, 403 or 429", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn ai_sdk_stream(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(id): Path<String>,
    query: Result<Query<InProfile>, QueryRejection>,
) -> Result<Response, Problem> {
    let profile = named_profile(&routes, &caller, query?.0)?;
    let encoder = ai_sdk::Chunks::default();
    Ok(match routes.runs.replay_chat(&caller, &id, profile.as_deref(), encoder).await? {
        Some((reader, viewer)) => as_ui_message_stream(routes.streamer.respond(
            &caller.identity,
            StreamKind::Events,
            reader,
            viewer,
        )),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// Stop the turn of a chat, or of a run in its thread.
#[utoipa::path(post, path = "/v1/ai-sdk/chat/{id}/stop", tag = "frontends", security(("token" = [])),
    params(("id" = String, Path, description = "The chat's id"), InProfile),
    responses(
        (status = 204, description = "The chat is idle, and its turn is saved"),
        (status = "default", description = "401, 403 or 429", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn ai_sdk_stop(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(id): Path<String>,
    query: Result<Query<InProfile>, QueryRejection>,
) -> Result<StatusCode, Problem> {
    let profile = named_profile(&routes, &caller, query?.0)?;
    routes.runs.stop_thread(&caller, &id, profile.as_deref(), Outcome::cancelled()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// An AG-UI run.
#[utoipa::path(post, path = "/v1/ag-ui", tag = "frontends", security(("token" = [])), params(InProfile),
    request_body(content = Object, description = "A `RunAgentInput`. Its `forwardedProps` can have session options, such as `settings: {temperature, topP, maxTokens, reasoningEffort}`"),
    responses(
        (status = 200, description = "AG-UI events", body = str, content_type = "text/event-stream",
            headers(("Jangate-Run-Id" = String, description = "The run's id"))),
        (status = "default", description = "400, 401, 403, 409, 413, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn ag_ui_run(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    query: Result<Query<InProfile>, QueryRejection>,
    body: Body,
) -> Result<Response, Problem> {
    let (post, _) = routes.parse_body(&caller, body, Large::History, ag_ui::read).await?;
    post_to_chat(&routes, &caller, query?.0, post, OnHangUp::StopRun).await
}
