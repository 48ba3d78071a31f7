//! A prompt as Gemini's `contents`.

use std::collections::HashMap;

use jangate_protocol::content::{Content, PDF_TYPE, Part};
use jangate_protocol::event::{Message, ToolCall};
use jangate_protocol::json::tree;
use serde_json::{Value, json};

use super::{CALL_ID, PARTS, SIGNATURE};
use crate::history::Prompt;

/// Google documents this as the signature for a call that the model did not write.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";
const GIF_LEFT_OUT: &str = "(A GIF is left out here, because you cannot be shown that format.)";

/// Returns the system prompt, and the contents.
pub(super) fn of(mut prompt: Prompt, is_before_3: bool) -> (String, Value) {
    if is_before_3 {
        prompt.move_tool_images();
    }
    let (mut system, mut contents) = (String::new(), Vec::<(&str, Vec<Value>)>::new());
    // A result names its function, and repeats the API's own id if the call had one.
    let mut answers = HashMap::new();
    for message in prompt.messages {
        match message {
            Message::System { content } => system = content.text(),
            Message::User { content } => contents.push(("user", parts(content))),
            Message::Assistant { content, tool_calls, extra } => {
                answers.extend(tool_calls.iter().map(|call| (call.id.clone(), identity(call))));
                let text = content.map(|it| it.text()).unwrap_or_default();
                let mut calls: Vec<Value> = tool_calls.iter().map(function_call).collect();
                // Gemini 3 checks the first call of each step. Earlier turns get the same
                // treatment, so that the prompt's start does not change when a turn ends.
                if let Some(first) = calls.first_mut().filter(|it| it[SIGNATURE].is_null())
                    && !is_before_3
                {
                    first[SIGNATURE] = NO_SIGNATURE.into();
                }
                let order = extra.get(PARTS).and_then(Value::as_array);
                let said = order.and_then(|order| in_order(order, &text, &calls));
                let plain = || text_part(&text).into_iter().chain(calls).collect();
                contents.push(("model", said.unwrap_or_else(plain)));
            }
            Message::Tool { tool_call_id, content } => {
                let has_failed = prompt.failed_calls.contains(&tool_call_id);
                let call = answers.remove(&tool_call_id).unwrap_or_default();
                let result = function_response(call, content, has_failed);
                // A step's results have to share one content, with nothing else in it.
                match contents.last_mut() {
                    Some(("user", results)) => results.push(result),
                    _ => contents.push(("user", vec![result])),
                }
            }
        }
    }
    contents.retain(|(_, parts)| !parts.is_empty());
    let content = |(role, parts): (&str, Vec<Value>)| {
        Value::from_iter([("role", Value::from(role)), ("parts", parts.into())])
    };
    (system, contents.into_iter().map(content).collect())
}

/// An answer's parts as the model wrote them. `None` if the answer has changed since.
fn in_order(order: &[Value], text: &str, calls: &[Value]) -> Option<Vec<Value>> {
    let (mut parts, mut rest, mut calls) = (Vec::new(), text, calls.iter());
    for item in order {
        let is_thought = item["thought"] == true;
        match item {
            Value::Null => parts.push(calls.next()?.clone()),
            // A prompt leaves out blank text, but a signature on it still has to go back.
            Value::Object(_) if is_thought || text.is_empty() => parts.push(item.clone()),
            Value::Object(_) => {
                rest = rest.strip_prefix(item["text"].as_str()?)?;
                parts.push(item.clone());
            }
            _ if text.is_empty() => {}
            length => {
                let (run, after) = rest.split_at_checked(length.as_u64()?.try_into().ok()?)?;
                parts.extend(text_part(run));
                rest = after;
            }
        }
    }
    (rest.is_empty() && calls.next().is_none()).then_some(parts)
}

fn identity(call: &ToolCall) -> Value {
    let mut identity = json!({"name": call.function.name});
    if let Some(id) = call.extra.get(CALL_ID) {
        identity["id"] = id.clone();
    }
    identity
}

fn function_call(call: &ToolCall) -> Value {
    let mut part = json!({"functionCall": identity(call)});
    part["functionCall"]["args"] = tree(&call.function.arguments).unwrap_or(json!({}));
    if let Some(signature) = call.extra.get(SIGNATURE) {
        part[SIGNATURE] = signature.clone();
    }
    part
}

/// The result stays text even if it is JSON, in which the API would try to resolve any `$ref`.
fn function_response(mut call: Value, content: Content, has_failed: bool) -> Value {
    let (media, texts): (Vec<_>, Vec<_>) =
        parts(content).into_iter().partition(|part| part["text"].is_null());
    let texts: Vec<&str> = texts.iter().filter_map(|part| part["text"].as_str()).collect();
    let key = if has_failed { "error" } else { "output" };
    call["response"] = json!({key: texts.join("\n")});
    if !media.is_empty() {
        call["parts"] = media.into();
    }
    Value::from_iter([("functionResponse", call)])
}

fn parts(content: Content) -> Vec<Value> {
    let part = |part| match part {
        Part::Text { text } => text_part(&text),
        Part::ImageUrl { image_url } => match image_url.split().ok()? {
            ("image/gif", _) => text_part(GIF_LEFT_OUT),
            (mime_type, data) => Some(inline_data(mime_type, data)),
        },
        Part::Upload { upload } => text_part(&upload.note()),
        Part::File { file } => Some(inline_data(PDF_TYPE, file.base64().ok()?)),
    };
    match content {
        Content::Text(text) => text_part(&text).into_iter().collect(),
        Content::Parts(parts) => parts.into_iter().filter_map(part).collect(),
    }
}

/// The API refuses a part with empty text.
fn text_part(text: &str) -> Option<Value> {
    (!text.is_empty()).then(|| json!({"text": text}))
}

fn inline_data(mime_type: &str, data: &str) -> Value {
    json!({"inlineData": {"mimeType": mime_type, "data": data}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_order_is_used_only_while_it_fits_the_answer() {
        let (signed, call) = (json!({"text": "b", SIGNATURE: "s"}), json!({"functionCall": {}}));
        let (order, calls) = ([json!(2), Value::Null, signed.clone()], [call.clone()]);
        let whole = vec![json!({"text": "é"}), call.clone(), signed.clone()];
        assert_eq!(in_order(&order, "éb", &calls), Some(whole));
        assert_eq!(in_order(&order, "", &calls), Some(vec![call.clone(), signed]));
        for changed in ["éc", "ébb", "aéb", "a"] {
            assert_eq!(in_order(&order, changed, &calls), None, "{changed}");
        }
        assert_eq!(in_order(&order, "éb", &[]), None);
        assert_eq!(in_order(&order, "éb", &[call.clone(), call]), None);
    }
}
