//! Replies in OpenAI's Responses API.

use super::{Encoder, Usage, named_event};
use crate::{Value, json};

/// An item's id is its kind, the request's number and its own index, such as `rs_1_0`.
pub(super) struct Responses {
    request: u64,
    model: Value,
    /// The items that have ended.
    output: Vec<Value>,
    /// The text of the message that is still open.
    message: Option<String>,
    events_sent: usize,
    unsent: Vec<String>,
}

fn output_text(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}

impl Responses {
    pub(super) fn new(request: u64, model: Value) -> Self {
        let (output, unsent) = (Vec::new(), Vec::new());
        let mut this = Self { request, model, output, message: None, events_sent: 0, unsent };
        this.emit("created", json!({"response": this.response("in_progress")}));
        this
    }

    fn response(&self, status: &str) -> Value {
        json!({
            "id": format!("resp_{}", self.request), "object": "response", "created_at": 1, "status": status,
            "model": self.model, "output": self.output, "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
        })
    }

    fn item_id(&self, kind: &str) -> String {
        format!("{kind}_{}_{}", self.request, self.output.len())
    }

    fn emit(&mut self, name: &str, mut data: Value) {
        data["type"] = json!(format!("response.{name}"));
        data["sequence_number"] = json!(self.events_sent);
        self.events_sent += 1;
        self.unsent.push(named_event(data));
    }

    /// An event about a part of the open item, whose id starts with `kind`.
    fn emit_within(&mut self, kind: &str, name: &str, mut data: Value) {
        data["item_id"] = json!(self.item_id(kind));
        data["output_index"] = json!(self.output.len());
        match kind {
            "msg" => data["content_index"] = json!(0),
            "rs" => data["summary_index"] = json!(0),
            _ => {}
        }
        self.emit(name, data);
    }

    fn add_item(&mut self, item: &Value) {
        self.emit("output_item.added", json!({"output_index": self.output.len(), "item": item}));
    }

    fn end_item(&mut self, item: Value) {
        self.emit("output_item.done", json!({"output_index": self.output.len(), "item": item}));
        self.output.push(item);
    }

    fn message_item(&self, status: &str, content: Value) -> Value {
        json!({"type": "message", "id": self.item_id("msg"), "role": "assistant", "status": status, "content": content})
    }

    fn end_message(&mut self, phase: &str, status: &str) {
        let Some(text) = self.message.take() else { return };
        self.emit_within("msg", "output_text.done", json!({"text": text, "logprobs": []}));
        self.emit_within("msg", "content_part.done", json!({"part": output_text(&text)}));
        let mut item = self.message_item(status, json!([output_text(&text)]));
        item["phase"] = json!(phase);
        self.end_item(item);
    }
}

impl Encoder for Responses {
    /// Its `phase` is `final_answer` if it ends the reply, and otherwise `commentary`.
    fn text(&mut self, text: &str) -> Vec<String> {
        if self.message.is_none() {
            self.add_item(&self.message_item("in_progress", json!([])));
            self.emit_within("msg", "content_part.added", json!({"part": output_text("")}));
        }
        self.message.get_or_insert_default().push_str(text);
        self.emit_within("msg", "output_text.delta", json!({"delta": text, "logprobs": []}));
        std::mem::take(&mut self.unsent)
    }

    /// Each call is a whole item. As at OpenAI, its `encrypted_content` is whole only at its end.
    fn reasoning(&mut self, text: &str, signature: Option<&str>) -> Vec<String> {
        self.end_message("commentary", "completed");
        let mut item = json!({"type": "reasoning", "id": self.item_id("rs"), "summary": [], "encrypted_content": "partial"});
        self.add_item(&item);
        let part = |text| json!({"type": "summary_text", "text": text});
        self.emit_within("rs", "reasoning_summary_part.added", json!({"part": part("")}));
        self.emit_within("rs", "reasoning_summary_text.delta", json!({"delta": text}));
        self.emit_within("rs", "reasoning_summary_text.done", json!({"text": text}));
        self.emit_within("rs", "reasoning_summary_part.done", json!({"part": part(text)}));
        item["summary"] = json!([part(text)]);
        item["encrypted_content"] = json!(signature.unwrap_or("encrypted"));
        self.end_item(item);
        std::mem::take(&mut self.unsent)
    }

    fn tool_call(&mut self, id: &str, name: &str, arguments: &str) -> Vec<String> {
        self.end_message("commentary", "completed");
        let mut item = json!({
            "type": "function_call", "id": self.item_id("fc"), "call_id": id, "name": name, "arguments": "", "status": "in_progress",
        });
        self.add_item(&item);
        self.emit_within("fc", "function_call_arguments.delta", json!({"delta": arguments}));
        self.emit_within("fc", "function_call_arguments.done", json!({"arguments": arguments}));
        item["arguments"] = json!(arguments);
        item["status"] = json!("completed");
        self.end_item(item);
        std::mem::take(&mut self.unsent)
    }

    fn finish(&mut self, reason: &str, usage: Option<Usage>) -> Vec<String> {
        let is_whole = matches!(reason, "stop" | "tool_calls");
        let status = if is_whole { "completed" } else { "incomplete" };
        self.end_message("final_answer", status);
        let status = if reason == "error" { "failed" } else { status };
        let mut response = self.response(status);
        match reason {
            _ if is_whole => {}
            "error" => response["error"] = json!({"code": "server_error", "message": "It failed."}),
            "length" => response["incomplete_details"] = json!({"reason": "max_output_tokens"}),
            other => response["incomplete_details"] = json!({"reason": other}),
        }
        if let Some(Usage { input, output }) = usage {
            response["usage"] = json!({
                "input_tokens": input, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": output, "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": input + output,
            });
        }
        self.emit(status, json!({"response": response}));
        std::mem::take(&mut self.unsent)
    }
}
