//! Finding, stopping and replaying the run of a chat. An idle chat is only its saved thread.

use std::sync::Arc;

use bytes::Bytes;
use dashmap::{DashMap, Entry};
use futures_util::stream::BoxStream;
use jangate_adapters::chat::{ChatViewer, Encoder, SavedSteps};
use jangate_config::{DEFAULT_PROFILE, Profile};
use jangate_protocol::gateway::{Owner, Refusal};

use super::pages::Pages;
use super::run::Run;
use super::{Caller, OnHangUp, RunError, Runs};
use crate::access::require_scope;
use crate::leases::A_TURN;
use crate::tasks;

/// A chat's id is its thread's id, which is unique only within one user's storage.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ChatKey {
    owner: Owner,
    storage: String,
    id: String,
}

impl ChatKey {
    pub(super) fn new(caller: &Caller, id: &str, profile: &Profile) -> Self {
        let (owner, storage) = (caller.identity.owner.clone(), profile.storage.name.clone());
        Self { owner, storage, id: id.into() }
    }
}

/// The chats that have a run on this node.
pub(super) type ChatRuns = DashMap<ChatKey, Arc<Run>>;

impl Runs {
    /// Lists the run that `spawn` starts until it ends. Refuses if the chat already has one.
    pub(super) fn add_chat_run(
        self: &Arc<Self>,
        key: ChatKey,
        spawn: impl FnOnce() -> Arc<Run>,
    ) -> Result<Arc<Run>, RunError> {
        let run = match self.chats.entry(key.clone()) {
            Entry::Occupied(other) if !other.get().journal.has_ended() => {
                return Err(RunError::ChatIsBusy);
            }
            entry => entry.insert(spawn()).clone(),
        };
        let (runs, listed) = (self.clone(), run.clone());
        tasks::spawn(async move {
            listed.journal.ended().await;
            runs.chats.remove_if(&key, |_, other| Arc::ptr_eq(other, &listed));
        });
        Ok(run)
    }

    /// The chat's run on this node, in the storage of `profile`. Without a profile, it looks in
    /// every storage, the default profile's first, and prefers a run that the caller may see.
    pub(super) fn chat_run(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
    ) -> Result<Option<Arc<Run>>, Refusal> {
        let in_storage_of = |profile: &Profile| {
            let run = self.chats.get(&ChatKey::new(caller, id, profile))?.clone();
            (!run.journal.has_ended()).then_some(run)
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

    /// Stops the chat's run, on whichever node has it, and waits until its turn is saved.
    pub(crate) async fn stop_chat(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
    ) -> Result<(), RunError> {
        match self.chat_run(caller, id, profile)? {
            Some(run) => run.stop().await,
            None => self.stop_chat_elsewhere(caller, id, profile).await?,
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
    ) -> Result<Option<BoxStream<'static, Bytes>>, RunError> {
        let Some(run) = self.chat_run_to_continue(caller, id, profile)? else { return Ok(None) };
        run.renew_token(&caller.identity);
        let earlier = self.earlier_steps(caller, id, &run).await?;
        let viewer =
            run.journal.inspect(|records| ChatViewer::replaying(encoder, earlier, records));
        Ok(Some(run.read_from(0, OnHangUp::KeepRunning).view(Box::new(viewer))))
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
        let (mut client, queue) = self.thread_client(caller, &run.profile, A_TURN).await?;
        let pages = Pages::new(&queue, thread_id, history.saved_steps()).without_image_data();
        let steps = pages.fold_all(&mut client, steps, SavedSteps::push).await;
        client.close().await;
        Ok(steps?)
    }
}
