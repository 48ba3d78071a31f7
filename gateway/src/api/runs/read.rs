//! Listing runs, reading one, and following its events.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use jangate_adapters::stream_json::EventViewer;
use jangate_protocol::runs::{Run, RunList, RunStatus};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa::openapi::Ref;

use crate::api::problem::{PROBLEM_JSON, Problem};
use crate::api::run_routes::{RunCaller, RunRoutes};
use crate::api::streaming::StreamKind;
use crate::runs::{ListFilter, RunError};

const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub(in crate::api) struct Listing {
    thread_id: Option<String>,
    /// `waiting` is the caller's inbox.
    #[param(schema_with = status_schema)]
    status: Option<RunStatus>,
    /// Only this profile's runs.
    profile: Option<String>,
    /// From 1 to 200. The default is 50.
    limit: Option<usize>,
    /// The last page's `nextCursor`.
    cursor: Option<String>,
}

fn status_schema() -> Ref {
    Ref::from_schema_name("RunStatus")
}

/// List the caller's runs, newest first.
#[utoipa::path(get, path = "/v1/runs", tag = "runs", security(("token" = [])), params(Listing), responses(
    (status = 200, description = "One page", body = ref("#/components/schemas/RunList"), content_type = "application/json"),
    (status = "default", description = "400, 401, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
))]
pub(in crate::api) async fn list(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    query: Result<Query<Listing>, QueryRejection>,
) -> Result<Response, Problem> {
    let Listing { thread_id, status, profile, limit, cursor } = query?.0;
    let page = routes
        .runs
        .list(&caller.identity, ListFilter { thread_id, status, profile, cursor, limit })
        .await?;
    let runs: Vec<Run> = page.runs.into_iter().map(|stored| stored.run).collect();
    let bytes = runs.iter().map(Run::text_bytes).sum();
    Ok(routes.json(&caller, bytes, RunList { runs, next_cursor: page.next_cursor }).await)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::api) struct Waiting {
    /// Such as `30s`, and at most `5m`. The reply comes as soon as the run is neither queued nor running.
    wait: Option<String>,
}

/// Read a run.
#[utoipa::path(get, path = "/v1/runs/{id}", tag = "runs", security(("token" = [])),
    params(("id" = String, Path, description = "The run's id"), Waiting),
    responses(
        (status = 200, description = "The run", body = ref("#/components/schemas/Run"), content_type = "application/json"),
        (status = "default", description = "400, 401, 403, 404, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn one(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(id): Path<String>,
    query: Result<Query<Waiting>, QueryRejection>,
) -> Result<Response, Problem> {
    if let Some(wait) = query?.0.wait {
        let limit = humantime::parse_duration(&wait).ok().filter(|limit| *limit <= LONGEST_WAIT);
        let limit = limit
            .ok_or_else(|| RunError::Invalid("wait: give a time such as 30s, up to 5m".into()))?;
        let is_at_rest = |status| !matches!(status, RunStatus::Queued | RunStatus::Running);
        let mut token = routes.access.watch_token(&caller.identity);
        tokio::select! {
            waited = routes.runs.wait_for_status(&caller.identity, &id, limit, is_at_rest) => waited?,
            refusal = token.ended() => return Err(Problem::of_kind(refusal.kind, refusal.message)),
        }
    }
    routes.show_run(&caller, &id, StatusCode::OK).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::api) struct Following {
    /// As `Last-Event-ID`, which comes first.
    after: Option<String>,
}

/// Follow a run's records, from its start or after a given one.
#[utoipa::path(get, path = "/v1/runs/{id}/events", tag = "runs", security(("token" = [])),
    params(("id" = String, Path, description = "The run's id"), Following,
        ("Last-Event-ID" = Option<String>, Header, description = "The id of the last event that was read")),
    responses(
        (status = 200, description = "Each event has an id, and this as its data. The last is the `result`",
            body = ref("#/components/schemas/Output"), content_type = "text/event-stream"),
        (status = 204, description = "The last event has been read"),
        (status = "default", description = "400, 401, 403, 404, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn events(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(id): Path<String>,
    query: Result<Query<Following>, QueryRejection>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let (header, after) =
        (headers.get("last-event-id").filter(|it| !it.is_empty()), query?.0.after);
    let after = header
        .map(|it| it.to_str().unwrap_or_default())
        .or(after.as_deref())
        .map_or(Ok(0), str::parse);
    let after = after.map_err(|_| {
        RunError::Invalid("Last-Event-ID: give the id of one of this run's events".into())
    })?;
    Ok(match routes.runs.follow(&caller, &id, after).await? {
        Some(reader) => routes.streamer.respond(
            &caller.identity,
            StreamKind::Events,
            reader,
            Box::new(EventViewer),
        ),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}
