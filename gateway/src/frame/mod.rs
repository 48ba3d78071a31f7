//! Reading frames: a client's strictly, and a child's cheaply.

mod child;
mod classifier;
mod client;
#[cfg(any(test, fuzzing))]
pub(crate) mod oracle;
mod progress;
mod strict;

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use jangate_protocol::jsonrpc::RpcError;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};

pub(crate) use self::child::{Asked, ChildFrame, Response};
pub(crate) use self::classifier::Classifier;
pub(crate) use self::client::{BadFrame, ClientFrame};
pub(crate) use self::progress::{Milestone, Progress};

/// An id as JSON-RPC compares it: `1` and `"1"` differ, and escapes do not matter.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum RequestId {
    Unsigned(u64),
    Negative(i64),
    Text(String),
}

/// A JSON object whose values stay as they were written, unless they are set.
#[derive(Debug, Clone, Default, Deserialize, Serialize)]
pub(crate) struct RawObject(BTreeMap<String, Box<RawValue>>);

impl RawObject {
    pub(crate) fn set(&mut self, key: &str, value: impl Serialize) {
        self.0.extend(to_raw_value(&value).ok().map(|value| (key.to_owned(), value)));
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, RpcError> {
        read_params(&serde_json::to_string(self).unwrap_or_default())
    }

    pub(crate) fn remove(&mut self, key: &str) -> Option<Box<RawValue>> {
        self.0.remove(key)
    }
}

fn read_params<T: DeserializeOwned>(json: &str) -> Result<T, RpcError> {
    if !json.starts_with('{') {
        return Err(RpcError::invalid_params("params must be an object"));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
        .map_err(|error| RpcError::invalid_params(format!("invalid params: {error}")))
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

fn object<'a, T: Deserialize<'a>>(json: &'a str) -> Option<T> {
    serde_json::from_str(json).ok().map(|Object(members)| members)
}
