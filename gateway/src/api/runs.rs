//! `/v1/runs`.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header::ACCEPT;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use jangate_adapters::stream_json::{self, LineViewer, Request};
use sha2::{Digest, Sha256};

use super::body::Large;
use super::problem::{PROBLEM_JSON, Problem};
use super::run_routes::{InProfile, RunCaller, RunRoutes};
use super::streaming::StreamKind;
use crate::runs::{IdempotencyKey, Input, OnHangUp, RunRequest};

const MAX_KEY_BYTES: usize = 255;

fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, Problem> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    let key = key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    key.map(Some).ok_or_else(|| {
        let why = format!("an Idempotency-Key is 1 to {MAX_KEY_BYTES} ASCII characters");
        Problem::new(StatusCode::BAD_REQUEST, why)
    })
}

/// Run one turn.
#[utoipa::path(post, path = "/v1/runs", tag = "frontends", security(("token" = [])),
    params(InProfile, ("Idempotency-Key" = Option<String>, Header, description = "A repeat gets the first run's records")),
    request_body(content = Object, description = "`input`, and perhaps `model`, `threadId`, `stream`, `approve`, `maxSteps`, `outputSchema` and session options, such as `settings: {temperature, topP, maxTokens, reasoningEffort}`"),
    responses(
        (status = 200, description = "stream-json records, or with `stream: false` the result alone",
            content((str = "application/x-ndjson"), (Object = "application/json"))),
        (status = "default", description = "The turn did not start", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn run(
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
    let request = RunRequest {
        profile,
        input: Input::Prompt(Box::new(prompt)),
        key,
        on_hang_up: OnHangUp::StopRun,
    };
    routes.start_run(&caller, request, (head, body), kind, Box::new(viewer)).await
}
