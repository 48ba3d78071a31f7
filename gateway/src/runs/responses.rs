//! What OpenAI's API needs of earlier runs and their threads.

use std::sync::Arc;

use jangate_adapters::openai::responses::Previous;
use jangate_adapters::openai::{Ask, OwnCalls, is_responses_thread};
use jangate_adapters::run::Record;
use jangate_client::Error;
use jangate_config::Profile;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::rpc::method;
use jangate_store::runs::RunHead;

use super::error::has_kind;
use super::pages::Pages;
use super::threads::ThreadClient;
use super::{Caller, ListFilter, OnHangUp, RunError, Runs};
use crate::leases::{A_TURN, check_methods};

impl Runs {
    /// Gives `take` each record that one of the caller's runs has now.
    pub(crate) async fn fold_run<S: Send + 'static>(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        state: S,
        take: fn(&mut S, u64, &Record),
    ) -> Result<(RunHead, S), RunError> {
        let head = self.find(&caller.identity, id).await?;
        let reader = self.reader(&caller.identity.owner, id, 0, OnHangUp::KeepRunning);
        let state = reader.shown_to(caller, &head.profile).fold_so_far(state, take).await?;
        Ok((head, state))
    }

    /// Adds the calls that the agent made of its own tools since the last question, as far as their
    /// runs are still there.
    pub(crate) async fn put_back_own_calls(
        self: &Arc<Self>,
        caller: &Caller,
        ask: &mut Ask,
    ) -> Result<(), RunError> {
        let mut calls = OwnCalls::default();
        for (at, id) in ask.earlier_runs() {
            match self.find(&caller.identity, &id).await {
                Err(RunError::UnknownRun) => continue,
                found => drop(found?),
            }
            calls = self.fold_run(caller, &id, calls, OwnCalls::push).await?.1;
            ask.put_back(at, &mut calls);
        }
        Ok(())
    }

    /// What a new response in `profile` needs of an earlier one. With `may_share_thread`, its turn can
    /// go into that one's thread.
    pub(crate) async fn read_previous(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        profile: &Profile,
        may_share_thread: bool,
    ) -> Result<Previous, RunError> {
        let (head, previous) =
            self.fold_run(caller, id, Previous::default(), Previous::push_record).await?;
        if !head.status.has_ended() {
            return Err(RunError::Invalid(
                "previous_response_id: that response has not ended".into(),
            ));
        }
        let thread_id =
            head.thread_id.filter(|_| previous.is_response()).ok_or(RunError::UnknownRun)?;
        let (owner, storage) = (&caller.identity.owner, Some(&*head.storage));
        let is_free = may_share_thread
            && head.profile == profile.name
            && self
                .stores
                .durable
                .open_runs_of_thread(owner, storage, &thread_id)
                .await?
                .is_empty();
        let its_profile = self.access.profile_for(&caller.identity, Some(&head.profile))?;
        let mut threads = self.thread_client(caller, &its_profile, A_TURN).await?;
        let read = read_turn(&mut threads, &thread_id, previous, is_free).await;
        threads.close(read.as_ref().err()).await;
        match read {
            Err(error) if has_kind(&error, "unknown_thread") => Err(RunError::UnknownRun),
            read => read?.ok_or(RunError::UnknownRun),
        }
    }

    /// The caller's run, unless another front has started it.
    pub(crate) async fn find_response(
        &self,
        caller: &Caller,
        id: &str,
    ) -> Result<RunHead, RunError> {
        let head = self.find(&caller.identity, id).await?;
        let is_response =
            !head.is_chat && head.thread_id.as_deref().is_none_or(is_responses_thread);
        is_response.then_some(head).ok_or(RunError::UnknownRun)
    }

    /// Cancels and deletes a response's run. Its thread goes too, unless another run is left there.
    pub(crate) async fn delete_response(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
    ) -> Result<(), RunError> {
        let (identity, RunHead { profile, thread_id, .. }) =
            (&caller.identity, self.find_response(caller, id).await?);
        let profile = self.access.profile_for(identity, Some(&profile))?;
        check_methods(&profile, identity, &[method::THREAD_DELETE])?;
        self.cancel(identity, id).await?;
        if let Some(thread_id) = thread_id {
            let filter = ListFilter {
                thread_id: Some(thread_id.clone()),
                limit: Some(2),
                ..ListFilter::default()
            };
            let page = self.list(identity, filter).await?;
            if page.runs.len() == 1 && page.next_cursor.is_none() {
                match self.delete_thread(caller, &profile, thread_id).await {
                    Err(error) if !error.is_unknown_thread() => return Err(error),
                    _ => {}
                }
            }
        }
        self.stores.durable.delete_run(&identity.owner, id).await?;
        self.announce(id);
        Ok(())
    }

    /// A spent budget and a passing lack of room are refused with the same kind.
    pub(crate) async fn is_spent_budget(&self, caller: &Caller, error: &RunError) -> bool {
        error.is(ErrorKind::QuotaExceeded)
            && self
                .quota
                .check_turn(&caller.identity)
                .await
                .is_err_and(|it| it.kind == ErrorKind::QuotaExceeded)
    }
}

/// `None` if the thread does not have the response's turn.
async fn read_turn(
    ThreadClient { client, queue, .. }: &mut ThreadClient,
    thread_id: &str,
    previous: Previous,
    is_free: bool,
) -> Result<Option<Previous>, Error> {
    let all = Pages::new(queue, thread_id, 0..usize::MAX).without_image_data();
    let mut previous = all.fold_all(client, previous, Previous::push_message).await?;
    match previous.wanted(is_free.then(|| thread_id.into())) {
        None => Ok(None),
        Some(wanted) if wanted.is_empty() => Ok(Some(previous)),
        Some(wanted) => Pages::new(queue, thread_id, wanted)
            .fold_all(client, previous, Previous::push_wanted)
            .await
            .map(Some),
    }
}
