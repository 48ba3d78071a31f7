//! Anthropic's Messages API.

use std::collections::{HashMap, HashSet};

use super::models::Trait;
use super::rule::{Broken, rules};
use super::schema::{has_any, has_open_object, nodes};
use super::{Request, Signed, Step, hash, is_among, is_name, keys, list, media, string};
use crate::support::*;

rules! {
    API_KEY: 401, "authentication_error", "", "invalid x-api-key";
    VERSION: 400, "", "", "anthropic-version: header is required";
    TOO_LARGE: 413, "request_too_large", "", "Request exceeds the maximum size";
    EXTRA_INPUT: 400, "", "", "Extra inputs are not permitted";
    TOKEN_CEILING: 400, "", "", "max_tokens: a number is required, up to the maximum allowed number of output tokens for MODEL";
    SAMPLING: 400, "", "", "`temperature` is deprecated for this model.";
    SAMPLING_BOTH: 400, "", "", "`temperature` and `top_p` cannot both be specified for this model. Please use only one.";
    SAMPLING_RANGE: 400, "", "", "temperature: range: 0..1";
    SAMPLING_WHILE_THINKING: 400, "", "", "`temperature` may only be set to 1 when thinking is enabled.";
    THINKING_TYPE: 400, "", "", "This \"thinking.type\" is not supported for this model.";
    THINKING_BUDGET: 400, "", "", "`max_tokens` must be greater than `thinking.budget_tokens`, which must be at least 1024.";
    EFFORT_LEVEL: 400, "", "", "This model does not support this effort level.";
    CACHE_CONTROL: 400, "", "", "cache_control: expected the type 'ephemeral', and a ttl of '5m' or '1h'";
    TOOL_NAMES: 400, "", "", "tools: Tool names must be unique, and match the pattern '^[a-zA-Z0-9_-]{1,64}$'";
    INPUT_SCHEMA: 400, "", "", "tools.0.custom.input_schema: input_schema must have the type 'object', and does not support oneOf, allOf, or anyOf at the top level";
    SCHEMA_DRAFT: 400, "", "", "tools.0.custom.input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12";
    PROPERTY_KEY: 400, "", "", "tools.0.custom.input_schema.properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'";
    OUTPUT_OPEN: 400, "", "", "output_config.format.schema: For 'object' type, 'additionalProperties' must be explicitly set to false";
    OUTPUT_KEYWORD: 400, "", "", "output_config.format.schema: For 'integer' type, properties maximum, minimum are not supported";
    ROLES: 400, "", "", "messages: roles must alternate between \"user\" and \"assistant\", and the conversation must end with a user message.";
    EMPTY: 400, "", "", "messages: text content blocks must contain non-whitespace text, and all messages must have non-empty content";
    RESULTS: 400, "", "", "messages.2: `tool_use` ids were found without `tool_result` blocks immediately after.";
    TOOL_USE: 400, "", "", "messages.1.content.0.tool_use: ids must be unique and match '^[a-zA-Z0-9_-]+$', and input should be a valid dictionary";
    BLOCK_TYPE: 400, "", "", "messages.0.content.0: Input tag does not match any of the expected tags";
    ENDS_IN_THINKING: 400, "", "", "messages.1: The final block in an assistant message cannot be `thinking`.";
    SIGNATURE: 400, "", "", "messages.1.content.0: Invalid `signature` in `thinking` block";
    MODIFIED: 400, "", "", "messages.1.content.1: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. These blocks must remain as they were in the original response.";
    BOUND: 400, "", "", "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation. Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to \"drop_block\".";
    BINDING_BETA: 400, "", "", "thinking.adaptive.block_binding: Extra inputs are not permitted";
    MEDIA_TYPE: 400, "", "", "messages.0.content.1.image.source.base64: The data does not match the provided media type";
    IMAGE_COUNT: 400, "", "", "Too much media: the request has more images than the maximum";
    IMAGE_SIDE: 400, "", "", "messages.0.content.1.image.source.base64.data: At least one of the image dimensions exceed max allowed size: 8000 pixels";
    MANY_IMAGES: 400, "", "", "messages.0.content.1.image.source.base64.data: At least one of the image dimensions exceed max allowed size for many-image requests: 2000 pixels";
}

const PARAMETERS: &str = "model messages system tools tool_choice stream max_tokens temperature top_p \
    top_k thinking output_config cache_control metadata service_tier stop_sequences";

pub(super) fn judge(request: &Request, signed: &HashMap<String, Signed>, broken: &mut Broken) {
    let body = request.body;
    broken.unless(request.header("x-api-key") == Provider::KEY, API_KEY);
    broken.when(request.header("anthropic-version").is_empty(), VERSION);
    broken.when(
        request.header("content-length").parse().is_ok_and(|it: u64| it > 32_000_000),
        TOO_LARGE,
    );
    broken.unless(keys(body).all(|it| is_among(it, PARAMETERS)), EXTRA_INPUT);
    settings(request, broken);
    schemas(body, broken);
    conversation(request, broken);
    thinking(request, signed, broken);
}

