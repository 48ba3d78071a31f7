//! The task that drives a run's turn, and writes its journal.

use std::sync::Arc;
use std::time::Instant;

use jangate_adapters::chat::{PendingHistory, PostLimits};
use jangate_adapters::run::{
    Answer, AnswerError, Failure, Outcome, OutcomeTracker, Output, Recorder, Reply, RunEvent,
};
use jangate_client::{Client, Error, Turn, Update};
use jangate_protocol::gateway::ErrorKind;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::Input;
use super::connection::Connection;
use super::error::has_kind;
use super::journal::JournalWriter;
use super::opening::{Opening, open};
use crate::leases::Reservation;
use crate::offload::WorkQueue;

/// Whether the runtime accepted the turn.
pub(super) type Acceptance = Result<Accepted, Error>;

#[derive(Clone)]
pub(super) struct Accepted {
    /// `None` if the turn is not saved.
    pub(super) thread_id: Option<String>,
    pub(super) history: Arc<PendingHistory>,
}

/// A request's answers. The reply is the journal position at which that request reads on.
pub(super) struct Delivery {
    pub(super) answers: Vec<Answer>,
    pub(super) reply: oneshot::Sender<Result<usize, AnswerError>>,
}

pub(super) struct Task {
    /// `None` only while another thread has it.
    recorder: Option<Box<dyn Recorder>>,
    tracker: OutcomeTracker,
    unsent_replies: Vec<Reply>,
    /// Dropped before `inbox`, so that a request whose answers are dropped finds the run ended.
    journal: JournalWriter,
    inbox: mpsc::Receiver<Delivery>,
    acceptance: watch::Sender<Option<Acceptance>>,
    stop: CancellationToken,
    is_stopping: bool,
    /// A prompt's replies carry nothing of its client's, so the turn's own end says what went wrong.
    ignores_refused_replies: bool,
    /// Counts the input, and from the turn's start what is kept of it.
    input_buffer: Reservation,
    queue: WorkQueue,
}

/// Tells of a change to the thread that stays although its turn was refused.
fn naming_backup(error: Error, backup_thread_id: Option<String>) -> Error {
    match (error, backup_thread_id) {
        (Error::Rpc(mut error), Some(id)) => {
            error.message +=
                &format!("; the history that this replaced is kept as the thread {id}");
            error.into()
        }
        (error, _) => error,
    }
}

fn failure(error: Error) -> Outcome {
    Outcome::Failed(match error {
        Error::Rpc(error) => error.into(),
        other => Failure::new(other),
    })
}

impl Task {
    pub(super) fn new(
        recorder: Box<dyn Recorder>,
        journal: JournalWriter,
        inbox: mpsc::Receiver<Delivery>,
        acceptance: watch::Sender<Option<Acceptance>>,
        stop: CancellationToken,
        input_buffer: Reservation,
        queue: WorkQueue,
    ) -> Self {
        Self {
            recorder: Some(recorder),
            tracker: OutcomeTracker::default(),
            unsent_replies: Vec::new(),
            journal,
            inbox,
            acceptance,
            stop,
            is_stopping: false,
            ignores_refused_replies: false,
            input_buffer,
            queue,
        }
    }

    pub(super) async fn run(mut self, connection: Connection, input: Input, limits: PostLimits) {
        let started = Instant::now();
        self.ignores_refused_replies = matches!(input, Input::Prompt(_));
        let outcome = match connection.into_client().await {
            Err(error) => Err(error),
            Ok(mut client) => {
                let outcome = self.run_turn(&mut client, input, limits).await;
                // The lease ends first, so a client that sees the end can take a new one at once.
                client.close().await;
                outcome
            }
        };
        let outcome = outcome.unwrap_or_else(|refusal| {
            self.acceptance.send_replace(Some(Err(refusal.clone())));
            failure(refusal)
        });
        // The last record can repeat all of the turn's text.
        let bytes = self.journal.bytes();
        self.record(RunEvent::Ended { outcome, took: started.elapsed() }, bytes).await;
    }

