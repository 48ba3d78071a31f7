//! OpenAI's Responses API, for a caller that stores nothing there.

use std::collections::{HashMap, HashSet};

use super::rule::{Broken, rules};
use super::{Request, Signed, is_among, is_name, keys, list, openai, string};
use crate::support::*;

rules! {
    NOT_PERSISTED: 404, "", "input", "Item with id 'rs_1' not found. Items are not persisted when `store` is set to false. Try again with `store` set to true, or remove this item from your input.";
    ENCRYPTED_CONTENT: 400, "invalid_encrypted_content", "", "The encrypted content for item rs_1 could not be verified.";
    REASONING_ALONE: 400, "", "input", "Item 'rs_1' of type 'reasoning' was provided without its required following item.";
    REASONING_LEFT_OUT: 400, "", "input", "Item 'fc_1' was provided without its required 'reasoning' item: 'rs_1'.";
    ITEM_ID: 400, "invalid_value", "input[1].id", "Invalid 'input[1].id'. Expected an ID that begins with 'fc'.";
    DUPLICATE_ITEM: 400, "", "input", "Duplicate item found with id fc_1. Remove duplicate items from your input and try again.";
    CALL_WITHOUT_OUTPUT: 400, "", "input", "No tool output found for function call call_1.";
    OUTPUT_WITHOUT_CALL: 400, "", "input", "No tool call found for function call output with call_id call_1.";
    FUNCTION_CALL: 400, "invalid_value", "input[1].call_id", "Invalid 'input[1]': expected a unique call_id of at most 64 characters, a name that matches '^[a-zA-Z0-9_-]+$', and arguments.";
    PART_TYPE: 400, "invalid_value", "input[1].content[0]", "Invalid value: 'input_text'. Supported values are: 'output_text' and 'refusal'.";
    FEW_OUTPUT_TOKENS: 400, "integer_below_min_value", "max_output_tokens", "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16.";
    // OpenAI accepts these two, and then keeps the conversation or answers worse. The words are ours.
    STORED: 400, "", "store", "Without `store: false`, the conversation is kept.";
    PHASE_LOST: 400, "", "input", "A message came back without its `phase`.";
}

const PARAMETERS: &str = "model input instructions tools tool_choice parallel_tool_calls stream store \
    include temperature top_p max_output_tokens reasoning text service_tier prompt_cache_key metadata truncation";

pub(super) fn judge(request: &Request, signed: &HashMap<String, Signed>, broken: &mut Broken) {
    let body = request.body;
    openai::key(request, broken);
    broken.unless(keys(body).all(|it| is_among(it, PARAMETERS)), openai::UNKNOWN_PARAMETER);
    broken.unless(body["store"] == false, STORED);
    broken.when(body["max_output_tokens"].as_u64().is_some_and(|it| it < 16), FEW_OUTPUT_TOKENS);
    openai::settings(request, &body["reasoning"]["effort"], broken);
    openai::tools(&list(&body["tools"]).iter().collect::<Vec<_>>(), broken);
    if body["text"]["format"]["type"] == "json_schema" {
        openai::output_format(&body["text"]["format"], broken);
    }

    let items = list(&body["input"]);
    let (mut ids, mut calls, mut open) = (HashSet::new(), HashSet::new(), HashSet::new());
    for (position, item) in items.iter().enumerate() {
        let (kind, call_id) =
            (item["type"].as_str().unwrap_or("message"), string(&item["call_id"]));
        if let Some(id) = item["id"].as_str() {
            broken.unless(ids.insert(id), DUPLICATE_ITEM);
            let start = match kind {
                "reasoning" => "rs",
                "message" => "msg",
                _ => "fc",
            };
            broken.unless(id.starts_with(start), ITEM_ID);
            broken.when(kind != "reasoning" && lacks_its_reasoning(id, &ids), REASONING_LEFT_OUT);
        }
        match kind {
            "reasoning" => {
                let next = items.get(position + 1).unwrap_or(&Value::Null);
                let is_models = is_among(string(&next["type"]), "function_call reasoning");
                broken.unless(is_models || next["role"] == "assistant", REASONING_ALONE);
                match item["encrypted_content"].as_str() {
                    Some(content) => broken.unless(
                        signed.get(content).is_some_and(|it| it.model == request.model.name),
                        ENCRYPTED_CONTENT,
                    ),
                    None => broken.when(true, NOT_PERSISTED),
                }
            }
            "function_call" => {
                let is_whole =
                    is_name(string(&item["name"]), "_-") && item["arguments"].is_string();
                let has_id = (1..=64).contains(&call_id.len()) && calls.insert(call_id);
                broken.unless(is_whole && has_id, FUNCTION_CALL);
                open.insert(call_id);
            }
            "function_call_output" => {
                broken.unless(open.remove(call_id), OUTPUT_WITHOUT_CALL);
                parts(&item["output"], false, broken);
            }
            "message" => {
                let is_models = item["role"] == "assistant";
                let follows_reasoning = position > 0 && items[position - 1]["type"] == "reasoning";
                let is_replayed = is_models && (follows_reasoning || item["id"].is_string());
                broken.when(is_replayed && !item["phase"].is_string(), PHASE_LOST);
                parts(&item["content"], is_models, broken);
            }
            // Such as `item_reference`.
            _ => broken.when(true, NOT_PERSISTED),
        }
    }
    broken.unless(open.is_empty(), CALL_WITHOUT_OUTPUT);
}

/// An id such as `fc_7_2` names the third item of reply 7. Each strict reply starts with reasoning.
fn lacks_its_reasoning(id: &str, earlier: &HashSet<&str>) -> bool {
    let [_, reply, index] = id.split('_').collect::<Vec<_>>()[..] else { return false };
    index != "0" && !earlier.contains(&*format!("rs_{reply}_0"))
}

fn parts(content: &Value, is_models: bool, broken: &mut Broken) {
    for part in list(content) {
        match (string(&part["type"]), is_models) {
            ("output_text" | "refusal", true) | ("input_text", false) => {}
            ("input_image", false) => openai::image_url(&part["image_url"], broken),
            ("input_file", false) => openai::file(part, broken),
            _ => broken.when(true, PART_TYPE),
        }
    }
}
