//! A thread during a run, whose turn may begin in one process and end in another.
//!
//! The turn is saved whole or not at all, and only on the revision that it began from. Its commit
//! names the run, so that no process saves it a second time.

use jangate_protocol::threads::HistoryChange;

use super::log::EndedRun;
use super::{Attempt, Conversation, FileError, Opening, Saved, SavedOptions, ThreadError};
use crate::checkpoint::Beginning;
use crate::history::{Entry, History};

/// What a thread says of a run that is to be continued.
pub(crate) enum Found {
    /// Its question is a placeholder, since the checkpoint has the real one.
    Open(Box<Opening>),
    Ended(EndedRun),
}

impl Conversation {
    /// As [`Self::begin_turn`]. What only this process holds is saved first, for the next one to find.
    pub(crate) async fn begin_run(
        &mut self,
        run_id: String,
        question: Entry,
        change: Option<HistoryChange>,
        options: SavedOptions,
    ) -> Result<Opening, ThreadError> {
        let prepared = self.off_thread(move |conversation| {
            let mut locked = conversation.lock(Some(&run_id))?;
            if conversation.is_ahead_of_file() {
                conversation.save(locked.as_mut(), &options)?;
            }
            let edit = change.map(|it| conversation.plan(it, locked.as_ref())).transpose()?;
            Ok::<_, ThreadError>((locked, edit))
        });
        let (locked, edit) = prepared.await?;
        let earlier = self.store.is_none().then(|| self.history.clone());
        let mut opening = self.open_turn(question, locked, edit);
        opening.attempt.earlier = earlier;
        Ok(opening)
    }

    pub(crate) async fn continue_run(&mut self, run: Beginning) -> Result<Found, ThreadError> {
        self.off_thread(move |conversation| {
            let locked = conversation.lock(Some(&run.run_id))?;
            if conversation.revision() != run.revision.as_deref() || conversation.is_ahead_of_file()
            {
                let saved = conversation.saved_contents(locked.as_ref());
                let saved = saved.map_err(|error| error.about(&conversation.id))?;
                let ended =
                    saved.and_then(|it| it.runs.into_iter().rfind(|it| it.id == run.run_id));
                return ended.map(Found::Ended).ok_or(ThreadError::ChangedUnderRun);
            }
            let edit = run.history.map(|it| conversation.plan(it, locked.as_ref())).transpose()?;
            let question = Entry::input("".into(), run.origin);
            Ok(Found::Open(Box::new(conversation.open_turn(question, locked, edit))))
        })
        .await
    }

    /// The lock should see to this, but a shared disk can drop the lock of a node that has stalled.
    fn check_file_is_unchanged(&self) -> Result<(), ThreadError> {
        let Some(store) = &self.store else { return Ok(()) };
        let revision = match store.open(&self.id) {
            Ok(thread) => Some(thread.outline.commit.revision),
            Err(FileError::Missing) => None,
            Err(error) => return Err(error.about(&self.id)),
        };
        (revision.as_deref() == self.revision()).then_some(()).ok_or(ThreadError::ChangedUnderRun)
    }
}

impl Attempt {
    /// As [`Self::save`]. A failure keeps nothing for a later save, since the run can be continued.
    pub(crate) async fn save_run(
        self,
        history: History,
        is_answered: bool,
        options: SavedOptions,
        run: EndedRun,
    ) -> Saved {
        let Self { mut conversation, pending, .. } = self;
        let saving = move |it: &mut Conversation| {
            (it.turns, it.ending_run) = (it.turns + 1, Some(Box::new(run)));
            let saved = match it.check_file_is_unchanged() {
                Ok(()) => pending.save(it, history, is_answered, &options),
                Err(error) => {
                    pending.give_up();
                    (Err(error), false)
                }
            };
            it.ending_run = None;
            if saved.0.is_err() {
                it.reload();
            }
            saved
        };
        let (result, has_replaced) = conversation.off_thread(saving).await;
        Saved { conversation, result, has_replaced }
    }

    /// Releases the lock, and returns the conversation as it was before the run.
    pub(crate) async fn discard(self) -> Conversation {
        let Self { mut conversation, pending, earlier } = self;
        let restoring = move |it: &mut Conversation| {
            pending.give_up();
            match earlier {
                Some(history) => it.history = history,
                None => it.reload(),
            }
        };
        conversation.off_thread(restoring).await;
        conversation
    }
}
