//! A tool that the host declared and runs.

use jangate_protocol::event::{Event, PermissionRequest, ToolRequest};
use jangate_protocol::rpc::ToolRespondParams;
use jangate_protocol::tools::{Capability, FunctionSpec, ToolDeclaration};
use serde_json::Value;

use super::{ToolOutput, validate};
use crate::host::Host;
use crate::sink::Sink;

#[derive(Clone)]
pub(super) struct HostTool {
    pub(super) declared_name: String,
    pub(super) function: FunctionSpec,
    pub(super) capability: Option<Capability>,
}

impl HostTool {
    pub(super) fn new(declaration: &ToolDeclaration) -> Self {
        Self {
            declared_name: declaration.name.clone(),
            function: declaration.function(),
            capability: declaration.capability,
        }
    }

    /// The prompt for this tool, still without its ids.
    pub(super) fn prompt(&self) -> PermissionRequest {
        PermissionRequest {
            tool_name: self.function.name.clone(),
            capability: "run".into(),
            prompt_kind: "mcp".into(),
            offers_always: true,
            ..PermissionRequest::default()
        }
    }

    pub(super) async fn call(
        &self,
        id: &str,
        args: &Value,
        host: &Host,
        events: &Sink,
    ) -> ToolOutput {
        if let Err(mismatch) = validate::check(&self.function.parameters, args) {
            return ToolOutput::error(format!("invalid arguments: {mismatch}"));
        }
        let (request_id, answer) = host.calls.ask();
        let request = ToolRequest {
            request_id,
            tool_name: self.declared_name.clone(),
            args: args.clone(),
            run_id: None,
            tool_call_id: Some(id.to_owned()),
        };
        events.emit(Event::ToolRequest(request)).await;
        match answer.await {
            Ok(ToolRespondParams { content, is_error, details, .. }) => {
                ToolOutput { content, is_error, details }
            }
            Err(_) => ToolOutput::error("the call was cancelled before the host answered"),
        }
    }
}
