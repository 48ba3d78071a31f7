//! Chat completions, as OpenAI and those who copy it serve them.

use std::collections::HashSet;

use super::models::{Trait, Vendor};
use super::rule::{Broken, rules};
use super::{Request, is_among, is_name, keys, list, openai, string};
use crate::support::*;

rules! {
    TOOLS_WHILE_REASONING: 400, "", "reasoning_effort", "Function tools with reasoning_effort are not supported for MODEL in /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.";
    MAX_TOKENS: 400, "unsupported_parameter", "max_tokens", "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.";
    NO_TOOLS: 400, "empty_array", "tools", "Invalid 'tools': empty array. Expected an array with minimum length 1.";
    CALL_WITHOUT_RESULT: 400, "", "messages", "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'.";
    RESULT_WITHOUT_CALL: 400, "", "messages", "Invalid parameter: messages with role 'tool' must be a response to a preceeding message with 'tool_calls'.";
    RESULT_NOT_TEXT: 400, "invalid_value", "messages", "Invalid 'messages'. Image URLs are only allowed for messages with role 'user'.";
    CALL_ID: 400, "", "messages", "Invalid 'tool_calls[0].id': expected a unique string with maximum length 40.";
    CALL_NAME: 400, "invalid_value", "messages", "Invalid 'tool_calls[0].function.name': string does not match pattern.";
    CALL_ARGUMENTS: 400, "", "messages", "Failed to parse tool call arguments as a JSON object.";
    BLANK_MESSAGE: 400, "", "messages", "A message must have either content or tool_calls, but not none.";
    LAST_ROLE: 400, "", "messages", "Expected last role User or Tool but got assistant.";
    ROLES_ALTERNATE: 400, "", "messages", "Conversation roles must alternate user/assistant/user/assistant/...";
    USER_AFTER_TOOL: 400, "", "messages", "Unexpected role 'user' after role 'tool'";
    UNKNOWN_FIELD: 400, "", "messages", "'messages.1' : for 'role:assistant' the following must be satisfied[('messages.1' : property 'reasoning_content' is unsupported)]";
    MISTRAL_EXTRA: 422, "extra_forbidden", "reasoning_content", "Extra inputs are not permitted";
    MISTRAL_CALL_ID: 400, "3280", "", "Tool call id must be a-z, A-Z, 0-9, with a length of 9.";
    DEEPSEEK_REASONING: 400, "invalid_request_error", "", "The `reasoning_content` in the thinking mode must be passed back to the API.";
    DEEPSEEK_FORMAT: 400, "invalid_request_error", "", "This response_format type is unavailable now";
    DEEPSEEK_IMAGE: 400, "invalid_request_error", "", "Failed to deserialize the JSON body into the target type: messages[1]: unknown variant `image_url`, expected `text`";
    NO_IMAGES: 500, "", "", "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj";
    NO_FILES: 400, "", "messages", "unsupported content[].type";
}

const PARAMETERS: &str = "model messages tools tool_choice parallel_tool_calls stream stream_options \
    temperature top_p max_tokens max_completion_tokens reasoning_effort response_format service_tier \
    store prompt_cache_key seed stop user metadata verbosity";

pub(super) fn judge(request: &Request, broken: &mut Broken) {
    let Request { model, body, .. } = *request;
    openai::key(request, broken);
    let functions: Vec<_> = list(&body["tools"]).iter().map(|tool| &tool["function"]).collect();
    broken.when(body["tools"] == json!([]), NO_TOOLS);
    let has_schema = body["response_format"]["type"] == "json_schema";
    match model.vendor {
        Vendor::OpenAi => {
            let effort = &body["reasoning_effort"];
            let is_reasoning = openai::is_reasoning(request, effort);
            broken.when(is_reasoning && !functions.is_empty(), TOOLS_WHILE_REASONING);
            broken.when(body.get("max_tokens").is_some(), MAX_TOKENS);
            broken.unless(keys(body).all(|it| is_among(it, PARAMETERS)), openai::UNKNOWN_PARAMETER);
            openai::settings(request, effort, broken);
            openai::tools(&functions, broken);
            if has_schema {
                openai::output_format(&body["response_format"]["json_schema"], broken);
            }
        }
        Vendor::DeepSeek | Vendor::Groq => {
            broken.when(functions.len() > 128, openai::TOO_MANY_TOOLS);
            broken.when(has_schema && model.vendor == Vendor::DeepSeek, DEEPSEEK_FORMAT);
        }
        Vendor::Mistral => broken.when(body.get("max_completion_tokens").is_some(), MISTRAL_EXTRA),
        _ => {}
    }
    order(request, broken);
    for message in list(&body["messages"]) {
        fields(request, message, broken);
        content(request, message, broken);
    }
}

