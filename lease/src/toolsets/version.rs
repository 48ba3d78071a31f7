//! A toolset as one tool host has registered it.

use std::time::Duration;

use jangate_protocol::json::Fingerprint;
use jangate_protocol::jsonrpc::RpcError;

use super::declared::{self, Declared};

#[derive(Debug)]
pub struct ToolsetVersion {
    pub toolset: String,
    pub tools: Vec<RemoteTool>,
    /// From the model's call to the tool host's answer, including any wait for a replica with room.
    pub timeout: Duration,
}

#[derive(Debug, Clone)]
pub struct RemoteTool {
    pub declaration: Declared,
    /// Of the declaration. Any replica whose tool has the same fingerprint can take a call.
    pub fingerprint: Fingerprint,
}

impl ToolsetVersion {
    /// `declarations` is a JSON list, as in `session/start`.
    pub fn read(toolset: &str, declarations: &str, timeout: Duration) -> Result<Self, RpcError> {
        let tool = |declaration: Declared| {
            let fingerprint = declaration.fingerprint().map_err(RpcError::invalid_tools)?;
            Ok(RemoteTool { declaration, fingerprint })
        };
        let tools = declared::read(declarations)?.into_iter().map(tool);
        Ok(Self {
            toolset: toolset.into(),
            tools: tools.collect::<Result<_, RpcError>>()?,
            timeout,
        })
    }

    pub fn has(&self, fingerprint: Fingerprint) -> bool {
        self.tools.iter().any(|tool| tool.fingerprint == fingerprint)
    }
}
