//! Errors in OpenAI's shape, and which of them are worth another try.

use jangate_protocol::excerpt;
use serde_json::{Value, json};

use crate::run::Failure;

/// Failed Dependency. Clients try again after 408, 409, 429 and 5xx, and none does after this.
const AFTER_TOOLS: u16 = 424;
const MAX_QUOTED_BYTES: usize = 100;

#[derive(Debug)]
pub struct ApiError {
    pub status: u16,
    pub may_retry: bool,
    code: Option<String>,
    param: Option<String>,
    message: String,
}

impl ApiError {
    pub fn new(status: u16, code: &str, message: impl ToString) -> Self {
        let (code, message) = (Some(code.into()), message.to_string());
        Self { status, may_retry: false, code, param: None, message }
    }

    pub fn of_param(self, param: &str) -> Self {
        Self { param: Some(param.into()), ..self }
    }

    pub(super) fn invalid(param: &str, why: impl std::fmt::Display) -> Self {
        Self::new(400, "invalid_value", format!("{param}: {why}")).of_param(param)
    }

    /// `what` completes "this gateway does not support …".
    pub(super) fn unsupported(param: &str, what: &str) -> Self {
        let message = format!("{param}: this gateway does not support {what}");
        Self::new(400, "unsupported_parameter", message).of_param(param)
    }

    pub(super) fn unsupported_type(param: &str, things: &str, kind: &str) -> Self {
        Self::unsupported(
            param,
            &format!("{things} of the type `{}`", excerpt(kind, MAX_QUOTED_BYTES)),
        )
    }

    /// Refuses the first parameter that is set.
    pub(super) fn refuse_any<const N: usize>(params: [(bool, &str, &str); N]) -> Result<(), Self> {
        params
            .iter()
            .find(|it| it.0)
            .map_or(Ok(()), |(_, param, what)| Err(Self::unsupported(param, what)))
    }

    /// A refusal that the gateway's own routes would give with this status and kind.
    pub fn of_refusal(status: u16, kind: Option<&str>, message: String, may_retry: bool) -> Self {
        let (status, code) = match (status, kind) {
            (401, _) => (401, Some("invalid_api_key")),
            (429, _) => (429, Some("rate_limit_exceeded")),
            // The same request can never work, and a client would repeat it after any 5xx.
            (501, _) => (400, kind),
            _ => (status, kind),
        };
        Self { status, may_retry, code: code.map(String::from), param: None, message }
    }

    pub fn out_of_budget(message: impl ToString) -> Self {
        Self::new(429, "insufficient_quota", message)
    }

    /// For a run that failed after it had begun. `has_acted` is whether it had called tools of its own.
    pub fn of_failure(Failure { kind, message, .. }: &Failure, has_acted: bool) -> Self {
        let kind = kind.as_deref().unwrap_or("error");
        let (status, code, may_retry) = match kind {
            "context_overflow" => (400, "context_length_exceeded", false),
            "content_refused" => (400, "content_filter", false),
            "images_refused" | "setting_refused" | "tools_refused" => (400, kind, false),
            "unauthenticated" | "revoked" => (401, "invalid_api_key", false),
            "forbidden" => (403, kind, false),
            "unknown_run" => (404, kind, false),
            "cancelled" | "replaced" | "hung_up" => (409, kind, false),
            "max_steps" | "invalid_output" => (422, kind, false),
            "quota_exceeded" => (429, "insufficient_quota", false),
            "rate_limited" => (429, "rate_limit_exceeded", true),
            "provider_unavailable" | "no_capacity" | "draining" | "runtime_exited" => {
                (503, kind, true)
            }
            "provider_key" | "provider_credit" | "provider_account" | "provider_error"
            | "unknown_model" | "agent_failed" => (502, kind, false),
            _ => (500, kind, false),
        };
        if has_acted && (status >= 500 || [409, 429].contains(&status)) {
            let message = format!(
                "{message}. The agent had called tools by then, which a retry could repeat"
            );
            return Self::new(AFTER_TOOLS, code, message);
        }
        Self { may_retry, ..Self::new(status, code, message) }
    }

    pub fn of_lost_attempt() -> Self {
        let why = "the first try of this request may have called tools, and its record is gone, \
                   so it is not tried again";
        Self::new(AFTER_TOOLS, "attempt_lost", why)
    }

    pub(super) fn details(&self) -> Value {
        let kind = match (self.status, self.code.as_deref()) {
            (_, Some("insufficient_quota")) => "insufficient_quota",
            (403, _) => "permission_error",
            (429, _) => "rate_limit_error",
            (AFTER_TOOLS | 500.., _) => "server_error",
            _ => "invalid_request_error",
        };
        json!({"message": self.message, "type": kind, "param": self.param, "code": self.code})
    }

    pub fn body(&self) -> Value {
        json!({"error": self.details()})
    }
}

/// For a body that cannot be read. The text names the field.
impl From<String> for ApiError {
    fn from(why: String) -> Self {
        Self::new(400, "invalid_request", why)
    }
}
