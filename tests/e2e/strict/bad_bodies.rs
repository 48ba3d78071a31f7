//! A rule that cannot fire proves nothing. Here a good request is spoilt in one way for each rule.

use axum::http::HeaderMap;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::chat::{self, *};
use super::gemini::{self, *};
use super::media::pdf;
use super::messages::{self, *};
use super::models::Model;
use super::openai::{self, *};
use super::responses::{self, *};
use super::{Request, Rule, Step, Strict, png};
use crate::support::*;

/// A request that breaks no rule, and the rules that changes to it have broken so far.
struct Trial<'a> {
    strict: Strict,
    api: Api,
    model: &'static Model,
    query: &'static str,
    headers: HeaderMap,
    body: Value,
    fired: &'a mut Vec<&'static Rule>,
}

impl<'a> Trial<'a> {
    fn new(api: Api, model: &str, body: Value, fired: &'a mut Vec<&'static Rule>) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert("authorization", format!("Bearer {}", Provider::KEY).parse().unwrap());
        for name in ["x-api-key", "x-goog-api-key", "anthropic-version"] {
            headers.insert(name, Provider::KEY.parse().unwrap());
        }
        let (strict, model) = (Strict::default(), Model::named(model));
        Self { strict, api, model, query: "alt=sse", headers, body, fired }
    }

    fn sign(&mut self, reply: &[Step]) -> Vec<String> {
        let Self { api, model, query, ref headers, ref body, .. } = *self;
        self.strict.sign(&Request { api, model, query, headers, body }, reply)
    }

    fn on(&mut self, model: &str) -> &mut Self {
        self.model = Model::named(model);
        self
    }

    /// `changes` has a value for each JSON pointer, where null removes. Other keys name a header.
    fn broken_with(&self, changes: &Value) -> Vec<&'static Rule> {
        let (mut body, mut headers) = (self.body.clone(), self.headers.clone());
        for (place, value) in changes.as_object().unwrap() {
            let Some((parent, key)) = place.rsplit_once('/') else {
                let name = axum::http::HeaderName::try_from(place).unwrap();
                headers.insert(name, value.as_str().unwrap().parse().unwrap());
                continue;
            };
            match (body.pointer_mut(parent).expect(place), value) {
                (Value::Array(items), Value::Null) => _ = items.remove(key.parse().unwrap()),
                (Value::Array(items), _) if key == "-" => items.push(value.clone()),
                (Value::Array(items), _) => items[key.parse::<usize>().unwrap()] = value.clone(),
                (object, Value::Null) => _ = object.as_object_mut().unwrap().remove(key),
                (object, _) => object[key] = value.clone(),
            }
        }
        let Self { api, model, query, .. } = *self;
        self.strict.broken_by(&Request { api, model, query, headers: &headers, body: &body })
    }

    #[track_caller]
    fn accepts(&self, changes: Value) {
        assert_eq!(self.broken_with(&changes), [] as [&Rule; 0]);
    }

    /// Also checks that the request is good without the changes.
    fn refuses<const N: usize>(&mut self, table: [(&'static Rule, Value); N]) {
        self.accepts(json!({}));
        for (rule, changes) in table {
            let broken = self.broken_with(&changes);
            assert!(broken.contains(&rule), "{changes} breaks {broken:?}, and not {}", rule.name);
            self.fired.push(rule);
        }
    }
}

fn object(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().unwrap().keys().collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

#[rustfmt::skip]
fn chat_completions(fired: &mut Vec<&'static Rule>) {
    let tool = json!({"type": "function", "function": {"name": "t", "parameters": object(json!({}))}});
    let call = json!({"id": "Ab3dE6gH9", "type": "function", "function": {"name": "t", "arguments": "{}"}});
    let body = json!({"tools": [tool], "messages": [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "Ab3dE6gH9", "content": "ok"},
    ]});
    let mut trial = Trial::new(Api::ChatCompletions, "gpt-5.4-mini", body, fired);
    let format = |schema| json!({"/response_format": {"type": "json_schema", "json_schema": {"name": "o", "strict": true, "schema": schema}}});
    let parameters = |schema| json!({"/tools/0/function/parameters": schema});
    let with_image = json!({"/messages/0/content": [image(&png(1))]});
    let with_file = |data: &str| json!({"/messages/0/content": [{"type": "file", "file": {"filename": "a.pdf", "file_data": data}}]});
    let foreign = json!({"/messages/1/reasoning_content": "Hm."});
    for good in [format(object(json!({}))), with_image.clone(), with_file(&pdf()), json!({"/temperature": 0.2, "/tools": vec![&tool; 128]})] {
        trial.accepts(good);
    }
    trial.refuses([
        (WRONG_KEY, json!({"authorization": "Bearer other"})),
        (UNKNOWN_PARAMETER, json!({"/max_output_tokens": 99})),
        (MAX_TOKENS, json!({"/max_tokens": 99})),
        (EFFORT, json!({"/reasoning_effort": "minimal"})),
        (TEMPERATURE, json!({"/reasoning_effort": "low", "/tools": null, "/temperature": 0.2})),
        (TOP_P, json!({"/reasoning_effort": "low", "/tools": null, "/top_p": 0.2})),
        (NO_TOOLS, json!({"/tools": []})),
        (TOO_MANY_TOOLS, json!({"/tools": vec![&tool; 129]})),
        (TOOL_NAME, json!({"/tools/0/function/name": "a.b"})),
        (SCHEMA_TOP, parameters(json!({"type": "object", "properties": {}, "anyOf": [{}]}))),
        (SCHEMA_PROPERTIES, parameters(json!({"type": "object"}))),
        (SCHEMA_ITEMS, parameters(object(json!({"a": {"type": "array"}})))),
        (SCHEMA_PATTERN, parameters(object(json!({"a": {"pattern": "^(?!a)"}})))),
        (FORMAT_NAME, json!({"/response_format": {"type": "json_schema", "json_schema": {"schema": object(json!({}))}}})),
        (FORMAT_TOP, format(json!({"type": "string"}))),
        (STRICT_OPEN, format(object(json!({"a": {"type": "object"}})))),
        (STRICT_OPTIONAL, format(json!({"type": "object", "properties": {"a": {}}, "additionalProperties": false}))),
        (STRICT_KEYWORD, format(object(json!({"a": {"oneOf": [{}]}})))),
        (IMAGE, json!({"/messages/0/content": [image(b"no PNG")]})),
        (FILE, with_file("JVBERi0=")),
        (UNKNOWN_FIELD, foreign.clone()),
        (CALL_WITHOUT_RESULT, json!({"/messages/2": {"role": "user", "content": "Well?"}})),
        (RESULT_WITHOUT_CALL, json!({"/messages/2/tool_call_id": "other"})),
        (RESULT_NOT_TEXT, json!({"/messages/2/content": [image(&png(1))]})),
        (CALL_ID, json!({"/messages/1/tool_calls/0/id": "a".repeat(41)})),
        (CALL_NAME, json!({"/messages/1/tool_calls/0/function/name": ""})),
        (CALL_ARGUMENTS, json!({"/messages/1/tool_calls/0/function/arguments": "[1]"})),
        (BLANK_MESSAGE, json!({"/messages/0/content": " "})),
        (LAST_ROLE, json!({"/messages/-": {"role": "assistant", "content": "So"}})),
        (ROLES_ALTERNATE, json!({"/messages/0": null})),
    ]);
    trial.on("qwen/qwen3.8-27b").refuses([(UNKNOWN_FIELD, foreign.clone()), (NO_FILES, with_file(&pdf()))]);
    trial.on("gemma").refuses([(NO_IMAGES, with_image.clone())]);
    trial.on("mistral-large-latest").refuses([
        (MISTRAL_EXTRA, foreign),
        (MISTRAL_CALL_ID, json!({"/messages/1/tool_calls/0/id": "call_1"})),
        (USER_AFTER_TOOL, json!({"/messages/-": {"role": "user", "content": "And?"}})),
    ]);
    trial.body["reasoning_effort"] = json!("none");
    for model in ["gpt-5.6", "gpt-6-luna"] {
        trial.on(model).refuses([(TOOLS_WHILE_REASONING, json!({"/reasoning_effort": null}))]);
    }
    assert_eq!(trial.on("gpt-6-astra").broken_with(&json!({})), [EFFORT]);
    trial.body["messages"][1]["reasoning_content"] = json!("");
    trial.on("deepseek-v4-pro").refuses([
        (DEEPSEEK_REASONING, json!({"/messages/1/reasoning_content": null})),
        (DEEPSEEK_FORMAT, format(object(json!({})))),
        (DEEPSEEK_IMAGE, with_image),
    ]);
}

#[rustfmt::skip]
fn responses_api(fired: &mut Vec<&'static Rule>) {
    let mut trial = Trial::new(Api::Responses, "gpt-6-astra", json!({}), fired);
    let foreign = trial.on("gpt-5.6").sign(&[Step::Think("Hm.".into())]).remove(0);
    let own = trial.on("gpt-6-astra").sign(&[Step::Think("Hm.".into())]).remove(0);
    trial.body = json!({"store": false, "input": [
        {"role": "user", "content": "Hi"},
        {"type": "reasoning", "id": "rs_1_0", "summary": [], "encrypted_content": own},
        {"type": "message", "id": "msg_1_1", "role": "assistant", "phase": "commentary", "content": [{"type": "output_text", "text": "So"}]},
        {"type": "function_call", "id": "fc_1_2", "call_id": "a", "name": "t", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "ok"},
    ]});
    trial.refuses([
        (STORED, json!({"/store": null})),
        (UNKNOWN_PARAMETER, json!({"/max_tokens": 99})),
        (FEW_OUTPUT_TOKENS, json!({"/max_output_tokens": 15})),
        (TEMPERATURE, json!({"/temperature": 0.2})),
        (EFFORT, json!({"/reasoning": {"effort": "none"}})),
        (SCHEMA_TOP, json!({"/tools": [{"name": "t", "parameters": {}}]})),
        (FORMAT_TOP, json!({"/text": {"format": {"type": "json_schema", "name": "o", "schema": {}}}})),
        (NOT_PERSISTED, json!({"/input/1/encrypted_content": null})),
        (ENCRYPTED_CONTENT, json!({"/input/1/encrypted_content": "partial"})),
        (ENCRYPTED_CONTENT, json!({"/input/1/encrypted_content": foreign})),
        (REASONING_ALONE, json!({"/input/2": {"role": "user", "content": "Stop"}})),
        (REASONING_LEFT_OUT, json!({"/input/1": null})),
        (PHASE_LOST, json!({"/input/2/phase": null})),
        (PART_TYPE, json!({"/input/2/content/0/type": "input_text"})),
        (ITEM_ID, json!({"/input/3/id": "call_1"})),
        (DUPLICATE_ITEM, json!({"/input/4/id": "fc_1_2"})),
        (FUNCTION_CALL, json!({"/input/3/call_id": "a".repeat(65)})),
        (CALL_WITHOUT_OUTPUT, json!({"/input/4": null})),
        (OUTPUT_WITHOUT_CALL, json!({"/input/3": null})),
    ]);
}

#[rustfmt::skip]
fn messages_api(fired: &mut Vec<&'static Rule>) {
    let tool = json!({"name": "t", "input_schema": {"type": "object"}});
    let body = json!({"max_tokens": 2000, "system": "S", "tools": [tool], "messages": [{"role": "user", "content": "Hi"}]});
    let mut trial = Trial::new(Api::Messages, "claude-sonnet-4-6", body, fired);
    let picture = |side| json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": STANDARD.encode(png(side))}});
    let pictures = |count, side| json!({"/messages/0/content": vec![picture(side); count]});
    let format = |schema| json!({"/output_config": {"format": {"type": "json_schema", "schema": schema}}});
    for good in [pictures(600, 2000), pictures(20, 8000), json!({"/temperature": 0.2})] {
        trial.accepts(good);
    }
    trial.refuses([
        (API_KEY, json!({"x-api-key": "other"})),
        (VERSION, json!({"anthropic-version": ""})),
        (TOO_LARGE, json!({"content-length": "32000001"})),
        (EXTRA_INPUT, json!({"/reasoning_effort": "low"})),
        (TOKEN_CEILING, json!({"/max_tokens": 128_001})),
        (SAMPLING_BOTH, json!({"/temperature": 0.2, "/top_p": 0.9})),
        (SAMPLING_RANGE, json!({"/temperature": 1.5})),
        (SAMPLING_WHILE_THINKING, json!({"/temperature": 0.2, "/thinking": {"type": "adaptive"}})),
        (THINKING_BUDGET, json!({"/thinking": {"type": "enabled", "budget_tokens": 2000}})),
        (EFFORT_LEVEL, json!({"/output_config": {"effort": "xhigh"}})),
        (CACHE_CONTROL, json!({"/cache_control": {"type": "ephemeral", "ttl": "2h"}})),
        (TOOL_NAMES, json!({"/tools/-": tool})),
        (INPUT_SCHEMA, json!({"/tools/0/input_schema/anyOf": [{}]})),
        (SCHEMA_DRAFT, json!({"/tools/0/input_schema/required": true})),
        (PROPERTY_KEY, json!({"/tools/0/input_schema/properties": {"a[]": {}}})),
        (OUTPUT_OPEN, format(json!({"type": "object"}))),
        (OUTPUT_KEYWORD, format(object(json!({"a": {"type": "integer", "minimum": 1}})))),
        (ROLES, json!({"/messages/-": {"role": "assistant", "content": "So"}})),
        (EMPTY, json!({"/messages/0/content": [{"type": "text", "text": " "}]})),
        (BLOCK_TYPE, json!({"/messages/0/content": [image(&png(1))]})),
        (MEDIA_TYPE, json!({"/messages/0/content": [{"type": "image", "source": {"media_type": "image/jpeg", "data": STANDARD.encode(png(1))}}]})),
        (IMAGE_COUNT, pictures(601, 1)),
        (IMAGE_SIDE, pictures(1, 8001)),
        (MANY_IMAGES, pictures(21, 2001)),
    ]);
    trial.on("claude-haiku-4-5").refuses([(IMAGE_COUNT, pictures(101, 1)), (THINKING_TYPE, json!({"/thinking": {"type": "adaptive"}}))]);
    trial.on("claude-opus-4-8").refuses([(SAMPLING, json!({"/top_p": 0.9}))]);

    // Three steps, each of which thinks, speaks, thinks again and calls.
    trial.on("claude-sonnet-5-6");
    for id in ["a", "b", "c"] {
        let signatures = trial.sign(&[Step::Think("A".into()), Step::Say("So".into()), Step::Think("B".into()), Step::call("a", "t", "{}")]);
        trial.body["messages"].as_array_mut().unwrap().extend([
            json!({"role": "assistant", "content": [
                {"type": "thinking", "thinking": "A", "signature": signatures[0]},
                {"type": "text", "text": "So"},
                {"type": "thinking", "thinking": "B", "signature": signatures[1]},
                {"type": "tool_use", "id": id, "name": "t", "input": {}},
            ]}),
            json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "ok"}]}),
        ]);
    }
    let good = trial.body["messages"].clone();
    let blocks = |message: usize, order: &[usize]| json!({format!("/messages/{message}/content"): order.iter().map(|it| &good[message]["content"][it]).collect::<Vec<_>>()});
    let drop_block = json!({"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}});
    trial.accepts(blocks(1, &[1, 3]));
    trial.accepts(json!({"/system": "T", "/thinking": drop_block, "anthropic-beta": "thinking-binding-controls-2026-08-01"}));
    trial.refuses([
        (THINKING_TYPE, json!({"/thinking": {"type": "disabled"}})),
        (BINDING_BETA, json!({"/thinking": drop_block})),
        (BOUND, json!({"/system": "T"})),
        (BOUND, json!({"/tools/0/description": "New"})),
        (BOUND, json!({"/messages/0/content": "Hello"})),
        (BOUND, blocks(3, &[1, 3])),
        (MODIFIED, blocks(5, &[0, 2, 1, 3])),
        (ENDS_IN_THINKING, blocks(5, &[0])),
        (SIGNATURE, json!({"/messages/1/content/0/thinking": "Other"})),
        (RESULTS, json!({"/messages/6/content": "Well?"})),
        (TOOL_USE, json!({"/messages/5/content/3/id": "a"})),
    ]);
}

#[rustfmt::skip]
fn gemini_api(fired: &mut Vec<&'static Rule>) {
    let declaration = json!({"name": "t", "parametersJsonSchema": object(json!({}))});
    let body = json!({"tools": [{"functionDeclarations": [declaration]}], "contents": [
        {"role": "user", "parts": [{"text": "Hi"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "t", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "t", "response": {}}}]},
    ]});
    let mut trial = Trial::new(Api::Gemini, "gemini-2.5-flash-lite", body, fired);
    let thinking = |config| json!({"/generationConfig": {"thinkingConfig": config}});
    trial.refuses([
        (THINKING_LEVEL, thinking(json!({"thinkingLevel": "LOW"}))),
        (BUDGET_RANGE, thinking(json!({"thinkingBudget": 32768}))),
        (JSON_WITH_TOOLS, json!({"/generationConfig": {"responseMimeType": "application/json"}})),
        (RESPONSE_PARTS, json!({"/contents/2/parts/0/functionResponse/parts": []})),
    ]);
    let own = trial.on("gemini-3.1-pro-preview").sign(&[Step::Think("Hm.".into()), Step::call("a", "t", "{}")]).remove(0);
    trial.body["contents"][1]["parts"][0]["thoughtSignature"] = json!(own);
    trial.accepts(json!({"/contents/1/parts/0/thoughtSignature": "skip_thought_signature_validator"}));
    trial.refuses([
        (KEY_INVALID, json!({"x-goog-api-key": "other"})),
        (UNKNOWN_NAME, json!({"/stream": true})),
        (UNKNOWN_NAME, json!({"/tools/0/functionDeclarations/0": {"name": "t", "parameters": object(json!({}))}})),
        (NO_CONTENTS, json!({"/contents": []})),
        (NO_PARTS, json!({"/contents/0/parts": []})),
        (EMPTY_TEXT, json!({"/contents/0/parts/0/text": ""})),
        (ROLE, json!({"/contents/1/role": "assistant"})),
        (ENDS_WITH_MODEL, json!({"/contents/2": null})),
        (CALL_TURN, json!({"/contents/0": null})),
        (RESPONSE_TURN, json!({"/contents/1/parts/0": {"text": "So"}})),
        (RESPONSE_COUNT, json!({"/contents/1/parts/-": {"functionCall": {"name": "t"}}})),
        (RESPONSE_NAME, json!({"/contents/2/parts/0/functionResponse/name": "u"})),
        (NOT_A_STRUCT, json!({"/contents/2/parts/0/functionResponse/response": "ok"})),
        (MISSING_SIGNATURE, json!({"/contents/1/parts/0/thoughtSignature": null})),
        (CORRUPTED_SIGNATURE, json!({"/contents/1/parts/0/thoughtSignature": "c2ln"})),
        (MIME_TYPE, json!({"/contents/0/parts/0": {"inlineData": {"mimeType": "image/gif", "data": STANDARD.encode("GIF89a")}}})),
        (DECLARATION_COUNT, json!({"/tools/0/functionDeclarations": vec![&declaration; 513]})),
        (DECLARATION_NAME, json!({"/tools/0/functionDeclarations/0/name": "1st"})),
        (DECLARATION_SCHEMA, json!({"/tools/0/functionDeclarations/0/parametersJsonSchema/required": ["missing"]})),
        (THINKING_LEVEL, thinking(json!({"thinkingLevel": "MINIMAL"}))),
        (LEVEL_AND_BUDGET, thinking(json!({"thinkingLevel": "LOW", "thinkingBudget": 1024}))),
        (SCHEMA_WITHOUT_JSON, json!({"/generationConfig": {"responseJsonSchema": {}}})),
    ]);
    trial.query = "";
    trial.fired.extend(trial.broken_with(&json!({})));
}

