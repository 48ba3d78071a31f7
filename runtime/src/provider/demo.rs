//! `demo/echo`: an offline fake model for trying clients and tools. It is not a language model.
//!
//! It streams its input back. Given `/call NAME JSON` it calls that tool, and repeats the result.

use jangate_protocol::event::{Event, FunctionCall, Message, ToolCall, Usage};

use super::Reply;
use super::api::new_call_id;

pub(super) struct Echo {
    text: String,
    streamed: usize,
    call_deltas: std::vec::IntoIter<Event>,
    reply: Reply,
}

impl Echo {
    pub(super) fn new(last: Option<&Message>) -> Self {
        let (input, call) = match last {
            Some(Message::User { content }) => (content.plain(), parse_call(&content.text())),
            Some(Message::Tool { content, .. }) => (content.plain(), None),
            _ => (String::new(), None),
        };
        // Its tokens are words, and it reads only the last message.
        let words = words(&input).count() as u64;
        let usage = Usage {
            prompt_tokens: Some(words),
            completion_tokens: Some(words),
            total_tokens: Some(2 * words),
            ..Usage::default()
        };
        let call_deltas = call.iter().flat_map(|ToolCall { id, function, .. }| {
            [
                Event::ToolCallStarted { id: id.clone(), name: function.name.clone() },
                Event::ToolCallArgsDelta { id: id.clone(), delta: function.arguments.clone() },
            ]
        });
        let (text, stop_reason) =
            if call.is_some() { (String::new(), "tool_calls") } else { (input, "stop") };
        Self {
            text,
            streamed: 0,
            call_deltas: call_deltas.collect::<Vec<_>>().into_iter(),
            reply: Reply {
                tool_calls: call.into_iter().collect(),
                stop_reason: stop_reason.into(),
                usage: Some(usage),
                ..Reply::default()
            },
        }
    }

    pub(super) fn next(&mut self) -> Option<Event> {
        self.call_deltas.next().or_else(|| {
            let word = words(&self.text[self.streamed..]).next()?;
            self.streamed += word.len();
            Some(Event::Token { text: word.to_owned() })
        })
    }

    pub(super) fn finish(self) -> Reply {
        self.reply
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(char::is_whitespace)
}

fn parse_call(input: &str) -> Option<ToolCall> {
    let call = input.trim().strip_prefix("/call ")?.trim_start();
    let (name, arguments) = call.split_once(char::is_whitespace).unwrap_or((call, "{}"));
    let function = FunctionCall { name: name.into(), arguments: arguments.trim().into() };
    Some(ToolCall { id: new_call_id(), function, ..ToolCall::default() })
}
