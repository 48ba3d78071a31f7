//! How an executor gives up its run: ended, asleep, or ready for another claim.

use std::time::{Duration, Instant};

use jangate_adapters::run::{Ended, Failure, Outcome};
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::rpc::{FailureKind, TurnCompleted};
use jangate_store::runs::{Committed, Ending, Next, Tie};
use tokio::time::sleep;

use super::{Executor, persist};
use crate::offload::block_if_large;
use crate::runs::RunError;
use crate::telemetry::runs::RunChange;

/// Between tries at a thread that has another turn, or whose disk is full.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// Each try takes a process, so the pause grows with the run's age, up to this.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(60);
/// A hold outlasts its run's wait by this much, since a run that times out has to save its turn.
const HOLD_MARGIN: Duration = Duration::from_hours(24);

pub(super) enum Leaving {
    Completed(TurnCompleted),
    Parked,
    /// It stopped where it loses nothing: for a drain, or because the store takes no checkpoint.
    Paused,
    /// The turn did not start or continue, or its child has gone.
    Lost(RunError),
    /// It has no turn that a runtime could go on with.
    Abandoned,
    /// Another claim has the run, or it has been deleted.
    Fenced,
}

enum Way {
    End(Outcome),
    Sleep(Duration),
    HandOn { is_crash: bool },
}

impl Executor {
    /// The child has been given up by now.
    pub(super) async fn leave(mut self, mut leaving: Leaving) {
        if self.finish_commit().await == Some(Committed::Fenced) {
            leaving = Leaving::Fenced;
        }
        let is_lost = match &leaving {
            Leaving::Completed(completed) => is_childs_loss(completed),
            _ => true,
        };
        if is_lost && self.rules.lacks_first_checkpoint() {
            self.rules.forget_beginning(self.head.fence);
        }
        if self.has_lost_claim().await {
            leaving = Leaving::Fenced;
        }
        match leaving {
            Leaving::Fenced => self.after_fence().await,
            // Nobody has been told of this run, so it leaves no trace.
            Leaving::Lost(error) if self.acceptance.is_some() => self.discard(error).await,
            Leaving::Completed(completed)
                if self.acceptance.is_some() && is_lost && self.rules.has_checkpoints =>
            {
                let why = completed.error.unwrap_or_default();
                self.discard(ErrorKind::RuntimeExited.because(why).into()).await;
            }
            leaving => match self.way_out(leaving).await {
                Way::End(outcome) => self.end(outcome).await,
                Way::Sleep(time) => {
                    self.release(Next::Sleep { time, seen_command: self.rules.last_command }).await
                }
                Way::HandOn { is_crash } => self.release(Next::HandOn { is_crash }).await,
            },
        }
        self.show();
        self.feed.change(self.head.fence, |tail| {
            tail.is_live = false;
            true
        });
        self.feed.status.send_replace(());
        self.runs.scheduler.wake();
    }

    /// A node that may have been removed asks the store, before it touches a hold that another may need.
    async fn has_lost_claim(&mut self) -> bool {
        let cluster = self.runs.cluster_of(&self.head.id).filter(|_| self.can_continue);
        if cluster.is_none_or(|cluster| cluster.has_been_member_since(self.claimed_at)) {
            return false;
        }
        self.start_commit(Next::GoOn);
        self.finish_commit().await == Some(Committed::Fenced)
    }

    async fn discard(&mut self, why: RunError) {
        // A retry must find the key and the thread free, so this comes before the reply if it can.
        let is_gone = self.store.discard_run(&self.head.id).await.is_ok();
        self.report(Err(why));
        if !is_gone {
            persist(|| self.store.discard_run(&self.head.id)).await;
        }
    }

    async fn way_out(&mut self, leaving: Leaving) -> Way {
        self.count_cost();
        let stop = self.rules.stop.clone();
        let pause = (self.started.elapsed() / 10).clamp(RETRY_PAUSE, LONGEST_RETRY_PAUSE);
        let may_wait = self.started.elapsed() < self.runs.config.get().runs.answer_timeout;
        match leaving {
            Leaving::Completed(completed) => {
                let is_unsaved = completed.kind == Some(FailureKind::NotSaved) && self.can_continue;
                let is_lost = is_childs_loss(&completed);
                match self.rules.recorder.outcome(completed, stop.as_ref()) {
                    Outcome::Failed(why) | Outcome::Stopped(why) if is_lost => {
                        self.after_crash(why)
                    }
                    // Nobody is there to see this fail and try again, and the checkpoints still have the turn.
                    _ if is_unsaved && self.is_background && may_wait && stop.is_none() => {
                        Way::Sleep(pause)
                    }
                    outcome => Way::End(outcome),
                }
            }
            Leaving::Parked => {
                self.note(RunChange::Parked);
                let left = self
                    .rules
                    .next_timeout()
                    .map(|due| due.saturating_duration_since(Instant::now()));
                Way::Sleep(left.unwrap_or(self.rules.timeouts.answer.0))
            }
            Leaving::Paused | Leaving::Fenced => Way::HandOn { is_crash: false },
            Leaving::Abandoned => Way::End(stop.unwrap_or_else(|| {
                let why =
                    "the gateway stopped during the turn, and this runtime cannot continue one";
                Outcome::Failed(ErrorKind::RuntimeExited.because(why).into())
            })),
            Leaving::Lost(error) if error.is(ErrorKind::Draining) && !self.has_begun => {
                Way::HandOn { is_crash: false }
            }
            Leaving::Lost(error)
                if may_wait
                    && (error.is(ErrorKind::RateLimited)
                        || error.is_busy() && self.may_wait_for_thread) =>
            {
                Way::Sleep(pause)
            }
            Leaving::Lost(error) if is_refusal(&error) => match stop {
                // One more claim saves what the turn has so far.
                None if self.can_continue => {
                    self.rules.stop(Outcome::Failed(error.into()));
                    Way::HandOn { is_crash: false }
                }
                stop => Way::End(stop.unwrap_or_else(|| Outcome::Failed(error.into()))),
            },
            Leaving::Lost(error) => {
                // Without this, a runtime that cannot start for a moment would use up every recovery.
                if !self.has_had_turn {
                    let pause = Duration::from_millis(250) * 4u32.pow(self.crashes.min(3));
                    self.runs.shutdown.draining.run_until_cancelled(sleep(pause)).await;
                }
                self.after_crash(error.into())
            }
        }
    }

