//! The JSON-RPC 2.0 envelope. Encoded frames have no line feed.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::excerpt;

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
pub const BUSY: i64 = -32001;
pub const NOT_INITIALIZED: i64 = -32002;
pub const GATEWAY_ERROR: i64 = -32010;

/// Messages quote the input that they refuse, and input can be megabytes long.
const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    #[serde(default)]
    pub data: Value,
}

impl RpcError {
    pub fn new(code: i64, message: impl AsRef<str>) -> Self {
        Self { code, message: excerpt(message.as_ref(), MAX_MESSAGE_BYTES), data: Value::Null }
    }

    pub fn with_data(self, data: Value) -> Self {
        Self { data, ..self }
    }

    pub fn invalid_request(message: impl AsRef<str>) -> Self {
        Self::new(INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl AsRef<str>) -> Self {
        Self::new(INVALID_PARAMS, message)
    }

    pub fn method_not_found(method: &str) -> Self {
        Self::new(METHOD_NOT_FOUND, format!("unknown method `{method}`"))
    }

    pub fn busy(message: impl AsRef<str>) -> Self {
        Self::new(BUSY, message).with_data(json!({"retryable": true}))
    }

    /// The answer to a second `turn/start`, which the gateway and the runtime both give.
    pub fn another_turn_is_active() -> Self {
        Self::busy("another turn is active; retry after turn/completed")
    }

    pub fn turn_active() -> Self {
        Self::new(BUSY, "this session's turn is running; retry after turn/completed")
            .with_data(json!({"retryable": true, "kind": "turn_active"}))
    }

    /// `what` is a method or an option that this runtime lacks.
    pub fn unsupported(what: &str) -> Self {
        Self::invalid_params(format!("this agent does not support {what}"))
            .with_data(serde_json::json!({"kind": "unsupported"}))
    }

    pub fn no_history_edits() -> Self {
        Self::unsupported("editing its history (session/history/set); start a new thread")
    }

    pub fn not_pending(request_id: &str) -> Self {
        Self::invalid_params(format!("request `{request_id}` is not pending"))
            .with_data(json!({"kind": "not_pending"}))
    }

    pub fn invalid_tools(message: impl AsRef<str>) -> Self {
        Self::invalid_params(message).with_data(json!({"kind": "invalid_tools"}))
    }

    pub fn unknown_session(id: &str) -> Self {
        Self::invalid_params(format!("unknown sessionId `{id}`"))
    }

    pub fn line_too_long() -> Self {
        Self::invalid_request(format!(
            "the message is over the runtime's limit of {} bytes a line",
            crate::MAX_LINE_BYTES
        ))
    }

    pub fn kind(&self) -> Option<&str> {
        self.data.get("kind")?.as_str()
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (code {})", self.message, self.code)
    }
}

impl std::error::Error for RpcError {}

/// Reads a method's params, naming the key that is wrong.
pub fn params<T: DeserializeOwned>(params: Value) -> Result<T, RpcError> {
    // serde would also read a struct from an array, by position.
    if !params.is_object() {
        return Err(RpcError::invalid_params("params must be an object"));
    }
    serde_path_to_error::deserialize(params)
        .map_err(|error| RpcError::invalid_params(format!("invalid params: {error}")))
}

#[derive(Serialize)]
struct Envelope<B> {
    jsonrpc: &'static str,
    #[serde(flatten)]
    body: B,
}

fn encode(body: impl Serialize) -> String {
    serde_json::to_string(&Envelope { jsonrpc: "2.0", body })
        .expect("wire types have string keys, so they always serialize")
}

pub fn request(id: impl Serialize, method: &str, params: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Request<'a, I, P> {
        id: I,
        method: &'a str,
        params: P,
    }
    encode(Request { id, method, params })
}

pub fn notification(method: &str, params: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Notification<'a, P> {
        method: &'a str,
        params: P,
    }
    encode(Notification { method, params })
}

pub fn success(id: impl Serialize, result: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Success<I, R> {
        id: I,
        result: R,
    }
    encode(Success { id, result })
}

pub fn failure(id: impl Serialize, error: &RpcError) -> String {
    #[derive(Serialize)]
    struct Failure<'a, I> {
        id: I,
        error: &'a RpcError,
    }
    encode(Failure { id, error })
}

pub fn response(id: impl Serialize, outcome: Result<impl Serialize, RpcError>) -> String {
    match outcome {
        Ok(result) => success(id, result),
        Err(error) => failure(id, &error),
    }
}
