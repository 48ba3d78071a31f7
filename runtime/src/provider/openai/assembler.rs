//! Builds a reply from chat-completions chunks. No I/O.

use std::collections::VecDeque;

use jangate_protocol::event::{Cost, Event, ToolCall, Usage};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::reasoning::Reasoning;
use crate::provider::Reply;
use crate::provider::api::{Assemble, MAX_TOOL_CALLS, new_call_id};
use crate::provider::error::StreamError;

// Every field is optional, because servers send `null` for any of them.
#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Value>,
    error: Option<Value>,
    /// Older vLLM marks an error this way, with its message at the top level.
    object: Option<String>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Delta {
    refusal: Option<String>,
    reasoning_details: Option<Vec<Value>>,
    /// Text, or from Mistral a list of parts.
    content: Option<Value>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<CallDelta>>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: Option<i64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
    #[serde(flatten)]
    extra: Map<String, Value>,
}

#[derive(Default, Deserialize)]
struct FunctionDelta {
    name: Option<String>,
    arguments: Option<Value>,
}

#[derive(Default)]
pub(super) struct Assembler {
    deltas: VecDeque<Event>,
    /// Each call with the index that it came under.
    calls: Vec<(Option<i64>, ToolCall)>,
    finish_reason: Option<String>,
    usage: Option<Usage>,
    done: bool,
    has_choice: bool,
    reasoning: Reasoning,
    has_refused: bool,
}

impl Assemble for Assembler {
    fn accept(&mut self, data: &[u8]) -> Result<(), StreamError> {
        if data.trim_ascii() == b"[DONE]" {
            self.done = true;
            return Ok(());
        }
        let chunk: Chunk = serde_json::from_slice(data)?;
        if chunk.error.is_some() || chunk.object.as_deref() == Some("error") {
            return Err(StreamError::reported(data));
        }
        self.usage = chunk.usage.as_ref().map(usage).or(self.usage);
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
        if choice.error.is_some()
            || matches!(choice.finish_reason.as_deref(), Some("error" | "abort"))
        {
            let reported = choice.error.map(|it| StreamError::reported(it.to_string().as_bytes()));
            return Err(reported.unwrap_or(StreamError::Aborted));
        }
        self.has_choice = true;
        self.finish_reason = non_empty(choice.finish_reason).or(self.finish_reason.take());
        let Some(delta) = choice.delta else { return Ok(()) };
        delta.reasoning_details.into_iter().flatten().for_each(|it| self.reasoning.add_detail(it));
        let reasoning = self.reasoning.add_text(delta.reasoning_content, delta.reasoning);
        self.deltas.extend(reasoning.map(|text| Event::Reasoning { text }));
        let text = match delta.content {
            Some(Value::String(text)) => Some(text),
            Some(Value::Array(parts)) => {
                parts.iter().for_each(|part| self.accept_part(part));
                None
            }
            _ => None,
        };
        let refusal = non_empty(delta.refusal);
        self.has_refused |= refusal.is_some();
        self.deltas.extend(non_empty(text).or(refusal).map(|text| Event::Token { text }));
        delta.tool_calls.into_iter().flatten().try_for_each(|call| self.accept_call(call))
    }

    fn next_delta(&mut self) -> Option<Event> {
        self.deltas.pop_front()
    }

    fn is_done(&self) -> bool {
        self.done
    }

    fn finish(self: Box<Self>) -> Result<Reply, StreamError> {
        let stop_reason = self
            .finish_reason
            .or((self.done && self.has_choice).then(|| "stop".into()))
            .ok_or(StreamError::CutShort)?;
        let stop_reason = if self.has_refused { "refusal".into() } else { stop_reason };
        let extra = self.reasoning.into_fields();
        let tool_calls = self.calls.into_iter().map(|(_, call)| call).collect();
        Ok(Reply { tool_calls, stop_reason, usage: self.usage, extra, ..Reply::default() })
    }
}

