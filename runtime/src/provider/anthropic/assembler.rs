//! Builds a reply from the Messages API's events. No I/O.

use std::collections::VecDeque;

use bytes::Bytes;
use jangate_protocol::event::{Event, FunctionCall, ToolCall, Usage};
use serde_json::{Map, Value};

use super::thinking::{Prefix, Slot, Thinking, is_signed};
use crate::agent::Stop;
use crate::provider::Reply;
use crate::provider::api::{Assemble, MAX_TOOL_CALLS, new_call_id};
use crate::provider::error::StreamError;

#[derive(Default)]
pub(super) struct Assembler {
    deltas: VecDeque<Event>,
    /// Each with its block's index, and the input that the block started with.
    calls: Vec<(Value, Value, ToolCall)>,
    /// Each thinking block, after its index.
    thinking: Vec<(Value, Value)>,
    order: Vec<Slot>,
    text: String,
    /// The body of the request, to which the reply's thinking is bound.
    request: Bytes,
    /// Counts are cumulative, and each event repeats only some.
    usage: Map<String, Value>,
    stop_reason: Option<String>,
    done: bool,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Assembler {
    fn start_block(&mut self, index: Value, mut block: Value) {
        match block["type"].as_str() {
            Some("tool_use") => {
                let id = block["id"].as_str().map_or_else(new_call_id, String::from);
                let function =
                    FunctionCall { name: text(&block["name"]), arguments: String::new() };
                self.deltas.push_back(Event::ToolCallStarted {
                    id: id.clone(),
                    name: function.name.clone(),
                });
                self.order.push(Slot::Call);
                self.calls.push((
                    index,
                    block["input"].take(),
                    ToolCall { id, function, ..ToolCall::default() },
                ));
            }
            Some("thinking" | "redacted_thinking") => {
                self.order.push(Slot::Thinking);
                self.thinking.push((index, block));
            }
            _ => {
                // Beyond this many blocks, text joins the text before it.
                if self.order.len() < MAX_TOOL_CALLS {
                    self.order.push(Slot::Text(0));
                }
                self.add_to_block(&index, &block);
            }
        }
    }

    fn add_to_block(&mut self, index: &Value, delta: &Value) {
        let piece = |key: &str| Some(text(&delta[key])).filter(|piece| !piece.is_empty());
        if let Some(text) = piece("text") {
            match self.order.last_mut() {
                Some(Slot::Text(bytes)) => *bytes += text.len(),
                _ => self.order.push(Slot::Text(text.len())),
            }
            self.text += &text;
            return self.deltas.push_back(Event::Token { text });
        }
        self.deltas.extend(piece("thinking").map(|text| Event::Reasoning { text }));
        if let Some((_, block)) = self.thinking.iter_mut().rfind(|(its, _)| its == index) {
            for key in ["thinking", "signature"] {
                match (block.get_mut(key), piece(key)) {
                    (Some(Value::String(so_far)), Some(more)) => *so_far += &more,
                    (_, Some(first)) => block[key] = first.into(),
                    (_, None) => {}
                }
            }
        }
        if let (Some(delta), Some((.., call))) =
            (piece("partial_json"), self.calls.iter_mut().rfind(|it| it.0 == *index))
        {
            call.function.arguments += &delta;
            self.deltas.push_back(Event::ToolCallArgsDelta { id: call.id.clone(), delta });
        }
    }

    /// This API leaves cached tokens out of `input_tokens`, but our `prompt_tokens` includes them.
    fn usage(&self) -> Option<Usage> {
        let count = |key| self.usage.get(key).and_then(Value::as_u64);
        let (cached_tokens, cache_write_tokens) =
            (count("cache_read_input_tokens"), count("cache_creation_input_tokens"));
        let sum =
            |counts: &[Option<u64>]| counts.iter().flatten().copied().reduce(u64::saturating_add);
        let prompt_tokens = sum(&[count("input_tokens"), cached_tokens, cache_write_tokens]);
        let completion_tokens = count("output_tokens");
        let total_tokens = sum(&[prompt_tokens, completion_tokens]);
        total_tokens.map(|_| Usage {
            prompt_tokens,
            completion_tokens,
            total_tokens,
            cached_tokens,
            cache_write_tokens,
            reasoning_tokens: count("thinking_tokens"),
            ..Usage::default()
        })
    }
}

impl Assemble for Assembler {
    fn note_request(&mut self, body: &Bytes) {
        self.request = body.clone();
    }

