//! Builds a reply from the Responses API's events. No I/O.
//!
//! Compatible servers leave out indexes, ids and whole events, so nothing here depends on one of them.

use std::collections::VecDeque;
use std::ops::Range;

use jangate_protocol::event::{Event, FunctionCall, ToolCall, Usage};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::replay::{self, Reasoning, SavedItem};
use crate::provider::Reply;
use crate::provider::api::{Assemble, MAX_TOOL_CALLS, new_call_id};
use crate::provider::error::StreamError;

const MAX_ITEMS: usize = 4 * MAX_TOOL_CALLS;
/// Goes between two messages of one reply, and between two parts of its reasoning's summary.
const PARAGRAPH_BREAK: &str = "\n\n";

#[derive(Deserialize)]
struct StreamEvent {
    r#type: Option<String>,
    /// Text in the events that are read here, and anything in others.
    delta: Option<Value>,
    arguments: Option<Value>,
    item_id: Option<String>,
    output_index: Option<u64>,
    summary_index: Option<u64>,
    item: Option<Value>,
    response: Option<Response>,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct Response {
    status: Option<String>,
    incomplete_details: Option<Value>,
    output: Option<Vec<Value>>,
    usage: Option<Value>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    #[default]
    Message,
    Reasoning,
    Call,
}

#[derive(Default)]
struct Item {
    kind: Kind,
    index: Option<u64>,
    id: Option<String>,
    is_done: bool,
    /// A message's place in the reply's text.
    text: Range<usize>,
    phase: Option<String>,
    reasoning: Reasoning,
    has_shown_reasoning: bool,
    call: ToolCall,
}

impl Item {
    /// llama-server may name a call by its `call_id`.
    fn is_named(&self, id: Option<&str>) -> bool {
        id.is_some_and(|id| self.id.as_deref() == Some(id) || self.call.id == id)
    }

    fn has_ids_of(&self, item: &Value) -> bool {
        let is_named = |key| self.is_named(field(item, key));
        kind_of(item) == Some(self.kind) && (is_named("id") || is_named("call_id"))
    }

    fn may_be_at(&self, index: Option<u64>) -> bool {
        index.zip(self.index).is_none_or(|(a, b)| a == b)
    }
}

#[derive(Default)]
pub(super) struct Assembler {
    deltas: VecDeque<Event>,
    items: Vec<Item>,
    text_bytes: usize,
    has_words: bool,
    has_refused: bool,
    /// The item, and the part of its summary, that the last piece of reasoning came from.
    last_thought: Option<(usize, Option<u64>)>,
    stop_reason: Option<&'static str>,
    usage: Option<Usage>,
}

impl Assemble for Assembler {
    fn accept(&mut self, data: &[u8]) -> Result<(), StreamError> {
        // The reply ends with its last event, so this marker can only come too soon.
        if data.trim_ascii() == b"[DONE]" {
            return Err(StreamError::CutShort);
        }
        let event: StreamEvent = serde_json::from_slice(data)?;
        let name = event.r#type.as_deref().unwrap_or_default();
        let status = event.response.as_ref().and_then(|it| it.status.as_deref());
        if event.error.is_some()
            || matches!(name, "error" | "response.failed")
            || status == Some("failed")
        {
            return Err(StreamError::reported(data));
        }
        if status == Some("cancelled") {
            return Err(StreamError::Aborted);
        }
        let delta = match event.delta {
            Some(Value::String(text)) => text,
            _ => String::new(),
        };
        let (id, index) = (event.item_id.as_deref(), event.output_index);
        match name.strip_prefix("response.").unwrap_or_default() {
            kind @ ("output_text.delta" | "refusal.delta") => {
                self.has_refused |= kind == "refusal.delta";
                let position = self.find_or_add(Kind::Message, id, index)?;
                self.say(position, delta);
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" | "reasoning.delta" => {
                let position = self.find_or_add(Kind::Reasoning, id, index)?;
                self.think(position, event.summary_index, delta);
            }
            "function_call_arguments.delta" => {
                // A call that was not announced has no name yet. It comes whole when it is done.
                if let Some(position) = self.find(Kind::Call, id, index) {
                    self.add_arguments(position, delta);
                }
            }
            "function_call_arguments.done" => {
                let whole = event.arguments.as_ref().and_then(Value::as_str);
                if let Some(position) = self.find(Kind::Call, id, index) {
                    self.complete_arguments(position, whole.unwrap_or_default());
                }
            }
            "output_item.added" => self.begin_item(&event.item.unwrap_or_default(), index)?,
            "output_item.done" => self.end_item(&event.item.unwrap_or_default(), index)?,
            kind @ ("completed" | "incomplete") => {
                self.end(event.response.unwrap_or_default(), kind == "incomplete")?;
            }
            _ => {}
        }
        Ok(())
    }

