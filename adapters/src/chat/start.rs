//! The requests that start a chat's turn, on its saved thread as the post has changed it.

use std::ops::Range;
use std::sync::Arc;

use jangate_protocol::content::Content;
use jangate_protocol::threads::{HistorySetResult, ThreadMessage};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::SavedSteps;
use super::batches::BATCH_BYTES;
use super::plan::{Dropped, Plan};
use crate::json::with;
use crate::messages::{GO_ON, note};
use crate::params::{HistoryChange, TurnStart};

/// The history that a running turn answers. The thread has all of it only once the turn has ended.
#[derive(Default, Serialize, Deserialize)]
pub struct PendingHistory {
    /// How many saved messages come first.
    pub keep: usize,
    /// The unsaved messages that follow them, and then the question.
    pub(super) added: Vec<ThreadMessage>,
    pub(super) question: Option<Arc<ThreadMessage>>,
    /// For a turn that continues an answer: how many saved messages after `keep` are its start.
    saved_steps: usize,
    /// The start of the answer, if that is not saved because it replaces another.
    unsaved_steps: Vec<ThreadMessage>,
}

impl PendingHistory {
    /// For a turn that only adds to its thread.
    pub fn of_prompt(turn: &TurnStart) -> Self {
        Self { keep: usize::MAX, question: Some(turn.input.clone()), ..Self::default() }
    }

    /// The size of the question, which is the only part that can be large.
    pub fn bytes(&self) -> usize {
        self.question.as_ref().and_then(|it| it.content.as_ref()).map_or(0, Content::bytes)
    }

    pub fn take_unsaved_steps(&mut self) -> SavedSteps {
        let mut steps = SavedSteps::default();
        self.unsaved_steps.drain(..).for_each(|step| steps.push(step));
        steps
    }

    /// The positions in the thread of the steps that this turn continues.
    pub fn saved_steps(&self) -> Range<usize> {
        self.keep..self.keep + self.saved_steps
    }
}

/// Send each [`Self::next_change`] and report its result, and then call [`Self::finish`].
pub struct ChatStart {
    turn: TurnStart,
    pending: PendingHistory,
    /// Lists of messages that have to be saved before the turn, one request each.
    early_lists: std::vec::IntoIter<Box<RawValue>>,
    /// How many messages the thread has now.
    saved: usize,
    needs_backup: bool,
    answer_start: usize,
    /// The id of the saved reply that goes once the turn has an answer.
    pub replaces: Option<String>,
    /// The thread that holds the old history, if that was changed before the turn.
    pub backup_thread_id: Option<String>,
}

impl ChatStart {
    /// `question` is `None` for a post of answers whose turn has ended. `plan` has no edits left.
    pub fn new(session_id: String, question: Option<Arc<ThreadMessage>>, plan: Plan) -> Self {
        let Plan { keep, saved, added, dropped, question_id, answer_start, .. } = plan;
        let go_on = || Arc::new(note(GO_ON.into()));
        let input = question.clone().unwrap_or_else(go_on);
        let mut start = Self {
            turn: TurnStart { message_id: question_id, ..TurnStart::new(session_id, input) },
            pending: PendingHistory { keep, question, ..PendingHistory::default() },
            early_lists: Vec::new().into_iter(),
            saved,
            needs_backup: false,
            answer_start,
            replaces: None,
            backup_thread_id: None,
        };
        if keep == saved && added.count() == 0 {
            return start;
        }
        let goes_with_turn = plan.waits_for_answer && added.bytes() <= BATCH_BYTES;
        match <[_; 1]>::try_from(added.into_lists()) {
            Ok([messages]) if goes_with_turn => {
                start.pending.added = serde_json::from_str(messages.get()).unwrap_or_default();
                let backup = dropped == Dropped::WithBackup;
                start.turn.history = Some(HistoryChange { keep, expect: saved, messages, backup });
                start.replaces = plan.replaces;
            }
            lists => {
                let lists = lists.map_or_else(|lists| lists, Vec::from);
                // The turn can still fail, so keep even what the user asked to replace. Keep later
                // turns too, if a failure between two requests could lose them.
                start.needs_backup =
                    dropped != Dropped::Nothing || plan.edits_earlier_turn && lists.len() > 1;
                start.early_lists = lists.into_iter();
            }
        }
        start
    }

    /// The params of the next `session/history/set`, and about how many bytes they take.
    pub fn next_change(&mut self) -> Option<(impl Serialize + Send + use<>, usize)> {
        let messages = self.early_lists.next()?;
        let (bytes, backup) = (messages.get().len(), std::mem::take(&mut self.needs_backup));
        let change =
            HistoryChange { keep: self.pending.keep, expect: self.saved, messages, backup };
        Some((with(change, "sessionId", self.turn.session_id.clone()), bytes))
    }

    pub fn changed(&mut self, result: HistorySetResult) {
        (self.pending.keep, self.saved) = (result.messages, result.messages);
        self.backup_thread_id = self.backup_thread_id.take().or(result.backup_thread_id);
    }

    pub fn finish(self) -> (TurnStart, PendingHistory) {
        let Self { turn, mut pending, answer_start, .. } = self;
        // The steps that the turn continues are replayed with it, so they are not part of its history.
        if pending.question.is_none() && turn.history.is_some() {
            let first_step = answer_start.saturating_sub(pending.keep).min(pending.added.len());
            pending.unsaved_steps = pending.added.split_off(first_step);
        } else if pending.question.is_none() {
            pending.saved_steps = pending.keep.saturating_sub(answer_start);
            pending.keep = answer_start;
        }
        (turn, pending)
    }
}
