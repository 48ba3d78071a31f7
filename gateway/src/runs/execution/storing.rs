//! An executor's reads and commits. A commit is tried until it is stored, since it may hold the only
//! record of a call that has run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jangate_adapters::run::{Failure, Outcome, Record};
use jangate_protocol::event::Cost;
use jangate_protocol::gateway::ErrorKind;
use jangate_store::Error;
use jangate_store::runs::{Caps, Commit, Committed, Next, RunState};
use tokio::time::{sleep, timeout_at};

use super::{Executor, Leaving, STORE_PATIENCE};
use crate::cluster::NODE_ID;
use crate::offload::block_if_large;
use crate::runs::RunError;
use crate::runs::commands::StoredCommand;
use crate::runs::stores::{caps, over_cap_message};
use crate::tasks;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const PAGE_BYTES: usize = 1024 * 1024;

/// A commit that is under way, and since when.
pub(super) type Committing = Option<(Instant, BoxFuture<'static, (Arc<Commit>, Committed)>)>;

/// Tries until the store takes it. The store logs its own failures.
pub(in crate::runs) async fn persist<T, F: Future<Output = Result<T, Error>>>(
    attempt: impl Fn() -> F,
) -> T {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Ok(done) = attempt().await {
            return done;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

impl Executor {
    pub(super) fn caps(&self) -> Caps {
        caps(&self.head.id, &self.runs.quota.limits(self.grant.scopes()))
    }

    /// Brings the run's cost up to date. It is what was charged, and not what the child has reported.
    pub(super) fn count_cost(&mut self) {
        let costs = self
            .earlier_cost
            .into_iter()
            .chain(self.charged_lease.as_ref().and_then(|it| it.cost()));
        self.rules.recorder.set_cost(costs.reduce(|a, b| Cost(a.0.saturating_add(b.0))));
    }

    pub(super) fn start_commit(&mut self, next: Next) {
        self.count_cost();
        let (caps, bytes) = (self.caps(), self.rules.journal.unstored_bytes);
        let take = || self.rules.take_commit(&self.head.id, self.head.fence, caps, next);
        let (commit, stop) = (block_if_large(bytes, take), self.rules.take_unstored_stop());
        self.send_commit(commit, stop);
    }

    /// `stop` is stored first. A later claim that found only its effects would go on with the run.
    pub(super) fn send_commit(&mut self, commit: Commit, stop: Option<Outcome>) {
        let (runs, store, commit) = (self.runs.clone(), self.store.clone(), Arc::new(commit));
        let storing = async move {
            if let Some(outcome) = stop {
                persist(|| runs.stop_under(&commit.id, commit.fence, outcome.clone())).await;
            }
            let lets_turn_act = commit.checkpoint.is_some() && matches!(commit.next, Next::GoOn);
            loop {
                let (sent, outcome) =
                    (Instant::now(), persist(|| store.commit_run(commit.clone())).await);
                // This node may have been paused since, and the run taken over. A repeat then finds that out.
                match runs.cluster.as_ref().filter(|it| !it.has_been_member_since(sent)) {
                    Some(cluster) if lets_turn_act && outcome != Committed::Fenced => {
                        cluster.until_member().await
                    }
                    _ => return (commit, outcome),
                }
            }
        };
        self.committing = Some((Instant::now(), storing.boxed()));
    }

    /// Returns why the executor has to leave, if it does.
    pub(super) fn committed(
        &mut self,
        commit: &Commit,
        outcome: &Committed,
        wants_pause: bool,
    ) -> Option<Leaving> {
        self.committing = None;
        match outcome {
            Committed::Fenced => return Some(Leaving::Fenced),
            Committed::HasNewCommands => return None,
            Committed::Stored { is_over_cap: false } => {}
            Committed::Stored { is_over_cap: true } => {
                let refusal = ErrorKind::QuotaExceeded.because(over_cap_message(commit.caps));
                self.rules.stop(Outcome::Failed(refusal.into()));
            }
        }
        self.can_continue |= commit.checkpoint.is_some();
        if let Some(begun) = &commit.begun {
            self.has_begun = true;
            self.input_buffer.set(0);
            self.report(Ok(begun.thread_id.clone()));
        }
        if commit.begun.is_some() || !commit.asked.is_empty() || !commit.withdrawn.is_empty() {
            self.feed.status.send_replace(());
        }
        self.rules.committed(commit, wants_pause).then_some(Leaving::Paused)
    }

    /// Waits for the commit that is under way. If that takes long, whoever waits for the run is told.
    pub(super) async fn finish_commit(&mut self) -> Option<Committed> {
        let (since, mut storing) = self.committing.take()?;
        let (commit, outcome) =
            match timeout_at((since + STORE_PATIENCE).into(), &mut storing).await {
                Ok(stored) => stored,
                Err(_) => {
                    let refusal =
                        ErrorKind::NoCapacity.because("the gateway cannot store this run just now");
                    if self.acceptance.is_some() && !self.outlives_outage {
                        self.rules.stop(Outcome::Failed(refusal.clone().into()));
                    }
                    self.report(Err(refusal.clone().into()));
                    self.set_stall(Some(refusal.into()));
                    let stored = storing.await;
                    self.set_stall(None);
                    stored
                }
            };
        self.committed(&commit, &outcome, false);
        Some(outcome)
    }

    fn set_stall(&self, stall: Option<Failure>) {
        self.feed.change(self.head.fence, |tail| {
            tail.stall = stall;
            true
        });
    }

    /// Catches up with what earlier claims recorded.
    pub(super) async fn restore(&mut self) -> Result<(), RunError> {
        let mut position = 0;
        while position < self.head.journal_end {
            let page = self.store.journal(&self.head.id, position, PAGE_BYTES).await?;
            let pieces = page.map(|page| page.pieces).filter(|pieces| !pieces.is_empty());
            for piece in pieces.ok_or(RunError::UnknownRun)? {
                let lines = bytes::Bytes::from(piece.lines);
                block_if_large(lines.len(), || {
                    Record::split(&lines).for_each(|it| self.rules.restore(&it))
                });
                position = piece.last;
            }
        }
        Ok(())
    }

    pub(super) async fn take_commands(&mut self) -> Result<(), Error> {
        self.feed.unstored_stop().into_iter().for_each(|outcome| self.rules.stop(outcome));
        for stored in self.store.commands(&self.head.id, self.rules.last_command).await? {
            let (number, bytes) = (stored.number, stored.body.len());
            let read = self.queue.run(bytes, move || serde_json::from_str(&stored.body)).await;
            let StoredCommand { command, grant, is_tied } = read.unwrap_or_else(|why| {
                StoredCommand::stop(Outcome::Failed(Failure::new(format!(
                    "a stored command is damaged: {why}"
                ))))
            });
            if let Some(grant) = grant {
                self.renew(grant, is_tied);
            }
            self.rules.command(number, command, Instant::now());
        }
        self.rules.last_command = self.rules.last_command.max(self.claimed_command);
        Ok(())
    }

    /// Acts on what another node has done to the stored run.
    pub(super) async fn follow_stored_run(&mut self) {
        let state = self.feed.stored.borrow().clone();
        let is_own = |it: &RunState| {
            it.head.fence == self.head.fence && it.claimed_by.as_ref() == Some(&NODE_ID)
        };
        match state.filter(is_own) {
            Some(state) if state.last_command > self.rules.last_command => {
                self.take_commands_or_retry().await
            }
            Some(_) => {}
            // What was read may be older than this claim, so a commit decides.
            None => self.rules.commit_by(Instant::now()),
        }
    }

    pub(super) async fn take_commands_or_retry(&mut self) {
        if self.take_commands().await.is_err() {
            let feed = self.feed.clone();
            tasks::spawn(async move {
                sleep(LONGEST_PAUSE).await;
                feed.commanded.send_replace(true);
            });
        }
    }
}
