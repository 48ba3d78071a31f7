//! A chat's open run: answering it, replaying it and stopping it. An idle chat is only its saved thread.

use std::sync::Arc;

use jangate_adapters::chat::{
    Answer, AnswerError, ChatProgress, ChatViewer, Encoder, PendingHistory, Post, Resume,
    SavedSteps,
};
use jangate_adapters::run::{Outcome, Viewer};
use jangate_client::Error;
use jangate_config::{DEFAULT_PROFILE, Profile};
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::runs::RunStatus;
use jangate_store::runs::RunHead;

use super::pages::Pages;
use super::threads::ThreadClient;
use super::{Caller, Input, OnHangUp, Reader, RunError, RunRequest, Runs};
use crate::access::require_scope;
use crate::leases::{A_TURN, Reservation};

impl Runs {
    /// Gives a post's answers to the run that waits for them, or else starts a run.
    pub(crate) async fn post_to_chat(
        self: &Arc<Self>,
        caller: &Caller,
        profile: Arc<Profile>,
        mut post: Box<Post>,
        encoder: impl Encoder + 'static,
        on_hang_up: OnHangUp,
    ) -> Result<(Reader, Box<dyn Viewer>), RunError> {
        if post.is_new_message() && post.approves_call() {
            return Err(AnswerError::ApprovalWithMessage.into());
        }
        // If their run has ended, a new one finds the results in the post's history.
        let answers = post.take_answers();
        let open_run = || self.chat_run(caller, &post.chat_id, Some(&profile));
        if !post.is_new_message()
            && let Some(run) = open_run().await?
        {
            match self.answer_chat(caller, &run, answers, on_hang_up).await {
                Ok((reader, resume)) => {
                    return Ok((reader, Box::new(ChatViewer::continuing(encoder, resume))));
                }
                Err(RunError::NotPending(_)) if open_run().await?.is_none() => {}
                Err(error) => return Err(error),
            }
        }
        let request = RunRequest { profile, input: Input::Chat(post), key: None, on_hang_up };
        Ok((self.start(caller, request).await?, Box::new(ChatViewer::new(encoder))))
    }

    async fn answer_chat(
        self: &Arc<Self>,
        caller: &Caller,
        run: &RunHead,
        answers: Vec<Answer>,
        on_hang_up: OnHangUp,
    ) -> Result<(Reader, Resume), RunError> {
        // A page may answer a prompt's run, but that run does not become the page's to end.
        let on_hang_up = if run.is_chat { on_hang_up } else { OnHangUp::KeepRunning };
        let progress = self.progress(caller, run, ChatProgress::default()).await?;
        let (command, resume) = progress.answer(answers)?;
        // Made first, so that a drain finds that the run has a response.
        let mut reader = self.reader(&caller.identity.owner, &run.id, 0, OnHangUp::KeepRunning);
        self.command(&caller.identity, run, command, on_hang_up).await?;
        reader.on_hang_up = on_hang_up;
        Ok((reader.shown_to(caller, &run.profile), resume))
    }

    /// Gives `empty` each record that the run has now.
    pub(super) async fn progress(
        self: &Arc<Self>,
        caller: &Caller,
        run: &RunHead,
        empty: ChatProgress,
    ) -> Result<ChatProgress, RunError> {
        let reader = self.reader(&caller.identity.owner, &run.id, 0, OnHangUp::KeepRunning);
        reader.fold_so_far(empty, ChatProgress::push).await
    }

    /// As of now, which may be later than `run` was read.
    pub(super) async fn is_waiting(
        &self,
        caller: &Caller,
        run: &RunHead,
    ) -> Result<bool, RunError> {
        Ok(self.find(&caller.identity, &run.id).await?.status == RunStatus::Waiting)
    }

    /// Counts a part of a turn that a response holds in memory.
    pub(super) fn room_to_show(
        &self,
        caller: &Caller,
        bytes: usize,
    ) -> Result<Reservation, RunError> {
        let mut buffer = self.reserve_buffer(&caller.identity.owner);
        let why = "limits.total_buffer has no room to show this turn";
        buffer
            .grow_to(bytes)
            .then_some(buffer)
            .ok_or_else(|| ErrorKind::NoCapacity.because(why).into())
    }

    /// The run that a chat shows: its own, or any run of its thread that waits for an answer.
    pub(super) async fn chat_run(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
    ) -> Result<Option<RunHead>, RunError> {
        let is_shown = |run: &RunHead| run.is_chat || run.status == RunStatus::Waiting;
        Ok(self.open_runs(caller, id, profile, is_shown).await?.into_iter().next())
    }

