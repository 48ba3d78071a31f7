//! Reads one line as a JSON-RPC message.

use jangate_protocol::jsonrpc::{PARSE_ERROR, RpcError};
use jangate_protocol::lines::Line;
use serde_json::Value;

pub(super) struct Incoming {
    /// Without one, the method runs unanswered.
    pub(super) id: Option<Value>,
    pub(super) method: String,
    pub(super) params: Value,
}

/// An error comes with the id to answer it under.
pub(super) fn parse(line: Line) -> Result<Incoming, Box<(Value, RpcError)>> {
    let refuse = |id: Option<Value>, error| Err(Box::new((id.unwrap_or_default(), error)));
    let Line::Complete(line) = line else { return refuse(None, RpcError::line_too_long()) };
    let mut message = match serde_json::from_slice(&line) {
        Ok(Value::Object(message)) => message,
        Ok(_) => return refuse(None, RpcError::invalid_request("a message must be one object")),
        Err(error) => {
            return refuse(None, RpcError::new(PARSE_ERROR, format!("not JSON: {error}")));
        }
    };
    let id = message.remove("id");
    if message.get("jsonrpc").is_none_or(|version| version != "2.0") {
        return refuse(id, RpcError::invalid_request("jsonrpc must be \"2.0\""));
    }
    let Some(Value::String(method)) = message.remove("method") else {
        return refuse(id, RpcError::invalid_request("method must be a string"));
    };
    Ok(Incoming { id, method, params: message.remove("params").unwrap_or_default() })
}