/// The order of roles, and the pairing of calls with results.
fn order(request: &Request, broken: &mut Broken) {
    let vendor = request.model.vendor;
    let (mut ids, mut open, mut last) = (HashSet::new(), Vec::new(), "system");
    for message in list(&request.body["messages"]) {
        let role = string(&message["role"]);
        match (last, role) {
            ("system", "system") | ("system" | "assistant", "user") => {}
            ("user" | "tool", "assistant") | (_, "tool") => {}
            ("tool", "user") => {
                broken
                    .when(matches!(vendor, Vendor::Mistral | Vendor::LlamaServer), USER_AFTER_TOOL);
            }
            // Many chat templates demand this, so it is held against every server.
            _ => broken.when(true, ROLES_ALTERNATE),
        }
        last = role;
        if role == "tool" {
            let is_next = !open.is_empty() && open.remove(0) == &message["tool_call_id"];
            broken.unless(is_next, RESULT_WITHOUT_CALL);
        } else {
            broken.unless(std::mem::take(&mut open).is_empty(), CALL_WITHOUT_RESULT);
        }
        for call in list(&message["tool_calls"]) {
            let id = string(&call["id"]);
            broken.unless(ids.insert(id) && (1..=40).contains(&id.len()), CALL_ID);
            let is_nine = id.len() == 9 && is_name(id, "");
            broken.when(vendor == Vendor::Mistral && !is_nine, MISTRAL_CALL_ID);
            broken.unless(is_name(string(&call["function"]["name"]), "_-"), CALL_NAME);
            let arguments = serde_json::from_str::<Value>(string(&call["function"]["arguments"]));
            broken.unless(arguments.is_ok_and(|it| it.is_object()), CALL_ARGUMENTS);
            open.push(&call["id"]);
        }
    }
    broken.unless(open.is_empty(), CALL_WITHOUT_RESULT);
    broken.when(last == "assistant", LAST_ROLE);
}

/// Each server is held to the one field in which it writes its own reasoning.
fn fields(request: &Request, message: &Value, broken: &mut Broken) {
    let vendor = request.model.vendor;
    let own = match vendor {
        Vendor::DeepSeek | Vendor::LlamaServer => "reasoning_content",
        Vendor::Groq | Vendor::Ollama => "reasoning",
        _ => "",
    };
    let is_known = |key| key == own || is_among(key, "role content tool_calls tool_call_id");
    let is_plain = |call| keys(call).all(|key| is_among(key, "id type function"));
    broken.unless(
        keys(message).all(is_known) && list(&message["tool_calls"]).iter().all(is_plain),
        if vendor == Vendor::Mistral { MISTRAL_EXTRA } else { UNKNOWN_FIELD },
    );
    if vendor == Vendor::DeepSeek && message["role"] == "assistant" {
        let is_off = request.body["thinking"]["type"] == "disabled";
        broken.unless(is_off || message["reasoning_content"].is_string(), DEEPSEEK_REASONING);
    }
}

fn content(request: &Request, message: &Value, broken: &mut Broken) {
    let (model, parts) = (request.model, list(&message["content"]));
    if message["role"] == "tool" {
        broken.unless(message["content"].is_string(), RESULT_NOT_TEXT);
    } else {
        let is_blank = string(&message["content"]).trim().is_empty() && parts.is_empty();
        broken.when(is_blank && list(&message["tool_calls"]).is_empty(), BLANK_MESSAGE);
    }
    for part in parts {
        match (string(&part["type"]), model.vendor) {
            ("text", _) | ("thinking", Vendor::Mistral) => {}
            ("image_url", vendor) => {
                openai::image_url(&part["image_url"]["url"], broken);
                let rule = if vendor == Vendor::DeepSeek { DEEPSEEK_IMAGE } else { NO_IMAGES };
                broken.when(model.has(Trait::Blind), rule);
            }
            ("file", Vendor::OpenAi) => openai::file(&part["file"], broken),
            ("file", _) => broken.when(true, NO_FILES),
            _ => broken.when(true, UNKNOWN_FIELD),
        }
    }
}
