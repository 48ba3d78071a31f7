//! `/v1/schedules`.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use jangate_adapters::parse;
use jangate_auth::Identity;
use jangate_protocol::schedules::{Schedule, ScheduleChange};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use super::body::Large;
use super::caller::SignedIn;
use super::problem::{INVALID_REQUEST, PROBLEM_JSON, Problem};
use super::run_routes::{InProfile, RunCaller, RunRoutes};
use crate::runs::{Caller, ScheduleError, ScheduleRequest, Schedules};
use crate::telemetry::note_invalid_request;

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 200;

/// The state of these routes.
pub(super) struct ScheduleRoutes {
    pub(super) schedules: Arc<Schedules>,
    pub(super) runs: Arc<RunRoutes>,
}

impl ScheduleRoutes {
    async fn read_body<T: Send + 'static>(
        &self,
        caller: &Caller,
        body: Body,
        read: fn(&Bytes) -> Result<T, String>,
    ) -> Result<T, Problem> {
        let (parsed, _) = self.runs.parse_body(caller, body, Large::Schedule, read).await?;
        self.runs.access.check_again(&caller.identity)?;
        Ok(parsed)
    }

    /// `bytes` is about how large it is.
    async fn json(
        &self,
        caller: &Identity,
        bytes: usize,
        value: impl Serialize + Send + 'static,
    ) -> Response {
        let write = move || serde_json::to_vec(&value).expect("a schedule has string keys");
        let text = self.runs.quota.work_queue(&caller.owner).run(bytes, write).await;
        ([(CONTENT_TYPE, "application/json")], text).into_response()
    }

    async fn show(&self, caller: &Identity, schedule: Schedule) -> Response {
        self.json(caller, schedule.run.get().len(), schedule).await
    }
}

fn bad_request(why: String) -> Problem {
    note_invalid_request();
    Problem::new(StatusCode::BAD_REQUEST, why).with_kind(INVALID_REQUEST)
}

impl From<ScheduleError> for Problem {
    fn from(error: ScheduleError) -> Self {
        match error {
            ScheduleError::Run(error) => error.into(),
            ScheduleError::Unknown => {
                Self::new(StatusCode::NOT_FOUND, "you have no schedule with this id")
                    .with_kind("unknown_schedule")
            }
        }
    }
}

/// Start a background run at each time of a cron line.
///
/// The profile needs `schedules = true`.
#[utoipa::path(post, path = "/v1/schedules", tag = "schedules", security(("token" = [])), params(InProfile),
    request_body(content = ref("#/components/schemas/NewSchedule"), content_type = "application/json"),
    responses(
        (status = 201, description = "The schedule", body = ref("#/components/schemas/Schedule"), content_type = "application/json"),
        (status = "default", description = "400, 401, 403, 408, 413, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn create(
    State(routes): State<Arc<ScheduleRoutes>>,
    RunCaller(caller): RunCaller,
    query: Result<Query<InProfile>, QueryRejection>,
    body: Body,
) -> Result<(StatusCode, Response), Problem> {
    let (schedules, in_query) = (&routes.schedules, query?.0.profile);
    let read = |body: &Bytes| ScheduleRequest::parse(parse(body)?);
    let request = routes.read_body(&caller, body, read).await?;
    let name = in_query.as_deref().or(request.profile.as_deref());
    let profile = routes.runs.access.profile_for(&caller.identity, name)?;
    let schedule = schedules.create(&caller.identity, &profile, request).await?;
    Ok((StatusCode::CREATED, routes.show(&caller.identity, schedule).await))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Page {
    /// From 1 to 200. The default is 50.
    limit: Option<usize>,
    /// The last page's `nextCursor`.
    cursor: Option<String>,
}

/// List the caller's schedules, newest first.
#[utoipa::path(get, path = "/v1/schedules", tag = "schedules", security(("token" = [])), params(Page), responses(
    (status = 200, description = "One page", body = ref("#/components/schemas/ScheduleList"), content_type = "application/json"),
    (status = "default", description = "400, 401, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
))]
pub(super) async fn list(
    State(routes): State<Arc<ScheduleRoutes>>,
    SignedIn(caller): SignedIn,
    page: Result<Query<Page>, QueryRejection>,
) -> Result<Response, Problem> {
    let Page { limit, cursor } = page?.0;
    let limit = limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(bad_request(format!("limit: give a number from 1 to {MAX_PAGE}")));
    }
    let list = routes.schedules.list(&caller, cursor.as_deref(), limit).await?;
    let bytes = list.schedules.iter().map(|it| it.run.get().len()).sum();
    Ok(routes.json(&caller, bytes, list).await)
}

/// Read a schedule.
#[utoipa::path(get, path = "/v1/schedules/{id}", tag = "schedules", security(("token" = [])),
    params(("id" = String, Path, description = "The schedule's id")),
    responses(
        (status = 200, description = "The schedule", body = ref("#/components/schemas/Schedule"), content_type = "application/json"),
        (status = "default", description = "401, 403, 404, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn read(
    State(routes): State<Arc<ScheduleRoutes>>,
    SignedIn(caller): SignedIn,
    Path(id): Path<String>,
) -> Result<Response, Problem> {
    let schedule = routes.schedules.get(&caller, &id).await?;
    Ok(routes.show(&caller, schedule).await)
}

/// Pause a schedule, or resume it under the caller's token.
#[utoipa::path(patch, path = "/v1/schedules/{id}", tag = "schedules", security(("token" = [])),
    params(("id" = String, Path, description = "The schedule's id")),
    request_body(content = ref("#/components/schemas/ScheduleChange"), content_type = "application/json"),
    responses(
        (status = 200, description = "The schedule", body = ref("#/components/schemas/Schedule"), content_type = "application/json"),
        (status = "default", description = "400, 401, 403, 404, 408, 413, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn change(
    State(routes): State<Arc<ScheduleRoutes>>,
    RunCaller(caller): RunCaller,
    Path(id): Path<String>,
    body: Body,
) -> Result<Response, Problem> {
    let schedules = &routes.schedules;
    let change = routes.read_body(&caller, body, |body| parse(body)).await?;
    let caller = caller.identity;
    let schedule = match change {
        ScheduleChange { paused: true } => schedules.pause(&caller, &id).await?,
        ScheduleChange { paused: false } => schedules.resume(&caller, &id).await?,
    };
    Ok(routes.show(&caller, schedule).await)
}

/// Delete a schedule. A run that it has started goes on.
#[utoipa::path(delete, path = "/v1/schedules/{id}", tag = "schedules", security(("token" = [])),
    params(("id" = String, Path, description = "The schedule's id")),
    responses(
        (status = 204, description = "It is gone"),
        (status = "default", description = "401, 403, 404, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(super) async fn delete(
    State(routes): State<Arc<ScheduleRoutes>>,
    SignedIn(caller): SignedIn,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    routes.schedules.delete(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
