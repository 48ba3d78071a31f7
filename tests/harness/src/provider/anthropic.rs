//! Replies in Anthropic's messages API.

use super::{Encoder, Usage, named_event};
use crate::{Value, json};

pub(super) struct Messages {
    /// The message as `message_start` gives it.
    message: Value,
    /// How many content blocks have been started. The last of them is still open.
    blocks: usize,
    is_in_text: bool,
}

impl Messages {
    pub(super) fn new(request: u64, model: Value) -> Self {
        let message = json!({
            "id": format!("msg_{request}"), "type": "message", "role": "assistant", "model": model, "content": [],
            "usage": {"input_tokens": 0, "output_tokens": 0},
        });
        Self { message, blocks: 0, is_in_text: false }
    }

    /// Ends the open block. Before the first block, it starts the message instead.
    fn boundary(&self) -> String {
        named_event(match self.blocks.checked_sub(1) {
            Some(index) => json!({"type": "content_block_stop", "index": index}),
            None => json!({"type": "message_start", "message": self.message}),
        })
    }

    fn start_block(&mut self, block: Value) -> Vec<String> {
        self.is_in_text = block["type"] == "text";
        let start =
            json!({"type": "content_block_start", "index": self.blocks, "content_block": block});
        let events = vec![self.boundary(), named_event(start)];
        self.blocks += 1;
        events
    }

    fn delta(&self, delta: Value) -> String {
        named_event(
            json!({"type": "content_block_delta", "index": self.blocks - 1, "delta": delta}),
        )
    }
}

impl Encoder for Messages {
    fn text(&mut self, text: &str) -> Vec<String> {
        let mut events = match self.is_in_text {
            true => Vec::new(),
            false => self.start_block(json!({"type": "text", "text": ""})),
        };
        events.push(self.delta(json!({"type": "text_delta", "text": text})));
        events
    }

    /// Each call is a whole block, whose default signature is `signed`.
    fn reasoning(&mut self, text: &str, signature: Option<&str>) -> Vec<String> {
        let mut events =
            self.start_block(json!({"type": "thinking", "thinking": "", "signature": ""}));
        events.push(self.delta(json!({"type": "thinking_delta", "thinking": text})));
        events.push(
            self.delta(
                json!({"type": "signature_delta", "signature": signature.unwrap_or("signed")}),
            ),
        );
        events
    }

    fn tool_call(&mut self, id: &str, name: &str, arguments: &str) -> Vec<String> {
        let mut events =
            self.start_block(json!({"type": "tool_use", "id": id, "name": name, "input": {}}));
        events.push(self.delta(json!({"type": "input_json_delta", "partial_json": arguments})));
        events
    }

    fn finish(&mut self, reason: &str, usage: Option<Usage>) -> Vec<String> {
        let reason = match reason {
            "stop" => "end_turn",
            "tool_calls" => "tool_use",
            "length" => "max_tokens",
            "content_filter" => "refusal",
            other => other,
        };
        let mut last = json!({"type": "message_delta", "delta": {"stop_reason": reason}});
        if let Some(Usage { input, output }) = usage {
            last["usage"] = json!({"input_tokens": input, "output_tokens": output});
        }
        vec![self.boundary(), named_event(last), named_event(json!({"type": "message_stop"}))]
    }
}