    fn accept(&mut self, data: &[u8]) -> Result<(), StreamError> {
        let event: Map<String, Value> = serde_json::from_slice(data)?;
        let mut event = Value::Object(event);
        if !event["error"].is_null() {
            return Err(StreamError::reported(data));
        }
        let counts = [&event["usage"], &event["message"]["usage"]]
            .into_iter()
            .flat_map(|usage| [usage, &usage["output_tokens_details"]])
            .filter_map(Value::as_object)
            .flatten();
        self.usage.extend(
            counts
                .filter(|(_, count)| count.is_u64())
                .map(|(key, count)| (key.clone(), count.clone())),
        );
        match event["type"].as_str() {
            Some("content_block_start")
                if self.calls.len() + self.thinking.len() >= MAX_TOOL_CALLS =>
            {
                return Err(StreamError::TooManyCalls);
            }
            Some("content_block_start") => {
                self.start_block(event["index"].take(), event["content_block"].take())
            }
            Some("content_block_delta") => self.add_to_block(&event["index"], &event["delta"]),
            Some("message_delta") => {
                self.stop_reason = event["delta"]["stop_reason"]
                    .as_str()
                    .map(String::from)
                    .or(self.stop_reason.take())
            }
            Some("message_stop") => self.done = true,
            _ => {}
        }
        Ok(())
    }

    fn next_delta(&mut self) -> Option<Event> {
        self.deltas.pop_front()
    }

    fn is_done(&self) -> bool {
        self.done
    }

    fn finish(self: Box<Self>) -> Result<Reply, StreamError> {
        let given = self.stop_reason.as_deref().filter(|_| self.done);
        let stop_reason = match given.ok_or(StreamError::CutShort)? {
            "tool_use" => "tool_calls",
            "max_tokens" => "length",
            "end_turn" | "stop_sequence" if self.calls.is_empty() => "stop",
            other if Stop::of(other) != Stop::Whole || self.calls.is_empty() => other,
            // Only `tool_use` asks for calls to be run.
            _ => "incomplete",
        };
        let (stop_reason, usage) = (stop_reason.to_owned(), self.usage());
        let whole = |(_, input, mut call): (Value, Value, ToolCall)| {
            if call.function.arguments.is_empty() && input.is_object() {
                call.function.arguments = input.to_string();
            }
            call
        };
        let tool_calls: Vec<ToolCall> = self.calls.into_iter().map(whole).collect();
        let blocks = self.thinking.into_iter().map(|(_, block)| block).collect();
        let mut thinking = Thinking { blocks, order: self.order, bound_to: None };
        if thinking.blocks.iter().any(is_signed) {
            let reply =
                thinking.arrange(&self.text, tool_calls.iter().map(super::tool_use).collect());
            thinking.bound_to = Prefix::of_sent(&self.request).map(|it| it.digest_for(&reply));
        }
        Ok(Reply {
            tool_calls,
            stop_reason,
            usage,
            extra: thinking.into_fields(),
            ..Reply::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assemble(events: &[Value]) -> Result<Reply, StreamError> {
        let mut assembler = Box::new(Assembler::default());
        events.iter().try_for_each(|event| assembler.accept(event.to_string().as_bytes()))?;
        assembler.finish()
    }

    #[test]
    fn a_reply_has_its_calls_and_counts_cached_tokens_but_only_once_it_is_whole() {
        let usage = json!({"input_tokens": 2, "cache_read_input_tokens": 30});
        let block = json!({"type": "tool_use", "id": "a", "name": "f", "input": {}});
        let events = [
            json!({"type": "message_start", "message": {"usage": usage}}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": {"partial_json": "{\"n\""}}),
            json!({"type": "content_block_delta", "index": 0, "delta": {"partial_json": ":1}"}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 5}}),
            json!({"type": "message_stop"}),
        ];
        let reply = assemble(&events).unwrap();
        assert_eq!(reply.stop_reason, "tool_calls");
        assert_eq!(reply.tool_calls[0].function.arguments, "{\"n\":1}");
        let usage = reply.usage.unwrap();
        assert_eq!((usage.prompt_tokens, usage.total_tokens), (Some(32), Some(37)));
        for count in 0..events.len() {
            assert!(matches!(assemble(&events[..count]), Err(StreamError::CutShort)));
        }
    }

    #[test]
    fn an_error_event_gives_the_providers_message() {
        let outcome = assemble(&[json!({"type": "error", "error": {"message": "Overloaded"}})]);
        assert_eq!(outcome.unwrap_err().to_string(), "Overloaded");
    }
}
