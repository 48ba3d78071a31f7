//! Each API's replies, with a count of tokens that the test chooses, and what that should cost.

use std::ops::Add;

use crate::support::*;

pub const PRICE: &str = "{ input = 2, cached_input = 0.5, cache_write = 2.5, output = 10 }";
/// It costs one cent.
pub const CENT: Count = Count { input: 2000, cached: 2000, written: 0, output: 500 };

/// No token is in two of these. Only Anthropic's API reports what was `written` to its cache.
#[derive(Debug, Clone, Copy, Default)]
pub struct Count {
    pub input: u64,
    pub cached: u64,
    pub written: u64,
    pub output: u64,
}

/// Tokens as the gateway shows them, and billionths of a dollar.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Charge {
    pub input: u64,
    pub cached: u64,
    pub output: u64,
    pub cost: u64,
}

impl Add for Charge {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input + other.input,
            cached: self.cached + other.cached,
            output: self.output + other.output,
            cost: self.cost + other.cost,
        }
    }
}

impl Charge {
    pub fn times(self, requests: u64) -> Self {
        (0..requests).fold(Self::default(), |sum, _| sum + self)
    }
}

impl Count {
    /// At [`PRICE`].
    pub fn charge(self) -> Charge {
        let Self { input, cached, written, output } = self;
        let cost = input * 2000 + cached * 500 + written * 2500 + output * 10_000;
        Charge { input: input + written, cached, output, cost }
    }

    /// A third of the output is reasoning, which Google counts apart and OpenAI within.
    pub fn usage(self, api: Api) -> Value {
        let Self { input, cached, written, output } = self;
        let (prompt, thought, total) = (input + cached, output / 3, input + cached + output);
        match api {
            Api::ChatCompletions => json!({
                "prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": cached}, "total_tokens": total,
                "completion_tokens": output, "completion_tokens_details": {"reasoning_tokens": thought},
            }),
            Api::Responses => json!({
                "input_tokens": prompt, "input_tokens_details": {"cached_tokens": cached}, "total_tokens": total,
                "output_tokens": output, "output_tokens_details": {"reasoning_tokens": thought},
            }),
            Api::Messages => json!({
                "input_tokens": input, "cache_read_input_tokens": cached,
                "cache_creation_input_tokens": written, "output_tokens": output,
            }),
            Api::Gemini => json!({
                "promptTokenCount": prompt, "cachedContentTokenCount": cached, "totalTokenCount": total,
                "candidatesTokenCount": output - thought, "thoughtsTokenCount": thought,
            }),
        }
    }
}

/// A reply that is not streamed.
pub fn whole(api: Api, text: &str, count: Option<Count>) -> Value {
    let mut reply = match api {
        Api::ChatCompletions => json!({
            "id": "c", "object": "chat.completion", "created": 1, "model": "m",
            "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}],
        }),
        Api::Responses => json!({
            "id": "r", "object": "response", "created_at": 1, "model": "m", "status": "completed", "error": null,
            "output": [{"type": "message", "id": "i", "role": "assistant", "content": [{"type": "output_text", "text": text}]}],
        }),
        Api::Messages => json!({
            "id": "a", "type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn",
            "content": [{"type": "text", "text": text}],
        }),
        Api::Gemini => json!({
            "candidates": [{"finishReason": "STOP", "content": {"role": "model", "parts": [{"text": text}]}}],
        }),
    };
    if let Some(count) = count {
        reply[if api == Api::Gemini { "usageMetadata" } else { "usage" }] = count.usage(api);
    }
    reply
}

pub fn event(api: Api, data: Value) -> String {
    match (api, data["type"].as_str()) {
        (Api::Gemini, _) => format!("data: {data}\r\n\r\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {data}\n\n"),
        (_, None) => format!("data: {data}\n\n"),
    }
}

/// The events before a stream's text.
pub fn opening(api: Api, count: Option<Count>) -> String {
    let data = match api {
        Api::ChatCompletions => {
            json!({"choices": [{"delta": {"role": "assistant"}}], "usage": null})
        }
        Api::Responses => {
            json!({"type": "response.created", "response": {"status": "in_progress", "error": null, "usage": null}})
        }
        Api::Messages => {
            let so_far = count.map(|count| Count { output: count.output.min(1), ..count });
            json!({"type": "message_start", "message": whole(api, "", so_far)})
        }
        Api::Gemini => return String::new(),
    };
    event(api, data)
}

pub fn delta(api: Api, text: &str) -> String {
    let data = match api {
        Api::ChatCompletions => json!({"choices": [{"delta": {"content": text}}], "usage": null}),
        Api::Responses => json!({"type": "response.output_text.delta", "delta": text}),
        Api::Messages => {
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}})
        }
        Api::Gemini => json!({"candidates": [{"content": {"parts": [{"text": text}]}}]}),
    };
    event(api, data)
}

/// An event that gives the count so far. Responses has none.
pub fn running_total(api: Api, count: Count) -> String {
    let data = match api {
        Api::ChatCompletions => json!({"choices": [], "usage": count.usage(api)}),
        Api::Responses => return String::new(),
        Api::Messages => {
            json!({"type": "message_delta", "delta": {}, "usage": {"output_tokens": count.output}})
        }
        Api::Gemini => json!({"usageMetadata": count.usage(api)}),
    };
    event(api, data)
}

/// The events after a stream's text.
pub fn closing(api: Api, count: Option<Count>) -> String {
    let total = count.map(|count| running_total(api, count)).unwrap_or_default();
    match api {
        Api::ChatCompletions => total + "data: [DONE]\n\n",
        Api::Responses => {
            event(api, json!({"type": "response.completed", "response": whole(api, "", count)}))
        }
        Api::Messages => total + &event(api, json!({"type": "message_stop"})),
        Api::Gemini => event(api, whole(api, "", count)),
    }
}

pub fn streamed(api: Api, text: &str, count: Option<Count>) -> String {
    opening(api, count) + &delta(api, text) + &closing(api, count)
}

/// Sends a whole body with status 200, in pieces of `size` bytes.
pub async fn send(mut call: Call, is_streamed: bool, body: &str, size: usize) {
    match is_streamed {
        true => call.begin_stream().await,
        false => call.begin(200, &["content-type: application/json"]).await,
    }
    for piece in body.as_bytes().chunks(size) {
        call.piece(piece).await;
    }
    call.end().await;
}

/// The body of a reply of either kind.
pub fn body_of(api: Api, is_streamed: bool, text: &str, count: Option<Count>) -> String {
    if is_streamed { streamed(api, text, count) } else { whole(api, text, count).to_string() }
}
