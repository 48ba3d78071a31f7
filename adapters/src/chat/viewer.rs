//! One response's part of a chat's turn, as server-sent events.

use std::collections::HashSet;
use std::ops::ControlFlow;

use serde::Serialize;

use super::{ChatEvent, SavedSteps};
use crate::json;
use crate::run::{BodyWriter, Failure, Outcome, Record, Viewer};

/// Writes server-sent events whose data is JSON.
pub struct Sse<'a>(&'a mut Vec<u8>);

impl Sse<'_> {
    pub(crate) fn push(&mut self, event: impl Serialize) {
        self.0.extend(b"data: ");
        let start = self.0.len();
        json::write(self.0, &event);
        // A tool's own JSON can contain line breaks, and each would end the event's data.
        if memchr::memchr2(b'\n', b'\r', &self.0[start..]).is_some() {
            self.0[start..]
                .iter_mut()
                .filter(|it| matches!(it, b'\n' | b'\r'))
                .for_each(|it| *it = b' ');
        }
        self.0.extend(b"\n\n");
    }
}

/// Writes chat events in one protocol's form.
pub trait Encoder: Send {
    /// What follows a response's last event.
    const TRAILER: &str;

    fn begin(&mut self, message_id: &str, out: &mut Sse);
    /// With `is_replay`, the frontend has reloaded, and no longer has even its own answers.
    fn encode(&mut self, event: &ChatEvent, is_replay: bool, out: &mut Sse);
}

/// Reads from its position to the next pause, or to the end of the turn.
pub struct ChatViewer<E> {
    encoder: E,
    /// For a replay: the steps that the message had before this turn.
    earlier: Vec<ChatEvent>,
    /// For a replay: the position after the last answer. Pauses before it are over.
    replay_end: usize,
    /// For a replay: the calls that already have a result.
    settled_calls: HashSet<String>,
    /// For a replay: the approvals that have been given.
    given_approvals: HashSet<String>,
}

impl<E: Encoder> ChatViewer<E> {
    pub fn new(encoder: E) -> Self {
        let (earlier, settled_calls, given_approvals) = Default::default();
        Self { encoder, earlier, replay_end: 0, settled_calls, given_approvals }
    }

    /// Shows a page that has reloaded the whole message. `journal` holds the records so far.
    pub fn replaying(encoder: E, earlier: SavedSteps, journal: &[Record]) -> Self {
        let mut viewer = Self { earlier: earlier.into_events(), ..Self::new(encoder) };
        for (position, record) in journal.iter().enumerate() {
            let Record::Chat(event) = record else { continue };
            match &**event {
                ChatEvent::Result { id, .. } => viewer.settled_calls.extend([id.clone()]),
                ChatEvent::Decided { id, is_approved } => {
                    viewer.given_approvals.extend(is_approved.then(|| id.clone()));
                }
                _ => continue,
            }
            viewer.replay_end = position + 1;
        }
        viewer
    }
}

impl<E: Encoder> Viewer for ChatViewer<E> {
    fn begin(&mut self, message_id: &str, body: &mut BodyWriter) {
        let out = &mut Sse(body.buffer());
        self.encoder.begin(message_id, out);
        for event in std::mem::take(&mut self.earlier) {
            self.encoder.encode(&event, true, out);
        }
    }

    fn begin_bytes(&self) -> usize {
        self.earlier.iter().map(ChatEvent::text_bytes).sum()
    }

    fn view(&mut self, position: usize, record: &Record, body: &mut BodyWriter) -> ControlFlow<()> {
        let Record::Chat(event) = record else { return ControlFlow::Continue(()) };
        let (is_replay, out) = (position < self.replay_end, &mut Sse(body.buffer()));
        match &**event {
            ChatEvent::Pause { .. } if is_replay => return ControlFlow::Continue(()),
            // Before version 7, the AI SDK has no chunk for a decision, and would ask the user again.
            ChatEvent::Approval(approval) if self.given_approvals.contains(&approval.id) => {}
            // The frontend must not run a call again that already has its result.
            ChatEvent::Call { id, name, args, is_for_frontend: true }
                if self.settled_calls.contains(id) =>
            {
                let (id, name, args) = (id.clone(), name.clone(), args.clone());
                let shown = ChatEvent::Call { id, name, args, is_for_frontend: false };
                self.encoder.encode(&shown, is_replay, out);
            }
            event => self.encoder.encode(event, is_replay, out),
        }
        if !event.ends_response() {
            return ControlFlow::Continue(());
        }
        body.buffer().extend(E::TRAILER.as_bytes());
        ControlFlow::Break(())
    }

    fn cut_off(&mut self, failure: Failure, body: &mut BodyWriter) {
        let ended = ChatEvent::Ended(Outcome::Failed(failure));
        self.encoder.encode(&ended, false, &mut Sse(body.buffer()));
        body.buffer().extend(E::TRAILER.as_bytes());
    }
}
