//! The running turn, as a front holds it.

use std::sync::Arc;

use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, Message};
use jangate_protocol::rpc;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::host::Host;
use crate::session::Session;
use crate::sink::Sink;
use crate::steering::Steering;
use crate::turn::{Outcome, Turn};

pub(super) struct ActiveTurn {
    pub(super) session_id: String,
    pub(super) turn_id: String,
    pub(super) started: Instant,
    pub(super) steering: Steering,
    /// Closes when the turn has ended.
    pub(super) events: mpsc::Receiver<Event>,
    pub(super) cancel: CancellationToken,
    task: JoinHandle<(Vec<Message>, Outcome)>,
}

impl ActiveTurn {
    pub(super) fn start(
        session_id: String,
        session: &mut Session,
        input: Content,
        host: Arc<Host>,
    ) -> Self {
        let (sink, events) = Sink::channel();
        let (steering, cancel) = (Steering::default(), CancellationToken::new());
        let turn = Turn {
            session_id: session_id.clone(),
            options: session.options.clone(),
            host,
            steering: steering.clone(),
            events: sink,
        };
        let history = std::mem::take(&mut session.history);
        let task = tokio::spawn(turn.run(history, input, cancel.clone()));
        let turn_id = Uuid::new_v4().to_string();
        Self { session_id, turn_id, started: Instant::now(), steering, events, cancel, task }
    }

    pub(super) fn notification(&self, event: &Event) -> String {
        rpc::item(&self.session_id, &self.turn_id, event)
    }

    /// Waits for the turn's end, and gives `session` its history back.
    pub(super) async fn join(&mut self, session: &mut Session) -> Outcome {
        session.turns += 1;
        match (&mut self.task).await {
            Ok((history, outcome)) => {
                session.history = history;
                outcome
            }
            Err(_) => Outcome::Failed(
                "the turn crashed, and the session's history is lost".to_owned().into(),
            ),
        }
    }
}
