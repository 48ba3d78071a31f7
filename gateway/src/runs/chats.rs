//! Finding and stopping a thread's run, and replaying a chat's. An idle chat is only its saved thread.

use std::sync::Arc;

use dashmap::{DashMap, Entry};
use jangate_adapters::chat::{ChatViewer, Encoder, SavedSteps};
use jangate_adapters::run::Viewer;
use jangate_config::{DEFAULT_PROFILE, Profile};
use jangate_protocol::gateway::{Owner, Refusal};

use super::other_nodes::thread_digest;
use super::pages::Pages;
use super::run::Run;
use super::{Caller, OnHangUp, Reader, RunError, Runs};
use crate::access::require_scope;
use crate::leases::A_TURN;
use crate::tasks;

/// What started a run. A prompt's run can be stopped by its thread's id, but no chat shows it, answers
/// it or interrupts it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Front {
    Chat,
    Prompt,
}

/// A chat's id is its thread's id, which is unique only within one user's storage.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ThreadKey {
    owner: Owner,
    storage: String,
    id: String,
    front: Front,
}

impl ThreadKey {
    pub(super) fn new(caller: &Caller, id: &str, profile: &Profile, front: Front) -> Self {
        let (owner, storage) = (caller.identity.owner.clone(), profile.storage.name.clone());
        Self { owner, storage, id: id.into(), front }
    }
}

/// The threads that have a run on this node.
pub(super) type ThreadRuns = DashMap<ThreadKey, Arc<Run>>;

impl Runs {
    /// Lists the run that `spawn` starts until it ends. Refuses if the chat already has one.
    pub(super) fn add_chat_run(
        self: &Arc<Self>,
        key: ThreadKey,
        spawn: impl FnOnce() -> Arc<Run>,
    ) -> Result<Arc<Run>, RunError> {
        let run = match self.by_thread.entry(key.clone()) {
            Entry::Occupied(other) if !other.get().journal.has_ended() => {
                return Err(RunError::ChatIsBusy);
            }
            entry => entry.insert(spawn()).clone(),
        };
        self.unlist_at_end(key, run.clone());
        Ok(run)
    }

    /// Lists a prompt's run once its turn has begun. Only then is a new thread's id known, and by
    /// then the runtime has refused any other turn in that thread.
    pub(super) async fn add_prompt_run(
        self: &Arc<Self>,
        caller: &Caller,
        thread_id: &str,
        run: &Arc<Run>,
    ) {
        let key = ThreadKey::new(caller, thread_id, &run.profile, Front::Prompt);
        self.by_thread.insert(key.clone(), run.clone());
        self.unlist_at_end(key, run.clone());
        if self.cluster.is_some() {
            let digest = thread_digest(thread_id, Front::Prompt);
            self.quota.name_thread(&caller.identity.owner, run.lease.id(), digest).await;
        }
    }

    fn unlist_at_end(self: &Arc<Self>, key: ThreadKey, run: Arc<Run>) {
        let runs = self.clone();
        tasks::spawn(async move {
            run.journal.ended().await;
            runs.by_thread.remove_if(&key, |_, other| Arc::ptr_eq(other, &run));
        });
    }

    pub(super) fn chat_run(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
    ) -> Result<Option<Arc<Run>>, Refusal> {
        self.thread_run(caller, id, profile, &[Front::Chat])
    }

    /// The thread's run on this node, in the storage of `profile`. Without a profile, it looks in
    /// every storage, the default profile's first, and prefers a run that the caller may see.
    fn thread_run(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
        fronts: &[Front],
    ) -> Result<Option<Arc<Run>>, Refusal> {
        let in_storage_of = |profile: &Profile| {
            fronts.iter().find_map(|front| {
                let run = self.by_thread.get(&ThreadKey::new(caller, id, profile, *front))?.clone();
                (!run.journal.has_ended()).then_some(run)
            })
        };
        let check_scope = |run: &Run| require_scope(&caller.identity, run.profile.scope.as_deref());
        let profiles = &self.config.get().profiles;
        let run = match profile {
            Some(profile) => in_storage_of(profile),
            None => (profiles.get(DEFAULT_PROFILE).into_iter().chain(profiles.values()))
                .filter_map(|profile| in_storage_of(profile))
                .min_by_key(|run| check_scope(run).is_err()),
        };
        run.as_deref().map_or(Ok(()), check_scope)?;
        Ok(run)
    }

    /// Like [`Self::chat_run`], to read the run or to answer it. A reload may have removed the run's
    /// profile or changed its scope, and another profile of the same storage must not get round that.
    pub(super) fn chat_run_to_continue(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
    ) -> Result<Option<Arc<Run>>, Refusal> {
        let run = self.chat_run(caller, id, profile)?;
        if let Some(run) = &run {
            self.leases.check_may_continue(&caller.identity, &run.profile)?;
        }
        Ok(run)
    }

    /// Stops the thread's run, on whichever node has it, and waits until its turn is saved.
    pub(crate) async fn stop_thread(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
    ) -> Result<(), RunError> {
        self.stop(caller, id, profile, &[Front::Prompt, Front::Chat]).await
    }

    /// The same, but it leaves a prompt's run alone.
    pub(super) async fn stop_chat(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
    ) -> Result<(), RunError> {
        self.stop(caller, id, profile, &[Front::Chat]).await
    }

    async fn stop(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
        fronts: &[Front],
    ) -> Result<(), RunError> {
        match self.thread_run(caller, id, profile, fronts)? {
            Some(run) => run.stop().await,
            None => self.stop_elsewhere(caller, id, profile, fronts).await?,
        }
        Ok(())
    }

    /// The whole message that the chat's run is writing, for a page that has reloaded. `None` if
    /// the chat has no run on this node.
    pub(crate) async fn replay_chat(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
        encoder: impl Encoder + 'static,
    ) -> Result<Option<(Reader, Box<dyn Viewer>)>, RunError> {
        let Some(run) = self.chat_run_to_continue(caller, id, profile)? else { return Ok(None) };
        // A page resumes by itself, so that must not give a back end's turn the user's own scopes.
        run.lease.extend_holder(caller.identity.clone());
        let earlier = self.earlier_steps(caller, id, &run).await?;
        let viewer =
            run.journal.inspect(|records| ChatViewer::replaying(encoder, earlier, records));
        Ok(Some((run.read_from(0, OnHangUp::KeepRunning), Box::new(viewer))))
    }

    /// The start of the run's message, if an earlier turn wrote that.
    async fn earlier_steps(
        &self,
        caller: &Caller,
        thread_id: &str,
        run: &Run,
    ) -> Result<SavedSteps, RunError> {
        let mut steps = SavedSteps::default();
        let Some(history) = run.pending_history().await else { return Ok(steps) };
        if history.saved_steps().is_empty() {
            history.unsaved_steps.iter().for_each(|step| steps.push(step.clone()));
            return Ok(steps);
        }
        // Whoever may run the chat may see its message, even if they may not read threads.
        let mut threads = self.thread_client(caller, &run.profile, A_TURN).await?;
        let pages =
            Pages::new(&threads.queue, thread_id, history.saved_steps()).without_image_data();
        let steps = pages.fold_all(&mut threads.client, steps, SavedSteps::push).await;
        threads.close(steps.as_ref().err()).await;
        Ok(steps?)
    }
}
