//! Runs a [`Turn`]: it carries out each action, and tells the turn what came of it. It has no rules.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::BoxFuture;
use jangate_protocol::checkpoints::Checkpoint;
use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, Message};
use jangate_protocol::rpc::{Decision, FailureKind, ToolRespondParams};
use tokio::sync::Notify;
use tokio::task::{self, AbortHandle, JoinError, JoinSet};

use crate::agent::{Failure, NotPending, SteerError, TurnControl, TurnReport};
use crate::checkpoint::{self, Records};
use crate::provider::Reply;
use crate::sink::Sink;
use crate::tools::validate::{OutputError, check_output};
use crate::tools::{self, Call, ToolError, ToolOutput};
use crate::turn::{Action, AgentId, Assignment, CallRef, Planned, Turn};

/// Does the I/O for one agent of a turn. Its futures are cancelled by being dropped.
pub(crate) trait Worker: Send + Sync + Sized + 'static {
    fn for_subagent(&self, assignment: Assignment) -> Self;
    fn events(&self) -> &Sink;
    fn system_prompt(&self) -> &str;

    /// Streams the reply's text into the draft of `agent`'s transcript.
    fn ask_model(&self, agent: AgentId) -> impl Future<Output = Result<Reply, Failure>> + Send;

    /// An error is the call's result.
    fn plan(
        &self,
        agent: AgentId,
        call: Call,
    ) -> impl Future<Output = Result<(Planned, Execution), ToolOutput>> + Send;
}

/// Carries out a planned call. It does nothing until it is polled.
pub(crate) type Execution = BoxFuture<'static, tools::Outcome>;

/// A turn that its driver, its front and its work in progress can all reach without waiting.
#[derive(Clone)]
pub(crate) struct SharedTurn(Arc<(Mutex<Turn>, Notify)>);

impl SharedTurn {
    pub(crate) fn new(turn: Turn) -> Self {
        Self(Arc::new((Mutex::new(turn), Notify::new())))
    }

    /// For a change that cannot give the driver anything to do.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Turn) -> T) -> T {
        work(&mut self.0.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Changes the turn, and wakes its driver.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Turn) -> T) -> T {
        let result = self.with(change);
        self.0.1.notify_one();
        result
    }

    async fn updated(&self) {
        self.0.1.notified().await;
    }

    /// Resolves at an interrupt. Only for work that comes before [`run`], which needs every wake-up.
    pub(crate) async fn interrupted(&self) {
        while !self.with(|turn| turn.is_interrupted()) {
            self.updated().await;
        }
    }

    /// Fills in the checkpoint's data. A turn that has outgrown its records ends, and still asks for
    /// leave to save. Nothing more has run, so the host's last record stays true.
    fn record(&self, checkpoint: Checkpoint, records: &mut Option<Records>) -> Event {
        let Some(records) = records else { return Event::Checkpoint(checkpoint) };
        Event::Checkpoint(match records.add(self.with(|turn| checkpoint::to_lines(&turn.state))) {
            Ok(data) => Checkpoint { data, ..checkpoint },
            Err(error) => {
                let failure = Failure::new(FailureKind::CheckpointTooLarge, error.to_string());
                self.with(|turn| turn.end_with(failure));
                let Checkpoint { sequence, steers, .. } = checkpoint;
                Checkpoint { sequence, steers, ..Checkpoint::default() }
            }
        })
    }
}

impl TurnControl for SharedTurn {
    fn steer(&self, message: Content) -> Result<(), SteerError> {
        self.update(|turn| turn.steer(message))
    }

    fn decide(&self, id: &str, decision: Decision, reason: Option<&str>) -> Result<(), NotPending> {
        self.update(|turn| turn.decide(id, decision, reason))
    }

    fn answer_call(&self, answer: ToolRespondParams) -> Result<(), NotPending> {
        self.update(|turn| turn.answer_call(answer))
    }

    fn cancel_call(&self, request_id: &str) -> Result<(), NotPending> {
        self.update(|turn| turn.cancel_call(request_id))
    }

    fn answer_checkpoint(&self, sequence: u64, is_stored: bool) -> Result<(), NotPending> {
        self.update(|turn| turn.answer_checkpoint(sequence, is_stored))
    }

    fn interrupt(&self) {
        self.update(Turn::interrupt);
    }

    fn abandon(&self) {
        self.update(Turn::abandon);
    }
}

/// Reports a turn that has ended before it had a worker. A run still sends its last checkpoint.
pub(crate) async fn report_ended(
    turn: SharedTurn,
    events: Sink,
    mut records: Option<Records>,
) -> TurnReport {
    loop {
        while let Some(action) = turn.with(Turn::next_action) {
            match action {
                Action::Checkpoint(it) => events.emit(turn.record(it, &mut records)).await,
                Action::Emit(AgentId::Main, event) => events.emit(event).await,
                _ => {}
            }
        }
        if let Some(report) = turn.with(Turn::take_report) {
            return report;
        }
        turn.updated().await;
    }
}

/// Runs a new or resumed turn to its end. `main` works for its main agent.
pub(crate) async fn run(
    turn: SharedTurn,
    main: impl Worker,
    records: Option<Records>,
) -> TurnReport {
    let mut driver = Driver {
        turn: turn.clone(),
        records,
        main: Arc::new(main),
        subagents: HashMap::new(),
        tasks: JoinSet::new(),
        purposes: HashMap::new(),
        executions: HashMap::new(),
    };
    loop {
        while let Some(action) = driver.next_action() {
            driver.carry_out(action).await;
        }
        if let Some(report) = turn.with(Turn::take_report) {
            // Cancelled work must be dropped before the turn is reported as over.
            driver.tasks.shutdown().await;
            return report;
        }
        tokio::select! {
            biased;
            Some(joined) = driver.tasks.join_next_with_id() => driver.task_ended(joined),
            () = turn.updated() => {}
        }
    }
}

