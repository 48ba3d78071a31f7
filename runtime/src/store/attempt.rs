//! A thread during a turn: it is locked at the start, and saved once at the end.
//!
//! A turn may bring an edit, as when an answer is regenerated. It then runs on a copy of the history,
//! and the old answer stays until there is a new one.

use jangate_protocol::threads::{EarlierCall, HistoryChange, Origin};

use super::edit::Edit;
use super::locked::Locked;
use super::{Conversation, SavedOptions, ThreadError};
use crate::history::{Body, Entry, History, calls_that_ran};

/// What a turn starts from.
pub(crate) struct Opening {
    pub(crate) history: History,
    pub(crate) question: Entry,
    pub(crate) attempt: Attempt,
}

/// Holds the conversation and its lock until the turn is saved.
pub(crate) struct Attempt {
    pub(crate) conversation: Conversation,
    pub(super) pending: PendingSave,
    /// For an ephemeral run, which has no file to go back to: the history before the turn.
    pub(super) earlier: Option<History>,
}

pub(super) struct PendingSave {
    pub(super) locked: Option<Locked>,
    edit: Option<Edit>,
    /// The position of the turn's question.
    start: usize,
    /// Calls that came with the edit, and that belong to this attempt.
    continued_calls: Vec<EarlierCall>,
}

pub(crate) struct Saved {
    pub(crate) conversation: Conversation,
    /// Holds the id of the backup, if one was made.
    pub(crate) result: Result<Option<String>, ThreadError>,
    /// Whether the turn's edit was made.
    pub(crate) has_replaced: bool,
}

impl Conversation {
    /// On success the conversation moves into the opening, and comes back from [`Attempt::save`].
    pub(crate) async fn begin_turn(
        &mut self,
        question: Entry,
        change: Option<HistoryChange>,
    ) -> Result<Opening, ThreadError> {
        let prepared = self.off_thread(|conversation| {
            let locked = conversation.lock(None)?;
            let edit = change.map(|it| conversation.plan(it, locked.as_ref())).transpose()?;
            Ok::<_, ThreadError>((locked, edit))
        });
        let (locked, edit) = prepared.await?;
        Ok(self.open_turn(question, locked, edit))
    }

    pub(super) fn open_turn(
        &mut self,
        mut question: Entry,
        locked: Option<Locked>,
        mut edit: Option<Edit>,
    ) -> Opening {
        let mut conversation = self.take();
        let (history, continued_calls) = match &mut edit {
            Some(edit) => take_history(edit, &mut question),
            None => (std::mem::take(&mut conversation.history), Vec::new()),
        };
        let pending = PendingSave { locked, edit, start: history.len(), continued_calls };
        Opening { history, question, attempt: Attempt { conversation, pending, earlier: None } }
    }

    /// Keeps the calls and the steers of an attempt whose edit is not made. `attempt` is what came
    /// after its question.
    fn keep_from_attempt(&mut self, mut calls: Vec<EarlierCall>, attempt: &[Entry]) {
        calls.extend(calls_that_ran(attempt));
        self.record_calls(calls);
        let steers = attempt.iter().filter(|it| it.origin() == Some(Origin::Steer)).cloned();
        self.history.entries.extend(steers.map(|steer| Entry { end: None, remedy: None, ..steer }));
    }
}

/// The edited history, with the calls that the edit drops recorded on the question to be answered.
/// Also returns the calls that the turn continues from.
fn take_history(edit: &mut Edit, question: &mut Entry) -> (History, Vec<EarlierCall>) {
    let mut history = std::mem::take(&mut edit.history);
    let dropped_calls = std::mem::take(&mut edit.dropped_calls);
    // A note continues the answer that the edit adds, so that answer is part of this attempt.
    let (continued_calls, asked) = if question.origin() == Some(Origin::Note) {
        let added = history.entries.iter_mut().skip(edit.keep.saturating_sub(history.first));
        (std::mem::take(&mut edit.added_calls), added.rev().find(|it| it.question().is_some()))
    } else {
        (Vec::new(), Some(question))
    };
    match asked.map(|it| &mut it.body) {
        _ if dropped_calls.is_empty() => {}
        Some(Body::Input(input)) => input.earlier_calls.extend(dropped_calls),
        _ => history.entries.push(Entry::of_calls(dropped_calls)),
    }
    (history, continued_calls)
}

impl Attempt {
    /// Saves the `history` that the turn ended with, and releases the lock. `is_answered` is whether
    /// the model finished.
    pub(crate) async fn save(
        self,
        history: History,
        is_answered: bool,
        options: SavedOptions,
    ) -> Saved {
        let Self { mut conversation, pending, .. } = self;
        conversation.turns += 1;
        let saving = move |it: &mut Conversation| pending.save(it, history, is_answered, &options);
        let (result, has_replaced) = conversation.off_thread(saving).await;
        Saved { conversation, result, has_replaced }
    }
}

impl PendingSave {
    pub(super) fn give_up(self) {
        self.locked.into_iter().for_each(Locked::release);
    }

    pub(super) fn save(
        self,
        conversation: &mut Conversation,
        history: History,
        is_answered: bool,
        options: &SavedOptions,
    ) -> (Result<Option<String>, ThreadError>, bool) {
        let Self { mut locked, edit, start, continued_calls } = self;
        let last_answer = history.since(start).iter().rfind(|it| it.answer().is_some());
        let has_answer = is_answered && last_answer.is_some_and(Entry::has_words);
        match edit {
            None => conversation.history = history,
            Some(edit) if edit.drops_answer && !has_answer => {
                conversation.keep_from_attempt(continued_calls, history.since(start + 1));
            }
            Some(mut edit) => {
                edit.history = history;
                let (error, history) = match conversation.apply(edit, locked.as_mut(), options) {
                    Ok(backup) => return (Ok(backup), true),
                    Err(failure) => *failure,
                };
                // A run's calls are on record in its checkpoints, from which it can be saved again.
                if conversation.ending_run.is_some() {
                    return (Err(error), false);
                }
                // The disk may still have room for the record of the attempt's calls.
                conversation.keep_from_attempt(continued_calls, history.since(start + 1));
                let _ = conversation.save(locked.as_mut(), options);
                return (Err(error), false);
            }
        }
        (conversation.save(locked.as_mut(), options).map(|()| None), false)
    }
}
