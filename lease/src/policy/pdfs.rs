//! Keeps a PDF from a runtime that takes none, which might drop it without a word.

use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::method;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Policy;
use crate::frame::ClientFrame;

#[derive(Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    input: &'a RawValue,
}

#[derive(Deserialize)]
struct Part {
    r#type: PartType,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PartType {
    File,
    #[serde(other)]
    Other,
}

impl Policy {
    pub(super) fn check_pdfs(&self, frame: &ClientFrame) -> Result<(), RpcError> {
        if self.capabilities.pdfs || frame.method != method::TURN_START {
            return Ok(());
        }
        // Params that cannot be read here are left for the runtime to judge.
        let parts = serde_json::from_str(frame.params_text())
            .ok()
            .filter(|Params { input }| input.get().starts_with('['))
            .and_then(|Params { input }| serde_json::from_str::<Vec<Part>>(input.get()).ok());
        if parts.iter().flatten().any(|part| part.r#type == PartType::File) {
            return Err(RpcError::invalid_params(format!(
                "the runtime of the profile `{}` takes no PDFs; send text or images",
                self.profile.name
            )));
        }
        Ok(())
    }
}