fn settings(request: &Request, broken: &mut Broken) {
    let Request { model, body, .. } = *request;
    let max_tokens = body["max_tokens"].as_u64().unwrap_or(0);
    let ceiling = if model.has(Trait::Context200k) { 64_000 } else { 128_000 };
    broken.unless((1..=ceiling).contains(&max_tokens), TOKEN_CEILING);

    let kind = string(&body["thinking"]["type"]);
    let is_taken = match kind {
        "" => true,
        "adaptive" => !model.has(Trait::OnlyThinkingBudget),
        // The models that dropped sampling dropped this with it.
        "enabled" => !model.has(Trait::RefusesSampling),
        "disabled" => !model.has(Trait::ReasonsUnasked),
        _ => false,
    };
    broken.unless(is_taken, THINKING_TYPE);
    let thinking_tokens = body["thinking"]["budget_tokens"].as_u64().unwrap_or(0);
    broken
        .when(kind == "enabled" && !(1024..max_tokens).contains(&thinking_tokens), THINKING_BUDGET);
    let effort = body["output_config"]["effort"].as_str();
    broken.unless(effort.is_none_or(|it| model.takes_effort(it)), EFFORT_LEVEL);

    let (temperature, top_p) = (body["temperature"].as_f64(), body["top_p"].as_f64());
    broken.when(
        model.has(Trait::RefusesSampling) && has_any(body, "temperature top_p top_k"),
        SAMPLING,
    );
    broken.when(temperature.is_some() && top_p.is_some(), SAMPLING_BOTH);
    broken.when(temperature.is_some_and(|it| it > 1.0), SAMPLING_RANGE);
    let is_narrowed = temperature.is_some_and(|it| it != 1.0) || top_p.is_some_and(|it| it < 0.95);
    broken.when(is_narrowed && is_among(kind, "enabled adaptive"), SAMPLING_WHILE_THINKING);

    if let Some(cache) = body.get("cache_control") {
        let has_ttl = cache.get("ttl").is_none_or(|it| is_among(string(it), "5m 1h"));
        broken.unless(cache["type"] == "ephemeral" && has_ttl, CACHE_CONTROL);
    }
}

fn schemas(body: &Value, broken: &mut Broken) {
    let mut names = HashSet::new();
    for tool in list(&body["tools"]) {
        let (name, schema) = (string(&tool["name"]), &tool["input_schema"]);
        broken.unless(is_name(name, "_-") && names.insert(name), TOOL_NAMES);
        broken.unless(
            schema["type"] == "object" && !has_any(schema, "oneOf allOf anyOf"),
            INPUT_SCHEMA,
        );
        broken.unless(jsonschema::draft202012::meta::is_valid(schema), SCHEMA_DRAFT);
        broken.unless(keys(&schema["properties"]).all(|it| is_name(it, "_.-")), PROPERTY_KEY);
    }
    let schema = &body["output_config"]["format"]["schema"];
    broken.when(has_open_object(schema), OUTPUT_OPEN);
    for node in nodes(schema) {
        let refused = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf maxItems uniqueItems oneOf not";
        let is_unknown = keys(node).any(|key| key.starts_with("x-"));
        let needs_many = node["minItems"].as_u64().is_some_and(|it| it > 1);
        broken.when(has_any(node, refused) || is_unknown || needs_many, OUTPUT_KEYWORD);
    }
}

