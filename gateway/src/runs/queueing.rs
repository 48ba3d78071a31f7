//! Admitting a run that starts later. It has no runtime yet, so what can be checked without one is.

use std::sync::Arc;

use bytes::Bytes;
use jangate_adapters::run::Outcome;
use jangate_adapters::stream_json::{Additions, Prompt};
use jangate_auth::Identity;
use jangate_config::Profile;
use jangate_protocol::gateway::{ErrorKind, Owner};
use jangate_protocol::runs::OnBusy;
use jangate_protocol::threads::check_thread_id;
use jangate_store::runs::{Firing, IfBusy, NewRun, Start};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::admission::{Admitted, on_hang_up};
use super::commands::StoredCommand;
use super::stores::is_ephemeral;
use super::{Caller, RunError, Runs};
use crate::access::require_scope;
use crate::leases::{A_TURN, check_methods};
use crate::telemetry::TraceParent;
use crate::telemetry::runs::{AdmissionSpan, RunAction, note_action};

/// What a queued run keeps of its request.
#[derive(Serialize, Deserialize)]
pub(super) struct QueuedInput<'a, A> {
    pub(super) trace: Option<String>,
    #[serde(borrow)]
    pub(super) body: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) additions: Option<A>,
}

/// The same, before it is written.
pub(super) type Queued = (Bytes, Option<Arc<Additions>>);

impl Runs {
    pub(super) async fn check_prompt(
        &self,
        identity: &Identity,
        profile: &Arc<Profile>,
        prompt: Box<Prompt>,
    ) -> Result<Box<Prompt>, RunError> {
        let thread_id = prompt.session.thread_id.as_deref().map_or(Ok(()), check_thread_id);
        thread_id.map_err(|why| RunError::Invalid(why.to_string()))?;
        let (bytes, options) = (prompt.bytes, |prompt: &Prompt| prompt.session.to_json());
        let prompt = self.check_session(identity, profile, prompt, bytes, options).await?;
        self.accept_input(&identity.owner, Some(profile), prompt).await
    }

    pub(super) async fn accept_input(
        &self,
        owner: &Owner,
        profile: Option<&Profile>,
        mut prompt: Box<Prompt>,
    ) -> Result<Box<Prompt>, RunError> {
        let (bytes, limits) = (prompt.bytes, self.attachment_limits(profile));
        let accept = move || prompt.accept_input(limits).map(|()| prompt);
        self.quota.work_queue(owner).run(bytes, accept).await.map_err(RunError::Invalid)
    }

    pub(super) async fn enqueue_request(
        self: &Arc<Self>,
        caller: &Caller,
        run: NewRun,
        on_busy: OnBusy,
        body: Queued,
    ) -> Result<Admitted, RunError> {
        let (id, on_hang_up, identity) = (run.id.clone(), on_hang_up(&run), &caller.identity);
        let is_new = self.enqueue(identity, caller.trace.as_ref(), run, on_busy, body).await?;
        Ok(is_new.then(|| self.reader(&identity.owner, &id, 0, on_hang_up)))
    }

    /// Refuses a body that [`Self::fire`] would refuse whenever it was called.
    pub(super) async fn check_scheduled(
        &self,
        identity: &Identity,
        profile: &Arc<Profile>,
        prompt: Box<Prompt>,
    ) -> Result<Box<Prompt>, RunError> {
        check_methods(profile, identity, A_TURN)?;
        self.check_prompt(identity, profile, prompt).await
    }

    /// Queues one firing of a schedule, and returns its run's id. `None` if it is no longer due.
    pub(super) async fn fire(
        self: &Arc<Self>,
        identity: &Identity,
        profile: Arc<Profile>,
        body: String,
        firing: Firing,
    ) -> Result<Option<String>, RunError> {
        let body = Bytes::from(body);
        let prompt = self.read_prompt(&identity.owner, body.clone()).await?;
        let prompt = self.check_scheduled(identity, &profile, prompt).await?;
        // The queue keeps to the turn rate.
        self.check_turn(identity)
            .await
            .or_else(|why| if why.kind == ErrorKind::RateLimited { Ok(()) } else { Err(why) })?;
        let run =
            NewRun { firing: Some(firing), ..self.new_prompt_run(identity, &profile, &prompt) };
        let id = run.id.clone();
        let (span, trace) = AdmissionSpan::start(&profile.name, None);
        let is_new =
            self.enqueue(identity, trace.as_ref(), run, prompt.on_busy, (body, None)).await?;
        span.end(is_new.then_some(id.as_str()));
        Ok(is_new.then_some(id))
    }

    async fn enqueue(
        &self,
        identity: &Identity,
        trace: Option<&TraceParent>,
        mut run: NewRun,
        on_busy: OnBusy,
        (body, additions): Queued,
    ) -> Result<bool, RunError> {
        // Profiles can share a storage, and stopping another one's run needs that one's scope.
        if let (OnBusy::Interrupt, Some(thread_id)) = (on_busy, &run.thread_id) {
            let (store, storage) = (&self.stores.durable, Some(run.storage.as_str()));
            for open in store.open_runs_of_thread(&identity.owner, storage, thread_id).await? {
                require_scope(identity, open.scope.as_deref())?;
            }
        }
        // A new thread is named now, so that more runs can be queued behind this one.
        if !is_ephemeral(&run.id) {
            run.thread_id.get_or_insert_with(|| uuid::Uuid::new_v4().to_string());
        }
        let if_busy = match on_busy {
            OnBusy::Reject => IfBusy::Refuse,
            OnBusy::Enqueue => IfBusy::Wait,
            OnBusy::Interrupt => IfBusy::Stop(StoredCommand::stop(Outcome::replaced()).to_json()),
        };
        let (trace, bytes) = (
            trace.map(ToString::to_string),
            body.len() + additions.as_ref().map_or(0, |it| it.bytes()),
        );
        let write = move || {
            serde_json::to_string(&QueuedInput {
                trace,
                body: serde_json::from_slice(&body)?,
                additions,
            })
        };
        let input = self.quota.work_queue(&identity.owner).run(bytes, write).await;
        let input = input.map_err(|why| RunError::Invalid(why.to_string()))?;
        let (id, profile, thread) = (run.id.clone(), run.profile.clone(), run.thread_id.clone());
        let schedule = run.firing.as_ref().map(|firing| firing.schedule_id.clone());
        let is_new = self
            .create(identity, NewRun { start: Start::Queued { input, if_busy }, ..run })
            .await?;
        if is_new {
            note_action(identity, &id, RunAction::Admitted { profile, thread, schedule });
        }
        self.scheduler.note_queued(&identity.owner);
        Ok(is_new)
    }
}
