//! Responses.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::request::Parts;
use axum::response::Response;
use jangate_adapters::openai::responses::{self, Response as Writer, Showing};
use jangate_adapters::openai::{Answer, run_of_response};
use jangate_adapters::run::Record;
use jangate_protocol::runs::RunStatus;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;

use super::error::Error;
use super::reply;
use super::start::{Api, Run, Started, start, unknown_response};
use crate::api::problem::Problem;
use crate::api::run_routes::{RunCaller, RunRoutes};
use crate::runs::{Caller, RunError};

fn unknown(error: RunError) -> Error {
    unknown_response(error, "response_id", "response_not_found")
}

async fn run_id(routes: &RunRoutes, caller: &Caller, response_id: &str) -> Result<String, Error> {
    let id = run_of_response(response_id).ok_or_else(|| unknown(RunError::UnknownRun))?;
    routes.runs.find_response(caller, &id).await.map(|it| it.id).map_err(unknown)
}

/// The response as it is now.
async fn show(routes: &RunRoutes, caller: &Caller, id: &str) -> Result<Response, Error> {
    let run = routes.runs.get(&caller.identity, id).await.map_err(unknown)?;
    let answer = Answer::new(Writer::new(run, Showing::Whole));
    let take = |answer: &mut Answer<Writer>, position, record: &Record| {
        _ = answer.hold_to_the_end(position, record)
    };
    let (_, answer) = routes.runs.fold_run(caller, id, answer, take).await.map_err(unknown)?;
    Ok(reply::whole(routes, caller, id, answer).await)
}

/// Ask a profile for a response.
#[utoipa::path(post, path = "/openai/v1/responses", operation_id = "openai_create_response", tag = "openai", security(("token" = [])),
    request_body(content = Object, description = "OpenAI's request, whose `model` is a profile"),
    responses(
        (status = 200, description = "OpenAI's response, or its events", content((Object = "application/json"), (String = "text/event-stream"))),
        (status = "default", description = "OpenAI's error", body = Object),
    ))]
pub(super) async fn create(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    head: Parts,
    body: Body,
) -> Result<Response, Error> {
    let api = Api { read: responses::read, previous: Option::as_deref };
    let Run { reader, asked, request, .. } =
        match start(&routes, &caller, (head, body), api).await? {
            Started::Here(run) => *run,
            Started::Elsewhere(response) => return Ok(response),
        };
    let run = routes.runs.get(&caller.identity, reader.run_id()).await?;
    let is_queued = run.status == RunStatus::Queued;
    let mut writer =
        Writer::new(run, if asked.is_streamed { Showing::Events(None) } else { Showing::Whole });
    writer.repeat(request.as_ref());
    Ok(match (asked.is_background, asked.is_streamed) {
        (false, _) => reply::when_ready(&routes, &caller, reader, asked, writer).await,
        (true, true) => reply::stream_at_once(&routes, &caller, reader, writer, is_queued).await,
        (true, false) => reply::whole(&routes, &caller, reader.run_id(), Answer::new(writer)).await,
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Reading {
    /// Send its events, and not the response.
    stream: Option<bool>,
    /// Leave out the events up to this `sequence_number`.
    starting_after: Option<u64>,
}

/// A stored response, or its events.
#[utoipa::path(get, path = "/openai/v1/responses/{id}", operation_id = "openai_response", tag = "openai", security(("token" = [])),
    params(("id" = String, Path, description = "The response's id"), Reading),
    responses(
        (status = 200, description = "OpenAI's response, or its events", content((Object = "application/json"), (String = "text/event-stream"))),
        (status = "default", description = "OpenAI's error", body = Object),
    ))]
pub(super) async fn read(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(id): Path<String>,
    query: Result<Query<Reading>, QueryRejection>,
) -> Result<Response, Error> {
    let (id, Query(Reading { stream, starting_after })) =
        (run_id(&routes, &caller, &id).await?, query.map_err(Problem::from)?);
    if stream != Some(true) {
        return show(&routes, &caller, &id).await;
    }
    let run = routes.runs.get(&caller.identity, &id).await.map_err(unknown)?;
    let reader =
        routes.runs.follow(&caller, &id, 0).await.and_then(|it| it.ok_or(RunError::UnknownRun));
    let is_queued = run.status == RunStatus::Queued;
    let writer = Writer::new(run, Showing::Events(starting_after));
    Ok(reply::stream_at_once(&routes, &caller, reader.map_err(unknown)?, writer, is_queued).await)
}

/// Cancel a response.
#[utoipa::path(post, path = "/openai/v1/responses/{id}/cancel", operation_id = "openai_cancel_response", tag = "openai", security(("token" = [])),
    params(("id" = String, Path, description = "The response's id")),
    responses((status = 200, description = "OpenAI's response", body = Object), (status = "default", description = "OpenAI's error", body = Object)))]
pub(super) async fn cancel(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(id): Path<String>,
) -> Result<Response, Error> {
    let id = run_id(&routes, &caller, &id).await?;
    routes.runs.cancel(&caller.identity, &id).await.map_err(unknown)?;
    show(&routes, &caller, &id).await
}

/// Delete a response.
#[utoipa::path(delete, path = "/openai/v1/responses/{id}", operation_id = "openai_delete_response", tag = "openai", security(("token" = [])),
    params(("id" = String, Path, description = "The response's id")),
    responses((status = 200, description = "`{id, object, deleted}`", body = Object), (status = "default", description = "OpenAI's error", body = Object)))]
pub(super) async fn delete(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(id): Path<String>,
) -> Result<Json<Value>, Error> {
    routes
        .runs
        .delete_response(&caller, &run_id(&routes, &caller, &id).await?)
        .await
        .map_err(unknown)?;
    Ok(Json(json!({"id": id, "object": "response", "deleted": true})))
}
