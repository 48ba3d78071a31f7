//! Replies in OpenAI's chat completions API.

use super::{Encoder, Usage};
use crate::{Value, json};

#[derive(Default)]
pub(super) struct ChatCompletions {
    calls: usize,
}

pub(super) fn delta(delta: Value) -> String {
    event(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}))
}

fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

impl Encoder for ChatCompletions {
    fn text(&mut self, text: &str) -> Vec<String> {
        vec![delta(json!({"content": text}))]
    }

    fn reasoning(&mut self, text: &str) -> Vec<String> {
        vec![delta(json!({"reasoning_content": text}))]
    }

    fn tool_call(&mut self, id: &str, name: &str, arguments: &str) -> Vec<String> {
        let index = self.calls;
        self.calls += 1;
        let start =
            json!({"index": index, "id": id, "type": "function", "function": {"name": name}});
        let rest = json!({"index": index, "function": {"arguments": arguments}});
        [start, rest].map(|call| delta(json!({"tool_calls": [call]}))).into()
    }

    fn finish(&mut self, reason: &str, usage: Option<Usage>) -> Vec<String> {
        let mut events =
            vec![event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))];
        if let Some(Usage { input, output }) = usage {
            let usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
            events.push(event(json!({"choices": [], "usage": usage})));
        }
        events.push("data: [DONE]\n\n".into());
        events
    }
}
