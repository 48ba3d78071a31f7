//! `/v1/threads`.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use jangate_adapters::chat::Format;
use jangate_adapters::parse;
use jangate_protocol::excerpt;
use jangate_protocol::rpc::method;
use jangate_protocol::threads::{ThreadListParams, ThreadReadParams, ThreadUpdateParams};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::body::Large;
use super::problem::{PROBLEM_JSON, Problem};
use super::run_routes::{InProfile, RunCaller, RunRoutes};

type ProfileQuery = Result<Query<InProfile>, QueryRejection>;

fn as_json(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.into()).into_response()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Page {
    /// From 1 to 200. The default is 50.
    limit: Option<usize>,
    /// The last page's `nextCursor`.
    cursor: Option<String>,
}

/// List the caller's saved threads, the last one used first.
#[utoipa::path(get, path = "/v1/threads", tag = "threads", security(("token" = [])), params(Page, InProfile), responses(
    (status = 200, description = "The result of `thread/list`", body = Object),
    (status = "default", description = "501 if the runtime has no threads", body = Problem, content_type = PROBLEM_JSON),
))]
pub(super) async fn list(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    query: ProfileQuery,
    page: Result<Query<Page>, QueryRejection>,
) -> Result<Response, Problem> {
    let Page { limit, cursor } = page?.0;
    let profile = routes.profile(&caller, query?.0.profile)?;
    let params = ThreadListParams { limit, cursor };
    Ok(as_json(
        routes.runs.call_thread_method(&caller, &profile, method::THREAD_LIST, params).await?,
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct View {
    /// `ai-sdk` or `ag-ui`, for all of its messages in that frontend's form.
    #[param(value_type = Option<String>)]
    format: Option<Format>,
    /// Without `format`: the position of the first message.
    offset: Option<usize>,
    /// Without `format`: the most messages.
    limit: Option<usize>,
}

/// Read a thread.
#[utoipa::path(get, path = "/v1/threads/{id}", tag = "threads", security(("token" = [])),
    params(("id" = String, Path, description = "The thread's id, which is also its chat's"), View, InProfile),
    responses(
        (status = 200, description = "The result of `thread/read`", body = Object),
        (status = "default", description = "404, or 501 if the runtime has no threads", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn read(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(thread_id): Path<String>,
    query: ProfileQuery,
    view: Result<Query<View>, QueryRejection>,
) -> Result<Response, Problem> {
    let View { format, offset, limit } = view?.0;
    let profile = routes.profile(&caller, query?.0.profile)?;
    let runs = &routes.runs;
    let Some(format) = format else {
        let params =
            ThreadReadParams { thread_id, offset: offset.unwrap_or(0), limit, image_data: None };
        let page = runs.call_thread_method(&caller, &profile, method::THREAD_READ, params).await?;
        return Ok(as_json(runs.with_links(&caller, &profile.name, page).await));
    };
    Ok(as_json(Body::from_stream(runs.export_thread(&caller, &profile, &thread_id, format).await?)))
}

/// A longer title is cut to this before it is sent. That is still too long, so the runtime refuses it.
const MAX_SENT_TITLE_BYTES: usize = 4096;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewTitle {
    title: String,
}

/// Rename a thread.
#[utoipa::path(patch, path = "/v1/threads/{id}", tag = "threads", security(("token" = [])),
    params(("id" = String, Path, description = "The thread's id"), InProfile), request_body = NewTitle,
    responses(
        (status = 200, description = "Its summary", body = Object),
        (status = "default", description = "404, or 409 during a turn", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn rename(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(thread_id): Path<String>,
    query: ProfileQuery,
    body: Body,
) -> Result<Response, Problem> {
    let read = |body: &Bytes| {
        parse(body).map(|NewTitle { title }| excerpt(title.trim(), MAX_SENT_TITLE_BYTES))
    };
    let (title, _) = routes.parse_body(&caller, body, Large::Request, read).await?;
    let profile = routes.profile(&caller, query?.0.profile)?;
    let params = ThreadUpdateParams { thread_id, title };
    Ok(as_json(
        routes.runs.call_thread_method(&caller, &profile, method::THREAD_UPDATE, params).await?,
    ))
}

/// Delete a thread, and stop its chat's turn if it has one.
#[utoipa::path(delete, path = "/v1/threads/{id}", tag = "threads", security(("token" = [])),
    params(("id" = String, Path, description = "The thread's id"), InProfile),
    responses(
        (status = 204, description = "It is gone"),
        (status = "default", description = "404, or 409 during another client's turn", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn delete(
    State(routes): State<Arc<RunRoutes>>,
    RunCaller(caller): RunCaller,
    Path(thread_id): Path<String>,
    query: ProfileQuery,
) -> Result<StatusCode, Problem> {
    let profile = routes.profile(&caller, query?.0.profile)?;
    routes.runs.delete_thread(&caller, &profile, thread_id).await?;
    Ok(StatusCode::NO_CONTENT)
}
