//! Google's Gemini API.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::models::Trait;
use super::rule::{Broken, rules};
use super::schema::{has_any, nodes};
use super::{Request, Signed, is_among, is_name, keys, list, media, string};
use crate::support::*;

rules! {
    KEY_INVALID: 400, "", "", "API key not valid. Please pass a valid API key.";
    UNKNOWN_NAME: 400, "", "", "Invalid JSON payload received. Unknown name: Cannot find field.";
    NO_CONTENTS: 400, "", "", "* GenerateContentRequest.contents: contents is not specified";
    NO_PARTS: 400, "", "", "* GenerateContentRequest.contents[1].parts: contents.parts must not be empty.";
    EMPTY_TEXT: 400, "", "", "Unable to submit request because it must have a text parameter.";
    ROLE: 400, "", "", "Please use a valid role: user, model.";
    ENDS_WITH_MODEL: 400, "", "", "Requests ending with a model turn are not supported.";
    CALL_TURN: 400, "", "", "Please ensure that function call turn comes immediately after a user turn or after a function response turn.";
    RESPONSE_TURN: 400, "", "", "Please ensure that function response turn comes immediately after a function call turn.";
    RESPONSE_COUNT: 400, "", "", "Please ensure that the number of function response parts is equal to the number of function call parts of the function call turn.";
    RESPONSE_NAME: 400, "", "", "The name and id of a function response must match those of its function call.";
    NOT_A_STRUCT: 400, "", "", "Invalid value at 'contents[1].parts[0]' (type.googleapis.com/google.protobuf.Struct)";
    RESPONSE_PARTS: 400, "", "", "Multimodal function responses are not supported for this model.";
    MISSING_SIGNATURE: 400, "", "", "Function call is missing a thought_signature in functionCall parts. This is required for tools to work correctly, and missing thought_signature may lead to degraded model performance.";
    CORRUPTED_SIGNATURE: 400, "", "", "Corrupted thought signature.";
    MIME_TYPE: 400, "", "", "Unsupported MIME type: image/gif";
    DECLARATION_COUNT: 400, "", "", "At most 512 function declarations can be specified.";
    DECLARATION_NAME: 400, "", "", "Invalid function name. Must start with a letter or an underscore, with a maximum length of 64.";
    DECLARATION_SCHEMA: 400, "", "", "* GenerateContentRequest.tools[0].function_declarations[0].parameters: the schema is not valid.";
    THINKING_LEVEL: 400, "", "", "Thinking level is not supported for this model.";
    LEVEL_AND_BUDGET: 400, "", "", "You can only set only one of thinking budget and thinking level.";
    BUDGET_RANGE: 400, "", "", "The thinking budget is invalid. Please choose a value between 512 and 24576.";
    SCHEMA_WITHOUT_JSON: 400, "", "", "Response_schema with a response mime type 'text/plain' is unsupported.";
    JSON_WITH_TOOLS: 400, "", "", "Function calling with a response mime type: 'application/json' is unsupported";
    // Google accepts this, and answers with one JSON array. The words are ours.
    NOT_EVENTS: 400, "", "", "Without `alt=sse`, the reply is no stream of events.";
}

/// What Google says to send for a call that Gemini did not write.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(super) fn judge(request: &Request, signed: &HashMap<String, Signed>, broken: &mut Broken) {
    broken.unless(request.header("x-goog-api-key") == Provider::KEY, KEY_INVALID);
    broken.unless(request.query.split('&').any(|it| it == "alt=sse"), NOT_EVENTS);
    let known = "contents systemInstruction tools toolConfig generationConfig safetySettings";
    broken.unless(keys(request.body).all(|it| is_among(it, known)), UNKNOWN_NAME);
    generation_config(request, broken);
    declarations(request.body, broken);
    turns(request, broken);
    for part in list(&request.body["contents"]).iter().flat_map(|it| list(&it["parts"])) {
        self::part(request, part, signed, broken);
    }
}

fn is_before_gemini_3(request: &Request) -> bool {
    request.model.has(Trait::OnlyThinkingBudget)
}

fn generation_config(request: &Request, broken: &mut Broken) {
    let config = &request.body["generationConfig"];
    let thinking = &config["thinkingConfig"];
    let (level, tokens) = (thinking["thinkingLevel"].as_str(), thinking["thinkingBudget"].as_i64());
    broken.unless(
        level.is_none_or(|it| request.model.takes_effort(&it.to_lowercase())),
        THINKING_LEVEL,
    );
    broken.when(level.is_some() && tokens.is_some(), LEVEL_AND_BUDGET);
    let is_in_range = tokens.is_none_or(|it| matches!(it, -1 | 0 | 512..=24576));
    broken.when(is_before_gemini_3(request) && !is_in_range, BUDGET_RANGE);

    let is_json = config["responseMimeType"] == "application/json";
    broken.when(
        has_any(config, "responseJsonSchema responseSchema") && !is_json,
        SCHEMA_WITHOUT_JSON,
    );
    let has_tools = !list(&request.body["tools"]).is_empty();
    broken.when(is_json && has_tools && is_before_gemini_3(request), JSON_WITH_TOOLS);
}

