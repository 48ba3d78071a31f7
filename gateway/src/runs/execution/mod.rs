//! The task that has a run's claim. It starts or continues the turn, follows it, and gives the run up.

mod continued_turn;
mod following;
mod handover;
mod journal;
mod leaving;
mod new_turn;
mod requests;
mod rules;
mod storing;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jangate_adapters::run::{Failure, Outcome};
use jangate_adapters::stream_json::Additions;
use jangate_auth::Grant;
use jangate_client::{Client, TurnName};
use jangate_config::Config;
use jangate_protocol::event::Cost;
use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::{OnBusy, RunStatus};
use jangate_store::Store;
use jangate_store::runs::{Claimed, NewRun, RunHead, Tie};
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::following::Resting;
pub(super) use self::journal::first_position;
use self::leaving::{Leaving, is_childs_loss};
pub(super) use self::new_turn::NewTurn;
use self::new_turn::{Naming, Setup};
use self::requests::{Requests, Timeouts};
use self::rules::Rules;
use self::storing::Committing;
pub(super) use self::storing::persist;
use super::attachments::Saver;
use super::connection::Connection;
use super::feed::{Feed, Tail};
use super::queueing::QueuedInput;
use super::scheduler::{Executing, Means};
use super::stores::is_ephemeral;
use super::{Caller, RunError, Runs};
use crate::leases::{LeaseHandle, Reservation};
use crate::offload::WorkQueue;
use crate::telemetry::TraceParent;
use crate::telemetry::runs::{RunChange, note_change};

/// After this long, a run gives up the child that waits for a commit, and its responses end with an error.
const STORE_PATIENCE: Duration = Duration::from_secs(20);
const MAX_RECOVERIES: u32 = 3;
/// How often a run that has failed that way tries to save its turn.
const MAX_LAST_SAVES: u32 = 2;
const ARCHIVE_TIMEOUT: Duration = Duration::from_secs(1);

/// Told once the run is stored as begun, with its thread's id if it has one, or why it was refused.
type Acceptance = Result<Option<String>, RunError>;

pub(super) struct Executor {
    runs: Arc<Runs>,
    store: Store,
    feed: Arc<Feed>,
    head: RunHead,
    owner: Owner,
    grant: Grant,
    tie: Option<Tie>,
    rules: Rules,
    committing: Committing,
    resting: Resting,
    lease: Option<LeaseHandle>,
    /// The same, but kept after its end.
    charged_lease: Option<LeaseHandle>,
    /// What the run had cost when it was claimed.
    earlier_cost: Option<Cost>,
    queue: WorkQueue,
    acceptance: Option<oneshot::Sender<Acceptance>>,
    /// It goes on though an outage got its request refused, since a retry with its key will find it.
    outlives_outage: bool,
    /// Counts the input until the first commit has it.
    input_buffer: Reservation,
    /// Counts the answer so far, which the result repeats.
    answer_buffer: Reservation,
    /// When the run was admitted.
    started: Instant,
    claimed_at: Instant,
    park_after: Duration,
    crashes: u32,
    /// The number of the run's last command when it was claimed. That may have been absorbed.
    claimed_command: u64,
    /// The store has the run's beginning, and a checkpoint.
    has_begun: bool,
    can_continue: bool,
    /// A child has accepted the turn under this claim.
    has_had_turn: bool,
    is_background: bool,
    may_wait_for_thread: bool,
    _executing: Executing,
}

/// How the run gets its turn.
enum Work {
    Admitted(NewTurn, Option<String>),
    /// From [`Claimed::input`].
    Queued(String),
    /// From [`Claimed::setup`].
    Begun(String),
}

/// A turn that keeps its process while it waits may not wait for long.
fn timeouts(config: &Config, is_brief: bool) -> Timeouts {
    match is_brief {
        true => Timeouts {
            answer: (config.limits.answer_timeout, "limits.answer_timeout"),
            tool: config.limits.tool_timeout,
        },
        false => {
            Timeouts { answer: (config.runs.answer_timeout, "runs.answer_timeout"), tool: None }
        }
    }
}

impl Executor {
    /// The claim that comes with creating this run.
    pub(super) fn first_claim(run: &NewRun) -> Claimed {
        let head = RunHead {
            id: run.id.clone(),
            profile: run.profile.clone(),
            scope: run.scope.clone(),
            storage: run.storage.clone(),
            thread_id: run.thread_id.clone(),
            is_chat: run.is_chat,
            is_accepted: false,
            status: RunStatus::Running,
            fence: 0,
            journal_end: 0,
        };
        Claimed {
            head,
            grant: run.grant.clone(),
            tie: run.tie,
            crashes: 0,
            age: Duration::ZERO,
            input: None,
            setup: None,
            can_continue: false,
            is_stopping: false,
            requests: Vec::new(),
            cost: None,
            last_command: 0,
        }
    }