fn conversation(request: &Request, broken: &mut Broken) {
    let (mut ids, mut open, mut sides) = (HashSet::new(), Vec::new(), Vec::new());
    let messages = list(&request.body["messages"]);
    broken.unless(messages.len() % 2 == 1, ROLES);
    for (position, message) in messages.iter().enumerate() {
        let role = string(&message["role"]);
        broken.unless(role == ["user", "assistant"][position % 2], ROLES);
        let blocks = list(&message["content"]);
        broken.when(blocks.is_empty() && string(&message["content"]).trim().is_empty(), EMPTY);
        broken.when(blocks.last().is_some_and(is_thinking), ENDS_IN_THINKING);
        let answered: Vec<_> = blocks.iter().map_while(|block| block.get("tool_use_id")).collect();
        broken.unless(answered == std::mem::take(&mut open), RESULTS);
        let inner = blocks[..answered.len()].iter().flat_map(|result| list(&result["content"]));
        for block in inner.chain(&blocks[answered.len()..]) {
            match (string(&block["type"]), role) {
                ("text", _) => broken.when(string(&block["text"]).trim().is_empty(), EMPTY),
                ("thinking", "assistant") => {}
                ("tool_use", "assistant") => {
                    let id = string(&block["id"]);
                    let is_whole =
                        is_name(string(&block["name"]), "_-") && block["input"].is_object();
                    broken.unless(ids.insert(id) && is_name(id, "_-") && is_whole, TOOL_USE);
                    open.push(&block["id"]);
                }
                (kind @ ("image" | "document"), "user") => {
                    let source = &block["source"];
                    let (media_type, data) =
                        (string(&source["media_type"]), string(&source["data"]));
                    let is_image = media_type.starts_with("image/");
                    broken.unless(
                        media::is_of_type(media_type, data) && is_image == (kind == "image"),
                        MEDIA_TYPE,
                    );
                    sides.extend(is_image.then(|| media::longest_side(data)));
                }
                _ => broken.when(true, BLOCK_TYPE),
            }
        }
    }
    let longest = sides.iter().copied().max().unwrap_or(0);
    broken.when(
        sides.len() > if request.model.has(Trait::Context200k) { 100 } else { 600 },
        IMAGE_COUNT,
    );
    broken.when(longest > 8000, IMAGE_SIDE);
    broken.when(sides.len() > 20 && longest > 2000, MANY_IMAGES);
}

fn is_thinking(block: &Value) -> bool {
    block["type"] == "thinking"
}

/// A hash of the system prompt, the tools and the first `count` messages. Thinking is left out, since
/// the oldest of it may be dropped, and so are cache marks.
fn prefix(body: &Value, count: usize) -> String {
    let plain = |content: &Value| -> Value {
        if let Some(text) = content.as_str() {
            return json!([{"type": "text", "text": text}]);
        }
        let mut blocks: Vec<_> =
            list(content).iter().filter(|it| !is_thinking(it)).cloned().collect();
        for block in blocks.iter_mut().filter_map(Value::as_object_mut) {
            block.remove("cache_control");
        }
        blocks.into()
    };
    let messages: Vec<_> =
        list(&body["messages"])[..count].iter().map(|it| plain(&it["content"])).collect();
    hash(&json!([plain(&body["system"]), plain(&body["tools"]), messages]))
}

/// The hash and the earlier signature to which a reply's thinking is bound.
pub(super) fn binding_of_reply(
    request: &Request,
    signed: &HashMap<String, Signed>,
) -> (String, Option<String>) {
    let count = list(&request.body["messages"]).len();
    (prefix(request.body, count), thinking(request, signed, &mut Broken::default()))
}

/// Checks each thinking block. Returns the signature of the last one that the model gets to read.
fn thinking(
    request: &Request,
    signed: &HashMap<String, Signed>,
    broken: &mut Broken,
) -> Option<String> {
    let Request { model, body, .. } = *request;
    let binding = &body["thinking"]["block_binding"];
    let has_beta =
        request.header("anthropic-beta").contains("thinking-binding-controls-2026-08-01");
    broken.when(!binding.is_null() && !has_beta, BINDING_BETA);
    let is_enforced =
        model.has(Trait::BindsThinking) && binding["prefix_mismatch_behavior"] != "drop_block";

    let (messages, mut previous) = (list(&body["messages"]), None);
    for (position, message) in messages.iter().enumerate() {
        let blocks = list(&message["content"]);
        for (index, block) in blocks.iter().enumerate().filter(|(_, it)| is_thinking(it)) {
            let signature = string(&block["signature"]);
            let Some(own) = signed
                .get(signature)
                .filter(|it| it.model == model.name && block["thinking"] == it.text)
            else {
                broken.when(true, SIGNATURE);
                continue;
            };
            let before = blocks[..index].iter().map(|it| string(&it["type"]));
            let is_in_place = before.eq(block_types(&own.reply[..own.position]));
            let written = block_types(&own.reply).filter(|it| *it == "thinking").count();
            let is_whole = blocks.iter().filter(|it| is_thinking(it)).count() == written;
            broken.when(position + 2 == messages.len() && !(is_in_place && is_whole), MODIFIED);

            let follows = previous.is_none() || previous == own.previous;
            if is_in_place && follows && own.prefix == prefix(body, position) {
                previous = Some(signature.to_owned());
            } else {
                broken.when(is_enforced, BOUND);
            }
        }
    }
    previous
}

/// Blank text is left out, since the API would refuse to take it back.
fn block_types(steps: &[Step]) -> impl Iterator<Item = &str> {
    steps.iter().filter_map(|step| match step {
        Step::Think(_) => Some("thinking"),
        Step::Say(text) => (!text.trim().is_empty()).then_some("text"),
        Step::Call { .. } => Some("tool_use"),
    })
}