    fn after_crash(&mut self, why: Failure) -> Way {
        if !self.can_continue
            && (self.has_begun || self.has_had_turn && !self.rules.has_checkpoints)
        {
            return Way::End(self.rules.stop.clone().unwrap_or(Outcome::Failed(why)));
        }
        tracing::warn!(run = self.head.id, kind = why.kind, "a run has lost its runtime");
        if self.is_tied_now() {
            self.rules.stop(Outcome::Failed(why));
        }
        Way::HandOn { is_crash: true }
    }

    /// Whether a hang-up would cancel the run as it is now. Such a run is not recovered.
    pub(super) fn is_tied_now(&self) -> bool {
        match self.tie {
            Some(Tie::UnlessWaiting) => !self.rules.requests.any_open(),
            tie => tie.is_some(),
        }
    }

    async fn release(&mut self, next: Next) {
        if self.can_continue {
            self.hold_thread().await;
        }
        self.start_commit(next);
        if self.finish_commit().await == Some(Committed::Fenced) {
            self.after_fence().await;
        }
    }

    /// A later claim keeps the hold on the thread, but a run that has ended or is deleted must leave none.
    async fn after_fence(&mut self) {
        let why = "this node lost the run before it had begun; try again";
        self.report(Err(ErrorKind::NoCapacity.because(why).into()));
        let (store, owner, id) = (&self.store, &self.owner, &self.head.id);
        let head = persist(|| store.run_head(owner, id)).await;
        if head.is_none_or(|it| it.status.has_ended()) {
            self.release_thread().await;
        }
    }

    async fn end(&mut self, outcome: Outcome) {
        // First, so that a client who sees the end can use the thread at once.
        self.release_thread().await;
        let (id, fence, took) = (self.head.id.clone(), self.head.fence, self.started.elapsed());
        loop {
            let (caps, bytes) =
                (self.caps(), self.rules.recorder.text_bytes() + self.rules.journal.unstored_bytes);
            let (commit, records, ended) = block_if_large(bytes, || {
                let Ended { records, status, result, output, error } =
                    self.rules.ending(outcome.clone(), took);
                let ended =
                    RunChange::Ended { status, kind: error.as_ref().map(|it| it.kind.clone()) };
                let (ending, seen_command) =
                    (Ending { status, result, output, error }, self.rules.last_command);
                (
                    self.rules.last_commit(
                        &id,
                        fence,
                        caps,
                        &records,
                        Next::End { ending, seen_command },
                    ),
                    records,
                    ended,
                )
            });
            self.send_commit(commit, None);
            match self.finish_commit().await {
                Some(Committed::Stored { .. }) => {
                    self.note(ended);
                    return self.rules.journal.finish(records);
                }
                Some(Committed::HasNewCommands) => {
                    while self.take_commands().await.is_err() {
                        sleep(RETRY_PAUSE).await;
                    }
                }
                Some(Committed::Fenced) | None => return,
            }
        }
    }

    /// Keeps other turns out of the thread while the run has no process to lock it.
    pub(super) async fn hold_thread(&mut self) {
        let Some(thread_id) = &self.head.thread_id else { return };
        let time = self.rules.timeouts.answer.0.saturating_add(HOLD_MARGIN);
        let held = self.runs.leases.hold_thread(
            &self.owner,
            &self.head.storage,
            thread_id,
            &self.head.id,
            time,
        );
        if let Err(error) = held.await {
            tracing::warn!(run = self.head.id, %error, "cannot hold a run's thread");
        }
    }

    async fn release_thread(&mut self) {
        if let Some(thread_id) = self.head.thread_id.as_ref().filter(|_| self.can_continue) {
            self.runs
                .leases
                .release_thread(&self.owner, &self.head.storage, thread_id, Some(&self.head.id))
                .await;
        }
    }
}

/// The lease has ended the turn in its child's place.
pub(super) fn is_childs_loss(completed: &TurnCompleted) -> bool {
    matches!(completed.kind, Some(FailureKind::RuntimeExited | FailureKind::Draining))
}

/// Whether another try would be refused too.
fn is_refusal(error: &RunError) -> bool {
    let is_passing = [ErrorKind::RuntimeExited, ErrorKind::Draining, ErrorKind::NoCapacity]
        .map(|it| error.is(it));
    !is_passing.contains(&true)
        && !matches!(error, RunError::Lease(error) if !matches!(error, jangate_client::Error::Rpc(_)))
}
