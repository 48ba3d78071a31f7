//! OpenAI's Responses API, used without state: each request has the whole conversation.

mod assembler;
mod replay;
#[cfg(test)]
mod tests;

use jangate_config::{Provider, ReasoningEffort};
use jangate_protocol::content::{Content, Part};
use jangate_protocol::event::Message;
use jangate_protocol::tools::ToolSpec;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::assembler::Assembler;
use super::Request;
use super::api::{Api, Assemble, Route};
use super::openai::ChatCompletions;

/// The API refuses a lower `max_output_tokens`.
const MIN_MAX_TOKENS: u32 = 16;

pub(super) struct Responses;

impl Api for Responses {
    fn route(&self, provider: &Provider, model: &str) -> Route {
        Route { path: "responses".into(), ..ChatCompletions.route(provider, model) }
    }

    fn body(&self, request: Request, _: &Provider) -> Value {
        body(request)
    }

    fn assembler(&self) -> Box<dyn Assemble> {
        Box::<Assembler>::default()
    }
}

fn body(Request { model, prompt, tools, settings, output, .. }: Request) -> Value {
    let mut body = json!({"model": model, "stream": true, "store": false});
    body["prompt_cache_key"] = cache_key(&prompt.messages).into();
    let mut set = |key: &str, value: Option<Value>| {
        if let Some(value) = value {
            body[key] = value;
        }
    };
    set("temperature", settings.temperature.map(Value::from));
    set("top_p", settings.top_p.map(Value::from));
    set("max_output_tokens", settings.max_tokens.map(|max| max.max(MIN_MAX_TOKENS).into()));
    set("reasoning", settings.reasoning_effort.map(|effort| json!({"effort": effort})));
    // OpenAI returns this unasked. Other servers have to be asked, and may refuse that for a model
    // that does not reason.
    let effort = settings.reasoning_effort.filter(|effort| *effort != ReasoningEffort::None);
    set("include", effort.map(|_| json!(["reasoning.encrypted_content"])));
    if let Some(output) = output {
        let format = json!({"type": "json_schema", "name": "output", "schema": output.schema, "strict": output.is_strict});
        body["text"] = json!({"format": format});
    }
    if !tools.is_empty() {
        body["tools"] = tools.into_iter().map(tool).collect();
    }
    let mut input = Vec::new();
    for message in prompt.messages {
        match message {
            Message::System { content } if content.bytes() == 0 => {}
            Message::System { content } => body["instructions"] = content.text().into(),
            Message::User { content } => {
                input.push(json!({"type": "message", "role": "user", "content": said(content)}));
            }
            Message::Assistant { content, tool_calls, extra } => {
                let text = content.as_ref().map(Content::text).unwrap_or_default();
                input.extend(replay::items(&text, &tool_calls, extra));
            }
            Message::Tool { tool_call_id, content } => input.push(
                json!({"type": "function_call_output", "call_id": tool_call_id, "output": said(content)}),
            ),
        }
    }
    body["input"] = input.into();
    body
}

/// OpenAI sends requests with the same key to the same cache. Those that can share one start with
/// the same system prompt and first message.
fn cache_key(messages: &[Message]) -> String {
    let mut hash = Sha256::new();
    for message in messages.iter().take(2) {
        if let Message::System { content } | Message::User { content } = message {
            hash.update(content.text());
        }
    }
    hex::encode(&hash.finalize()[..16])
}

/// Without `strict: false`, this API makes every optional parameter of the tool required.
fn tool(ToolSpec::Function { function }: ToolSpec) -> Value {
    json!({
        "type": "function",
        "name": function.name,
        "description": function.description,
        "parameters": function.parameters,
        "strict": false,
    })
}

/// What a user said, or a tool returned.
fn said(content: Content) -> Value {
    let part = |part| match part {
        Part::Text { text } => json!({"type": "input_text", "text": text}),
        Part::ImageUrl { image_url } => {
            let detail = image_url.detail.as_deref().unwrap_or("auto");
            json!({"type": "input_image", "image_url": image_url.url, "detail": detail})
        }
        Part::Upload { upload } => json!({"type": "input_text", "text": upload.note()}),
        Part::File { file } => {
            json!({"type": "input_file", "filename": file.filename, "file_data": file.file_data})
        }
    };
    match content {
        Content::Text(text) => text.into(),
        Content::Parts(parts) => parts.into_iter().map(part).collect(),
    }
}
