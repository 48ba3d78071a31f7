//! Reading frames: a client's strictly, and a child's cheaply.

mod child;
mod client;
mod strict;

use serde::{Deserialize, Serialize};

pub(crate) use self::child::{Asked, ChildFrame, Response};
pub(crate) use self::client::{BadFrame, ClientFrame};

/// An id as JSON-RPC compares it: `1` and `"1"` differ, and escapes do not matter.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum RequestId {
    Unsigned(u64),
    Negative(i64),
    Text(String),
}

/// Parses a JSON object. serde alone would also fill a struct from an array.
fn object<'a, T: Deserialize<'a>>(json: &'a str) -> Option<T> {
    json.trim_start().starts_with('{').then(|| serde_json::from_str(json).ok())?
}
