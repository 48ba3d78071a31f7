//! The running turn, as a front holds it.

use std::sync::Arc;

use jangate_protocol::content::Content;
use jangate_protocol::event::Event;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::conversation::Conversation;
use crate::host::Host;
use crate::memory;
use crate::session::Session;
use crate::sink::Sink;
use crate::steering::Steering;
use crate::store::Locked;
use crate::turn::{Outcome, Turn};

pub(super) struct Ending {
    pub(super) outcome: Outcome,
    /// Why the turn is not on disk, though it should be.
    pub(super) unsaved: Option<String>,
}

pub(super) struct ActiveTurn {
    pub(super) session_id: String,
    pub(super) turn_id: String,
    pub(super) started: Instant,
    pub(super) steering: Steering,
    /// Closes when the turn has ended.
    pub(super) events: mpsc::Receiver<Event>,
    pub(super) cancel: CancellationToken,
    task: JoinHandle<(Conversation, Ending)>,
}

impl ActiveTurn {
    /// `claim` is from [`Conversation::claim`], and is held until the turn is saved.
    pub(super) fn start(
        session: &mut Session,
        claim: Option<Locked>,
        input: Content,
        host: Arc<Host>,
    ) -> Self {
        let session_id = session.conversation.id.clone();
        let (sink, events) = Sink::channel();
        let (steering, cancel) = (Steering::default(), CancellationToken::new());
        let turn = Turn {
            session_id: session_id.clone(),
            options: session.options.clone(),
            host,
            steering: steering.clone(),
            events: sink,
        };
        let task = tokio::spawn(run_and_save(
            turn,
            session.conversation.lend(),
            claim,
            input,
            cancel.clone(),
        ));
        let turn_id = Uuid::new_v4().to_string();
        Self { session_id, turn_id, started: Instant::now(), steering, events, cancel, task }
    }

    pub(super) fn notification(&self, event: &Event) -> String {
        rpc::item(&self.session_id, &self.turn_id, event)
    }

    /// Waits for the turn's end, and gives `session` its conversation back.
    pub(super) async fn join(&mut self, session: &mut Session) -> Ending {
        match (&mut self.task).await {
            Ok((conversation, ending)) => {
                session.conversation = conversation;
                ending
            }
            Err(_) => {
                let why =
                    "the turn crashed; archive this session, and resume its thread".to_owned();
                Ending { outcome: Outcome::Failed(why.into()), unsaved: None }
            }
        }
    }

    /// Ends a turn whose events nobody can read any more, and waits until it is saved.
    pub(super) async fn abandon(mut self) {
        self.cancel.cancel();
        self.events.close();
        let _ = self.task.await;
    }
}

async fn run_and_save(
    mut turn: Turn,
    mut conversation: Conversation,
    claim: Option<Locked>,
    input: Content,
    cancel: CancellationToken,
) -> (Conversation, Ending) {
    let question = memory::question(&input);
    memory::recall(&mut turn, &conversation, &question).await;
    let (history, outcome) =
        turn.run(std::mem::take(&mut conversation.history), input, cancel).await;
    let is_remembered =
        turn.options.tools.settings.memory && matches!(outcome, Outcome::Completed { .. });
    let remembered =
        if is_remembered { memory::of_turn(question, &history) } else { Default::default() };
    conversation.history = history;
    conversation.turns += 1;
    let unsaved = conversation.save(claim, &turn.options, remembered).err();
    let unsaved =
        unsaved.map(|RpcError { message, .. }| format!("the turn could not be saved: {message}"));
    (conversation, Ending { outcome, unsaved })
}
