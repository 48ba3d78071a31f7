//! A posted answer, read within a bound however long its turn was.
//!
//! A parsed step takes many times the memory of its JSON, and a turn can have any number of steps.
//! So only the last steps are kept whole. The text of the others is enough to match a saved answer.

use std::collections::VecDeque;

use jangate_protocol::content::Content;
use jangate_protocol::threads::ThreadMessage;

use super::Exchange;
use crate::json::MAX_ITEMS;
use crate::messages::{into_text, reply};

#[derive(Default)]
pub(crate) struct Steps {
    /// Each is a reply, followed by the results of its calls.
    held: VecDeque<Vec<ThreadMessage>>,
    parts: usize,
    /// How many earlier steps were dropped, their text, and how many calls they had.
    dropped: usize,
    dropped_text: String,
    dropped_calls: usize,
}

fn parts(message: &ThreadMessage) -> usize {
    let own = if let Some(Content::Parts(parts)) = &message.content { parts.len() } else { 0 };
    1 + own + message.tool_calls.len()
}

impl Steps {
    /// Refuses a single step that has too many parts.
    pub(crate) fn check_size(parts: usize) -> Result<(), String> {
        (parts <= MAX_ITEMS)
            .then_some(())
            .ok_or_else(|| format!("one step of an answer is over the limit of {MAX_ITEMS} parts"))
    }

    /// The number that the next step gets.
    pub(crate) fn next(&self) -> usize {
        self.dropped + self.held.len()
    }

    pub(crate) fn holds(&self, step: usize) -> bool {
        step >= self.dropped
    }

    pub(crate) fn begin(&mut self, reply: ThreadMessage) -> Result<(), String> {
        self.held.push_back(Vec::with_capacity(1));
        self.add_to(self.next() - 1, reply)
    }

    pub(crate) fn add_to(&mut self, step: usize, message: ThreadMessage) -> Result<(), String> {
        if let Some(step) = step.checked_sub(self.dropped).and_then(|at| self.held.get_mut(at)) {
            self.parts += parts(&message);
            step.push(message);
        }
        while self.parts > MAX_ITEMS && self.held.len() > 1 {
            let oldest = self.held.pop_front().unwrap_or_default();
            self.parts -= oldest.iter().map(parts).sum::<usize>();
            self.dropped += 1;
            if let Some(reply) = oldest.into_iter().next() {
                self.dropped_calls += reply.tool_calls.len();
                self.dropped_text += &into_text(reply.content);
            }
        }
        Self::check_size(self.parts)
    }

    /// Takes back the last step, if its reply has such an id.
    pub(crate) fn remove_last_if(&mut self, is_void: impl Fn(&str) -> bool) {
        let id = self.held.back().and_then(|step| step.first()?.id.as_deref());
        if id.is_some_and(is_void) {
            self.parts -= self.held.pop_back().iter().flatten().map(parts).sum::<usize>();
        }
    }

    /// Takes back the result that a step has for this call.
    pub(crate) fn remove_result(&mut self, step: usize, call_id: &str) {
        if let Some(step) = step.checked_sub(self.dropped).and_then(|at| self.held.get_mut(at))
            && let Some(at) =
                step.iter().rposition(|it| it.tool_call_id.as_deref() == Some(call_id))
        {
            self.parts -= parts(&step.remove(at));
        }
    }

    pub(crate) fn finish(self, exchange: Exchange) -> Exchange {
        let before = reply(None, self.dropped_text, Vec::new());
        Exchange {
            steps: before.into_iter().chain(self.held.into_iter().flatten()).collect(),
            unread_calls: (self.dropped > 0).then_some(self.dropped_calls),
            ..exchange
        }
    }
}
