//! A chat completion, or its chunks.

use std::io::Write;

use jangate_protocol::event::Usage;
use serde::Serialize;
use serde_json::{Value, json};

use super::Options;
use crate::json::{self, with};
use crate::openai::pieces::{Call, End, Piece};
use crate::openai::{ApiError, Writer, ids};

const DONE: &[u8] = b"data: [DONE]\n\n";

pub struct Completion {
    /// The members that the completion and each of its chunks begin with.
    head: Value,
    /// A chunk up to its `choices`. `None` unless it is streamed.
    chunk_start: Option<String>,
    options: Options,
    /// Kept only if it is not streamed.
    text: String,
    reasoning: String,
    calls: Vec<Value>,
    has_text: bool,
    /// The next text is a later step's, and so begins a paragraph.
    needs_break: bool,
    finish_reason: &'static str,
    usage: Usage,
}

impl Completion {
    /// `created` is in seconds since the Unix epoch.
    pub fn new(
        run_id: &str,
        model: &str,
        created: u64,
        is_streamed: bool,
        options: Options,
    ) -> Self {
        let object = if is_streamed { "chat.completion.chunk" } else { "chat.completion" };
        let id = ids::of_run("chatcmpl-", run_id);
        let head = json!({"id": id, "object": object, "created": created, "model": model});
        let start = || format!(r#"data: {},"choices":"#, head.to_string().trim_end_matches('}'));
        let (text, reasoning, calls, usage, has_text, needs_break) = Default::default();
        let (chunk_start, finish_reason) = (is_streamed.then(start), "stop");
        Self {
            head,
            chunk_start,
            options,
            text,
            reasoning,
            calls,
            has_text,
            needs_break,
            finish_reason,
            usage,
        }
    }

    /// Written by hand, since there is one for each token. `member` is a key of the delta, and its value.
    fn chunk(&self, member: (&str, &impl Serialize), events: &mut Vec<u8>) {
        let Some(start) = &self.chunk_start else { return };
        for text in [start, r#"[{"index":0,"finish_reason":null,"delta":{""#, member.0, r#"":"#] {
            events.extend_from_slice(text.as_bytes());
        }
        json::write(events, member.1);
        events.extend_from_slice(b"}}]}\n\n");
    }

    fn show(&mut self, text: &str, events: &mut Vec<u8>) {
        if self.chunk_start.is_none() {
            self.text += text;
        } else if !text.is_empty() {
            self.chunk(("content", &text), events);
        }
    }

    fn finish(&mut self, end: End, events: &mut Vec<u8>) {
        let held = self.options.stops.take_held();
        self.show(&held, events);
        self.finish_reason = match end {
            End::Failed(why) | End::Cancelled(why) => {
                return self.cut_off(&ApiError::of_failure(&why, false), events);
            }
            _ if self.options.stops.is_reached => "stop",
            End::Cut => "length",
            End::Filtered => "content_filter",
            End::Whole if self.calls.is_empty() => "stop",
            End::Whole => "tool_calls",
        };
        let Some(start) = &self.chunk_start else { return };
        let choices = json!([{"index": 0, "finish_reason": self.finish_reason, "delta": {}}]);
        let _ = write!(events, "{start}{choices}}}\n\n");
        if self.options.includes_usage {
            let _ = write!(events, "{start}[],\"usage\":{}}}\n\n", usage(&self.usage));
        }
        events.extend_from_slice(DONE);
    }
}

impl Writer for Completion {
    fn begin(&mut self, events: &mut Vec<u8>) {
        self.chunk(("role", &"assistant"), events);
    }

    fn write(&mut self, _: u64, piece: Piece, events: &mut Vec<u8>) {
        match piece {
            Piece::Opened(_) => {}
            // Nothing restarts, since the run is not stored.
            Piece::Step | Piece::Restart => self.needs_break = self.has_text,
            Piece::Text(mut text) => {
                if std::mem::take(&mut self.needs_break) {
                    text.insert_str(0, "\n\n");
                }
                self.has_text = true;
                let text = self.options.stops.pass(text);
                self.show(&text, events);
            }
            Piece::Reasoning(text) if self.chunk_start.is_none() => self.reasoning += &text,
            Piece::Reasoning(text) => self.chunk(("reasoning_content", &text), events),
            Piece::Call(_) if self.options.stops.is_reached => {}
            Piece::Call(Call { id, name, arguments }) => {
                let call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
                self.chunk(("tool_calls", &[with(&call, "index", self.calls.len())]), events);
                self.calls.push(call);
            }
            Piece::End(end, usage) => {
                self.usage = usage;
                self.finish(end, events);
            }
        }
    }

    fn cut_off(&mut self, error: &ApiError, events: &mut Vec<u8>) {
        let _ = write!(events, "data: {}\n\n", error.body());
        events.extend_from_slice(DONE);
    }

    fn whole(&self) -> Vec<u8> {
        #[derive(Serialize)]
        struct Message<'a> {
            role: &'a str,
            content: Option<&'a str>,
            refusal: (),
            #[serde(skip_serializing_if = "str::is_empty")]
            reasoning_content: &'a str,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            tool_calls: &'a [Value],
        }
        let message = Message {
            role: "assistant",
            content: Some(&*self.text).filter(|it| !it.is_empty() || self.calls.is_empty()),
            refusal: (),
            reasoning_content: &self.reasoning,
            tool_calls: &self.calls,
        };
        let choice = json!({"index": 0, "finish_reason": self.finish_reason, "logprobs": null});
        let completion = with(&self.head, "choices", [with(choice, "message", message)]);
        let mut body = Vec::new();
        json::write(&mut body, &with(completion, "usage", usage(&self.usage)));
        body
    }

    fn bytes(&self) -> usize {
        self.text.len() + self.reasoning.len()
    }
}

fn usage(usage: &Usage) -> Value {
    let count = Option::<u64>::unwrap_or_default;
    let (input, output) = (count(usage.prompt_tokens), count(usage.completion_tokens));
    json!({
        "prompt_tokens": input,
        "completion_tokens": output,
        "total_tokens": input.saturating_add(output),
        "prompt_tokens_details": {"cached_tokens": count(usage.cached_tokens)},
        "completion_tokens_details": {"reasoning_tokens": count(usage.reasoning_tokens)},
    })
}
