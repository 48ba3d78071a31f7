//! Going on from an earlier response.
//!
//! If its turn is the last in its thread, the new one follows it there. Otherwise the new one gets a
//! thread of its own, with a copy of the messages up to that turn's end.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use jangate_protocol::excerpt;
use jangate_protocol::json::encoded_len;
use jangate_protocol::threads::{CallStatus, Role, ThreadMessage, TurnEnd};

use super::Kept;
use crate::openai::{ApiError, Ask, ids};
use crate::run::{Entry, Note, Outcome, Record};

/// The history that a run starts from: `messages`, after the first `keep` of the thread's `expect`.
#[derive(Default)]
pub(in crate::openai) struct Continuation {
    pub(in crate::openai) thread_id: Option<String>,
    pub(in crate::openai) keep: usize,
    pub(in crate::openai) expect: usize,
    pub(in crate::openai) messages: Vec<ThreadMessage>,
    pub(in crate::openai) has_results: bool,
}

/// Give it the response's records, then all of its thread's messages, and then those that it wants.
#[derive(Default)]
pub struct Previous {
    run_id: String,
    kept: Option<Kept>,
    /// The calls that it ended with: each one's id in the thread, and where its result is.
    calls: Vec<(String, Option<usize>)>,
    /// How many messages the thread has.
    count: usize,
    is_found: bool,
    /// The position after its turn.
    end: Option<usize>,
    /// The thread that the new turn goes into, unless it needs one of its own.
    thread_id: Option<String>,
    copied: Vec<ThreadMessage>,
    copied_bytes: usize,
}

impl Previous {
    pub fn push_record(&mut self, _: u64, record: &Record) {
        match record.is_note().then(|| record.entry()) {
            Some(Entry::Note(Note::Opened(opened))) => {
                (self.run_id, self.kept) =
                    (opened.run_id, opened.request.as_ref().and_then(Kept::read));
            }
            Some(Entry::Note(Note::Ended(Outcome::Completed { calls, .. }))) => {
                self.calls = calls.into_iter().map(|it| (it.id, None)).collect();
            }
            _ => {}
        }
    }

    /// False for any other run, and for a response whose turn never began.
    pub fn is_response(&self) -> bool {
        self.kept.is_some()
    }

    pub fn push_message(&mut self, message: ThreadMessage) {
        self.is_found |= message.id.as_ref().is_some_and(|id| id.ends_with(&self.run_id));
        if self.is_found && self.end.is_none() {
            // The last one counts, since some providers use an id again in a later step.
            let answered =
                self.calls.iter_mut().find(|(id, _)| Some(id) == message.tool_call_id.as_ref());
            answered.into_iter().for_each(|(_, result)| *result = Some(self.count));
            self.end = message.stop_reason.map(|_| self.count + 1);
        }
        self.count += 1;
    }

    /// The positions of the messages to copy. `None` if the thread lacks the response's turn.
    /// `free_thread` is that thread, if the new turn may go into it.
    pub fn wanted(&mut self, free_thread: Option<String>) -> Option<Range<usize>> {
        let end = self.end?;
        self.thread_id = free_thread.filter(|_| end == self.count);
        let first_result = self.calls.iter().filter_map(|it| it.1).min().unwrap_or(end);
        Some(if self.thread_id.is_some() { first_result..end } else { 0..end })
    }

    /// It stops copying at what no turn could take, and that is refused later.
    pub fn push_wanted(&mut self, message: ThreadMessage) {
        if self.copied_bytes <= jangate_protocol::MAX_LINE_BYTES {
            self.copied_bytes += encoded_len(&message);
            self.copied.push(message);
        }
    }
}

impl Ask {
    pub fn is_stored(&self) -> bool {
        self.kept.as_ref().is_some_and(|it| it.echo.store)
    }

    /// Puts the caller's results in place of those that say that the earlier turn ended first.
    pub fn follow(&mut self, previous: Previous) -> Result<(), ApiError> {
        let Previous { run_id, kept, calls, count, end, thread_id, mut copied, .. } = previous;
        let keep =
            if thread_id.is_some() { end.unwrap_or(count).saturating_sub(copied.len()) } else { 0 };
        let mut open: HashMap<_, _> = calls
            .iter()
            .enumerate()
            .map(|(index, it)| (ids::of_call(&run_id, index), it.1))
            .collect();
        let has_results = !open.is_empty();
        // Some callers repeat the calls that they answer.
        self.messages
            .iter_mut()
            .for_each(|it| it.tool_calls.retain(|call| !open.contains_key(&call.id)));
        self.messages.retain(|it| it.content.is_some() || !it.tool_calls.is_empty());
        let new_calls: HashSet<_> =
            self.messages.iter().flat_map(|it| &it.tool_calls).map(|it| it.id.clone()).collect();
        let is_for_earlier_call = |it: &mut ThreadMessage| {
            it.role == Role::Tool
                && it.tool_call_id.as_ref().is_some_and(|id| !new_calls.contains(id))
        };
        for result in self.messages.extract_if(.., is_for_earlier_call) {
            let id = result.tool_call_id.unwrap_or_default();
            let Some(position) = open.remove(&id) else {
                let why = format!("the previous response has no open call `{}`", excerpt(&id, 100));
                return Err(ApiError::invalid("input", why));
            };
            if let Some(saved) = position.and_then(|at| copied.get_mut(at.checked_sub(keep)?)) {
                (saved.content, saved.status) = (result.content, Some(CallStatus::Ok));
                (saved.stop_reason, saved.error) =
                    (saved.stop_reason.map(|_| TurnEnd::Completed), None);
            }
        }
        if let Some(id) = open.keys().min() {
            return Err(ApiError::invalid(
                "input",
                format!("there is no function_call_output for `{id}`"),
            ));
        }
        let earlier = kept.map(|it| it.system).unwrap_or_default();
        // Some callers repeat their system message, too.
        let known: HashSet<_> = earlier.iter().collect();
        self.system.retain(|it| !known.contains(it));
        self.system.splice(..0, earlier);
        let expect = if thread_id.is_some() { count } else { 0 };
        self.continuation =
            Some(Continuation { thread_id, keep, expect, messages: copied, has_results });
        Ok(())
    }
}
