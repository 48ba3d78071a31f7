//! MCP's headers, and the gateway's refusals as JSON-RPC errors.

use axum::body::Body;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jangate_adapters::mcp::Headers;
use jangate_protocol::jsonrpc::{self, INTERNAL_ERROR, INVALID_REQUEST, RpcError};
use serde_json::Value;

use crate::api::problem::Problem;

pub(in crate::api) const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub(super) fn read_headers(headers: &HeaderMap) -> Headers {
    // A header that comes twice is joined, and so matches nothing in the body.
    let text = |name: &str| {
        let values = headers.get_all(name).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
        Some(values.collect::<Vec<_>>()).filter(|it| !it.is_empty()).map(|it| it.join(", "))
    };
    let allows_events = |accepted: String| {
        let mut types = accepted.split([',', ';']).map(|it| it.trim().to_ascii_lowercase());
        types.any(|it| matches!(&*it, "text/event-stream" | "text/*" | "*/*"))
    };
    Headers {
        version: text("mcp-protocol-version"),
        session: text(SESSION_HEADER.as_str()),
        method: text("mcp-method"),
        name: text("mcp-name").map(|name| from_base64(&name).unwrap_or(name)),
        takes_events: text(ACCEPT.as_str()).is_none_or(allows_events),
    }
}

/// MCP's form for a value that is not plain ASCII.
fn from_base64(value: &str) -> Option<String> {
    let encoded = value.strip_prefix("=?base64?")?.strip_suffix("?=")?;
    String::from_utf8(STANDARD.decode(encoded).ok()?).ok()
}

pub(super) fn json(message: String) -> Response {
    ([(CONTENT_TYPE, JSON)], message + "\n").into_response()
}

/// Has the status and headers that any other route would give.
pub(super) struct RpcProblem(Problem);

impl<T: Into<Problem>> From<T> for RpcProblem {
    fn from(problem: T) -> Self {
        Self(problem.into())
    }
}

impl IntoResponse for RpcProblem {
    fn into_response(self) -> Response {
        let problem = serde_json::json!(self.0);
        let mut response = self.0.into_response();
        // MCP asks servers not to use the range that our own RPC's codes are in.
        let code =
            if response.status().is_server_error() { INTERNAL_ERROR } else { INVALID_REQUEST };
        let data = serde_json::json!({"kind": problem["kind"], "retryable": problem["retryable"]});
        let error = RpcError::new(code, problem["detail"].as_str().unwrap_or_default());
        response.headers_mut().insert(CONTENT_TYPE, JSON);
        *response.body_mut() =
            Body::from(jsonrpc::failure(Value::Null, &error.with_data(data)) + "\n");
        response
    }
}
