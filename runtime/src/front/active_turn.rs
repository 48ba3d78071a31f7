//! The running turn, as a front holds it.

use std::num::NonZeroU32;
use std::sync::Arc;

use jangate_protocol::event::Event;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc;
use jangate_protocol::threads::{Origin, TurnEnd};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::conversation::Conversation;
use crate::edit::Edit;
use crate::history::{Body, Entry};
use crate::host::Host;
use crate::memory;
use crate::session::Session;
use crate::sink::Sink;
use crate::steering::Steering;
use crate::store::Locked;
use crate::turn::{Outcome, Turn};

/// What a turn starts from.
pub(super) struct Opening {
    pub(super) question: Entry,
    /// From [`Conversation::claim`]. It is held until the turn is saved.
    pub(super) claim: Option<Locked>,
    /// The turn runs on this, and the conversation's own history stays until there is an answer.
    pub(super) edit: Option<Edit>,
    /// For this turn alone, if it is below the session's limit.
    pub(super) max_steps: Option<NonZeroU32>,
}

pub(super) struct Ending {
    pub(super) outcome: Outcome,
    /// Why the turn is not on disk, though it should be.
    pub(super) unsaved: Option<String>,
    /// Whether it took the place of part of the history.
    pub(super) has_replaced: bool,
    pub(super) backup_thread_id: Option<String>,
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
    pub(super) fn start(session: &mut Session, opening: Opening, host: Arc<Host>) -> Self {
        let session_id = session.conversation.id.clone();
        let (sink, events) = Sink::channel();
        let (steering, cancel) = (Steering::default(), CancellationToken::new());
        let turn = Turn {
            session_id: session_id.clone(),
            options: session.options.clone(),
            host,
            steering: steering.clone(),
            requests: Arc::default(),
            events: sink,
        };
        let task =
            tokio::spawn(run_and_save(turn, session.conversation.lend(), opening, cancel.clone()));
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
                Ending {
                    outcome: Outcome::Failed(crate::provider::ProviderError::new(
                        crate::provider::ErrorKind::Unusable,
                        why,
                    )),
                    unsaved: None,
                    has_replaced: false,
                    backup_thread_id: None,
                }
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
    Opening { mut question, mut claim, mut edit, max_steps }: Opening,
    cancel: CancellationToken,
) -> (Conversation, Ending) {
    let limit = NonZeroU32::new(turn.options.max_total_steps).into_iter().chain(max_steps).min();
    turn.options.max_total_steps = limit.map_or(0, NonZeroU32::get);
    turn.options.tell_date();
    memory::recall(&mut turn, &conversation, &question).await;

    let mut history =
        std::mem::take(edit.as_mut().map_or(&mut conversation.history, |it| &mut it.history));
    let calls = edit.as_mut().map(|it| std::mem::take(&mut it.dropped_calls)).unwrap_or_default();
    // A note goes on from the answer that the edit brings, so that answer is part of this attempt.
    let goes_on =
        matches!(&question.body, Body::Input(input) if input.origin == Some(Origin::Note));
    let (added_calls, asked) = match edit.as_mut().filter(|_| goes_on) {
        Some(edit) => {
            let added = history.entries.iter_mut().skip(edit.keep.saturating_sub(history.first));
            (std::mem::take(&mut edit.added_calls), added.rev().find(|it| it.question().is_some()))
        }
        None => (Vec::new(), Some(&mut question)),
    };
    match asked.map(|it| &mut it.body) {
        _ if calls.is_empty() => {}
        Some(Body::Input(input)) => input.earlier_calls.extend(calls),
        _ => history.entries.push(Entry::of_calls(calls)),
    }
    let start = history.len();
    let (mut history, outcome) = turn.run(history, question, cancel).await;
    let has_ended_well = matches!(outcome.end(None).reason, TurnEnd::Completed | TurnEnd::Length);
    if let Some(store) = conversation.store.as_ref().filter(|_| has_ended_well) {
        memory::remember(&mut history, start, store, &turn.options);
    }
    let last_answer = history.since(start).iter().rfind(|it| it.answer().is_some());
    let has_answer = has_ended_well && last_answer.is_some_and(Entry::has_words);

    conversation.turns += 1;
    let (options, mut has_replaced) = (&turn.options, false);
    let saved = match edit {
        None => {
            conversation.history = history;
            conversation.save(claim.as_mut(), options).map(|()| None)
        }
        Some(edit) if edit.drops_answer && !has_answer => {
            conversation.absorb(added_calls, history.since(start + 1));
            conversation.save(claim.as_mut(), options).map(|()| None)
        }
        Some(mut edit) => {
            edit.history = history;
            let applied = conversation.apply(edit, claim.as_mut(), options);
            has_replaced = applied.is_ok();
            applied.map_err(|failure| {
                // There may still be room for the record of its calls.
                conversation.absorb(added_calls, failure.1.since(start + 1));
                let _ = conversation.save(claim.as_mut(), options);
                failure.0
            })
        }
    };
    drop(claim);
    let (backup_thread_id, unsaved) = match saved {
        Ok(backup) => (backup, None),
        Err(RpcError { message, .. }) => {
            (None, Some(format!("the turn could not be saved: {message}")))
        }
    };
    if let Some(id) = &backup_thread_id {
        let text = format!(
            "Some saved messages were missing from this request. They are kept in the thread {id}."
        );
        turn.events.emit(Event::Notice { text }).await;
    }
    (conversation, Ending { outcome, unsaved, has_replaced, backup_thread_id })
}
