//! What OpenAI demands on both of its APIs.

use super::models::Trait;
use super::rule::{Broken, rules};
use super::schema::{has_any, has_open_object, has_type, nodes};
use super::{Request, is_name, keys, list, media, string};
use crate::support::*;

rules! {
    WRONG_KEY: 401, "invalid_api_key", "", "Incorrect API key provided.";
    TOO_MANY_TOOLS: 400, "array_above_max_length", "tools", "Invalid 'tools': array too long. Expected an array with maximum length 128.";
    TOOL_NAME: 400, "invalid_value", "tools[0].name", "Invalid 'tools[0].name': string does not match pattern. Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'.";
    SCHEMA_TOP: 400, "invalid_function_parameters", "tools[0].parameters", "Invalid schema for function: schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.";
    SCHEMA_PROPERTIES: 400, "invalid_function_parameters", "tools[0].parameters", "Invalid schema for function: In context=(), object schema missing properties.";
    SCHEMA_ITEMS: 400, "invalid_function_parameters", "tools[0].parameters", "Invalid schema for function: array schema missing items.";
    SCHEMA_PATTERN: 400, "invalid_json_schema", "tools[0].parameters", "Invalid JSON schema: regex lookaround is not supported.";
    FORMAT_NAME: 400, "missing_required_parameter", "response_format.json_schema.name", "Missing required parameter: 'response_format.json_schema.name'.";
    FORMAT_TOP: 400, "invalid_json_schema", "response_format", "Invalid schema for response_format: schema must be a JSON Schema of 'type: \"object\"'.";
    STRICT_OPEN: 400, "invalid_json_schema", "response_format", "Invalid schema: 'additionalProperties' is required to be supplied and to be false.";
    STRICT_OPTIONAL: 400, "invalid_json_schema", "response_format", "Invalid schema: 'required' is required to be supplied and to be an array including every key in properties.";
    STRICT_KEYWORD: 400, "invalid_json_schema", "response_format", "Invalid schema: 'oneOf' is not permitted.";
    EFFORT: 400, "unsupported_value", "reasoning_effort", "Unsupported value: 'reasoning_effort' does not support this value with this model.";
    TEMPERATURE: 400, "unsupported_value", "temperature", "Unsupported value: 'temperature' does not support this value with this model. Only the default (1) value is supported.";
    TOP_P: 400, "unsupported_parameter", "top_p", "Unsupported parameter: 'top_p' is not supported with this model.";
    UNKNOWN_PARAMETER: 400, "unknown_parameter", "", "Unknown parameter.";
    IMAGE: 400, "invalid_image_format", "", "You uploaded an unsupported image. Please make sure your image has of one the following formats: ['png', 'jpeg', 'gif', 'webp'].";
    FILE: 400, "invalid_value", "file_data", "Invalid file data: expected a filename, and a base64-encoded data URL with an application/pdf MIME type.";
}

pub(super) fn key(request: &Request, broken: &mut Broken) {
    broken
        .unless(request.header("authorization") == format!("Bearer {}", Provider::KEY), WRONG_KEY);
}

pub(super) fn is_reasoning(request: &Request, effort: &Value) -> bool {
    effort.as_str().map_or(request.model.has(Trait::ReasonsUnasked), |effort| effort != "none")
}

pub(super) fn settings(request: &Request, effort: &Value, broken: &mut Broken) {
    broken.unless(effort.as_str().is_none_or(|it| request.model.takes_effort(it)), EFFORT);
    if is_reasoning(request, effort) {
        for (name, rule) in [("temperature", TEMPERATURE), ("top_p", TOP_P)] {
            broken.when(request.body[name].as_f64().is_some_and(|it| it != 1.0), rule);
        }
    }
}

/// Each of `functions` has a `name`, `parameters` and perhaps `strict`.
pub(super) fn tools(functions: &[&Value], broken: &mut Broken) {
    broken.when(functions.len() > 128, TOO_MANY_TOOLS);
    for function in functions {
        broken.unless(is_name(string(&function["name"]), "_-"), TOOL_NAME);
        let schema = &function["parameters"];
        if schema.is_null() {
            continue;
        }
        let is_union = has_any(schema, "oneOf anyOf allOf enum const not");
        broken.unless(schema["type"] == "object" && !is_union, SCHEMA_TOP);
        broken.unless(schema["properties"].is_object(), SCHEMA_PROPERTIES);
        let lacks_items = |it: &&Value| has_type(it, "array") && !it["items"].is_object();
        broken.when(nodes(schema).iter().any(lacks_items), SCHEMA_ITEMS);
        let looks_around = |it: &&Value| {
            ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|mark| string(&it["pattern"]).contains(mark))
        };
        broken.when(nodes(schema).iter().any(looks_around), SCHEMA_PATTERN);
        if function["strict"] == true {
            strict_schema(schema, broken);
        }
    }
}

/// `format` has a `name`, a `schema` and perhaps `strict`.
pub(super) fn output_format(format: &Value, broken: &mut Broken) {
    let schema = &format["schema"];
    broken.unless(is_name(string(&format["name"]), "_-"), FORMAT_NAME);
    broken.unless(schema["type"] == "object", FORMAT_TOP);
    if format["strict"] == true {
        strict_schema(schema, broken);
    }
}

fn strict_schema(schema: &Value, broken: &mut Broken) {
    broken.when(has_open_object(schema), STRICT_OPEN);
    for node in nodes(schema) {
        let is_required = |name| list(&node["required"]).iter().any(|it| it == name);
        broken.unless(keys(&node["properties"]).all(is_required), STRICT_OPTIONAL);
        let refused = "oneOf allOf not if dependentRequired dependentSchemas uniqueItems";
        broken.when(has_any(node, refused), STRICT_KEYWORD);
    }
}

pub(super) fn image_url(url: &Value, broken: &mut Broken) {
    broken.unless(media::is_data_url(string(url), "image/"), IMAGE);
}

pub(super) fn file(file: &Value, broken: &mut Broken) {
    let is_pdf = media::is_data_url(string(&file["file_data"]), "application/pdf");
    broken.unless(is_pdf && !string(&file["filename"]).is_empty(), FILE);
}
