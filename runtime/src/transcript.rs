//! A session's history while a turn adds to it.
//!
//! A turn can be dropped at any `await`. Whatever it has produced is here, and
//! [`Transcript::into_history`] makes that a history which providers accept.

use jangate_protocol::content::Content;
use jangate_protocol::content::UNANSWERED;
use jangate_protocol::event::{Message, ToolCall};
use jangate_protocol::excerpt;
use serde_json::{Map, Value};

use crate::history::{History, Summary};

pub(crate) struct Transcript {
    pub(crate) history: History,
    /// The history's length and summary before this turn.
    before: (usize, Option<Summary>),
    /// The text of the reply that is streaming in.
    pub(crate) draft: String,
    /// The id of each call in the last reply, with its result once there is one.
    open_calls: Vec<(String, Option<Content>)>,
}

impl Transcript {
    pub(crate) fn new(history: History) -> Self {
        let before = (history.len(), history.summary.clone());
        Self { history, before, draft: String::new(), open_calls: Vec::new() }
    }

    pub(crate) fn add_user(&mut self, content: Content) {
        self.history.messages.push(Message::User { content });
    }

    /// Turns the draft into an assistant message that makes `tool_calls`.
    pub(crate) fn commit_reply(&mut self, tool_calls: Vec<ToolCall>, extra: Map<String, Value>) {
        let text = std::mem::take(&mut self.draft);
        let content = (!text.is_empty()).then_some(Content::Text(text));
        if content.is_some() || !tool_calls.is_empty() {
            self.open_calls = tool_calls.iter().map(|call| (call.id.clone(), None)).collect();
            self.history.messages.push(Message::Assistant { content, tool_calls, extra });
        }
    }

    pub(crate) fn record_result(&mut self, call_index: usize, content: Content) {
        if let Some((_, result)) = self.open_calls.get_mut(call_index) {
            *result = Some(content);
        }
    }

    /// Adds a tool message for each call, in the order of the calls.
    pub(crate) fn commit_results(&mut self) {
        self.history.messages.extend(self.open_calls.drain(..).map(|(tool_call_id, result)| {
            Message::Tool { tool_call_id, content: result.unwrap_or_else(|| UNANSWERED.into()) }
        }));
    }

    /// Keeps only what was said in this turn, without calls or images, and cut to `max_bytes` a message.
    pub(crate) fn reduce_to_text(&mut self, max_bytes: usize) {
        let (start, summary) = self.before.clone();
        if self.history.covered() > start {
            self.history.summary = summary;
        }
        let text = |content: &Content| Content::Text(excerpt(&content.plain(), max_bytes));
        let added = self.history.messages.split_off(start - self.history.first);
        self.history.messages.extend(added.iter().filter_map(|message| match message {
            Message::User { content } => Some(Message::User { content: text(content) }),
            Message::Assistant { content: Some(said), .. } => Some(Message::Assistant {
                content: Some(text(said)),
                tool_calls: Vec::new(),
                extra: Map::new(),
            }),
            _ => None,
        }));
    }

    pub(crate) fn into_history(mut self) -> History {
        self.commit_results();
        self.commit_reply(Vec::new(), Map::new());
        self.history
    }
}
