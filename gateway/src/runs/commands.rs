//! Answering, steering and stopping a run. Each is a command in the store, which the run's executor takes in.

use std::sync::Arc;
use std::time::Duration;

use jangate_adapters::run::{Command, Outcome, Reply};
use jangate_auth::{Grant, Identity};
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::rpc::method;
use jangate_protocol::runs::RunStatus;
use jangate_protocol::{MAX_LINE_BYTES, excerpt};
use jangate_store::runs::{CommandEffect, Commanded, NewCommand, RunHead};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::execution::persist;
use super::feed::Feed;
use super::stores::caps;
use super::{OnHangUp, RunError, Runs};
use crate::cluster::NODE_ID;
use crate::leases::check_methods;
use crate::tasks;
use crate::telemetry::runs::{RunAction, note_action};

/// How long a request waits for a run to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_STEER_BYTES: usize = MAX_LINE_BYTES - 4096;
const MAX_QUOTED_BYTES: usize = 100;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredCommand {
    pub(super) command: Command,
    /// An answer's sender. The run goes on under their grant.
    pub(super) grant: Option<Grant>,
    /// A hang-up of the answer's response cancels the run.
    pub(super) is_tied: bool,
}

impl StoredCommand {
    pub(super) fn stop(outcome: Outcome) -> Self {
        Self { command: Command::Stop(outcome), grant: None, is_tied: false }
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a command has string keys")
    }
}

pub(super) fn grant_text(identity: &Identity) -> String {
    serde_json::to_string(&Grant::of(identity)).expect("a grant has string keys")
}

/// The command as the audit log has it.
fn actions_of(command: &Command) -> Vec<RunAction> {
    let answered = |reply: &Reply| RunAction::Answered {
        request: reply.request_id().into(),
        decision: if let Reply::Permission(it) = reply { Some(it.decision) } else { None },
    };
    match command {
        Command::Answer { replies, .. } => replies.iter().map(answered).collect(),
        Command::Steer(_) => vec![RunAction::Steered],
        Command::Stop(_) => vec![RunAction::Cancelled],
    }
}

impl Runs {
    /// Answers one open request. The first answer wins.
    pub(crate) async fn answer(
        self: &Arc<Self>,
        caller: &Identity,
        id: &str,
        reply: Reply,
    ) -> Result<(), RunError> {
        #[derive(Deserialize)]
        struct Request {
            #[serde(rename = "type")]
            kind: String,
            request_id: String,
        }
        let head = self.find(caller, id).await?;
        let pending = self.get(caller, id).await?.pending;
        let mut requests =
            pending.iter().filter_map(|it| serde_json::from_str::<Request>(it.get()).ok());
        let wanted = requests.find(|it| it.request_id == reply.request_id()).map(|it| it.kind);
        let wrong = |why: &str| Err(RunError::Invalid(why.into()));
        match (wanted.as_deref(), &reply) {
            (Some("tool_request"), Reply::Permission(_)) => wrong("a tool_request needs `content`"),
            (Some("permission_request"), Reply::Tool(_)) => {
                wrong("a permission_request needs a `decision`")
            }
            _ => {
                let command = Command::Answer { replies: vec![reply], marks: Vec::new() };
                self.command(caller, &head, command, OnHangUp::KeepRunning).await
            }
        }
    }

    pub(crate) async fn steer(
        self: &Arc<Self>,
        caller: &Identity,
        id: &str,
        input: String,
    ) -> Result<(), RunError> {
        let head = self.find(caller, id).await?;
        let profile = self.access.profile_for(caller, Some(&head.profile))?;
        check_methods(&profile, caller, &[method::TURN_STEER])?;
        if input.trim().is_empty() {
            return Err(RunError::Invalid("input must not be blank".into()));
        } else if jangate_protocol::json::encoded_len(&input) > MAX_STEER_BYTES {
            return Err(RunError::Invalid(format!(
                "input is over the limit of {MAX_STEER_BYTES} bytes"
            )));
        }
        self.command(caller, &head, Command::Steer(input), OnHangUp::KeepRunning).await
    }

    /// Stores an answer or a steer. The caller's token must be good for the run's profile as it is now.
    pub(super) async fn command(
        self: &Arc<Self>,
        caller: &Identity,
        head: &RunHead,
        command: Command,
        on_hang_up: OnHangUp,
    ) -> Result<(), RunError> {
        self.access.profile_for(caller, Some(&head.profile))?;
        let is_tied = on_hang_up == OnHangUp::StopRun;
        let (effect, grant, bytes) = match &command {
            Command::Answer { replies, .. } => {
                let request_ids = replies.iter().map(|it| it.request_id().into()).collect();
                let (grant, tied_to) = (grant_text(caller), is_tied.then(|| NODE_ID.to_string()));
                let effect = CommandEffect::Answer { request_ids, grant, tied_to };
                (effect, Some(Grant::of(caller)), replies.iter().map(Reply::bytes).sum())
            }
            Command::Steer(input) => (CommandEffect::Steer, None, input.len()),
            Command::Stop(_) => (CommandEffect::Stop, None, 0),
        };
        let (is_answer, audited) = (grant.is_some(), (caller.clone(), actions_of(&command)));
        let write = move || StoredCommand { command, grant, is_tied }.to_json();
        let body = self.quota.work_queue(&caller.owner).run(bytes, write).await;
        let quoted = |id: &str| excerpt(id, MAX_QUOTED_BYTES);
        match self.add_command(&head.id, body, effect, Some(audited)).await? {
            Commanded::Added => Ok(()),
            Commanded::NotOpen(id) => Err(RunError::NotPending(format!(
                "the request `{}` has had its answer, or needs none any more",
                quoted(&id)
            ))),
            Commanded::UnknownRequest(id) => {
                Err(RunError::Invalid(format!("this run has made no request `{}`", quoted(&id))))
            }
            Commanded::TooLate if is_answer => {
                Err(RunError::NotPending(RunError::RunHasEnded.to_string()))
            }
            Commanded::TooLate => Err(RunError::RunHasEnded),
            Commanded::TooMany => {
                let why = "the run has too many steers that it has yet to take in, \
                           or your runs are over limits.run_storage";
                Err(caller.attribute(ErrorKind::QuotaExceeded.because(why)).into())
            }
        }
    }

