//! Signed thinking blocks: their place in a reply, and whether they may still be sent back.
//!
//! Newer models refuse a block if anything before it has changed: the tools, the system prompt, an
//! earlier message, or an earlier block's thinking. So a reply is saved with a digest of all that,
//! and its thinking is sent only while the digest is the same.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// What is saved with an answer, beside its text and calls. Older threads have only the blocks.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Thinking {
    #[serde(rename = "thinking_blocks")]
    pub(super) blocks: Vec<Value>,
    #[serde(rename = "block_order")]
    pub(super) order: Vec<Slot>,
    /// The digest of all that came before the last thinking block.
    #[serde(rename = "thinking_bound_to", skip_serializing_if = "Option::is_none")]
    pub(super) bound_to: Option<String>,
}

/// One block of a reply.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Slot {
    Thinking,
    /// This many bytes of the answer's text.
    Text(usize),
    Call,
}

impl Thinking {
    pub(super) fn from_fields(fields: Map<String, Value>) -> Self {
        serde_json::from_value(fields.into()).unwrap_or_default()
    }

    pub(super) fn into_fields(self) -> Map<String, Value> {
        match serde_json::to_value(&self) {
            Ok(Value::Object(fields)) if !self.blocks.is_empty() => fields,
            _ => Map::new(),
        }
    }

    /// The reply's blocks in the order that they came in. What that order has no place for follows it.
    pub(super) fn arrange(&self, mut text: &str, calls: Vec<Value>) -> Vec<Value> {
        let (mut thinking, mut calls) = (self.blocks.iter().cloned(), calls.into_iter());
        let mut blocks = Vec::new();
        for slot in &self.order {
            blocks.extend(match slot {
                Slot::Thinking => thinking.next(),
                Slot::Call => calls.next(),
                Slot::Text(bytes) => {
                    let (piece, rest) = text.split_at(text.floor_char_boundary(*bytes));
                    text = rest;
                    super::text_block(piece)
                }
            });
        }
        blocks.extend(thinking.chain(super::text_block(text)).chain(calls));
        // The API refuses a message that ends in thinking, as one that was cut off can.
        while blocks.pop_if(|last| is_thinking(last)).is_some() {}
        blocks
    }
}

pub(super) fn is_thinking(block: &Value) -> bool {
    matches!(block["type"].as_str(), Some("thinking" | "redacted_thinking"))
}

/// Servers such as llama-server sign nothing, and so cannot check what came before a block.
pub(super) fn is_signed(block: &Value) -> bool {
    let has = |key| block[key].as_str().is_some_and(|it| !it.is_empty());
    is_thinking(block) && (has("signature") || has("data"))
}

/// For an answer that has no thinking, on a server that demands some in each.
pub(super) fn empty_block() -> Value {
    json!({"type": "thinking", "thinking": "", "signature": ""})
}

/// A running digest of a request's tools, system prompt and messages, as compact JSON.
#[derive(Clone, Default)]
pub(super) struct Prefix(Sha256);

impl Prefix {
    /// Of a whole request as it was sent. `None` if `extra` settings have given it another shape.
    pub(super) fn of_sent(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Sent<'a> {
            #[serde(borrow)]
            tools: Option<&'a RawValue>,
            system: Option<&'a RawValue>,
            messages: Vec<&'a RawValue>,
        }
        let Sent { tools, system, messages } = serde_json::from_slice(body).ok()?;
        let mut prefix = Self::default();
        for part in [tools, system].into_iter().chain(messages.into_iter().map(Some)) {
            prefix.0.update(part.map_or("null", RawValue::get));
        }
        Some(prefix)
    }

    pub(super) fn add(&mut self, part: &Value) {
        serde_json::to_writer(&mut self.0, part).expect("hashing JSON cannot fail");
    }

    /// What the thinking in `reply` is bound to, if that reply comes next.
    pub(super) fn digest_for(&self, reply: &[Value]) -> String {
        let mut prefix = self.clone();
        let last = reply.iter().rposition(is_thinking).unwrap_or(0);
        reply[..last].iter().for_each(|block| prefix.add(block));
        hex::encode(&prefix.0.finalize()[..16])
    }
}
