//! Answering, steering and cancelling a run.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use jangate_adapters::parse;
use jangate_adapters::stream_json::read_answer;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::api::body::Large;
use crate::api::problem::{PROBLEM_JSON, Problem};
use crate::api::run_routes::{RunCaller, RunRoutes};

/// Answer one of a run's open requests.
#[utoipa::path(post, path = "/v1/runs/{id}/answers", tag = "runs", security(("token" = [])),
    params(("id" = String, Path, description = "The run's id")),
    request_body(content = ref("#/components/schemas/Answer"), content_type = "application/json", description = "A decision for a `permission_request`, or content for a `tool_request`"),
    responses(
        (status = 200, description = "The answer is stored. The body is the run", body = ref("#/components/schemas/Run"), content_type = "application/json"),
        (status = "default", description = "409 if the request is not open", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn answer(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(id): Path<String>,
    body: Body,
) -> Result<Response, Problem> {
    routes.runs.find(&caller.identity, &id).await?;
    let (reply, _) =
        routes.parse_body(&caller, body, Large::Request, |body| read_answer(body)).await?;
    routes.runs.answer(&caller.identity, &id, reply).await?;
    routes.show_run(&caller, &id, StatusCode::OK).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct Steer {
    input: String,
}

/// Add a message to a run, before its next request to the model.
#[utoipa::path(post, path = "/v1/runs/{id}/steer", tag = "runs", security(("token" = [])),
    params(("id" = String, Path, description = "The run's id")), request_body = Steer,
    responses(
        (status = 202, description = "The message is stored. The body is the run", body = ref("#/components/schemas/Run"), content_type = "application/json"),
        (status = "default", description = "409 if the run has ended", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn steer(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(id): Path<String>,
    body: Body,
) -> Result<Response, Problem> {
    routes.runs.find(&caller.identity, &id).await?;
    let (Steer { input }, _) =
        routes.parse_body(&caller, body, Large::Request, |body: &Bytes| parse(body)).await?;
    routes.runs.steer(&caller.identity, &id, input).await?;
    routes.show_run(&caller, &id, StatusCode::ACCEPTED).await
}

/// Cancel a run, and save what its turn has so far.
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", tag = "runs", security(("token" = [])),
    params(("id" = String, Path, description = "The run's id")),
    responses(
        (status = 200, description = "The run, once it has ended or after 15 seconds", body = ref("#/components/schemas/Run"), content_type = "application/json"),
        (status = "default", description = "401, 403, 404, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn cancel(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(id): Path<String>,
) -> Result<Response, Problem> {
    routes.runs.cancel(&caller.identity, &id).await?;
    routes.show_run(&caller, &id, StatusCode::OK).await
}
