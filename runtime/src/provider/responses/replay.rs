//! What is saved of a reply's output items, and how they go back to the model. No I/O.
//!
//! Text and calls are in the history, which may repair or join them. So of a message or a call, only
//! its place among the items is saved here.

use std::ops::Range;

use jangate_protocol::event::ToolCall;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The key under which an assistant message keeps its items.
const ITEMS: &str = "output_items";

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum SavedItem {
    Reasoning(Reasoning),
    Message {
        id: Option<String>,
        phase: Option<String>,
        /// Which bytes of the answer's text are this message's.
        text: Range<usize>,
    },
    /// The answer's next call.
    FunctionCall {
        id: Option<String>,
    },
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Reasoning {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) id: Option<String>,
    pub(super) summary: Vec<Value>,
    /// Servers of open models give the reasoning as text, and encrypt nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) content: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) encrypted_content: Option<String>,
}

impl SavedItem {
    fn is_reasoning(&self) -> bool {
        matches!(self, Self::Reasoning(_))
    }

    /// Given only an id, OpenAI looks for a stored item, and it has stored none.
    fn is_reasoning_without_content(&self) -> bool {
        matches!(self, Self::Reasoning(it) if it.encrypted_content.is_none() && it.content.is_empty())
    }

    fn has_phase(&self) -> bool {
        matches!(self, Self::Message { phase: Some(_), .. })
    }
}

/// The fields to save with an answer. There are none if its text and calls say everything.
pub(super) fn save(mut items: Vec<SavedItem>) -> Map<String, Value> {
    items.retain(|item| !matches!(item, SavedItem::Message { text, .. } if text.is_empty()));
    // OpenAI refuses reasoning that led to nothing, as in a reply that was cut short.
    while items.pop_if(|last| last.is_reasoning()).is_some() {}
    if items.iter().any(SavedItem::is_reasoning_without_content) {
        items.retain(|item| !item.is_reasoning());
    }
    let is_needed = items.iter().any(|item| item.is_reasoning() || item.has_phase());
    Map::from_iter(is_needed.then(|| (ITEMS.into(), json!(items))))
}

/// An answer as input items. Without saved items that fit it, it is a message and then its calls.
pub(super) fn items(text: &str, calls: &[ToolCall], mut extra: Map<String, Value>) -> Vec<Value> {
    let saved = extra.remove(ITEMS).and_then(|saved| serde_json::from_value(saved).ok());
    saved.and_then(|saved| as_written(text, calls, saved)).unwrap_or_else(|| {
        let said = (!text.is_empty()).then(|| message(None, None, text));
        said.into_iter().chain(calls.iter().map(|call| function_call(None, call))).collect()
    })
}

/// `None` if the text or the calls are no longer those that the items were saved with.
fn as_written(text: &str, calls: &[ToolCall], saved: Vec<SavedItem>) -> Option<Vec<Value>> {
    // Ids tie reasoning to what it led to, and OpenAI refuses either one without the other.
    let has_reasoning = saved.iter().any(SavedItem::is_reasoning);
    let if_needed = |id: Option<String>| id.filter(|_| has_reasoning);
    let (mut calls, mut text_end, mut items) = (calls.iter(), 0, Vec::new());
    for item in saved {
        items.push(match item {
            SavedItem::Reasoning(_) => json!(item),
            SavedItem::Message { id, phase, text: place } => {
                text_end = place.end;
                message(if_needed(id), phase, text.get(place)?)
            }
            SavedItem::FunctionCall { id } => function_call(if_needed(id), calls.next()?),
        });
    }
    (text_end == text.len() && calls.next().is_none()).then_some(items)
}

/// `type` is optional at OpenAI, but llama-server needs it.
fn message(id: Option<String>, phase: Option<String>, text: &str) -> Value {
    let mut item = match id {
        None => json!({"type": "message", "role": "assistant", "content": text}),
        Some(id) => {
            let part = json!({"type": "output_text", "text": text, "annotations": []});
            json!({"type": "message", "role": "assistant", "id": id, "status": "completed", "content": [part]})
        }
    };
    if let Some(phase) = phase {
        item["phase"] = phase.into();
    }
    item
}

fn function_call(id: Option<String>, call: &ToolCall) -> Value {
    let mut item = json!({
        "type": "function_call",
        "call_id": call.id,
        "name": call.function.name,
        "arguments": call.function.arguments,
    });
    if let Some(id) = id {
        item["id"] = id.into();
    }
    item
}