    /// The thread's open runs that are `wanted`, oldest first, in the storage of `profile`. Without a
    /// profile, it looks in every storage, the default profile's first, and prefers one that the caller may see.
    async fn open_runs(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
        wanted: impl Fn(&RunHead) -> bool,
    ) -> Result<Vec<RunHead>, RunError> {
        let storage = profile.map(|profile| &*profile.storage.name);
        let mut runs =
            self.stores.durable.open_runs_of_thread(&caller.identity.owner, storage, id).await?;
        runs.retain(wanted);
        let check_scope = |run: &RunHead| require_scope(&caller.identity, run.scope.as_deref());
        let config = self.config.get();
        let default = config.profiles.get(DEFAULT_PROFILE).map(|profile| &profile.storage.name);
        let best = runs
            .iter()
            .min_by_key(|run| (check_scope(run).is_err(), Some(&run.storage) != default));
        let storage = best.map(|run| run.storage.clone());
        runs.retain(|run| Some(&run.storage) == storage.as_ref());
        runs.iter().try_for_each(check_scope)?;
        Ok(runs)
    }

    /// Cancels the thread's open runs, on whichever node has them, and waits until their turns are saved.
    pub(crate) async fn stop_thread(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
        outcome: Outcome,
    ) -> Result<(), RunError> {
        let runs = self.open_runs(caller, id, profile, |_| true).await?;
        self.stop_and_wait(&caller.identity, id, &runs, &outcome).await
    }

    /// The same for a new message, which leaves a prompt's run alone.
    pub(super) async fn stop_chat(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        profile: &Profile,
    ) -> Result<(), RunError> {
        let runs = self.open_runs(caller, id, Some(profile), |run| run.is_chat).await?;
        self.stop_and_wait(&caller.identity, id, &runs, &Outcome::replaced()).await
    }

    /// The whole message that the chat's run is writing, for a page that has reloaded. `None` if
    /// the chat has no run.
    pub(crate) async fn replay_chat(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
        encoder: impl Encoder + 'static,
    ) -> Result<Option<(Reader, Box<dyn Viewer>)>, RunError> {
        let Some(run) = self.chat_run(caller, id, profile).await? else { return Ok(None) };
        // A reload may have removed the run's profile or changed its scope, and another profile of the
        // same storage must not get round that.
        let profile = self.access.profile_for(&caller.identity, Some(&run.profile))?;
        let earlier = self.steps_before_replay(caller, &profile, id, &run).await?;
        let mut progress = self.progress(caller, &run, ChatProgress::default()).await?;
        // An answer is in the store at once, but in the journal only when the run has a process again.
        if progress.is_paused() && !self.is_waiting(caller, &run).await? {
            progress.pass_pause();
        }
        let viewer = ChatViewer::replaying(
            encoder,
            earlier.with_links(&self.links(caller, &run.profile)),
            progress,
        );
        let mut reader = self.reader(&caller.identity.owner, &run.id, 0, OnHangUp::KeepRunning);
        reader.viewers_buffer = Some(self.room_to_show(caller, viewer.held_bytes())?);
        Ok(Some((reader.shown_to(caller, &run.profile), Box::new(viewer))))
    }

    /// `None` unless the turn is running, since the thread then has all there is.
    pub(super) async fn pending_history(
        &self,
        caller: &Caller,
        run: &RunHead,
    ) -> Result<Option<PendingHistory>, RunError> {
        let Some(text) = self.stores.durable.run_history(&run.id).await? else { return Ok(None) };
        let queue = self.quota.work_queue(&caller.identity.owner);
        Ok(queue.run(text.len(), move || serde_json::from_str(&text).ok()).await)
    }

    async fn steps_before_replay(
        &self,
        caller: &Caller,
        profile: &Profile,
        thread_id: &str,
        run: &RunHead,
    ) -> Result<SavedSteps, RunError> {
        let mut history = self.pending_history(caller, run).await?.unwrap_or_default();
        if history.saved_steps().is_empty() {
            return Ok(history.take_unsaved_steps());
        }
        // Whoever may run the chat may see its message, even if they may not read threads.
        let mut threads = self.thread_client(caller, profile, A_TURN).await?;
        let steps = threads.earlier_steps(thread_id, &mut history).await;
        threads.close(steps.as_ref().err()).await;
        Ok(steps?)
    }
}

impl ThreadClient {
    /// The start of a run's message, if an earlier turn wrote that.
    pub(super) async fn earlier_steps(
        &mut self,
        thread_id: &str,
        history: &mut PendingHistory,
    ) -> Result<SavedSteps, Error> {
        if history.saved_steps().is_empty() {
            return Ok(history.take_unsaved_steps());
        }
        let pages = Pages::new(&self.queue, thread_id, history.saved_steps()).without_image_data();
        pages.fold_all(&mut self.client, SavedSteps::default(), SavedSteps::push).await
    }
}