    fn next_delta(&mut self) -> Option<Event> {
        self.deltas.pop_front()
    }

    fn is_done(&self) -> bool {
        self.stop_reason.is_some()
    }

    fn finish(self: Box<Self>) -> Result<Reply, StreamError> {
        let stop_reason = self.stop_reason.ok_or(StreamError::CutShort)?.into();
        let (mut tool_calls, mut saved) = (Vec::new(), Vec::new());
        for Item { kind, id, text, phase, reasoning, call, .. } in self.items {
            match kind {
                Kind::Reasoning => saved.push(SavedItem::Reasoning(Reasoning { id, ..reasoning })),
                // The history sends no blank text back.
                Kind::Message if !self.has_words => {}
                Kind::Message => saved.push(SavedItem::Message { id, phase, text }),
                Kind::Call => {
                    tool_calls.push(call);
                    saved.push(SavedItem::FunctionCall { id });
                }
            }
        }
        let extra = replay::save(saved);
        Ok(Reply { tool_calls, stop_reason, usage: self.usage, extra, ..Reply::default() })
    }
}

impl Assembler {
    /// The unfinished item that an event is about.
    fn find(&self, kind: Kind, id: Option<&str>, index: Option<u64>) -> Option<usize> {
        let open =
            || self.items.iter().enumerate().rev().filter(|(_, it)| it.kind == kind && !it.is_done);
        let named = id.and_then(|_| open().find(|(_, it)| it.is_named(id)));
        let placed = || open().find(|(_, it)| it.may_be_at(index));
        named.or_else(placed).map(|(position, _)| position)
    }

    fn add(
        &mut self,
        kind: Kind,
        id: Option<&str>,
        index: Option<u64>,
    ) -> Result<usize, StreamError> {
        if kind == Kind::Call && self.calls() == MAX_TOOL_CALLS {
            return Err(StreamError::TooManyCalls);
        }
        if self.items.len() == MAX_ITEMS {
            return Err(StreamError::TooManyItems(MAX_ITEMS));
        }
        self.items.push(Item { kind, index, id: id.map(String::from), ..Item::default() });
        Ok(self.items.len() - 1)
    }

    fn find_or_add(
        &mut self,
        kind: Kind,
        id: Option<&str>,
        index: Option<u64>,
    ) -> Result<usize, StreamError> {
        self.find(kind, id, index).map_or_else(|| self.add(kind, id, index), Ok)
    }

    fn calls(&self) -> usize {
        self.items.iter().filter(|item| item.kind == Kind::Call).count()
    }

    /// Reasoning is not read here: its encrypted content is whole only when the item is done.
    fn begin_item(&mut self, item: &Value, index: Option<u64>) -> Result<(), StreamError> {
        let Some(kind) = kind_of(item) else { return Ok(()) };
        // This event can come twice, or after the item's first delta.
        let id = field(item, "id");
        let is_begun =
            |it: &Item| it.kind == kind && !it.is_done && it.is_named(id) && it.may_be_at(index);
        let begun = self.items.iter().rposition(is_begun);
        let position = begun.map_or_else(|| self.add(kind, id, index), Ok)?;
        self.read_labels(position, item);
        Ok(())
    }

