//! Errors as `application/problem+json`.

use axum::extract::rejection::QueryRejection;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use jangate_adapters::acp::NOT_FOUND;
use jangate_adapters::openai::ApiError;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_protocol::jsonrpc::{
    BUSY, GATEWAY_ERROR, INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, RpcError,
};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

/// A refusal, in the form of RFC 9457.
#[derive(Clone, Serialize, ToSchema)]
pub(super) struct Problem {
    title: &'static str,
    status: u16,
    detail: String,
    /// The gateway's error kind, such as `unknown_lease`, where one applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    retryable: bool,
}

pub(super) const PROBLEM_JSON: &str = "application/problem+json";
/// The kind of a request that cannot succeed as it is.
pub(super) const INVALID_REQUEST: &str = "invalid_request";

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { title, status: status.as_u16(), detail: detail.into(), kind: None, retryable: false }
    }

    pub(super) fn of_kind(kind: ErrorKind, detail: String) -> Self {
        Self {
            kind: Some(kind.as_str().into()),
            retryable: kind.retryable(),
            ..Self::new(status(kind.http_status()), detail)
        }
    }

    /// For a kind that is not an [`ErrorKind`], such as one of the runtime's.
    pub(super) fn with_kind(self, kind: &str) -> Self {
        Self { kind: Some(kind.into()), ..self }
    }

    pub(super) fn retryable(self) -> Self {
        Self { retryable: true, ..self }
    }
}

/// For `/acp`, whose requests fail as those of the HTTP routes do.
impl From<Problem> for RpcError {
    fn from(Problem { status, detail, kind, retryable, .. }: Problem) -> Self {
        let code = match status {
            400 | 413 => INVALID_PARAMS,
            404 => NOT_FOUND,
            409 => BUSY,
            500 => INTERNAL_ERROR,
            501 => METHOD_NOT_FOUND,
            _ => GATEWAY_ERROR,
        };
        Self::new(code, detail).with_data(json!({"kind": kind, "retryable": retryable}))
    }
}

impl From<Problem> for ApiError {
    fn from(Problem { status, detail, kind, retryable, .. }: Problem) -> Self {
        Self::of_refusal(status, kind.as_deref(), detail, retryable)
    }
}

pub(super) fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        crate::telemetry::note_refusal(&refusal);
        Self::of_kind(refusal.kind, refusal.message)
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Self {
        Self::new(StatusCode::BAD_REQUEST, rejection.body_text()).with_kind(INVALID_REQUEST)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = format!("{}\n", json!(self));
        let mut response =
            (status(self.status), [(CONTENT_TYPE, PROBLEM_JSON)], body).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if self.retryable {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        // For the routes whose errors have another shape.
        response.extensions_mut().insert(self);
        response
    }
}