    fn new(runs: &Arc<Runs>, owner: &Owner, claimed: Claimed, grant: Grant) -> Self {
        let Claimed { head, tie, crashes, age, can_continue, requests, cost, last_command, .. } =
            claimed;
        let (now, config, feed) = (Instant::now(), runs.config.get(), runs.feeds.open(&head.id));
        let (first, buffer) = (first_position(head.fence), runs.reserve_buffer(owner));
        feed.begin(Tail::new(head.fence, head.journal_end, first, buffer));
        Self {
            runs: runs.clone(),
            store: runs.stores.of(&head.id).clone(),
            feed,
            owner: owner.clone(),
            grant,
            tie,
            rules: Rules::new(
                head.fence,
                Requests::with_open(requests, now),
                timeouts(&config, head.is_chat),
            ),
            head,
            committing: None,
            resting: None,
            lease: None,
            charged_lease: None,
            earlier_cost: cost,
            queue: runs.quota.work_queue(owner),
            acceptance: None,
            outlives_outage: false,
            input_buffer: runs.reserve_buffer(owner),
            answer_buffer: runs.reserve_buffer(owner),
            started: now.checked_sub(age).unwrap_or(now),
            claimed_at: now,
            park_after: config.runs.park_after,
            crashes,
            claimed_command: last_command,
            has_begun: false,
            can_continue,
            has_had_turn: false,
            is_background: false,
            may_wait_for_thread: can_continue,
            _executing: runs.scheduler.count(owner),
        }
    }

    /// Executes a run that has just been created.
    pub(super) fn admit(
        runs: &Arc<Runs>,
        Caller { identity, trace, .. }: &Caller,
        claimed: Claimed,
        connection: Connection,
        turn: NewTurn,
        has_key: bool,
    ) -> oneshot::Receiver<Acceptance> {
        let mut executor = Self::new(runs, &identity.owner, claimed, Grant::of(identity));
        let (acceptance, accepted) = oneshot::channel();
        executor.acceptance = Some(acceptance);
        executor.outlives_outage = has_key && runs.cluster.is_some();
        let work = Work::Admitted(turn, trace.as_ref().map(ToString::to_string));
        runs.shutdown.leases.spawn(async move {
            let leaving = executor.attend(connection, work).await;
            executor.leave(leaving).await;
        });
        accepted
    }

    /// Executes a run that the scheduler has claimed.
    pub(super) fn take_over(runs: &Arc<Runs>, owner: &Owner, mut claimed: Claimed, means: Means) {
        let Means { grant, connection, stop } = means;
        let (setup, input) = (claimed.setup.take(), claimed.input.take());
        let mut executor = Self::new(runs, owner, claimed, grant);
        executor.has_begun = setup.is_some();
        if executor.crashes > 0 {
            executor.note(RunChange::Recovered);
        }
        let work = setup.map(Work::Begun).or(input.map(Work::Queued));
        runs.shutdown.leases.spawn(async move {
            let is_caught_up = executor.catch_up(stop).await;
            let is_hopeless = executor.crashes > MAX_RECOVERIES + MAX_LAST_SAVES
                || executor.rules.stop.is_some() && !executor.can_continue;
            let leaving = match (is_caught_up, connection.filter(|_| !is_hopeless).zip(work)) {
                (Err(RunError::UnknownRun), _) | (Ok(()), None) => Leaving::Abandoned,
                (Err(error), _) => Leaving::Lost(error),
                (Ok(()), Some((Ok(connection), work))) => executor.attend(connection, work).await,
                (Ok(()), Some((Err(refusal), _))) => Leaving::Lost(refusal.into()),
            };
            executor.leave(leaving).await;
        });
    }

    /// Reads what has happened to the run so far, and decides whether it may go on.
    async fn catch_up(&mut self, stop: Option<Outcome>) -> Result<(), RunError> {
        self.restore().await?;
        // As of the claim. An answer that has come since then has a response of its own.
        let has_lost_response = self.crashes > 0 && self.is_tied_now();
        self.take_commands().await?;
        stop.into_iter().for_each(|outcome| self.rules.stop(outcome));
        if has_lost_response && (self.can_continue || !self.has_begun) {
            self.rules.stop(Outcome::hung_up());
        } else if self.crashes > MAX_RECOVERIES {
            let why =
                format!("the run was recovered {MAX_RECOVERIES} times in a row without progress");
            self.rules.stop(Outcome::Failed(Failure::of_kind("recovery_failed", why)));
        }
        Ok(())
    }

