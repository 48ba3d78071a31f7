//! Changing a history: nothing is discarded before its replacement is on disk.

use jangate_protocol::json;
use jangate_protocol::threads::{EarlierCall, HistoryChange};

use super::conversation::title;
use super::locked::Locked;
use super::{Conversation, FileError, SavedOptions, ThreadError};
use crate::history::{Entry, History, calls_that_ran};

/// A change that has been checked, and not yet made.
pub(super) struct Edit {
    /// What the history would be.
    pub(super) history: History,
    /// Calls that ran in the dropped entries, and that the added entries do not hold.
    pub(super) dropped_calls: Vec<EarlierCall>,
    /// Calls in the last added answer that the dropped entries have no record of.
    pub(super) added_calls: Vec<EarlierCall>,
    pub(super) drops_answer: bool,
    pub(super) keep: usize,
    needs_backup: bool,
    stale_title: Option<String>,
}

impl Conversation {
    /// `locked` is from [`Self::lock`].
    pub(super) fn plan(
        &self,
        change: HistoryChange,
        locked: Option<&Locked>,
    ) -> Result<Edit, ThreadError> {
        let HistoryChange { keep, expect, messages, backup } = change;
        let held = self.history.len();
        if let Some(expect) = expect.filter(|it| *it != held && Some(*it) != self.saved_len()) {
            return Err(ThreadError::HistoryChanged { held, expected: expect });
        }
        if keep > held {
            return Err(ThreadError::KeepTooLarge { keep, held });
        }
        let added = (keep..).zip(messages).map(|(position, message)| {
            Entry::try_from(message).map_err(|why| ThreadError::InvalidMessage { position, why })
        });
        let added: Vec<Entry> = added.collect::<Result<_, _>>()?;
        let split = self.split(keep, locked).map_err(|error| error.about(&self.id))?;
        let (mut history, dropped) = split.ok_or(ThreadError::Summarised)?;
        let keeps_a_question =
            history.first > 0 || history.entries.iter().any(|it| it.question().is_some());
        // `keep` may end between a call and its result.
        let cut_step = history
            .entries
            .iter()
            .rfind(|it| it.result().is_none())
            .filter(|it| it.answer().is_some());
        let mut dropped_calls = calls_that_ran(cut_step.into_iter().chain(&dropped));
        let last_answer = added.rsplit(|it| it.question().is_some()).next().unwrap_or_default();
        let mut added_calls = calls_that_ran(last_answer);
        added_calls.retain(|call| {
            !dropped_calls.iter().any(|it| it.status == call.status && is_same_call(it, call))
        });
        for kept in calls_that_ran(cut_step.into_iter().chain(&added)) {
            if let Some(index) = dropped_calls.iter().position(|it| is_same_call(it, &kept)) {
                dropped_calls.remove(index);
            }
        }
        history.entries.extend(added);
        Ok(Edit {
            history,
            dropped_calls,
            added_calls,
            drops_answer: dropped.iter().any(Entry::has_words),
            keep,
            needs_backup: backup && keep < held,
            stale_title: (!keeps_a_question).then(|| title(&dropped)),
        })
    }

    /// The first `keep` entries, and the rest. `None` if the start is neither held nor saved.
    fn split(
        &self,
        keep: usize,
        locked: Option<&Locked>,
    ) -> Result<Option<(History, Vec<Entry>)>, FileError> {
        let held = self.history.since(keep).iter().cloned();
        let start = self.history.start(keep);
        if keep >= self.history.first && start.is_some() || locked.is_none() {
            return Ok(start.map(|start| (start, held.collect())));
        }
        let (mut start, mut dropped) = (History::default(), Vec::new());
        if let Some(mut contents) = self.saved_contents(locked)? {
            let summarised = contents.entries(keep).take(self.history.first.saturating_sub(keep));
            // Images are dropped as they are read, since a long thread can hold gigabytes of them.
            dropped = summarised
                .map(|read| read.map(|(entry, _)| entry.without_images()))
                .collect::<Result<_, _>>()?;
            contents.keep(keep);
            start = contents.history()?;
        }
        // Entries whose save failed are only in memory.
        start.entries.extend_from_slice(&self.history.since(start.len())[..keep - start.len()]);
        dropped.extend(held);
        Ok(Some((start, dropped)))
    }

    /// Makes the change, and returns the id of the backup if there is one. A failure changes nothing,
    /// and gives the history back.
    pub(super) fn apply(
        &mut self,
        edit: Edit,
        mut locked: Option<&mut Locked>,
        options: &SavedOptions,
    ) -> Result<Option<String>, Box<(ThreadError, History)>> {
        let Edit { history, keep, needs_backup, stale_title, .. } = edit;
        let backup = match needs_backup.then(|| self.back_up(locked.as_deref(), options)) {
            Some(Err(error)) => return Err(Box::new((error, history))),
            made => made.and_then(Result::ok).flatten(),
        };
        if let Some(run) = &mut self.ending_run {
            run.backup_thread_id.clone_from(&backup);
        }
        locked.take_if(|_| !self.is_saved() && history.len() == 0);
        let replaced = self.replace(history, keep, stale_title, locked, options);
        if let (Err(_), Some(store), Some(id)) = (&replaced, &self.store, &backup) {
            let _ = store.delete(id);
        }
        replaced.map(|()| backup)
    }

    /// Returns the id of the backup, if one was made.
    pub(crate) async fn set_history(
        &mut self,
        change: HistoryChange,
        options: SavedOptions,
    ) -> Result<Option<String>, ThreadError> {
        self.off_thread(move |conversation| {
            let mut locked = conversation.lock(None)?;
            let edit = conversation.plan(change, locked.as_ref())?;
            conversation.apply(edit, locked.as_mut(), &options).map_err(|failure| failure.0)
        })
        .await
    }
}

/// Ids are not enough, as some servers give every call the same one. Frontends reformat the arguments.
fn is_same_call(one: &EarlierCall, other: &EarlierCall) -> bool {
    let arguments = |call: &EarlierCall| json::tree(&call.arguments).ok();
    (&one.id, &one.name) == (&other.id, &other.name)
        && (one.arguments == other.arguments
            || arguments(one).is_some_and(|it| Some(it) == arguments(other)))
}
