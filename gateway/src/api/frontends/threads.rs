//! `/v1/threads`.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use jangate_adapters::parse;
use jangate_adapters::threads::{self, Format};
use jangate_auth::Identity;
use jangate_client::Link;
use jangate_protocol::excerpt;
use jangate_protocol::rpc::method;
use jangate_protocol::threads::{
    ThreadListParams, ThreadReadParams, ThreadRef, ThreadUpdateParams,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Frontends;
use super::live_chats::{elsewhere, find, stop_turn};
use super::{InProfile, carrier};
use crate::api::body::{Large, parse_large};
use crate::api::caller::SignedIn;
use crate::api::problem::{PROBLEM_JSON, Problem};
use crate::leases::{Purpose, check_methods};

type Profile = Result<Query<InProfile>, QueryRejection>;

async fn link(
    app: &Arc<Frontends>,
    caller: Identity,
    profile: Option<&str>,
    asked: &'static str,
) -> Result<Link, Problem> {
    Ok(carrier::lease(app, caller, profile, None, Purpose::Threads { methods: vec![asked] })
        .await?
        .0)
}

/// The method's result, passed on as the runtime wrote it.
async fn call(
    app: &Arc<Frontends>,
    caller: Identity,
    profile: Option<&str>,
    method: &'static str,
    params: impl Serialize + Send + 'static,
) -> Result<Response, Problem> {
    let lane = app.quota.lane(&caller.owner);
    let link = link(app, caller, profile, method).await?;
    Ok(as_json(lane.carry(threads::call(link, method, params)).await?))
}

fn as_json(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.into()).into_response()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::api) struct Page {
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
pub(in crate::api) async fn list(
    State(app): State<Arc<Frontends>>,
    SignedIn(caller): SignedIn,
    profile: Profile,
    page: Result<Query<Page>, QueryRejection>,
) -> Result<Response, Problem> {
    let Page { limit, cursor } = page?.0;
    call(
        &app,
        caller,
        profile?.profile.as_deref(),
        method::THREAD_LIST,
        ThreadListParams { limit, cursor },
    )
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::api) struct View {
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
pub(in crate::api) async fn read(
    State(app): State<Arc<Frontends>>,
    SignedIn(caller): SignedIn,
    Path(thread_id): Path<String>,
    profile: Profile,
    view: Result<Query<View>, QueryRejection>,
    head: Parts,
) -> Result<Response, Problem> {
    let View { format, offset, limit } = view?.0;
    let profile = profile?.0.profile;
    let Some(format) = format else {
        let params =
            ThreadReadParams { thread_id, offset: offset.unwrap_or(0), limit, image_data: None };
        return call(&app, caller, profile.as_deref(), method::THREAD_READ, params).await;
    };
    let profile = app.access.profile_for(&caller, profile.as_deref())?;
    if let Some((cluster, node)) = elsewhere(&app, &caller, &thread_id, Some(&profile), &head).await
    {
        return app.forwarder.forward_read(cluster, &node, head, Vec::new()).await;
    }
    let live = find(&app, &caller, &thread_id, Some(&profile))?;
    let lane = app.quota.lane(&caller.owner);
    let link = link(&app, caller, Some(&profile.name), method::THREAD_READ).await?;
    let export = threads::export(link, &thread_id, format, live.as_ref().map(|live| &live.chat));
    let pieces = lane.clone().carry(export).await?;
    Ok(as_json(Body::from_stream(lane.carry_stream(pieces))))
}

/// More than a title may have, so the runtime refuses one that is cut to it.
const MAX_SENT_TITLE_BYTES: usize = 4096;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewTitle {
    title: String,
}

/// Rename a thread.
#[utoipa::path(patch, path = "/v1/threads/{id}", tag = "threads", security(("token" = [])),
    params(("id" = String, Path, description = "The thread's id"), InProfile), request_body = NewTitle,
    responses(
        (status = 200, description = "Its summary", body = Object),
        (status = "default", description = "404, or 409 during a turn", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn rename(
    State(app): State<Arc<Frontends>>,
    SignedIn(caller): SignedIn,
    Path(thread_id): Path<String>,
    profile: Profile,
    body: Body,
) -> Result<Response, Problem> {
    let read = |body: &Bytes| {
        parse(body).map(|NewTitle { title }| excerpt(title.trim(), MAX_SENT_TITLE_BYTES))
    };
    let (title, _) = parse_large(&app.quota, &caller, body, Large::Request, read).await?;
    call(
        &app,
        caller,
        profile?.profile.as_deref(),
        method::THREAD_UPDATE,
        ThreadUpdateParams { thread_id, title },
    )
    .await
}

/// Delete a thread, and stop its chat's turn if it has one.
#[utoipa::path(delete, path = "/v1/threads/{id}", tag = "threads", security(("token" = [])),
    params(("id" = String, Path, description = "The thread's id"), InProfile),
    responses(
        (status = 204, description = "It is gone"),
        (status = "default", description = "404, or 409 during another client's turn", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn delete(
    State(app): State<Arc<Frontends>>,
    SignedIn(caller): SignedIn,
    Path(thread_id): Path<String>,
    profile: Profile,
    head: Parts,
) -> Result<StatusCode, Problem> {
    let profile = app.access.profile_for(&caller, profile?.profile.as_deref())?;
    check_methods(&profile, &caller, &[method::THREAD_DELETE])?;
    stop_turn(&app, &caller, &thread_id, Some(&profile), &head).await?;
    call(&app, caller, Some(&profile.name), method::THREAD_DELETE, ThreadRef { thread_id }).await?;
    Ok(StatusCode::NO_CONTENT)
}