    fn end_item(&mut self, item: &Value, index: Option<u64>) -> Result<(), StreamError> {
        let Some(kind) = kind_of(item) else { return Ok(()) };
        let id = field(item, "id").or(field(item, "call_id"));
        // Some servers give all calls one id, so a repeat must have the same call too.
        let is_repeat = |it: &Item| {
            let FunctionCall { name, arguments } = &it.call.function;
            it.is_done
                && it.has_ids_of(item)
                && it.may_be_at(index)
                && name == field(item, "name").unwrap_or_default()
                && field(item, "arguments").is_none_or(|whole| whole == arguments)
        };
        let position = match self.find(kind, id, index) {
            Some(open) if self.items[open].has_ids_of(item) => open,
            _ if self.items.iter().any(is_repeat) => return Ok(()),
            Some(open) => open,
            None => self.add(kind, id, index)?,
        };
        self.complete(position, item);
        Ok(())
    }

    /// Takes a finished item, and shows whatever of it has not streamed.
    fn complete(&mut self, position: usize, item: &Value) {
        self.read_labels(position, item);
        let own = &mut self.items[position];
        (own.id, own.is_done) = (field(item, "id").map(String::from), true);
        let list = |key: &str| item[key].as_array().map_or(&[][..], Vec::as_slice);
        match own.kind {
            Kind::Message if own.text.is_empty() => {
                for part in list("content") {
                    self.has_refused |= field(part, "refusal").is_some();
                    let text = field(part, "text").or(field(part, "refusal"));
                    self.say(position, text.unwrap_or_default().into());
                }
            }
            Kind::Message => {}
            Kind::Reasoning => {
                own.reasoning = Reasoning {
                    id: None,
                    summary: list("summary").into(),
                    content: list("content").into(),
                    encrypted_content: field(item, "encrypted_content").map(String::from),
                };
                if !own.has_shown_reasoning {
                    for (part, number) in list("summary").iter().chain(list("content")).zip(0..) {
                        let text = field(part, "text").unwrap_or_default();
                        self.think(position, Some(number), text.into());
                    }
                }
            }
            Kind::Call => {
                self.complete_arguments(position, field(item, "arguments").unwrap_or_default())
            }
        }
    }

    fn complete_arguments(&mut self, position: usize, whole: &str) {
        let streamed = &mut self.items[position].call.function.arguments;
        match whole.strip_prefix(streamed.as_str()) {
            Some(rest) => self.add_arguments(position, rest.into()),
            None if whole.is_empty() => {}
            None => *streamed = whole.into(),
        }
    }

    /// A message's phase, or a call's id and name. The client is told of a call once it has a name.
    fn read_labels(&mut self, position: usize, item: &Value) {
        let Item { kind, phase, call, .. } = &mut self.items[position];
        *phase = field(item, "phase").map(String::from).or(phase.take());
        if *kind == Kind::Call && call.id.is_empty() {
            call.id = field(item, "call_id").map_or_else(new_call_id, String::from);
        }
        if let Some(name) = field(item, "name")
            && *kind == Kind::Call
            && call.function.name.is_empty()
        {
            call.function.name = name.into();
            self.deltas
                .push_back(Event::ToolCallStarted { id: call.id.clone(), name: name.into() });
        }
    }

    fn say(&mut self, position: usize, text: String) {
        if text.is_empty() {
            return;
        }
        let place = &mut self.items[position].text;
        if place.end == 0 && self.text_bytes > 0 {
            self.deltas.push_back(Event::Token { text: PARAGRAPH_BREAK.into() });
            self.text_bytes += PARAGRAPH_BREAK.len();
            place.start = self.text_bytes;
        }
        self.text_bytes += text.len();
        place.end = self.text_bytes;
        self.has_words = self.has_words || !text.trim().is_empty();
        self.deltas.push_back(Event::Token { text });
    }

