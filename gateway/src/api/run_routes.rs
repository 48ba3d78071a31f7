//! What the routes for runs, chats and threads share.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRef, FromRequestParts};
use axum::http::StatusCode;
use axum::http::request::Parts;
use jangate_client::Error;
use jangate_config::Profile;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_protocol::jsonrpc::{BUSY, INTERNAL_ERROR, METHOD_NOT_FOUND};
use serde::Deserialize;
use utoipa::IntoParams;

use super::ApiState;
use super::base_url::BaseUrl;
use super::body::{Large, parse_large};
use super::caller::SignedIn;
use super::nodes::Forwarder;
use super::problem::{INVALID_REQUEST, Problem};
use super::streaming::Streamer;
use crate::access::Access;
use crate::quota::Quota;
use crate::runs::{Caller, RunError, Runs};
use crate::telemetry::TraceParent;

const BUSY_KIND: &str = "busy";

/// The state of those routes.
pub(super) struct RunRoutes {
    pub(super) runs: Arc<Runs>,
    pub(super) access: Arc<Access>,
    pub(super) quota: Arc<Quota>,
    pub(super) forwarder: Forwarder,
    pub(super) streamer: Streamer,
}

impl RunRoutes {
    /// Reads and parses a body, which counts towards `limits.total_buffer` while any of it is kept.
    pub(super) async fn parse_body<T: Send + 'static>(
        &self,
        Caller { identity, .. }: &Caller,
        body: Body,
        kind: Large,
        parse: impl FnOnce(&Bytes) -> Result<T, String> + Send + 'static,
    ) -> Result<(T, Bytes), Problem> {
        let buffer = self.runs.reserve_buffer(&identity.owner);
        parse_large(&self.quota, identity, buffer, body, kind, parse).await
    }

    /// The profile of that name, or else the default one, if the caller may use it.
    pub(super) fn profile(
        &self,
        caller: &Caller,
        name: Option<String>,
    ) -> Result<Arc<Profile>, Refusal> {
        self.access.profile_for(&caller.identity, name.as_deref())
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct InProfile {
    /// The profile to use, if not `default`.
    pub(super) profile: Option<String>,
}

/// [`SignedIn`], with what the `runs` layer needs to know of the request.
pub(super) struct RunCaller(pub(super) Caller);

impl FromRequestParts<ApiState> for RunCaller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &ApiState) -> Result<Self, Problem> {
        let SignedIn(identity) = SignedIn::from_request_parts(parts, state).await?;
        let forwarder = Forwarder::from_ref(state);
        let is_forwarded = forwarder.cluster.is_some() && forwarder.onward(parts).is_none();
        let Ok(BaseUrl(base_url)) = BaseUrl::from_request_parts(parts, state).await;
        Ok(Self(Caller {
            identity,
            base_url,
            trace: TraceParent::from_headers(&parts.headers),
            is_forwarded,
        }))
    }
}

impl From<RunError> for Problem {
    fn from(error: RunError) -> Self {
        let detail = error.to_string();
        match error {
            RunError::Refused(refusal) => refusal.into(),
            RunError::Lease(error) => from_lease(error),
            RunError::Invalid(_) => {
                Self::new(StatusCode::BAD_REQUEST, detail).with_kind(INVALID_REQUEST)
            }
            RunError::UnknownRun => {
                Self::new(StatusCode::NOT_FOUND, detail).with_kind("unknown_run")
            }
            RunError::NotPending(_) => {
                Self::new(StatusCode::CONFLICT, detail).with_kind("not_pending")
            }
            RunError::RunHasEnded => Self::new(StatusCode::CONFLICT, detail).with_kind("run_ended"),
            RunError::ThreadIsBusy => {
                Self::new(StatusCode::CONFLICT, detail).with_kind(BUSY_KIND).retryable()
            }
            RunError::KeyIsTaken => Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail),
            RunError::KeyIsOnLostNode => Self::new(StatusCode::GONE, detail),
        }
    }
}

/// Logs nothing, because the lease has already logged its own refusals.
fn from_lease(error: Error) -> Problem {
    let Error::Rpc(error) = error else {
        return Problem::of_kind(ErrorKind::RuntimeExited, error.to_string());
    };
    if let Ok(kind) = serde_json::from_value(error.data["kind"].clone()) {
        return Problem::of_kind(kind, error.message);
    }
    let (status, kind) = match (error.kind(), error.code) {
        (Some(kind @ "unknown_thread"), _) => (StatusCode::NOT_FOUND, kind),
        (Some(kind @ ("history_changed" | "not_pending")), _) => (StatusCode::CONFLICT, kind),
        (_, BUSY) => (StatusCode::CONFLICT, BUSY_KIND),
        (_, METHOD_NOT_FOUND) => (StatusCode::NOT_IMPLEMENTED, "unsupported"),
        (kind, INTERNAL_ERROR) => (StatusCode::INTERNAL_SERVER_ERROR, kind.unwrap_or("internal")),
        (kind, _) => (StatusCode::BAD_REQUEST, kind.unwrap_or(INVALID_REQUEST)),
    };
    let problem = Problem::new(status, &error.message).with_kind(kind);
    if error.code == BUSY { problem.retryable() } else { problem }
}
