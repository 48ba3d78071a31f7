//! The JSON-RPC envelope of an ACP or MCP client's message. Unlike our own RPC's clients, those also
//! notify and respond.

use jangate_protocol::jsonrpc::{self, PARSE_ERROR, RpcError};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

const MAX_ID_BYTES: usize = 256;

pub enum Message<'a> {
    Request {
        id: Value,
        method: String,
        params: &'a str,
    },
    Notification {
        method: String,
        params: &'a str,
    },
    /// `result` is `None` for an error.
    Response {
        id: Value,
        result: Option<&'a str>,
    },
}

pub struct BadMessage {
    /// Null unless it had a usable one.
    id: Value,
    error: RpcError,
}

impl BadMessage {
    pub fn invalid(id: Value, why: &str) -> Box<Self> {
        Box::new(Self { id, error: RpcError::invalid_request(why) })
    }

    pub fn reply(&self) -> String {
        jsonrpc::failure(&self.id, &self.error)
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<IgnoredAny>,
}

pub(crate) fn read_id(id: &RawValue) -> Option<Value> {
    let id = Some(id.get()).filter(|id| id.len() <= MAX_ID_BYTES)?;
    serde_json::from_str(id).ok().filter(|id: &Value| id.is_string() || id.is_i64())
}

impl<'a> Message<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Box<BadMessage>> {
        let envelope = match text.trim_start().starts_with('{') {
            true => serde_json::from_str::<Envelope>(text).map(Some),
            false => serde_json::from_str::<IgnoredAny>(text).map(|_| None),
        };
        let Envelope { jsonrpc, id, method, params, result, error } = match envelope {
            Ok(Some(envelope)) => envelope,
            Ok(None) => {
                let why = "a message must be one object; batches are refused";
                return Err(BadMessage::invalid(Value::Null, why));
            }
            Err(why) if why.is_data() => {
                return Err(BadMessage::invalid(Value::Null, &why.to_string()));
            }
            Err(why) => {
                let error = RpcError::new(PARSE_ERROR, format!("not JSON: {why}"));
                return Err(Box::new(BadMessage { id: Value::Null, error }));
            }
        };
        let bad_id = || BadMessage::invalid(Value::Null, "id must be an integer or a short string");
        let id = id.map(|id| read_id(id).ok_or_else(bad_id)).transpose()?;
        let refuse = |why| BadMessage::invalid(id.clone().unwrap_or_default(), why);
        if jsonrpc.is_none_or(|version| version.get() != r#""2.0""#) {
            return Err(refuse(r#"jsonrpc must be "2.0""#));
        }
        let Some(method) = method else {
            if id.is_none() && error.is_none() {
                return Err(refuse("a message needs a method, or the id of a request"));
            }
            let result = result.filter(|_| error.is_none()).map(RawValue::get);
            return Ok(Self::Response { id: id.unwrap_or_default(), result });
        };
        let method =
            serde_json::from_str(method.get()).map_err(|_| refuse("method must be a string"))?;
        let params = params.map_or("{}", RawValue::get);
        Ok(match id {
            Some(id) => Self::Request { id, method, params },
            None => Self::Notification { method, params },
        })
    }
}