#[test]
fn each_rule_refuses_a_request_that_breaks_it() {
    let mut fired = Vec::new();
    for table in [chat_completions, responses_api, messages_api, gemini_api] {
        table(&mut fired);
    }
    for rule in [openai::ALL, chat::ALL, responses::ALL, messages::ALL, gemini::ALL].concat() {
        assert!(fired.contains(&rule), "no request breaks {}", rule.name);
    }
}

#[test]
fn a_refusal_has_the_shape_that_its_vendor_gives_it() {
    let body = |rule: &Rule, model| rule.body(Model::named(model));
    let error = json!({"type": "invalid_request_error", "param": "reasoning_effort", "code": null});
    assert_includes(&body(TOOLS_WHILE_REASONING, "gpt-5.6")["error"], &error);
    let error = json!({"type": "error", "error": {"type": "authentication_error"}});
    assert_includes(&body(API_KEY, "claude-sonnet-5-6"), &error);
    let error = json!({"code": 400, "status": "INVALID_ARGUMENT"});
    assert_includes(&body(MISSING_SIGNATURE, "gemini-3.5-flash")["error"], &error);
    let detail = &body(MISTRAL_EXTRA, "mistral-large-latest")["message"]["detail"];
    assert_eq!(detail[0]["type"], "extra_forbidden");
}
