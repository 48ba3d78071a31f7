//! Anthropic's Messages API.

mod assembler;
mod images;
mod models;
mod thinking;

use jangate_config::{PromptCache, Provider};
use jangate_protocol::content::{Content, PDF_TYPE, Part};
use jangate_protocol::event::{Message, ToolCall};
use jangate_protocol::tools::ToolSpec;
use serde_json::{Value, json};

use self::assembler::Assembler;
use self::models::{Generation, Reasoning};
use self::thinking::{Prefix, Thinking, is_signed, is_thinking};
use super::Request;
use super::api::{Api, Assemble, Route};
use crate::history::{Prompt, REASONING_CONTENT};

pub(super) struct Messages;

impl Api for Messages {
    fn route(&self, provider: &Provider, _: &str) -> Route {
        let mut headers = vec![("anthropic-version", "2023-06-01".to_owned())];
        headers.extend(provider.api_key.as_ref().map(|key| ("x-api-key", key.expose().to_owned())));
        Route { path: "messages".into(), headers }
    }

    fn body(&self, request: Request, _: &Provider) -> Value {
        body(request)
    }

    fn assembler(&self) -> Box<dyn Assemble> {
        Box::<Assembler>::default()
    }
}

fn body(Request { model, mut prompt, tools, settings, output, .. }: Request) -> Value {
    let generation = Generation::of(&model);
    let by_default =
        generation.default_max_tokens().min(settings.room_for_reply().unwrap_or(u32::MAX));
    let max_tokens = settings.max_tokens.unwrap_or(by_default);
    let mut body = json!({"model": model, "max_tokens": max_tokens, "stream": true});
    match settings.cache.unwrap_or(PromptCache::FiveMinutes) {
        _ if !prompt.may_be_cached => {}
        PromptCache::Off => {}
        PromptCache::FiveMinutes => body["cache_control"] = json!({"type": "ephemeral"}),
        PromptCache::OneHour => body["cache_control"] = json!({"type": "ephemeral", "ttl": "1h"}),
    }
    if !tools.is_empty() {
        body["tools"] = tools.into_iter().map(tool).collect();
    }
    if let Some(Message::System { content }) = prompt.messages.first() {
        body["system"] = content.text().into();
    }
    images::keep_within_limits(&mut prompt.messages, generation.max_images());
    let messages = with_valid_thinking(drafts(prompt, generation), &body);

    let reasoning = |effort| generation.reasoning(effort, max_tokens, may_think(&messages));
    let Reasoning { thinking, effort } =
        settings.reasoning_effort.map(reasoning).unwrap_or_default();
    for (key, value) in [
        ("thinking", thinking),
        ("temperature", settings.temperature.map(Value::from)),
        ("top_p", settings.top_p.map(Value::from)),
    ] {
        if let Some(value) = value {
            body[key] = value;
        }
    }
    if let Some(effort) = effort {
        body["output_config"]["effort"] = json!(effort);
    }
    if let Some(output) = output {
        body["output_config"]["format"] = json!({"type": "json_schema", "schema": output.schema});
    }
    body["messages"] = messages.into();
    body
}

/// A message with all of its thinking, some of which may no longer be valid.
struct Draft {
    role: &'static str,
    blocks: Vec<Value>,
    /// Whether the model may check what came before the thinking.
    is_checked: bool,
    bound_to: Option<String>,
}

fn drafts(prompt: Prompt, generation: Generation) -> Vec<Draft> {
    let of_user = |blocks| Draft { role: "user", blocks, is_checked: false, bound_to: None };
    let mut drafts: Vec<Draft> = Vec::new();
    for message in prompt.messages {
        let draft = match message {
            Message::System { .. } => continue,
            Message::User { content } => of_user(blocks(content)),
            Message::Tool { tool_call_id, content } => {
                let is_error = prompt.failed_calls.contains(&tool_call_id);
                let mut result = json!({"type": "tool_result", "tool_use_id": tool_call_id, "is_error": is_error});
                result["content"] = blocks(content).into();
                of_user(vec![result])
            }
            Message::Assistant { content, tool_calls, extra } => {
                // The history adds this field for a model that has demanded reasoning in every answer.
                let needs_thinking = extra.contains_key(REASONING_CONTENT);
                let mut saved = Thinking::from_fields(extra);
                if needs_thinking && saved.blocks.is_empty() {
                    saved.blocks.push(thinking::empty_block());
                }
                let text = content.map(|it| it.text()).unwrap_or_default();
                let blocks = saved.arrange(&text, tool_calls.iter().map(tool_use).collect());
                let is_checked =
                    generation.binds_thinking() && !needs_thinking && blocks.iter().any(is_signed);
                Draft { role: "assistant", blocks, is_checked, bound_to: saved.bound_to }
            }
        };
        // Roles have to alternate, and a step's results have to share one message.
        match drafts.last_mut() {
            Some(last) if last.role == draft.role => {
                last.blocks.extend(draft.blocks);
                last.is_checked |= draft.is_checked;
            }
            _ if draft.blocks.is_empty() => {}
            _ => drafts.push(draft),
        }
    }
    drafts
}

/// The messages to send after the tools and system prompt of `body`. Thinking that is left out changes
/// what precedes later thinking, so one pass from the start settles all of it.
fn with_valid_thinking(drafts: Vec<Draft>, body: &Value) -> Vec<Value> {
    let to_hash = drafts.iter().rposition(|it| it.is_checked).unwrap_or(0);
    let mut prefix = Prefix::default();
    if to_hash > 0 {
        prefix.add(&body["tools"]);
        prefix.add(&body["system"]);
    }
    let finish = |(index, mut draft): (usize, Draft)| {
        if draft.is_checked && draft.bound_to != Some(prefix.digest_for(&draft.blocks)) {
            draft.blocks.retain(|block| !is_thinking(block));
        }
        let mut message = json!({"role": draft.role});
        message["content"] = draft.blocks.into();
        if index < to_hash {
            prefix.add(&message);
        }
        message
    };
    drafts.into_iter().enumerate().map(finish).collect()
}

/// False within a tool loop whose first reply has no thinking.
fn may_think(messages: &[Value]) -> bool {
    let starts_turn =
        |it: &Value| it["role"] == "user" && it["content"][0]["type"] != "tool_result";
    let first_reply = messages.iter().rposition(starts_turn).and_then(|at| messages.get(at + 1));
    first_reply.is_none_or(|reply| is_thinking(&reply["content"][0]))
}

fn tool(ToolSpec::Function { function }: ToolSpec) -> Value {
    json!({"name": function.name, "description": function.description, "input_schema": function.parameters})
}

/// The API refuses blank text blocks.
fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

fn blocks(content: Content) -> Vec<Value> {
    let parts = content.into_parts();
    let block = |part| match part {
        Part::Text { text } => text_block(&text),
        Part::ImageUrl { image_url } => {
            let (media_type, data) = image_url.split().ok()?;
            let source = json!({"type": "base64", "media_type": media_type, "data": data});
            Some(json!({"type": "image", "source": source}))
        }
        Part::Upload { upload } => text_block(&upload.note()),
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