    /// `audited` is who asked for what, unless the gateway did.
    async fn add_command(
        self: &Arc<Self>,
        id: &str,
        body: String,
        effect: CommandEffect,
        audited: Option<(Identity, Vec<RunAction>)>,
    ) -> Result<Commanded, jangate_store::Error> {
        let limits = self.quota.limits(audited.as_ref().map_or(&[], |(caller, _)| &caller.scopes));
        let command = NewCommand { body, effect, caps: caps(id, &limits) };
        let (runs, id, (reply, added)) =
            (self.clone(), id.to_owned(), tokio::sync::oneshot::channel());
        // The run must hear of a stored command even if its sender has hung up meanwhile.
        tasks::spawn(async move {
            let added = runs.stores.of(&id).add_command(&id, command).await;
            if let (Ok(Commanded::Added), Some((caller, actions))) = (&added, audited) {
                actions.into_iter().for_each(|action| note_action(&caller, &id, action));
            }
            runs.announce(&id);
            runs.scheduler.wake();
            drop(reply.send(added));
        });
        added
            .await
            .unwrap_or_else(|_| Err(jangate_store::Error::Failed("the gateway is stopping".into())))
    }

    /// Cancels the run, and waits a while for its turn to be saved. An ended run stays as it is.
    pub(crate) async fn cancel(
        self: &Arc<Self>,
        caller: &Identity,
        id: &str,
    ) -> Result<(), RunError> {
        self.find(caller, id).await?;
        self.stop_for(Some(caller), id, Outcome::cancelled()).await?;
        self.wait_for_status(caller, id, STOP_TIMEOUT, RunStatus::has_ended).await
    }

    /// For a stop that the gateway has decided on.
    pub(super) async fn stop(
        self: &Arc<Self>,
        id: &str,
        outcome: Outcome,
    ) -> Result<(), jangate_store::Error> {
        self.stop_for(None, id, outcome).await
    }

    /// For a stop that the run's executor has decided on. It does nothing if that has lost its claim.
    pub(super) async fn stop_under(
        self: &Arc<Self>,
        id: &str,
        fence: u64,
        outcome: Outcome,
    ) -> Result<(), jangate_store::Error> {
        let body = StoredCommand::stop(outcome).to_json();
        self.add_command(id, body, CommandEffect::StopUnder(fence), None).await.map(drop)
    }

    /// If the store cannot take this, a run that is executing here stops all the same.
    async fn stop_for(
        self: &Arc<Self>,
        caller: Option<&Identity>,
        id: &str,
        outcome: Outcome,
    ) -> Result<(), jangate_store::Error> {
        let body = StoredCommand::stop(outcome.clone()).to_json();
        let audited = caller.map(|caller| (caller.clone(), vec![RunAction::Cancelled]));
        let added = self.add_command(id, body, CommandEffect::Stop, audited).await;
        added.map(drop).inspect_err(|_| self.feeds.open(id).stop_here(outcome))
    }

    pub(super) fn stop_in_background(self: &Arc<Self>, feed: Arc<Feed>, outcome: Outcome) {
        let runs = self.clone();
        // A response can be dropped as the runtime shuts down. The next start then cancels its run.
        if tokio::runtime::Handle::try_current().is_ok() {
            tasks::spawn(async move { persist(|| runs.stop(&feed.run_id, outcome.clone())).await });
        }
    }

    /// Stops those of a thread's runs, and waits a while until all of them have ended.
    pub(super) async fn stop_and_wait(
        self: &Arc<Self>,
        caller: &Identity,
        thread_id: &str,
        runs: &[RunHead],
        outcome: &Outcome,
    ) -> Result<(), RunError> {
        // The newest first, or each would start as the one before it ended.
        for head in runs.iter().rev() {
            self.stop_for(Some(caller), &head.id, outcome.clone()).await?;
        }
        let waiting = async {
            let (store, mut watched) = (&self.stores.durable, None);
            for RunHead { id, storage, .. } in runs {
                let open = || store.open_runs_of_thread(&caller.owner, Some(storage), thread_id);
                while open().await?.iter().any(|it| it.id == *id) {
                    self.wait_for_news(&caller.owner, id, &mut watched).await?;
                }
            }
            Ok(())
        };
        timeout(STOP_TIMEOUT, waiting).await.unwrap_or(Ok(()))
    }
}
