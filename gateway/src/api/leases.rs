//! `/v1/leases`: a lease for clients that have only HTTP.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use jangate_lease::frame::{BadFrame, ClientFrame};
use jangate_protocol::gateway::{Close, ErrorKind, close, method};
use jangate_protocol::jsonrpc::{PARSE_ERROR, RpcError};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::body;
use super::caller::{Bearer, SignedIn};
use super::problem::{PROBLEM_JSON, Problem};
use crate::access::Access;
use crate::current_config::CurrentConfig;
use crate::leases::{EventStream, LeaseRequest, Leases, Purpose};
use crate::offload::block_if_large;
use crate::quota::{HeldLease, Quota};
use crate::telemetry::{TraceParent, note_invalid_request};

#[derive(Default, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
pub(super) struct NewLease {
    /// The profile to use, if not `default`.
    profile: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Created {
    lease_id: String,
    /// The lease ends once nobody has used it or listened to it for this long.
    grace_seconds: u64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Leases)]
pub(super) struct LeaseList {
    leases: Vec<LeaseInfo>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct LeaseInfo {
    lease_id: String,
    profile: String,
    /// Seconds since the Unix epoch.
    started_at: u64,
}

type LeaseId = Result<Path<String>, PathRejection>;

/// An id that is not even text names no lease, like any other unknown id.
fn text(id: LeaseId) -> String {
    id.map(|id| id.0).unwrap_or_default()
}

/// Lease a runtime.
#[utoipa::path(post, path = "/v1/leases", tag = "leases", security(("token" = [])), params(NewLease),
    request_body(content = Option<NewLease>, description = "The same as the query"),
    responses(
        (status = 201, description = "The new lease", body = Created),
        (status = "default", description = "401, 403, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn create(
    State(leases): State<Arc<Leases>>,
    State(config): State<CurrentConfig>,
    SignedIn(caller): SignedIn,
    query: Result<Query<NewLease>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    const MAX_BODY_BYTES: usize = 4096;
    let from_body =
        match body::read(body, MAX_BODY_BYTES, config.get().limits.stall_timeout).await? {
            body if body.trim_ascii().is_empty() => Some(NewLease::default()),
            body => serde_json::from_slice(&body).ok(),
        };
    let from_body = from_body.ok_or_else(|| {
        Problem::new(StatusCode::BAD_REQUEST, "send no body, or {\"profile\": NAME}")
    })?;
    let profile = query?.0.profile.or(from_body.profile);

    let (profile, trace) = (profile.as_deref(), TraceParent::from_headers(&headers));
    let request = LeaseRequest { caller, profile, trace, purpose: Purpose::Rpc };
    let lease = leases.open(request).await?.start_unattached();
    let location = [(LOCATION, format!("/v1/leases/{}", lease.lease_id))];
    let created = Created { lease_id: lease.lease_id, grace_seconds: lease.grace_seconds };
    Ok((StatusCode::CREATED, location, Json(created)).into_response())
}

/// List the caller's leases, those on WebSockets included.
#[utoipa::path(get, path = "/v1/leases", tag = "leases", security(("token" = [])), responses(
    (status = 200, description = "Oldest first", body = LeaseList),
    (status = "default", description = "401", body = Problem, content_type = PROBLEM_JSON),
))]
pub(super) async fn list(
    State(quota): State<Arc<Quota>>,
    SignedIn(caller): SignedIn,
) -> Json<LeaseList> {
    let info =
        |HeldLease { id, profile, started_at, .. }| LeaseInfo { lease_id: id, profile, started_at };
    Json(LeaseList { leases: quota.leases_of(&caller.owner).await.into_iter().map(info).collect() })
}

