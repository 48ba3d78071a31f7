//! What happened in a conversation, and what a model is shown of it. No I/O.
//!
//! An [`Entry`] is never changed to please a provider. [`History::prompt`] makes those changes in its copy.

mod background;
mod entry;
mod no_images;
mod prompt;
#[cfg(test)]
mod tests;
mod wire;
mod withhold;

use jangate_protocol::threads::{EarlierCall, TurnEnd};
use serde::{Deserialize, Serialize};

pub(crate) use self::background::{Background, Recalled, SummarisedDates};
pub(crate) use self::entry::{
    AgentSessionRef, Answer, Body, CallResult, End, Entry, Input, PromptSize, REASONING_CONTENT,
    ToolUse, calls_that_ran, marked_text,
};
pub(crate) use self::prompt::{Prompt, describe_calls};
pub(crate) use self::wire::InvalidMessage;
pub(crate) use self::withhold::{Refusal, Refused, Remedy};

/// More `earlier_calls` for a question that is saved already. They are a record of their own, because
/// a thread's file is only appended to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LaterCalls {
    pub(crate) question: usize,
    pub(crate) calls: Vec<EarlierCall>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// How many entries it summarises, from the conversation's start.
    pub(crate) covers: usize,
    pub(crate) text: String,
    #[serde(default)]
    pub(crate) dates: SummarisedDates,
}

impl Summary {
    pub(crate) fn survives_keeping(&self, count: usize) -> bool {
        count > 0 && self.covers <= count
    }
}

/// A conversation, without its system prompt. Positions count from the conversation's start.
#[derive(Clone, Default)]
pub(crate) struct History {
    /// The position of the first of `entries`. Earlier ones are no longer held.
    pub(crate) first: usize,
    pub(crate) entries: Vec<Entry>,
    pub(crate) summary: Option<Summary>,
}

impl History {
    pub(crate) fn len(&self) -> usize {
        self.first + self.entries.len()
    }

    pub(crate) fn covered(&self) -> usize {
        self.summary.as_ref().map_or(0, |summary| summary.covers)
    }

    pub(crate) fn since(&self, position: usize) -> &[Entry] {
        self.entries.get(position.saturating_sub(self.first)..).unwrap_or_default()
    }

    /// The entries that the summary does not cover.
    pub(crate) fn uncovered(&self) -> &[Entry] {
        self.since(self.covered())
    }

    /// Whether keeping only `count` entries would drop more than a last turn that failed or has no answer.
    pub(crate) fn loses_answers_after(&self, count: usize) -> bool {
        let dropped = self.since(count);
        let has_failed = dropped
            .last()
            .and_then(|it| it.end.as_ref())
            .is_some_and(|it| it.reason == TurnEnd::Error);
        dropped.iter().filter(|it| it.question().is_some()).count() > 1
            || !has_failed && dropped.iter().any(|it| it.answer().is_some())
    }

    /// Roughly the memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.entries.iter().map(Entry::bytes).sum()
    }

    /// Sets the summary to `text`, which covers `count` entries more than the last one did.
    pub(crate) fn extend_summary(&mut self, count: usize, text: String) {
        let dates = self.dates_with(count);
        self.summary = Some(Summary { covers: self.covered() + count, text, dates });
    }

    /// Frees the entries that the summary covers. A saved thread still has them.
    pub(crate) fn drop_summarised(&mut self) {
        self.entries.drain(..self.covered() - self.first);
        self.first = self.covered();
    }

    /// A new conversation that starts with this one's summary and uncovered entries.
    pub(crate) fn fork(&self) -> Self {
        let summary = self.summary.clone().map(|summary| Summary { covers: 0, ..summary });
        let mut entries = self.uncovered().to_vec();
        for entry in &mut entries {
            if let Body::Answer(answer) = &mut entry.body {
                // The original's answers are in project memory already.
                answer.remembered_in = None;
            }
        }
        Self { first: 0, entries, summary }
    }

    /// The first `count` entries. `None` if the summary covers more than those, or they are not held.
    pub(crate) fn start(&self, count: usize) -> Option<Self> {
        if count == 0 {
            return Some(Self::default());
        }
        self.summary.as_ref().is_none_or(|summary| summary.survives_keeping(count)).then_some(())?;
        let entries = self.entries.get(..count.checked_sub(self.first)?)?.into();
        Some(Self { first: self.first, entries, summary: self.summary.clone() })
    }
}
