//! The tools of MCP servers.

mod http;
mod repair;
mod server;

use std::sync::Arc;

use jangate_protocol::content::{Content, ImageUrl, Part};
use jangate_protocol::excerpt;
use jangate_protocol::tools::{FunctionSpec, prefixed_name};
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, ResourceContents};
use rmcp::{Peer, RoleClient};
use serde_json::Value;
use tokio::time::timeout;

pub(super) use self::server::{McpError, Server, Servers};
use super::{
    Change, Definition, Effects, MAX_OUTPUT_BYTES, Plan, Reach, Tool, ToolError, ToolOutput,
};

struct McpTool {
    /// As the server listed it, not as the model sees it.
    listed_name: String,
    definition: Definition,
    server: Arc<Server>,
    peer: Peer<RoleClient>,
}

impl McpTool {
    fn new(server: &Arc<Server>, peer: &Peer<RoleClient>, listed: rmcp::model::Tool) -> Self {
        let effects = effects(&listed);
        let function = Arc::new(FunctionSpec {
            name: prefixed_name(&format!("mcp__{}__", server.name), &listed.name),
            description: listed.description.unwrap_or_default().into(),
            parameters: Value::Object(Arc::unwrap_or_clone(listed.input_schema)),
        });
        Self {
            listed_name: listed.name.into(),
            definition: Definition { function, effects },
            server: server.clone(),
            peer: peer.clone(),
        }
    }
}

impl Tool for McpTool {
    type Args = Value;

    fn definition(&self) -> Definition {
        self.definition.clone()
    }

    async fn plan(&self, args: Value) -> Result<Plan, ToolError> {
        let request = CallToolRequestParams::new(self.listed_name.clone());
        let (server, peer) = (self.server.clone(), self.peer.clone());
        Ok(Plan::new(|_| async move {
            let Value::Object(args) = args else {
                return Err(ToolError::Refused("the arguments must be an object".into()));
            };
            // Dropping this future tells the server that the call is cancelled.
            let call = peer.call_tool(request.with_arguments(args));
            let result = timeout(server.timeout(), call)
                .await
                .map_err(|_| server.error("did not answer in time; the call may still have run"))?
                .map_err(|error| server.error(&format!("failed: {error}")))?;
            Ok(output(result)?.into())
        }))
    }
}

fn effects(tool: &rmcp::model::Tool) -> Effects {
    let hints = tool.annotations.as_ref();
    let is_read_only = hints.is_some_and(|it| it.read_only_hint == Some(true));
    Effects {
        reach: Reach::McpServer,
        change: if is_read_only { Change::Nothing } else { Change::Unknown },
        is_idempotent: hints.is_some_and(|it| it.idempotent_hint == Some(true)),
    }
}

fn output(result: CallToolResult) -> Result<ToolOutput, ToolError> {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for block in result.content {
        match block {
            ContentBlock::Text(block) => texts.push(block.text),
            ContentBlock::Image(image) => {
                let image_url = ImageUrl::new(&image.mime_type, &image.data);
                images.push(Part::ImageUrl { image_url });
            }
            ContentBlock::ResourceLink(link) => texts.push(link.uri),
            ContentBlock::Resource(ref embedded)
                if let ResourceContents::TextResourceContents { text, .. } = &embedded.resource =>
            {
                texts.push(text.clone());
            }
            _ => texts.push("(content that the model cannot be shown)".into()),
        }
    }
    if texts.is_empty() {
        texts.extend(result.structured_content.map(|value| value.to_string()));
    }
    let text = excerpt(&texts.join("\n"), MAX_OUTPUT_BYTES);
    let content = if images.is_empty() {
        Content::Text(text)
    } else {
        Content::Parts(
            (!text.is_empty()).then_some(Part::Text { text }).into_iter().chain(images).collect(),
        )
    };
    content.check_parts()?;
    Ok(ToolOutput::new(content, result.is_error == Some(true)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn effects_follow_the_servers_hints_and_assume_nothing_without_them() {
        for (hints, is_read_only, is_repeatable) in [
            (json!(null), false, false),
            (json!({"readOnlyHint": false, "idempotentHint": false}), false, false),
            (json!({"readOnlyHint": true}), true, false),
            (json!({"idempotentHint": true}), false, true),
        ] {
            let listed = json!({"name": "t", "inputSchema": {}, "annotations": hints});
            let effects = effects(&serde_json::from_value(listed).unwrap());
            assert_eq!(effects.is_read_only(), is_read_only, "{hints}");
            assert_eq!(effects.is_repeatable(), is_repeatable, "{hints}");
            assert!(!effects.runs_in_parallel(), "{hints}");
        }
    }
}
