//! A model's reasoning. Chat completions has no field for it, so each server has its own, and gets
//! it back in the form that it sent.

use serde_json::{Map, Value, json};

const CONTENT: &str = "reasoning_content";
/// Our own key, under which an answer keeps the thinking that came as parts of its content.
const PARTS: &str = "reasoning_in_content";

#[derive(Default)]
pub(super) struct Reasoning {
    /// From DeepSeek and llama-server.
    content: String,
    /// From Ollama and Groq, as `reasoning`.
    plain: String,
    /// From OpenRouter.
    details: Vec<Value>,
    /// From Mistral.
    parts: String,
}

impl Reasoning {
    /// Returns the text to show. Some servers send the same text in both fields.
    pub(super) fn add_text(
        &mut self,
        content: Option<String>,
        plain: Option<String>,
    ) -> Option<String> {
        let (so_far, text) = match content.filter(|text| !text.is_empty()) {
            Some(text) => (&mut self.content, text),
            None => (&mut self.plain, plain.filter(|text| !text.is_empty())?),
        };
        so_far.push_str(&text);
        Some(text)
    }

    pub(super) fn add_part(&mut self, text: &str) {
        self.parts += text;
    }

    /// OpenRouter streams a block's text in pieces, and wants the whole block back.
    pub(super) fn add_detail(&mut self, detail: Value) {
        let continued = self.details.last_mut().filter(|last| {
            ["type", "index"].iter().all(|key| last[key] == detail[key])
                && detail["type"] != "reasoning.encrypted"
        });
        match (continued, detail) {
            (Some(Value::Object(block)), Value::Object(piece)) => {
                for (key, value) in piece {
                    match (key.as_str(), block.get_mut(&key), value) {
                        ("text" | "summary", Some(Value::String(text)), Value::String(more)) => {
                            *text += &more
                        }
                        (_, _, value) if value.is_null() || value == "" => {}
                        (_, _, value) => drop(block.insert(key, value)),
                    }
                }
            }
            (_, detail) => self.details.push(detail),
        }
    }

    /// The fields to save with the answer.
    pub(super) fn into_fields(self) -> Map<String, Value> {
        let mut fields = Map::new();
        // Beside details, `reasoning` would only repeat their text.
        if !self.details.is_empty() {
            fields.insert("reasoning_details".into(), self.details.into());
        } else if !self.plain.is_empty() {
            fields.insert("reasoning".into(), self.plain.into());
        }
        for (key, text) in [(CONTENT, self.content), (PARTS, self.parts)] {
            if !text.is_empty() {
                fields.insert(key.into(), text.into());
            }
        }
        fields
    }
}

/// Gives a request's messages their reasoning as the server wants it. They hold only this model's own.
pub(super) fn shape_for_return(messages: &mut [Value]) {
    // DeepSeek wants the field on every answer, and a server that has sent it also accepts it empty.
    let has_shown_content = messages.iter().any(|message| message.get(CONTENT).is_some());
    let answers = messages.iter_mut().filter(|message| message["role"] == "assistant");
    for answer in answers.filter_map(Value::as_object_mut) {
        if has_shown_content {
            answer.entry(CONTENT).or_insert(json!(""));
        }
        if let Some(text) = answer.shift_remove(PARTS) {
            let text_part = |text: Value| json!({"type": "text", "text": text});
            let thinking =
                json!({"type": "thinking", "thinking": [text_part(text)], "closed": true});
            let content = answer.entry("content").or_insert(Value::Null);
            let said = Some(content.take()).filter(Value::is_string).map(text_part);
            *content = std::iter::once(thinking).chain(said).collect();
        }
    }
}
