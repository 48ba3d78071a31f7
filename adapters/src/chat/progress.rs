//! How far a run has come, from the records that it has so far.

use super::fold::Fold;
use super::hindsight::Hindsight;
use super::{Answer, AnswerError, ChatEvent, Resume, SavedSteps};
use crate::run::{Command, Record};

/// Give it each record from the first.
#[derive(Default)]
pub struct ChatProgress {
    fold: Fold,
    hindsight: Hindsight,
    /// Only for an export.
    kept: Option<Kept>,
}

struct Kept {
    earlier: Vec<ChatEvent>,
    /// Each with the position of its record.
    events: Vec<(u64, ChatEvent)>,
    bytes: usize,
}

impl ChatProgress {
    /// Also keeps the turn's content, for [`Exporter::finish`](super::Exporter::finish).
    /// `earlier` is the start of the run's message, if an earlier turn wrote that.
    pub fn for_export(earlier: SavedSteps) -> Self {
        let earlier = earlier.into_events();
        let bytes = earlier.iter().map(ChatEvent::bytes).sum();
        Self { kept: Some(Kept { earlier, events: Vec::new(), bytes }), ..Self::default() }
    }

    pub fn push(&mut self, position: u64, record: &Record) {
        for event in self.fold.push(position, record) {
            self.hindsight.learn(position, &event);
            if let Some(kept) = &mut self.kept {
                kept.bytes += event.bytes();
                kept.events.push((position, event));
            }
        }
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.fold.bytes() + self.kept.as_ref().map_or(0, |it| it.bytes)
    }

    /// Whether the run waits for the frontend.
    pub fn is_paused(&self) -> bool {
        self.fold.paused_at().is_some()
    }

    /// For a run that is known to wait no longer, although its records do not say so yet.
    pub fn pass_pause(&mut self) {
        for event in self.fold.pass_pause() {
            self.hindsight.learn(0, &event);
        }
    }

    /// The command that gives the run a post's answers, and where the post's response begins.
    pub fn answer(&self, answers: Vec<Answer>) -> Result<(Command, Resume), AnswerError> {
        self.fold.answer(answers)
    }

    pub(super) fn into_hindsight(self) -> Hindsight {
        self.hindsight.with_open_pause(self.fold.paused_at())
    }

    /// The message's id, and its events up to the pause that is open. A page that is given these has
    /// what one that had read the stream has.
    pub(super) fn into_paused_message(mut self) -> Option<(String, Vec<ChatEvent>)> {
        let (paused_at, id) = (self.fold.paused_at()?, self.fold.message_id()?.to_owned());
        let Kept { mut earlier, events, .. } = self.kept.take()?;
        let mut hindsight = self.into_hindsight();
        let events = events.into_iter().take_while(|(position, _)| *position <= paused_at);
        earlier.extend(events.filter_map(|(position, event)| hindsight.apply(position, event)));
        Some((id, earlier))
    }
}
