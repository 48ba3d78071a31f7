//! Tool calls and permission prompts that wait for their answer.

use std::time::Instant;

use crate::frame::Asked;
use crate::tools::CallId;

const MAX_PENDING: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Tool,
    Permission,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PendingKey {
    pub(crate) kind: Kind,
    pub(crate) request_id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answerer {
    Client,
    /// A remote tool host; `None` if the call could not be sent to one.
    Host(Option<CallId>),
    /// The gateway has taken the request over, to answer it itself.
    Gateway,
}

#[derive(Debug, Clone)]
pub(crate) struct Question {
    pub(crate) kind: Kind,
    pub(crate) asked: Asked,
    pub(crate) answerer: Answerer,
    /// An answer is with the child, which may still refuse it.
    pub(crate) answering: bool,
    /// Only the first answer is free of the frame rate.
    pub(crate) was_answered: bool,
    pub(crate) deadline: Option<Instant>,
}

impl Question {
    pub(crate) fn key(&self) -> PendingKey {
        PendingKey { kind: self.kind, request_id: self.asked.request_id.clone() }
    }

    /// A tool call that the gateway has not already given up on.
    pub(crate) fn is_open_tool_call(&self) -> bool {
        self.kind == Kind::Tool && self.answerer != Answerer::Gateway
    }

    fn is(&self, key: &PendingKey) -> bool {
        self.kind == key.kind && self.asked.request_id == key.request_id
    }

    fn due(&self) -> Option<Instant> {
        self.deadline.filter(|_| !self.answering)
    }
}

/// In the order that they were asked.
#[derive(Debug, Default)]
pub(crate) struct Pending(Vec<Question>);

impl Pending {
    pub(crate) fn is_full(&self) -> bool {
        self.0.len() >= MAX_PENDING
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, question: Question) {
        self.remove(&question.key());
        self.0.push(question);
    }

    pub(crate) fn get_mut(&mut self, key: &PendingKey) -> Option<&mut Question> {
        self.0.iter_mut().find(|question| question.is(key))
    }

    /// The question, if `answerer` is the one who may answer it.
    pub(crate) fn owed_by(&self, answerer: Answerer, key: &PendingKey) -> Option<&Question> {
        self.0.iter().find(|question| question.is(key) && question.answerer == answerer)
    }

    pub(crate) fn held_by_host(&mut self, call: CallId) -> Option<&mut Question> {
        self.0.iter_mut().find(|it| it.answerer == Answerer::Host(Some(call)) && !it.answering)
    }

    pub(crate) fn owed_by_client(&self) -> Vec<String> {
        let owed = self.0.iter().filter(|it| it.answerer == Answerer::Client && !it.answering);
        owed.map(|question| question.asked.request_id.clone()).collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Question> {
        self.0.iter()
    }

    pub(crate) fn remove(&mut self, key: &PendingKey) -> Option<Question> {
        Some(self.0.remove(self.0.iter().position(|question| question.is(key))?))
    }

    pub(crate) fn take_all(&mut self) -> Vec<Question> {
        std::mem::take(&mut self.0)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().filter_map(Question::due).min()
    }

    pub(crate) fn overdue(&mut self, now: Instant) -> Option<&mut Question> {
        // Newest first, or each place freed at a host would go to a call that is as late.
        self.0.iter_mut().rfind(|question| question.due().is_some_and(|due| due <= now))
    }
}
