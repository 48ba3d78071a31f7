//! The broker's own errors, in the shape that each API's clients expect.

use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};
use jangate_protocol::broker::{ERROR_HEADER, Kind};
use serde_json::json;

use crate::api::Api;
use crate::relay::{ReplyBody, whole};

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) kind: Kind,
    /// It holds neither the provider's address nor its keys.
    pub(crate) message: String,
    retry_after: Option<Duration>,
}

impl Refusal {
    pub(crate) fn new(kind: Kind, message: impl Into<String>) -> Self {
        let retry_after = (kind == Kind::Busy).then_some(Duration::from_secs(1));
        Self { kind, message: message.into(), retry_after }
    }

    pub(crate) fn lasting(self, time: Duration) -> Self {
        Self { retry_after: Some(time), ..self }
    }

    fn status(&self, api: Api) -> StatusCode {
        match self.kind {
            Kind::Credential => StatusCode::UNAUTHORIZED,
            Kind::Model | Kind::Forbidden => StatusCode::FORBIDDEN,
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::Invalid => StatusCode::BAD_REQUEST,
            Kind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            // Codex retries a 402, and agents on the other APIs retry a 429.
            Kind::Budget if api == Api::Responses => StatusCode::TOO_MANY_REQUESTS,
            Kind::Budget => StatusCode::PAYMENT_REQUIRED,
            Kind::Busy | Kind::Failing => StatusCode::SERVICE_UNAVAILABLE,
            Kind::Unreachable => StatusCode::BAD_GATEWAY,
            Kind::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    /// OpenAI's `code`, Anthropic's `type` and Google's `status`.
    fn names(&self) -> [&'static str; 3] {
        match self.kind {
            Kind::Credential => ["invalid_api_key", "authentication_error", "UNAUTHENTICATED"],
            Kind::Model => ["model_not_found", "permission_error", "PERMISSION_DENIED"],
            Kind::Forbidden => ["permission_denied", "permission_error", "PERMISSION_DENIED"],
            Kind::NotFound => ["unknown_url", "not_found_error", "NOT_FOUND"],
            Kind::Invalid => ["invalid_request", "invalid_request_error", "INVALID_ARGUMENT"],
            Kind::TooLarge => ["request_too_large", "request_too_large", "INVALID_ARGUMENT"],
            Kind::Budget => ["insufficient_quota", "billing_error", "RESOURCE_EXHAUSTED"],
            Kind::Busy | Kind::Failing => {
                ["server_is_overloaded", "overloaded_error", "UNAVAILABLE"]
            }
            Kind::Unreachable => ["bad_gateway", "api_error", "UNAVAILABLE"],
            Kind::TimedOut => ["timeout", "timeout_error", "DEADLINE_EXCEEDED"],
        }
    }

    pub(crate) fn response(&self, api: Api) -> Response<ReplyBody> {
        let (status, message, [code, kind, google]) =
            (self.status(api), &self.message, self.names());
        let body = match api {
            Api::Chat | Api::Responses => {
                let kind = match self.kind {
                    Kind::Budget => code,
                    _ if status.is_server_error() => "server_error",
                    _ => "invalid_request_error",
                };
                json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
            }
            Api::Messages => json!({"type": "error", "error": {"type": kind, "message": message}}),
            Api::Google => {
                json!({"error": {"code": status.as_u16(), "message": message, "status": google}})
            }
        };
        let mut response = Response::new(whole(body.to_string().into()));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ERROR_HEADER, HeaderValue::from_static(self.kind.as_str()));
        if let Some(time) = self.retry_after {
            headers.insert(RETRY_AFTER, (time.as_secs_f64().ceil() as u64).into());
        }
        // OpenAI's and Anthropic's SDKs obey this above the status.
        if !matches!(self.kind, Kind::Busy | Kind::Unreachable) {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }
}
