//! Starting a run.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header::{ACCEPT, LOCATION};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use jangate_adapters::stream_json::{self, LineViewer, Request};
use sha2::{Digest, Sha256};

use crate::api::body::Large;
use crate::api::problem::{INVALID_REQUEST, PROBLEM_JSON, Problem};
use crate::api::run_routes::{InProfile, RunCaller, RunRoutes};
use crate::api::streaming::StreamKind;
use crate::runs::{IdempotencyKey, Input, OnHangUp, RunRequest};

const MAX_KEY_BYTES: usize = 255;

pub(in crate::api) fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, Problem> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    let key = key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    key.map(Some).ok_or_else(|| {
        let why = format!("an Idempotency-Key is 1 to {MAX_KEY_BYTES} ASCII characters");
        Problem::new(StatusCode::BAD_REQUEST, why).with_kind(INVALID_REQUEST)
    })
}

/// Start a run.
#[utoipa::path(post, path = "/v1/runs", tag = "runs", security(("token" = [])),
    params(InProfile, ("Idempotency-Key" = Option<String>, Header, description = "A repeat starts nothing, and gets the first request's run")),
    request_body(content = ref("#/components/schemas/NewRun"), content_type = "application/json"),
    responses(
        (status = 200, description = "stream-json records, or with `stream: false` the result alone",
            content((ref("#/components/schemas/Output") = "application/x-ndjson"), (ref("#/components/schemas/Output") = "application/json")),
            headers(("Jangate-Run-Id" = String, description = "The run's id"))),
        (status = 202, description = "The run, with `background: true`", body = ref("#/components/schemas/Run"), content_type = "application/json",
            headers(("Jangate-Run-Id" = String, description = "The run's id"), ("Location" = String, description = "The run's address"))),
        (status = "default", description = "The turn did not start", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn start(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    query: Result<Query<InProfile>, QueryRejection>,
    head: Parts,
    body: Body,
) -> Result<Response, Problem> {
    let key = idempotency_key(&head.headers)?;
    let has_key = key.is_some();
    let read =
        move |body: &Bytes| Ok((stream_json::read(body)?, has_key.then(|| Sha256::digest(body))));
    let ((Request { profile, stream, prompt }, digest), body) =
        routes.parse_body(&caller, body, Large::Request, read).await?;
    let profile = routes.profile(&caller, query?.0.profile.or(profile))?;
    let key = key.zip(digest).map(|(key, digest)| IdempotencyKey::new(key, &profile.name, &digest));
    let accepts_lines = head.headers.get(ACCEPT).is_none_or(|wanted| wanted != "application/json");
    let (kind, viewer) = match stream.unwrap_or(accepts_lines) {
        true => (StreamKind::JsonLines, LineViewer::every_line()),
        false => (StreamKind::Json, LineViewer::only_result()),
    };
    let (is_background, input) =
        (prompt.is_background, Input::Prompt(Box::new(prompt), body.clone()));
    let request = RunRequest { profile, input, key, on_hang_up: OnHangUp::StopRun };
    if let Some((cluster, node)) = routes.runs.node_of_key(&caller, &request).await? {
        drop(request);
        return routes.forwarder.forward_read(cluster, &node, head, body).await;
    }
    drop(body);
    let reader = routes.runs.start(&caller, request).await?;
    if !is_background {
        return Ok(routes.streamer.respond(&caller.identity, kind, reader, Box::new(viewer)));
    }
    let id = reader.run_id().to_owned();
    drop(reader);
    let run = routes.show_run(&caller, &id, StatusCode::ACCEPTED).await?;
    Ok(([(LOCATION, format!("/v1/runs/{id}"))], run).into_response())
}
