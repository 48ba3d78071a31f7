//! Chat completions.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::request::Parts;
use axum::response::Response;
use jangate_adapters::openai::completions::{self, Completion};

use super::error::Error;
use super::reply;
use super::start::{Api, Run, Started, start};
use crate::api::run_routes::{RunCaller, RunRoutes};
use crate::clock::since_epoch;

/// Ask a profile for a chat completion.
#[utoipa::path(post, path = "/openai/v1/chat/completions", operation_id = "openai_chat_completion", tag = "openai", security(("token" = [])),
    request_body(content = Object, description = "OpenAI's request, whose `model` is a profile"),
    responses(
        (status = 200, description = "OpenAI's completion, or its chunks", content((Object = "application/json"), (String = "text/event-stream"))),
        (status = "default", description = "OpenAI's error", body = Object),
    ))]
pub(super) async fn create(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    head: Parts,
    body: Body,
) -> Result<Response, Error> {
    let api = Api { read: completions::read, previous: |_| None };
    let Run { reader, asked, options, .. } =
        match start(&routes, &caller, (head, body), api).await? {
            Started::Here(run) => *run,
            Started::Elsewhere(response) => return Ok(response),
        };
    let writer = Completion::new(
        reader.run_id(),
        &asked.model,
        since_epoch().as_secs(),
        asked.is_streamed,
        options,
    );
    Ok(reply::when_ready(&routes, &caller, reader, asked, writer).await)
}