    /// An error means that the turn did not start.
    async fn run_turn(
        &mut self,
        client: &mut Client,
        input: Input,
        limits: PostLimits,
    ) -> Result<Outcome, Error> {
        let Opening { opened, turn, pending } = open(client, &self.queue, input, limits).await?;
        let (session_id, backup) = (turn.session_id.clone(), opened.backup_thread_id.clone());
        let thread_id = opened.is_saved.then(|| session_id.clone());
        self.record(RunEvent::Opened(opened), 0).await;
        let started = client.start_turn_with(&session_id, turn.bytes(), turn).await;
        let mut turn = started.map_err(|error| naming_backup(error, backup))?;
        self.input_buffer.set(pending.bytes());
        self.acceptance.send_replace(Some(Ok(Accepted { thread_id, history: Arc::new(pending) })));
        Ok(self.follow(&mut turn).await.unwrap_or_else(failure))
    }

    async fn follow(&mut self, turn: &mut Turn<'_>) -> Result<Outcome, Error> {
        loop {
            let (update, bytes) = self.next_update(turn).await?;
            match update {
                Update::Event(event) => self.record(RunEvent::Agent(event), bytes).await,
                Update::Notice(notice) => self.record(RunEvent::Notice(notice), bytes).await,
                Update::Completed(completed) => {
                    return Ok(std::mem::take(&mut self.tracker).finish(completed));
                }
            }
            if let Err(full) = self.journal.check_size() {
                return Ok(Outcome::Failed(full));
            }
        }
    }

    /// Waits for the child, and meanwhile passes on replies, answers and a request to stop.
    async fn next_update(&mut self, turn: &mut Turn<'_>) -> Result<(Update, usize), Error> {
        loop {
            for reply in std::mem::take(&mut self.unsent_replies) {
                self.send_reply(turn, reply).await?;
            }
            tokio::select! {
                update = turn.next_with_size() => return update,
                Some(delivery) = self.inbox.recv(), if !self.is_stopping => self.deliver(delivery),
                () = self.stop.cancelled(), if !self.is_stopping => {
                    self.is_stopping = true;
                    // This is refused only if the turn has just ended by itself. If the child
                    // ignores it, the lease fails the turn after `pool.interrupt_grace`.
                    let _ = turn.interrupt().await;
                }
            }
        }
    }

    async fn send_reply(&mut self, turn: &mut Turn<'_>, reply: Reply) -> Result<(), Error> {
        let sending = async {
            match reply {
                Reply::Permission(params) => turn.decide_with_reason(params).await,
                Reply::Tool(params) => turn.respond(params).await,
            }
        };
        let sent = tokio::select! {
            biased;
            sent = sending => sent,
            // A child that never confirms the reply must not keep the run from stopping.
            () = self.stop.cancelled() => Ok(()),
        };
        match sent {
            // The child has withdrawn its request meanwhile.
            Err(error) if has_kind(&error, "not_pending") => Ok(()),
            // This is no refusal of the reply: the lease has ended with its token.
            Err(error) if has_kind(&error, ErrorKind::Unauthenticated.as_str()) => Err(error),
            Err(Error::Rpc(_)) if self.ignores_refused_replies => Ok(()),
            sent => sent,
        }
    }

    fn deliver(&mut self, Delivery { answers, reply }: Delivery) {
        let (mut recorder, mut output) = (self.take_recorder(), Output::default());
        let position = recorder.answer(answers, &mut output);
        self.apply(recorder, output);
        let _ = reply.send(position);
    }

    /// `event` is about `bytes` long. Not cancel safe.
    async fn record(&mut self, event: RunEvent, bytes: usize) {
        self.tracker.observe(&event);
        let (mut recorder, mut output) = (self.take_recorder(), Output::default());
        let record = move || {
            recorder.record(event, &mut output);
            (recorder, output)
        };
        let (recorder, output) = self.queue.run(bytes, record).await;
        self.apply(recorder, output);
    }

    fn take_recorder(&mut self) -> Box<dyn Recorder> {
        self.recorder.take().expect("`apply` puts it back after each use")
    }

    fn apply(&mut self, recorder: Box<dyn Recorder>, Output { records, replies }: Output) {
        self.recorder = Some(recorder);
        self.journal.append(records);
        self.unsent_replies.extend(replies);
    }
}
