//! Writes the response to one request, in its revision's form.

use jangate_protocol::jsonrpc::{self, RpcError};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::revision::Revision;

pub struct Responder {
    pub(super) id: Value,
    pub(super) revision: Revision,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tagged<R> {
    #[serde(skip_serializing_if = "Option::is_none")]
    result_type: Option<&'static str>,
    #[serde(flatten)]
    result: R,
    #[serde(rename = "_meta", skip_serializing_if = "Map::is_empty")]
    meta: Map<String, Value>,
}

pub(super) fn server_info() -> Value {
    json!({"name": "jangate", "version": env!("CARGO_PKG_VERSION")})
}

impl Responder {
    /// `details` are for programs, and go in `_meta.jangate`.
    pub(super) fn complete(&self, result: impl Serialize, details: Option<Value>) -> String {
        self.success("complete", result, details)
    }

    pub(super) fn input_required(&self, result: impl Serialize) -> String {
        self.success("input_required", result, None)
    }

    fn success(
        &self,
        kind: &'static str,
        result: impl Serialize,
        details: Option<Value>,
    ) -> String {
        let mut meta: Map<_, _> = details.map(|it| ("jangate".into(), it)).into_iter().collect();
        let result_type = (!self.revision.has_sessions()).then_some(kind);
        if result_type.is_some() {
            meta.insert("io.modelcontextprotocol/serverInfo".into(), server_info());
        }
        jsonrpc::success(&self.id, Tagged { result_type, result, meta })
    }

    pub fn invalid_params(&self, why: &str) -> String {
        jsonrpc::failure(&self.id, &RpcError::invalid_params(why))
    }
}