fn declarations(body: &Value, broken: &mut Broken) {
    let all: Vec<_> =
        list(&body["tools"]).iter().flat_map(|it| list(&it["functionDeclarations"])).collect();
    broken.when(all.len() > 512, DECLARATION_COUNT);
    for declaration in all {
        let name = string(&declaration["name"]);
        let starts_well = name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_');
        broken.unless(starts_well && is_name(name, "_-.:"), DECLARATION_NAME);
        // `parameters` takes a subset of OpenAPI's schemas, and `parametersJsonSchema` JSON Schema.
        let foreign = "additionalProperties $schema $ref $defs const oneOf exclusiveMinimum";
        broken.when(
            nodes(&declaration["parameters"]).iter().any(|it| has_any(it, foreign)),
            UNKNOWN_NAME,
        );
        let Some(schema) = declaration.get("parametersJsonSchema") else { continue };
        broken.unless(schema["type"] == "object", DECLARATION_SCHEMA);
        for node in nodes(schema) {
            let resolves = |to: &Value| {
                string(to).strip_prefix('#').and_then(|it| schema.pointer(it)).is_some()
            };
            let is_listed = |name| node["properties"].get(string(name)).is_some();
            let is_valid = node.get("$ref").is_none_or(resolves)
                && list(&node["required"]).iter().all(is_listed)
                && !node["items"].is_array();
            broken.unless(is_valid, DECLARATION_SCHEMA);
        }
    }
}

fn parts_with<'a>(content: &'a Value, field: &str) -> Vec<&'a Value> {
    list(&content["parts"]).iter().filter(|part| part.get(field).is_some()).collect()
}

/// The order of turns, the pairing of calls with responses, and the signatures that must be there.
fn turns(request: &Request, broken: &mut Broken) {
    let contents = list(&request.body["contents"]);
    broken.when(contents.is_empty(), NO_CONTENTS);
    broken.when(contents.last().is_some_and(|it| it["role"] == "model"), ENDS_WITH_MODEL);
    let is_question =
        |it: &Value| it["role"] == "user" && parts_with(it, "functionResponse").is_empty();
    let current_turn = contents.iter().rposition(is_question).unwrap_or(0);
    let mut previous = &Value::Null;
    for (position, content) in contents.iter().enumerate() {
        broken.unless(is_among(string(&content["role"]), "user model"), ROLE);
        broken.when(list(&content["parts"]).is_empty(), NO_PARTS);
        if let Some(first) = parts_with(content, "functionCall").first() {
            broken.unless(previous["role"] == "user", CALL_TURN);
            let must_be_signed = position > current_turn && !is_before_gemini_3(request);
            broken
                .when(must_be_signed && first.get("thoughtSignature").is_none(), MISSING_SIGNATURE);
        }
        let (calls, responses) =
            (parts_with(previous, "functionCall"), parts_with(content, "functionResponse"));
        broken.when(calls.is_empty() && !responses.is_empty(), RESPONSE_TURN);
        broken.when(!calls.is_empty() && calls.len() != responses.len(), RESPONSE_COUNT);
        for (call, response) in calls.iter().zip(responses) {
            let is_same = |key| call["functionCall"][key] == response["functionResponse"][key];
            broken.unless(is_same("name") && is_same("id"), RESPONSE_NAME);
        }
        previous = content;
    }
}

fn part(request: &Request, part: &Value, signed: &HashMap<String, Signed>, broken: &mut Broken) {
    let known = "text thought thoughtSignature inlineData functionCall functionResponse";
    broken.unless(keys(part).all(|it| is_among(it, known)), UNKNOWN_NAME);
    match part["thoughtSignature"].as_str() {
        Some(signature) => {
            let is_own = signed.get(signature).is_some_and(|it| it.model == request.model.name);
            let is_waived = signature == NO_SIGNATURE || signature == STANDARD.encode(NO_SIGNATURE);
            broken.unless(is_own || is_waived, CORRUPTED_SIGNATURE);
        }
        None => broken.when(part["text"] == "", EMPTY_TEXT),
    }
    if let Some(call) = part.get("functionCall") {
        broken.unless(call.get("args").is_none_or(Value::is_object), NOT_A_STRUCT);
    }
    if let Some(response) = part.get("functionResponse") {
        broken.unless(response["response"].is_object(), NOT_A_STRUCT);
        broken.when(response.get("parts").is_some() && is_before_gemini_3(request), RESPONSE_PARTS);
    }
    let inner = list(&part["functionResponse"]["parts"]);
    for blob in inner.iter().chain([part]).filter_map(|it| it.get("inlineData")) {
        let media_type = string(&blob["mimeType"]);
        broken.unless(
            media_type != "image/gif" && media::is_of_type(media_type, string(&blob["data"])),
            MIME_TYPE,
        );
    }
}