    fn think(&mut self, position: usize, part: Option<u64>, mut text: String) {
        if text.is_empty() {
            return;
        }
        if self.last_thought.replace((position, part)).is_some_and(|last| last != (position, part))
        {
            text.insert_str(0, PARAGRAPH_BREAK);
        }
        self.items[position].has_shown_reasoning = true;
        self.deltas.push_back(Event::Reasoning { text });
    }

    fn add_arguments(&mut self, position: usize, delta: String) {
        if !delta.is_empty() {
            let call = &mut self.items[position].call;
            call.function.arguments.push_str(&delta);
            self.deltas.push_back(Event::ToolCallArgsDelta { id: call.id.clone(), delta });
        }
    }

    /// Takes what only the last event's list of items has. Some servers give the items new ids and
    /// indexes there, so one whose id is unknown stands for the next of its kind that no id names.
    fn complete_all(&mut self, listed: &[Value]) -> Result<(), StreamError> {
        if listed.len() > MAX_ITEMS {
            return Err(StreamError::TooManyItems(MAX_ITEMS));
        }
        let mut unpaired: Vec<usize> = (0..self.items.len()).collect();
        let mut pair = |fits: &dyn Fn(usize) -> bool| {
            unpaired.iter().position(|own| fits(*own)).map(|at| unpaired.remove(at))
        };
        let by_id: Vec<_> =
            listed.iter().map(|item| pair(&|own| self.items[own].has_ids_of(item))).collect();
        let has_streamed_text = self.text_bytes > 0;
        for (item, named) in listed.iter().zip(by_id) {
            let Some(kind) = kind_of(item) else { continue };
            let position = match named.or_else(|| pair(&|own| self.items[own].kind == kind)) {
                // Its text may have streamed as part of another message.
                _ if kind == Kind::Message && named.is_none() && has_streamed_text => continue,
                Some(own) if self.items[own].is_done => continue,
                Some(own) => own,
                None => self.add(kind, None, None)?,
            };
            self.complete(position, item);
        }
        Ok(())
    }

    fn end(&mut self, response: Response, is_incomplete: bool) -> Result<(), StreamError> {
        self.complete_all(&response.output.unwrap_or_default())?;
        self.usage = response.usage.as_ref().map(usage);
        let is_incomplete = is_incomplete || response.status.as_deref() == Some("incomplete");
        let details = response.incomplete_details.unwrap_or_default();
        self.stop_reason = Some(match field(&details, "reason") {
            Some("max_output_tokens" | "max_tokens") => "length",
            Some("content_filter") => "content_filter",
            _ if is_incomplete => "incomplete",
            _ if self.has_refused => "refusal",
            _ if self.calls() > 0 => "tool_calls",
            _ => "stop",
        });
        Ok(())
    }
}

/// `None` for the items of tools that the provider runs itself.
fn kind_of(item: &Value) -> Option<Kind> {
    match field(item, "type")? {
        "message" => Some(Kind::Message),
        "reasoning" => Some(Kind::Reasoning),
        "function_call" => Some(Kind::Call),
        _ => None,
    }
}

/// Servers write a field that has no value as `null` or as an empty string.
fn field<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object[key].as_str().filter(|text| !text.is_empty())
}

fn usage(reported: &Value) -> Usage {
    let count = |place| reported.pointer(place).and_then(Value::as_u64);
    Usage {
        prompt_tokens: count("/input_tokens"),
        completion_tokens: count("/output_tokens"),
        total_tokens: count("/total_tokens"),
        cached_tokens: count("/input_tokens_details/cached_tokens"),
        cache_write_tokens: count("/input_tokens_details/cache_write_tokens"),
        reasoning_tokens: count("/output_tokens_details/reasoning_tokens"),
        // From OpenRouter, whose credits are dollars.
        cost: reported["cost"].as_f64().map(Into::into),
    }
}
