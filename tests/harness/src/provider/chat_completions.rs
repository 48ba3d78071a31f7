//! Replies in OpenAI's chat completions API.

use super::{Encoder, Usage};
use crate::{Value, json};

pub(super) struct ChatCompletions {
    request: u64,
    model: Value,
    calls: usize,
}

impl ChatCompletions {
    pub(super) fn new(request: u64, model: Value) -> Self {
        Self { request, model, calls: 0 }
    }

    pub(super) fn delta(&self, delta: Value) -> String {
        self.event(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}))
    }

    fn event(&self, mut chunk: Value) -> String {
        // A benchmark does not parse the request, and should not pay to write these either.
        if !self.model.is_null() {
            chunk["id"] = json!(format!("chatcmpl-{}", self.request));
            chunk["object"] = json!("chat.completion.chunk");
            chunk["created"] = json!(1);
            chunk["model"] = self.model.clone();
        }
        format!("data: {chunk}\n\n")
    }
}

impl Encoder for ChatCompletions {
    fn text(&mut self, text: &str) -> Vec<String> {
        vec![self.delta(json!({"content": text}))]
    }

    fn reasoning(&mut self, text: &str, _: Option<&str>) -> Vec<String> {
        vec![self.delta(json!({"reasoning_content": text}))]
    }

    fn tool_call(&mut self, id: &str, name: &str, arguments: &str) -> Vec<String> {
        let index = self.calls;
        self.calls += 1;
        let start =
            json!({"index": index, "id": id, "type": "function", "function": {"name": name}});
        let rest = json!({"index": index, "function": {"arguments": arguments}});
        [start, rest].map(|call| self.delta(json!({"tool_calls": [call]}))).into()
    }

    fn finish(&mut self, reason: &str, usage: Option<Usage>) -> Vec<String> {
        let mut events = vec![
            self.event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})),
        ];
        if let Some(Usage { input, output }) = usage {
            let usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
            events.push(self.event(json!({"choices": [], "usage": usage})));
        }
        events.push("data: [DONE]\n\n".into());
        events
    }
}
