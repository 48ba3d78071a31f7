//! One response's part of a chat's turn, as server-sent events.

use std::ops::ControlFlow;

use serde::Serialize;

use super::fold::Fold;
use super::hindsight::Hindsight;
use super::{ChatEvent, ChatProgress, Resume, SavedSteps};
use crate::json;
use crate::run::{BodyWriter, Failure, Outcome, Record, Viewer};

/// Writes server-sent events whose data is JSON.
pub struct Sse<'a>(&'a mut Vec<u8>);

impl Sse<'_> {
    pub(crate) fn push(&mut self, event: impl Serialize) {
        self.0.extend(b"data: ");
        json::write_on_one_line(self.0, &event);
        self.0.extend(b"\n\n");
    }
}

/// Writes chat events in one protocol's form.
pub trait Encoder: Send {
    /// What follows a response's last event.
    const TRAILER: &str;

    /// The message has no id if the response ends before the run's turn has begun.
    fn begin(&mut self, message_id: Option<&str>, out: &mut Sse);
    /// With `is_replay`, the frontend has reloaded, and no longer has even its own answers.
    fn encode(&mut self, event: &ChatEvent, is_replay: bool, out: &mut Sse);
}

/// Is given a run's records from the first, and writes up to the next pause or the end.
pub struct ChatViewer<E> {
    encoder: E,
    fold: Fold,
    start: Start,
    has_begun: bool,
}

/// What the frontend has of the turn already.
enum Start {
    /// Nothing, since the turn is new.
    First,
    /// All up to the pause that it answers.
    After(Resume),
    /// Nothing, since it has reloaded. With the steps that the message had before this turn.
    Replay(Vec<ChatEvent>, Box<Hindsight>),
}

impl<E: Encoder> ChatViewer<E> {
    pub fn new(encoder: E) -> Self {
        Self { encoder, fold: Fold::default(), start: Start::First, has_begun: false }
    }

    /// Writes only what follows the pause that a post has answered.
    pub fn continuing(encoder: E, resume: Resume) -> Self {
        Self { start: Start::After(resume), ..Self::new(encoder) }
    }

    /// Shows a page that has reloaded the whole message.
    pub fn replaying(encoder: E, earlier: SavedSteps, progress: ChatProgress) -> Self {
        let start = Start::Replay(earlier.into_events(), Box::new(progress.into_hindsight()));
        Self { start, ..Self::new(encoder) }
    }

    fn begin(&mut self, out: &mut Sse) {
        if std::mem::replace(&mut self.has_begun, true) {
            return;
        }
        self.encoder.begin(self.fold.message_id(), out);
        if let Start::Replay(earlier, _) = &mut self.start {
            std::mem::take(earlier).iter().for_each(|event| self.encoder.encode(event, true, out));
        }
    }
}

impl Start {
    fn show(&mut self, position: u64, event: ChatEvent) -> Option<ChatEvent> {
        match (self, &event) {
            (Self::After(resume), _) if position <= resume.after => None,
            (Self::After(resume), ChatEvent::Pause { approvals, calls })
                if resume.answers(approvals, calls) =>
            {
                None
            }
            (Self::Replay(_, hindsight), _) => hindsight.apply(position, event),
            _ => Some(event),
        }
    }
}

impl<E: Encoder> Viewer for ChatViewer<E> {
    fn held_bytes(&self) -> usize {
        let earlier = if let Start::Replay(earlier, _) = &self.start { &earlier[..] } else { &[] };
        self.fold.bytes() + earlier.iter().map(ChatEvent::bytes).sum::<usize>()
    }

    fn view(&mut self, position: u64, record: &Record, body: &mut BodyWriter) -> ControlFlow<()> {
        let (events, out) = (self.fold.push(position, record), &mut Sse(body.buffer()));
        self.begin(out);
        let is_replay = matches!(self.start, Start::Replay(..));
        for event in events.into_iter().filter_map(|event| self.start.show(position, event)) {
            self.encoder.encode(&event, is_replay, out);
            if event.ends_response() {
                out.0.extend(E::TRAILER.as_bytes());
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }

    fn cut_off(&mut self, failure: Failure, body: &mut BodyWriter) {
        let out = &mut Sse(body.buffer());
        self.begin(out);
        self.encoder.encode(&ChatEvent::Ended(Outcome::Failed(failure)), false, out);
        out.0.extend(E::TRAILER.as_bytes());
    }
}
