//! Reading frames: a client's strictly, and a child's cheaply.

mod child;
mod classifier;
mod client;
mod continued;
mod handshake;
#[cfg(any(test, fuzzing))]
pub mod oracle;
mod progress;
mod strict;
mod text;

use std::fmt;
use std::marker::PhantomData;

use jangate_protocol::gateway::RESERVED_ID_PREFIX;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::{excerpt, json};
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

pub use self::child::{ChildFrame, ChildRequest, Response};
pub(crate) use self::classifier::Classifier;
pub use self::client::{BadFrame, ClientFrame};
pub(crate) use self::continued::Continued;
pub(crate) use self::handshake::without_checkpoints;
pub use self::progress::{Milestone, Progress};
pub use self::text::{Members, Spliced, Text};

/// The most values that are built from a client's frame. All else in it stays text.
pub(crate) const MAX_BUILT_VALUES: usize = 4096;
/// The most that is read of an id, a name or an error's message.
pub const MAX_NAME_BYTES: usize = 4096;
/// The limit on a request or an option that only names things.
const MAX_SMALL_BYTES: usize = 64 * 1024;
const MAX_ID_BYTES: usize = 128;

/// An id as JSON-RPC compares it: `1` and `"1"` differ, and escapes do not matter.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RequestId {
    Unsigned(u64),
    Negative(i64),
    Text(String),
}

impl RequestId {
    pub(crate) fn is_gateways(&self) -> bool {
        matches!(self, Self::Text(text) if text.starts_with(RESERVED_ID_PREFIX))
    }

    fn read(raw: &RawValue) -> Option<Self> {
        // An escape takes up to six bytes.
        let is_short = raw.get().len() <= 6 * MAX_ID_BYTES + 2;
        match is_short.then(|| raw.get())? {
            // An untagged enum would first build an error for each kind of number.
            text if text.starts_with('"') => serde_json::from_str(text).ok().map(Self::Text),
            number => serde_json::from_str(number).ok(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    Tool,
    Permission,
}

/// Names something that the child has asked. A tool call and a prompt may have the same id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CallKey {
    pub(crate) kind: CallKind,
    pub(crate) request_id: String,
}

impl CallKey {
    pub(crate) fn new(kind: CallKind, request: &ChildRequest) -> Self {
        Self { kind, request_id: request.request_id.clone() }
    }
}

/// Params or a result, of which only the session's id is read.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NamesSession {
    pub(crate) session_id: String,
}

/// A string, cut at [`MAX_NAME_BYTES`].
#[derive(Debug, Default)]
pub(crate) struct Name(pub(crate) String);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Self::default())
    }
}

impl Visitor<'_> for Name {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(excerpt(text, MAX_NAME_BYTES)))
    }
}

fn or_empty(name: Option<Name>) -> String {
    name.unwrap_or_default().0
}

pub fn read_params<'a, T: Deserialize<'a>>(params: &'a str) -> Result<T, RpcError> {
    if !params.starts_with('{') {
        return Err(RpcError::invalid_params("params must be an object"));
    }
    json::read(params, MAX_BUILT_VALUES)
        .map_err(|why| RpcError::invalid_params(format!("invalid params: {why}")))
}

/// Read from a JSON object only. serde alone would also fill a struct from an array.
struct Object<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Members<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(members))
            }
        }
        deserializer.deserialize_map(Members(PhantomData)).map(Self)
    }
}

fn object<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    json::try_read(text, json::MAX_VALUES).map(|Object(members)| members)
}

/// For a child's text, which may have been cut inside an emoji. The frame itself goes on as it is.
fn mended_object<T: DeserializeOwned>(text: &str) -> Option<T> {
    object(text).or_else(|| object(&json::repaired(text.to_owned())))
}
