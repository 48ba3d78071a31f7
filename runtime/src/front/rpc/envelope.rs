//! Reads one line as a JSON-RPC message.

use jangate_protocol::json;
use jangate_protocol::jsonrpc::{PARSE_ERROR, RpcError};
use jangate_protocol::lines::Line;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

pub(super) struct Incoming {
    /// Without one, the method runs unanswered.
    pub(super) id: Option<Value>,
    pub(super) method: String,
    pub(super) params: Params,
}

/// They stay text until their type is known, since a tree takes many times the memory.
pub(super) struct Params(Option<Box<RawValue>>);

impl Params {
    pub(super) fn read<T: DeserializeOwned>(self) -> Result<T, RpcError> {
        self.read_at_most(json::MAX_VALUES)
    }

    /// For a type that takes little more memory than its text, however many values that has.
    pub(super) fn read_unlimited<T: DeserializeOwned>(self) -> Result<T, RpcError> {
        self.read_at_most(usize::MAX)
    }

    fn read_at_most<T: DeserializeOwned>(self, max_values: usize) -> Result<T, RpcError> {
        // serde would also read a struct from an array, by position.
        let object = self.0.filter(|raw| raw.get().starts_with('{'));
        let object = object.ok_or_else(|| RpcError::invalid_params("params must be an object"))?;
        json::read_with_long_keys(object.get(), max_values)
            .map_err(|why| RpcError::invalid_params(format!("invalid params: {why}")))
    }

    /// For a method whose params may be left out.
    pub(super) fn read_or_default<T: DeserializeOwned + Default>(self) -> Result<T, RpcError> {
        if self.0.is_none() { Ok(T::default()) } else { self.read() }
    }
}

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    /// A null id is still an id.
    #[serde(borrow, default, deserialize_with = "present")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    params: Option<Box<RawValue>>,
}

fn present<'de, D: Deserializer<'de>>(value: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}

/// An error comes with the id to answer it under.
pub(super) fn parse(line: Line) -> Result<Incoming, Box<(Value, RpcError)>> {
    let refuse = |id: Option<Value>, error| Err(Box::new((id.unwrap_or_default(), error)));
    let Line::Complete(line) = line else { return refuse(None, RpcError::line_too_long()) };
    let mut line = Vec::from(line);
    json::repair(&mut line);
    let fields = match serde_json::from_slice::<Fields>(&line) {
        Ok(fields) if line.trim_ascii_start().starts_with(b"{") => fields,
        Err(error) if !error.is_data() || serde_json::from_slice::<IgnoredAny>(&line).is_err() => {
            return refuse(None, RpcError::new(PARSE_ERROR, format!("not JSON: {error}")));
        }
        _ => {
            return refuse(
                None,
                RpcError::invalid_request("a message must be one object, with each key once"),
            );
        }
    };
    let Ok(id) = fields.id.map(|id| json::tree(id.get())).transpose() else {
        return refuse(None, RpcError::invalid_request("id must be a string or a number"));
    };
    let text = |field: Option<&RawValue>| serde_json::from_str::<String>(field?.get()).ok();
    if text(fields.jsonrpc).as_deref() != Some("2.0") {
        return refuse(id, RpcError::invalid_request("jsonrpc must be \"2.0\""));
    }
    let Some(method) = text(fields.method) else {
        return refuse(id, RpcError::invalid_request("method must be a string"));
    };
    Ok(Incoming { id, method, params: Params(fields.params) })
}