    /// Has the turn on this lease, and ends the lease.
    async fn attend(&mut self, connection: Connection, work: Work) -> Leaving {
        let lease = self.lease.insert(connection.lease.clone()).clone();
        self.charged_lease = Some(lease.clone());
        let mut client = match connection.into_client().await {
            Ok(client) => client,
            Err(error) => return Leaving::Lost(error.into()),
        };
        let leaving = match self.open(&mut client, work).await {
            Err(error) => Leaving::Lost(error),
            Ok(name) => {
                self.has_had_turn = true;
                self.follow(&mut client.turn(name)).await
            }
        };
        let keeps_warm = || self.runs.config.get().profiles.get(&self.head.profile)?.keep_warm;
        if let Leaving::Completed(completed) = &leaving
            && !is_childs_loss(completed)
            && keeps_warm().is_some()
            && let Ok(Ok(())) = timeout(
                ARCHIVE_TIMEOUT,
                continued_turn::archive(&mut client, completed.session_id.clone()),
            )
            .await
        {
            lease.end_and_keep_child().await;
        }
        // The lease ends first, so a client that sees the run's end can take a new one at once.
        client.close().await;
        (self.lease, self.resting) = (None, None);
        leaving
    }

    async fn open(&mut self, client: &mut Client, work: Work) -> Result<TurnName, RunError> {
        let can_continue = client.has_checkpoints;
        self.rules.timeouts = timeouts(&self.runs.config.get(), self.head.is_chat || !can_continue);
        self.rules.has_checkpoints = can_continue && !is_ephemeral(&self.head.id);
        let (turn, trace) = match work {
            Work::Begun(setup) => return self.go_on(client, setup).await,
            Work::Admitted(turn, trace) => (turn, trace),
            Work::Queued(input) => self.read_queued(input).await?,
        };
        self.input_buffer.set(turn.bytes());
        self.is_background = matches!(&turn, NewTurn::Prompt(prompt) if prompt.is_background);
        let (run_id, has_checkpoints) = (self.head.id.clone(), self.rules.has_checkpoints);
        let naming =
            Naming { run_id, has_checkpoints, thread_id: self.head.thread_id.clone(), trace };
        let mut saver =
            Saver::new(self.runs.clone(), self.grant.clone(), self.head.profile.clone());
        let started = turn.start(client, &self.queue, naming, &mut saver).await;
        if started.is_err() {
            saver.take_back().await;
        }
        let (name, beginning) = started?;
        self.head.thread_id.clone_from(&beginning.opened.thread_id);
        self.rules.begin(beginning, Instant::now());
        if self.acceptance.is_none() {
            self.note(RunChange::LeftQueue(self.started.elapsed()));
        }
        Ok(name)
    }

    async fn read_queued(&mut self, input: String) -> Result<(NewTurn, Option<String>), RunError> {
        let (bytes, input) = (input.len(), Bytes::from(input));
        let split = move || {
            let QueuedInput::<Additions> { trace, body, additions } =
                serde_json::from_slice(&input)?;
            Ok((trace, input.slice_ref(body.get().as_bytes()), additions))
        };
        let (trace, body, additions) = self.read_stored(bytes, split).await?;
        let mut prompt = self.runs.read_prompt(&self.owner, body).await?;
        additions.into_iter().for_each(|it| prompt.add(it));
        let profile = self.runs.config.get().profiles.get(&self.head.profile).cloned();
        let prompt = self.runs.accept_input(&self.owner, profile.as_deref(), prompt).await?;
        // After a crash, what has the thread may be the run's own last process.
        self.may_wait_for_thread = prompt.on_busy != OnBusy::Reject || self.crashes > 0;
        self.join_trace(trace.as_deref());
        Ok((NewTurn::Prompt(prompt), trace))
    }

    async fn go_on(&mut self, client: &mut Client, setup: String) -> Result<TurnName, RunError> {
        let Setup { session, approve, is_background, trace } =
            self.read_stored(setup.len(), move || serde_json::from_str(&setup)).await?;
        self.is_background = is_background;
        self.rules.requests.set_approve(approve);
        self.join_trace(trace.as_deref());
        let (name, pending) = self.continue_turn(client, session).await?;
        self.rules.continued(pending, Instant::now());
        Ok(name)
    }

    async fn read_stored<T: Send + 'static>(
        &mut self,
        bytes: usize,
        read: impl FnOnce() -> serde_json::Result<T> + Send + 'static,
    ) -> Result<T, RunError> {
        let read = self.queue.run(bytes, read).await;
        read.map_err(|why| RunError::Invalid(format!("the stored run is damaged: {why}")))
    }

    fn join_trace(&self, trace: Option<&str>) {
        if let Some((lease, trace)) = self.lease.as_ref().zip(trace.and_then(TraceParent::parse)) {
            lease.join_trace(trace);
        }
    }

    /// Goes on under the grant of an answer's sender.
    fn renew(&mut self, grant: Grant, is_tied: bool) {
        if let Some((lease, identity)) =
            self.lease.as_ref().zip(self.runs.access.honour(&grant).ok())
        {
            lease.refresh_holder(identity);
        }
        self.grant = grant;
        if self.tie != Some(Tie::Always) {
            self.tie = is_tied.then_some(Tie::UnlessWaiting);
        }
    }

    fn note(&self, change: RunChange) {
        note_change(&self.owner, &self.head.id, &self.head.profile, change);
    }

    fn report(&mut self, acceptance: Acceptance) {
        if let Some(waiter) = self.acceptance.take() {
            drop(waiter.send(acceptance));
        }
    }
}
