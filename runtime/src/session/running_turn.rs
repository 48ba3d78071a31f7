//! A turn as a front holds it: the agent runs it in a task, which then saves the thread.

use std::num::NonZeroU32;
use std::sync::Arc;

use jangate_protocol::event::Event;
use jangate_protocol::rpc::FailureKind;
use serde_json::value::to_raw_value;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::Session;
use crate::agent::{
    Failure, Leftovers, Outcome, Run, StartedTurn, TurnControl, TurnInput, TurnReport,
};
use crate::history::History;
use crate::sink::Sink;
use crate::store::{Attempt, Conversation, EndedRun, Opening, Saved, SavedOptions, ThreadError};

pub(crate) struct Ending {
    /// A turn that could not be saved has failed, whatever the agent made of it.
    pub(crate) outcome: Outcome,
    pub(crate) leftovers: Leftovers,
    /// Whether the turn took the place of part of the history.
    pub(crate) has_replaced: bool,
    pub(crate) backup_thread_id: Option<String>,
}

pub(crate) struct RunningTurn {
    pub(crate) control: Box<dyn TurnControl>,
    /// Closes when the turn has ended and is saved.
    pub(crate) events: mpsc::Receiver<Event>,
    /// Set if the turn sends checkpoints.
    pub(crate) run_id: Option<String>,
    /// Notify it when the host has stored a checkpoint. The host may hold the thread by then.
    pub(crate) stored: Arc<Notify>,
    task: JoinHandle<(Conversation, Ending)>,
}

impl RunningTurn {
    pub(crate) fn start(
        session: &Session,
        opening: Opening,
        max_steps: Option<NonZeroU32>,
        run: Option<Run>,
    ) -> Self {
        let Opening { history, question, attempt } = opening;
        let (run_id, (sink, events)) = (run.as_ref().map(|it| it.id.clone()), Sink::channel());
        let input = turn_input(&attempt, history, max_steps, run, &sink);
        let started = session.agent.start_turn(input, question);
        Self::spawn(session, started, attempt, run_id, (sink, events))
    }

    pub(super) fn spawn(
        session: &Session,
        (control, turn): StartedTurn,
        mut attempt: Attempt,
        run_id: Option<String>,
        (sink, events): (Sink, mpsc::Receiver<Event>),
    ) -> Self {
        let (options, id) = (session.options_to_save(), run_id.clone());
        let stored = Arc::<Notify>::default();
        let was_stored = stored.clone();
        let task = tokio::spawn(async move {
            let (running, has_ended) = oneshot::channel();
            let turn = async {
                let _running = running;
                turn.await
            };
            let (report, ()) =
                tokio::join!(turn, let_go_once_held(&mut attempt, &id, &was_stored, has_ended));
            save(report, attempt, options, id, sink).await
        });
        Self { control, events, run_id, stored, task }
    }

    /// Call this once `events` has closed. It gives the session its conversation back.
    pub(crate) async fn join(self, session: Option<&mut Session>) -> Ending {
        let Ok((conversation, ending)) = self.task.await else {
            let message = "the turn crashed; archive this session, and resume its thread";
            return Ending {
                outcome: Outcome::Failed(Failure::new(FailureKind::Internal, message)),
                leftovers: Leftovers::default(),
                has_replaced: false,
                backup_thread_id: None,
            };
        };
        if let Some(session) = session {
            session.conversation = conversation;
        }
        ending
    }

    /// Stops a turn whose events nobody can read any more, and waits for any save.
    pub(crate) async fn abandon(mut self) {
        self.control.abandon();
        self.events.close();
        self.join(None).await;
    }
}

pub(super) fn turn_input(
    attempt: &Attempt,
    history: History,
    max_steps: Option<NonZeroU32>,
    run: Option<Run>,
    events: &Sink,
) -> TurnInput {
    let (thread_id, threads) = (attempt.conversation.id.clone(), attempt.conversation.threads());
    TurnInput { thread_id, threads, history, max_steps, run, events: events.clone() }
}

async fn let_go_once_held(
    attempt: &mut Attempt,
    run_id: &Option<String>,
    stored: &Notify,
    mut has_ended: oneshot::Receiver<()>,
) {
    let Some(run_id) = run_id else { return };
    loop {
        tokio::select! {
            biased;
            _ = &mut has_ended => return,
            () = stored.notified() => if attempt.let_go_if_held_by(run_id.clone()).await { return },
        }
    }
}

async fn save(
    TurnReport { history, mut outcome, leftovers }: TurnReport,
    attempt: Attempt,
    options: SavedOptions,
    run_id: Option<String>,
    events: Sink,
) -> (Conversation, Ending) {
    let is_answered = outcome.is_answered();
    let Saved { conversation, result, has_replaced } = match (run_id, &outcome) {
        (None, _) => attempt.save(history, is_answered, options).await,
        (Some(_), Outcome::Failed(Failure { kind: FailureKind::CheckpointRefused, .. })) => {
            Saved { conversation: attempt.discard().await, result: Ok(None), has_replaced: false }
        }
        (Some(id), outcome) => {
            let outcome = to_raw_value(outcome).expect("an outcome has string keys");
            let run = EndedRun { id, outcome, backup_thread_id: None };
            attempt.save_run(history, is_answered, options, run).await
        }
    };
    let backup_thread_id = result.unwrap_or_else(|error| {
        let message = format!("the turn could not be saved: {error}");
        let kind = match error {
            ThreadError::ChangedUnderRun => FailureKind::ThreadChanged,
            _ => FailureKind::NotSaved,
        };
        outcome = Outcome::Failed(Failure::new(kind, message));
        None
    });
    if let Some(id) = &backup_thread_id {
        let text = format!(
            "Some saved messages were missing from this request. They are kept in the thread {id}."
        );
        events.emit(Event::Notice { text }).await;
    }
    (conversation, Ending { outcome, leftovers, has_replaced, backup_thread_id })
}
