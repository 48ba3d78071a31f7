//! Anthropic's Messages API.

mod assembler;

use jangate_config::Provider;
use jangate_protocol::content::{Content, PDF_TYPE, Part};
use jangate_protocol::event::{Message, ToolCall};
use jangate_protocol::tools::ToolSpec;
use serde_json::{Value, json};

use self::assembler::Assembler;
use super::Request;
use super::api::{Api, Assemble, Route};

/// The key under which an assistant message keeps its signed thinking blocks.
const THINKING: &str = "thinking_blocks";

pub(super) struct Messages;

impl Api for Messages {
    fn route(&self, provider: &Provider, _: &str) -> Route {
        let mut headers = vec![("anthropic-version", "2023-06-01".to_owned())];
        headers.extend(provider.api_key.as_ref().map(|key| ("x-api-key", key.expose().to_owned())));
        // Jan's addresses end in /v1, and those meant for Anthropic's own SDKs do not.
        let has_version =
            provider.base_url.as_ref().is_some_and(|url| url.join("").path().ends_with("/v1/"));
        Route { path: if has_version { "messages" } else { "v1/messages" }.into(), headers }
    }

    fn body(&self, request: Request, _: &Provider) -> Value {
        body(request)
    }

    fn assembler(&self) -> Box<dyn Assemble> {
        Box::<Assembler>::default()
    }
}

fn body(request: Request) -> Value {
    let max_tokens = request.settings.max_tokens.unwrap_or(8192);
    let mut body = json!({"model": request.model, "max_tokens": max_tokens, "stream": true});
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for message in request.prompt.messages {
        let (role, content) = match message {
            Message::System { content } => {
                body["system"] = json!(content.text());
                continue;
            }
            Message::User { content } => ("user", blocks(content)),
            Message::Tool { tool_call_id, content } => {
                let is_error = request.prompt.failed_calls.contains(&tool_call_id);
                let result = json!({"type": "tool_result", "tool_use_id": tool_call_id, "content": blocks(content), "is_error": is_error});
                ("user", vec![result])
            }
            Message::Assistant { content, tool_calls, extra } => {
                let thinking =
                    extra.get(THINKING).and_then(Value::as_array).cloned().unwrap_or_default();
                let said = thinking.into_iter().chain(content.into_iter().flat_map(blocks));
                ("assistant", said.chain(tool_calls.iter().map(tool_use)).collect())
            }
        };
        // Roles have to alternate, and a step's results have to share one message.
        match turns.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(content),
            _ if content.is_empty() => {}
            _ => turns.push((role, content)),
        }
    }
    body["messages"] = turns
        .into_iter()
        .map(|(role, content)| json!({"role": role, "content": content}))
        .collect();
    if !request.tools.is_empty() {
        body["tools"] = request.tools.into_iter().map(tool).collect();
    }
    body
}

fn tool(ToolSpec::Function { mut function }: ToolSpec) -> Value {
    if let Some(schema) = function.parameters.as_object_mut() {
        schema.entry("type").or_insert(json!("object"));
    }
    json!({"name": function.name, "description": function.description, "input_schema": function.parameters})
}

/// The API refuses blank text blocks.
fn blocks(content: Content) -> Vec<Value> {
    let parts = match content {
        Content::Text(text) => vec![Part::Text { text }],
        Content::Parts(parts) => parts,
    };
    let block = |part| match part {
        Part::Text { text } => {
            (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
        }
        Part::ImageUrl { image_url } => {
            let (media_type, data) = image_url.split().ok()?;
            let source = json!({"type": "base64", "media_type": media_type, "data": data});
            Some(json!({"type": "image", "source": source}))
        }
        Part::File { file } => {
            let source =
                json!({"type": "base64", "media_type": PDF_TYPE, "data": file.base64().ok()?});
            Some(json!({"type": "document", "title": file.filename, "source": source}))
        }
    };
    parts.into_iter().filter_map(block).collect()
}

fn tool_use(call: &ToolCall) -> Value {
    let input = jangate_protocol::json::tree(&call.function.arguments).unwrap_or(json!({}));
    json!({"type": "tool_use", "id": call.id, "name": call.function.name, "input": input})
}
