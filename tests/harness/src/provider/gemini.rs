//! Replies in Google's Gemini API.

use super::{Encoder, Usage};
use crate::{Value, json};

#[derive(Default)]
pub(super) struct Gemini {
    /// The signature of the thoughts so far. The next call carries it, or else the last part.
    signature: Option<String>,
    has_malformed_call: bool,
}

fn chunk(part: Value) -> Value {
    json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]})
}

fn event(chunk: Value) -> Vec<String> {
    vec![format!("data: {chunk}\r\n\r\n")]
}

impl Gemini {
    fn signed(&mut self, mut part: Value) -> Value {
        if let Some(signature) = self.signature.take() {
            part["thoughtSignature"] = json!(signature);
        }
        part
    }
}

impl Encoder for Gemini {
    fn text(&mut self, text: &str) -> Vec<String> {
        event(chunk(json!({"text": text})))
    }

    /// The default signature is `signed` in base64.
    fn reasoning(&mut self, text: &str, signature: Option<&str>) -> Vec<String> {
        self.signature = Some(signature.unwrap_or("c2lnbmVk").into());
        event(chunk(json!({"text": text, "thought": true})))
    }

    /// An empty `id` is left out. Arguments that are no object cannot be sent, so they end the reply
    /// with `MALFORMED_FUNCTION_CALL`.
    fn tool_call(&mut self, id: &str, name: &str, arguments: &str) -> Vec<String> {
        let Ok(args @ Value::Object(_)) = serde_json::from_str(arguments) else {
            self.has_malformed_call = true;
            return Vec::new();
        };
        let mut call = json!({"name": name, "args": args});
        if !id.is_empty() {
            call["id"] = json!(id);
        }
        event(chunk(self.signed(json!({"functionCall": call}))))
    }

    fn finish(&mut self, reason: &str, usage: Option<Usage>) -> Vec<String> {
        let mut last = chunk(self.signed(json!({"text": ""})));
        last["candidates"][0]["finishReason"] = json!(match reason {
            _ if self.has_malformed_call => "MALFORMED_FUNCTION_CALL",
            "stop" | "tool_calls" => "STOP",
            "length" => "MAX_TOKENS",
            "content_filter" => "SAFETY",
            other => other,
        });
        if let Some(Usage { input, output }) = usage {
            last["usageMetadata"] = json!({"promptTokenCount": input, "candidatesTokenCount": output, "totalTokenCount": input + output});
        }
        event(last)
    }
}
