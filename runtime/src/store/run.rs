//! A thread during a run, whose turn may begin in one process and end in another.
//!
//! The turn is saved whole or not at all, and only on the revision that it began from. Its commit
//! names the run, so that no process saves it a second time.

use jangate_protocol::threads::HistoryChange;

use super::locked::Locked;
use super::log::EndedRun;
use super::{
    Attempt, Conversation, FileError, Opening, Saved, SavedOptions, ThreadError, off_thread,
};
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

    /// The run as the thread has it, if another of its processes has saved it.
    fn saved_run(&self, run_id: &str) -> Option<EndedRun> {
        let thread = self.store.as_ref()?.open(&self.id).ok()?;
        thread.contents().ok()?.runs.into_iter().rfind(|it| it.id == run_id)
    }

    /// A hold can be lost, and a shared disk can drop the lock of a node that has stalled.
    fn lock_if_unchanged(
        &self,
        locked: Option<&mut Locked>,
        run_id: &str,
    ) -> Result<(), ThreadError> {
        let Some((store, locked)) = self.store.as_ref().zip(locked) else { return Ok(()) };
        match locked.take_back(run_id) {
            Err(FileError::Missing) => return Err(ThreadError::ChangedUnderRun),
            taken => taken.map_err(|error| error.about(&self.id))?,
        }
        let revision = match store.open(&self.id) {
            Ok(thread) => Some(thread.outline.commit.revision),
            Err(FileError::Missing) => None,
            Err(error) => return Err(error.about(&self.id)),
        };
        (revision.as_deref() == self.revision()).then_some(()).ok_or(ThreadError::ChangedUnderRun)
    }
}

impl Attempt {
    /// Leaves the thread to the run's hold until the save, if it has one. Says whether no lock is left.
    pub(crate) async fn let_go_if_held_by(&mut self, run_id: String) -> bool {
        let Some(mut locked) = self.pending.locked.take() else { return true };
        let (is_let_go, locked) =
            off_thread(move || (locked.let_go_if_held_by(&run_id), locked)).await;
        self.pending.locked = Some(locked);
        is_let_go
    }

    /// As [`Self::save`]. A failure keeps nothing for a later save, since the run can be continued.
    pub(crate) async fn save_run(
        self,
        history: History,
        is_answered: bool,
        options: SavedOptions,
        run: EndedRun,
    ) -> Saved {
        let (Self { mut conversation, mut pending, .. }, run_id) = (self, run.id.clone());
        let saving = move |it: &mut Conversation| {
            (it.turns, it.ending_run) = (it.turns + 1, Some(Box::new(run)));
            let saved = match it.lock_if_unchanged(pending.locked.as_mut(), &run_id) {
                Ok(()) => pending.save(it, history, is_answered, &options),
                Err(error) => {
                    pending.give_up();
                    it.reload();
                    (it.saved_run(&run_id).map(|run| run.backup_thread_id).ok_or(error), false)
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