struct Driver<W> {
    turn: SharedTurn,
    records: Option<Records>,
    main: Arc<W>,
    subagents: HashMap<usize, Arc<W>>,
    /// Work runs in tasks, so that it goes on while the driver waits to emit an event.
    tasks: JoinSet<Finished>,
    purposes: HashMap<task::Id, (Purpose, AbortHandle)>,
    /// The calls that are planned, and have not started.
    executions: HashMap<CallRef, Execution>,
}

#[derive(Clone, Copy)]
enum Purpose {
    Reply(AgentId),
    Call(CallRef),
    OutputCheck,
}

enum Finished {
    Replied(AgentId, Result<Reply, Failure>),
    Planned(CallRef, Result<(Planned, Execution), ToolOutput>),
    Ran(CallRef, tools::Outcome),
    OutputChecked(Result<(), OutputError>),
}

impl<W: Worker> Driver<W> {
    /// Takes in all finished work first. Otherwise an interrupt would record a call that finished
    /// while the driver waited to emit as one that got no result.
    fn next_action(&mut self) -> Option<Action> {
        while let Some(joined) = self.tasks.try_join_next_with_id() {
            self.task_ended(joined);
        }
        self.turn.with(Turn::next_action)
    }

    async fn carry_out(&mut self, action: Action) {
        match action {
            Action::Emit(agent, event) => self.worker(agent).events().emit(event).await,
            Action::EmitMessages(agent, mut messages) => {
                let worker = self.worker(agent);
                messages.insert(0, Message::System { content: worker.system_prompt().into() });
                worker.events().emit(Event::MessagesUpdated { messages }).await;
            }
            Action::AskModel(agent) => {
                // What is left belongs to calls of the last step that were denied.
                self.executions.retain(|call, _| call.agent != agent);
                let worker = self.worker(agent);
                self.spawn(Purpose::Reply(agent), async move {
                    Finished::Replied(agent, worker.ask_model(agent).await)
                });
            }
            Action::Plan(at, call) => {
                let worker = self.worker(at.agent);
                self.spawn(Purpose::Call(at), async move {
                    Finished::Planned(at, worker.plan(at.agent, call).await)
                });
            }
            Action::Run(at) => {
                let execution = self.executions.remove(&at).expect("only planned calls are run");
                self.spawn(Purpose::Call(at), async move { Finished::Ran(at, execution.await) });
            }
            Action::CheckOutput { schema, output } => self
                .spawn(Purpose::OutputCheck, async move {
                    Finished::OutputChecked(check_output(&schema, &output).await)
                }),
            Action::Checkpoint(checkpoint) => {
                let event = self.turn.record(checkpoint, &mut self.records);
                self.main.events().emit(event).await;
            }
            Action::Cancel(agent) => {
                self.executions.retain(|call, _| call.agent != agent);
                let cancelled = self.purposes.extract_if(|_, (purpose, _)| match purpose {
                    Purpose::Reply(owner) => *owner == agent,
                    Purpose::Call(call) => call.agent == agent,
                    Purpose::OutputCheck => agent == AgentId::Main,
                });
                cancelled.for_each(|(_, (_, task))| task.abort());
            }
        }
    }

    fn worker(&mut self, agent: AgentId) -> Arc<W> {
        let AgentId::Sub(index) = agent else { return self.main.clone() };
        let worker = self.subagents.entry(index).or_insert_with(|| {
            Arc::new(self.main.for_subagent(self.turn.with(|turn| turn.assignment(index).clone())))
        });
        worker.clone()
    }

    fn spawn(&mut self, purpose: Purpose, work: impl Future<Output = Finished> + Send + 'static) {
        let task = self.tasks.spawn(work);
        self.purposes.insert(task.id(), (purpose, task));
    }

    fn task_ended(&mut self, joined: Result<(task::Id, Finished), JoinError>) {
        let id = joined.as_ref().map_or_else(JoinError::id, |(id, _)| *id);
        // A cancelled task has no purpose any more.
        let Some((purpose, _)) = self.purposes.remove(&id) else { return };
        self.turn.with(|turn| match (joined.map(|(_, finished)| finished), purpose) {
            (Ok(Finished::Replied(agent, reply)), _) => turn.model_replied(agent, reply),
            (Ok(Finished::Planned(at, Ok((planned, execution)))), _) => {
                self.executions.insert(at, execution);
                turn.call_planned(at, planned);
            }
            (Ok(Finished::Planned(at, Err(output))), _) => turn.finish_call(at, output),
            (Ok(Finished::Ran(at, outcome)), _) => turn.call_ran(at, outcome),
            (Ok(Finished::OutputChecked(verdict)), _) => turn.output_checked(verdict),
            (Err(_), Purpose::OutputCheck) => {
                turn.output_checked(Err(OutputError::CheckFailed("the check crashed".into())));
            }
            (Err(_), Purpose::Reply(agent)) => {
                let failure =
                    Failure::new(FailureKind::Internal, "the request to the model crashed");
                turn.model_replied(agent, Err(failure));
            }
            (Err(_), Purpose::Call(at)) => turn.finish_call(at, ToolError::Crashed.into()),
        });
    }
}