impl Assembler {
    fn accept_call(&mut self, delta: CallDelta) -> Result<(), StreamError> {
        let CallDelta { index, id, function, mut extra } = delta;
        let FunctionDelta { name, arguments } = function.unwrap_or_default();
        let (id, name) = (non_empty(id), non_empty(name));
        // Some servers repeat the index or leave it out, so an id decides where there is one.
        let known = self.calls.iter().rposition(|(its_index, call)| {
            let same_index = index.is_none() || index == *its_index;
            // Without an id, a name that comes after complete arguments starts a new call.
            let is_next = id.is_none()
                && name.is_some()
                && serde_json::from_str::<Map<_, _>>(&call.function.arguments).is_ok();
            same_index && !is_next && id.as_ref().is_none_or(|id| *id == call.id)
        });
        let position = known.unwrap_or(self.calls.len());
        if position == MAX_TOOL_CALLS {
            return Err(StreamError::TooManyCalls);
        }
        if known.is_none() {
            let id = id.unwrap_or_else(new_call_id);
            self.calls.push((index, ToolCall { id, ..ToolCall::default() }));
        }

        let (_, call) = &mut self.calls[position];
        extra.retain(|key, value| key != "type" && !value.is_null());
        call.extra.append(&mut extra);
        if let Some(name) = name.filter(|_| call.function.name.is_empty()) {
            call.function.name.clone_from(&name);
            self.deltas.push_back(Event::ToolCallStarted { id: call.id.clone(), name });
        }
        let arguments = arguments.map(|arguments| match arguments {
            Value::String(fragment) => fragment,
            whole => whole.to_string(),
        });
        if let Some(delta) = non_empty(arguments) {
            call.function.arguments.push_str(&delta);
            self.deltas.push_back(Event::ToolCallArgsDelta { id: call.id.clone(), delta });
        }
        Ok(())
    }

    /// One part of Mistral's content. Other types, such as references to sources, have nothing to show.
    fn accept_part(&mut self, part: &Value) {
        let text_of = |part: &Value| non_empty(part["text"].as_str().map(String::from));
        self.deltas.extend(text_of(part).map(|text| Event::Token { text }));
        for text in part["thinking"].as_array().into_iter().flatten().filter_map(text_of) {
            self.reasoning.add_part(&text);
            self.deltas.push_back(Event::Reasoning { text });
        }
    }
}

fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn usage(reported: &Value) -> Usage {
    let count = |place| reported.pointer(place).and_then(Value::as_u64);
    let (prompt_tokens, total_tokens) = (count("/prompt_tokens"), count("/total_tokens"));
    // xAI and Gemini leave reasoning out of `completion_tokens`, and count it only in the total.
    let after_prompt = total_tokens.zip(prompt_tokens).and_then(|(all, it)| all.checked_sub(it));
    Usage {
        prompt_tokens,
        completion_tokens: count("/completion_tokens").max(after_prompt),
        total_tokens,
        cached_tokens: count("/prompt_tokens_details/cached_tokens"),
        cache_write_tokens: count("/prompt_tokens_details/cache_write_tokens"),
        reasoning_tokens: count("/completion_tokens_details/reasoning_tokens"),
        // From OpenRouter, whose credits are dollars.
        cost: reported["cost"].as_f64().map(Cost::from),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn calls(deltas: &[Value]) -> Value {
        let mut assembler = Box::new(Assembler::default());
        for delta in deltas {
            let chunk = json!({"choices": [{"delta": {"content": null, "tool_calls": [delta]}}]});
            assembler.accept(chunk.to_string().as_bytes()).unwrap();
        }
        assembler.accept(b" [DONE]\n").unwrap();
        let calls = assembler.finish().unwrap().tool_calls;
        calls
            .iter()
            .map(|call| json!([call.id, call.function.name, call.function.arguments]))
            .collect()
    }

    #[test]
    fn the_output_count_includes_reasoning_once() {
        for (completion, total, expected) in [(2, 41, 32), (32, 41, 32), (2, 0, 2)] {
            let reported =
                json!({"prompt_tokens": 9, "completion_tokens": completion, "total_tokens": total});
            assert_eq!(usage(&reported).completion_tokens, Some(expected), "{reported}");
        }
    }

    #[test]
    fn calls_stay_apart_whether_the_index_differs_repeats_or_is_missing() {
        let start = |index: &Value, id: &str, arguments: &str| json!({"index": index, "id": id, "function": {"name": "f", "arguments": arguments}});
        let more = |index: &Value, text| json!({"index": index, "function": {"arguments": text}});
        let expected = json!([["a", "f", "{\"n\":1}"], ["b", "f", "{\"n\":2}"]]);
        let (zero, one) = (json!(0), json!(1));
        for (a, b) in [(&zero, &one), (&zero, &zero), (&Value::Null, &Value::Null)] {
            let in_turn =
                [start(a, "a", "{\"n\""), more(a, ":1}"), start(b, "b", "{\"n\""), more(b, ":2}")];
            assert_eq!(calls(&in_turn), expected);
        }
        let interleaved = [
            start(&zero, "a", "{\"n\""),
            start(&one, "b", "{\"n\""),
            more(&zero, ":1}"),
            more(&one, ":2}"),
        ];
        assert_eq!(calls(&interleaved), expected);
        let nameless = calls(&[start(&Value::Null, "", "{}"), start(&Value::Null, "", "{}")]);
        assert!(nameless[1][2] == "{}" && nameless[0][0] != nameless[1][0]);
    }
}
