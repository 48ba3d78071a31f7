//! Errors as `application/problem+json`.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use jangate_protocol::gateway::{ErrorKind, Refusal};
use serde_json::json;

pub(super) struct Problem {
    status: StatusCode,
    kind: Option<ErrorKind>,
    detail: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, kind: None, detail: detail.into() }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        super::log_refusal(&refusal);
        let status = StatusCode::from_u16(refusal.kind.http_status());
        let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, kind: Some(refusal.kind), detail: refusal.message }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let retryable = self.kind.is_some_and(ErrorKind::retryable);
        let mut body = json!({
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.detail,
            "retryable": retryable,
        });
        if let Some(kind) = self.kind {
            body["kind"] = json!(kind);
        }
        let content_type = [(CONTENT_TYPE, "application/problem+json")];
        let mut response = (self.status, content_type, format!("{body}\n")).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if retryable {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
