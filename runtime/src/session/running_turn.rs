//! A turn as a front holds it: the agent runs it in a task, which then saves the thread.

use std::num::NonZeroU32;

use jangate_protocol::event::Event;
use jangate_protocol::rpc::FailureKind;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::Session;
use crate::agent::{Failure, Leftovers, Outcome, TurnControl, TurnInput, TurnReport};
use crate::sink::Sink;
use crate::store::{Attempt, Conversation, Opening, Saved, SavedOptions};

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
    task: JoinHandle<(Conversation, Ending)>,
}

impl RunningTurn {
    pub(crate) fn start(
        session: &Session,
        opening: Opening,
        max_steps: Option<NonZeroU32>,
    ) -> Self {
        let Opening { history, question, attempt } = opening;
        let (sink, events) = Sink::channel();
        let (control, turn) = session.agent.start_turn(TurnInput {
            thread_id: attempt.conversation.id.clone(),
            threads: attempt.conversation.threads(),
            history,
            question,
            max_steps,
            events: sink.clone(),
        });
        let options = session.options_to_save();
        let task = tokio::spawn(async move { save(turn.await, attempt, options, sink).await });
        Self { control, events, task }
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

    /// Interrupts a turn whose events nobody can read any more, and waits until it is saved.
    pub(crate) async fn abandon(mut self) {
        self.control.interrupt();
        self.events.close();
        self.join(None).await;
    }
}

async fn save(
    TurnReport { history, mut outcome, leftovers }: TurnReport,
    attempt: Attempt,
    options: SavedOptions,
    events: Sink,
) -> (Conversation, Ending) {
    let Saved { conversation, result, has_replaced } =
        attempt.save(history, outcome.is_answered(), options).await;
    let backup_thread_id = result.unwrap_or_else(|error| {
        let message = format!("the turn could not be saved: {error}");
        outcome = Outcome::Failed(Failure::new(FailureKind::NotSaved, message));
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