/// End a lease. Its pending tool calls are cancelled with `client_gone`.
#[utoipa::path(delete, path = "/v1/leases/{id}", tag = "leases", security(("token" = [])),
    params(("id" = String, Path, description = "The lease's id")),
    responses(
        (status = 204, description = "It has ended"),
        (status = "default", description = "401 or 404", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn delete(
    State(leases): State<Arc<Leases>>,
    SignedIn(caller): SignedIn,
    id: LeaseId,
) -> Result<StatusCode, Problem> {
    let lease = leases.find_to_end(&caller, &text(id))?;
    lease.handle.end(Close::new(close::NORMAL, "the lease was deleted")).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Send one JSON-RPC message, and wait for its response.
#[utoipa::path(post, path = "/v1/leases/{id}/rpc", tag = "leases", security(("token" = [])),
    params(("id" = String, Path, description = "The lease's id")),
    request_body(content = Object, description = "A JSON-RPC request, or the notification `initialized`"),
    responses(
        (status = 200, description = "The JSON-RPC response, which may be an error", body = Object),
        (status = 202, description = "The notification was passed on"),
        (status = "default", description = "401, 403, 404, 408, 413 or 429", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn post(
    State(leases): State<Arc<Leases>>,
    State(access): State<Arc<Access>>,
    State(quota): State<Arc<Quota>>,
    Bearer(caller): Bearer,
    id: LeaseId,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let lease = match leases.find(&caller, &text(id)) {
        Ok(lease) => lease,
        Err(refusal) => {
            return Err(quota.spend_request(&caller).await.err().unwrap_or(refusal).into());
        }
    };
    let permit = lease.posts.try_acquire();
    let _permit = permit.map_err(|_| {
        caller.attribute(ErrorKind::RateLimited.because("this lease has too many requests open"))
    })?;
    let body = body::read_large(&quota, &caller, body, body::Large::Frame).await;
    let body = body.inspect_err(|_| note_invalid_request())?;
    access.check_again(&caller)?;
    let not_utf8 = |_| BadFrame::new(None, RpcError::new(PARSE_ERROR, "the body is not UTF-8"));
    let parse = |body| String::from_utf8(body).map_err(not_utf8).and_then(ClientFrame::parse);
    let response: Option<Bytes> = match block_if_large(body.len(), || parse(body)) {
        Err(bad) => {
            note_invalid_request();
            quota.spend_request(&caller).await?;
            Some(bad.reply().into())
        }
        Ok(frame) if frame.method == method::AUTH => {
            quota.spend_request(&caller).await?;
            let suffices = |new: &_| access.check_may_continue(new, &lease.profile);
            let (reply, identity) = access.refresh(&caller, &frame, suffices).await;
            identity.into_iter().for_each(|identity| lease.handle.refresh(identity));
            Some(reply.into())
        }
        Ok(frame) => lease
            .handle
            .post(caller.clone(), frame, TraceParent::from_headers(&headers))
            .await
            .map_err(|it| caller.attribute(it))?,
    };
    Ok(match response {
        Some(response) => ([(CONTENT_TYPE, "application/json")], response).into_response(),
        None => StatusCode::ACCEPTED.into_response(),
    })
}

/// Stream the lease's notifications as server-sent events.
///
/// Each event's data is one JSON-RPC notification. The last event is named `close`, and has a code and a reason.
#[utoipa::path(get, path = "/v1/leases/{id}/events", tag = "leases", security(("token" = [])),
    params(
        ("id" = String, Path, description = "The lease's id"),
        ("Last-Event-ID" = Option<u64>, Header, description = "Go on after this event, and not from the start"),
    ),
    responses(
        (status = 200, description = "The stream", body = str, content_type = "text/event-stream"),
        (status = "default", description = "401, 403, 404, or 410 for `replay_gap`", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn events(
    State(leases): State<Arc<Leases>>,
    State(config): State<CurrentConfig>,
    SignedIn(caller): SignedIn,
    id: LeaseId,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let lease = leases.find(&caller, &text(id))?;
    let received = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
        None => 0,
        Some(id) => id.to_str().ok().and_then(|id| id.trim().parse().ok()).ok_or_else(|| {
            ErrorKind::ReplayGap.because("Last-Event-ID must be the id of an event in this stream")
        })?,
    };
    let (listener, body) = EventStream::new(received, &config.get());
    lease
        .handle
        .listen(caller.clone(), received, Box::new(listener))
        .await
        .map_err(|it| caller.attribute(it))?;
    // The last two keep proxies from holding events back.
    let headers = [
        (CONTENT_TYPE.as_str(), "text/event-stream"),
        (CACHE_CONTROL.as_str(), "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    Ok((headers, body).into_response())
}
