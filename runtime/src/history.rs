//! A conversation's messages, of which the older ones may have been summarised. No I/O.

use std::borrow::Cow;
use std::collections::HashSet;

use jangate_protocol::content::Content;
use jangate_protocol::event::Message;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// How many messages from the conversation's start it stands for.
    pub(crate) covers: usize,
    pub(crate) text: String,
}

impl Summary {
    pub(crate) fn survives_keeping(&self, count: usize) -> bool {
        count > 0 && self.covers <= count
    }
}

/// Without the system prompt. Positions count from the conversation's start.
#[derive(Clone, Default)]
pub(crate) struct History {
    /// The position of the first of `messages`. Earlier ones are no longer held.
    pub(crate) first: usize,
    pub(crate) messages: Vec<Message>,
    pub(crate) summary: Option<Summary>,
}

impl History {
    pub(crate) fn len(&self) -> usize {
        self.first + self.messages.len()
    }

    pub(crate) fn covered(&self) -> usize {
        self.summary.as_ref().map_or(0, |summary| summary.covers)
    }

    pub(crate) fn since(&self, position: usize) -> &[Message] {
        self.messages.get(position.saturating_sub(self.first)..).unwrap_or_default()
    }

    /// The messages that the summary does not stand for.
    pub(crate) fn uncovered(&self) -> &[Message] {
        self.since(self.covered())
    }

    /// What a model is shown.
    pub(crate) fn prompt(&self) -> impl Iterator<Item = Cow<'_, Message>> {
        let note = self.summary.iter().map(|Summary { text, .. }| {
            let note = format!("<SYSTEM>A summary of the conversation so far:\n{text}</SYSTEM>");
            Cow::Owned(Message::User { content: Content::Text(note) })
        });
        note.chain(self.uncovered().iter().map(Cow::Borrowed))
    }

    /// Roughly the memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.messages.iter().map(Message::bytes).sum()
    }

    /// Lets go of the messages that are summarised.
    pub(crate) fn shed(&mut self) {
        self.messages.drain(..self.covered() - self.first);
        self.first = self.covered();
    }

    /// A conversation of its own, which starts from what a model would be shown of this one.
    pub(crate) fn fork(&self) -> Self {
        let summary = self.summary.clone().map(|summary| Summary { covers: 0, ..summary });
        Self { first: 0, messages: self.uncovered().into(), summary }
    }

    /// The first `count` messages, unless the summary has taken the place of later ones.
    pub(crate) fn start(&self, count: usize) -> Option<Self> {
        if count == 0 {
            return Some(Self::default());
        }
        self.summary.as_ref().is_none_or(|summary| summary.survives_keeping(count)).then_some(())?;
        let messages = self.messages.get(..count.checked_sub(self.first)?)?.into();
        Some(Self { first: self.first, messages, summary: self.summary.clone() })
    }

    /// Says why a provider would refuse a history that a client has put together.
    pub(crate) fn check(&self) -> Result<(), String> {
        let mut open_calls: Vec<&str> = Vec::new();
        for (position, message) in (self.first..).zip(&self.messages) {
            let checked = match message {
                Message::Tool { tool_call_id, content } => {
                    match open_calls.iter().position(|id| id == tool_call_id) {
                        Some(answered) => {
                            open_calls.remove(answered);
                            content.check_parts()
                        }
                        None => Err(format!("no open call has the id `{tool_call_id}`")),
                    }
                }
                _ if !open_calls.is_empty() => break,
                Message::System { .. } => {
                    Err("a system message cannot be set; use systemPrompt".into())
                }
                Message::User { content } => content.check_as_input(),
                Message::Assistant { content, tool_calls, .. } => {
                    open_calls.extend(tool_calls.iter().map(|call| &*call.id));
                    let is_json =
                        |text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
                    if content.iter().any(|content| content.images().next().is_some()) {
                        Err("an assistant's message cannot have images".into())
                    } else if tool_calls.is_empty() && content.iter().all(|it| it.bytes() == 0) {
                        Err("an assistant's message needs content or tool_calls".into())
                    } else if tool_calls
                        .iter()
                        .any(|call| call.id.is_empty() || call.function.name.is_empty())
                        || open_calls.iter().collect::<HashSet<_>>().len() < tool_calls.len()
                    {
                        Err("each call needs a name and an id of its own".into())
                    } else if !tool_calls.iter().all(|call| is_json(&call.function.arguments)) {
                        Err("a call's arguments must be JSON text".into())
                    } else {
                        Ok(())
                    }
                }
            };
            checked.map_err(|why| format!("message {position}: {why}"))?;
        }
        open_calls.first().map_or(Ok(()), |id| Err(format!("the call `{id}` has no result")))
    }
}
