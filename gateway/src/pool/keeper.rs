//! The one task that owns the spares. It does what the [`Ledger`] decides.

use std::sync::Arc;
use std::time::Instant;

use jangate_protocol::gateway::{ErrorKind, Refusal};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep_until;

use super::ledger::{Action, Ledger};
use super::supervisor::Nursery;
use super::{Child, PoolStatus};

type Waiter = oneshot::Sender<Result<Child, Refusal>>;

pub(super) enum Message {
    Wanted {
        shelf: usize,
        waiter: Waiter,
    },
    /// `None` if the child failed to start.
    Started {
        shelf: usize,
        child: Option<Box<Child>>,
    },
    Gone {
        number: u64,
    },
}

pub(super) struct Keeper {
    nursery: Arc<Nursery>,
    ledger: Ledger<Child, Waiter>,
}

impl Keeper {
    pub(super) fn new(nursery: Nursery, max: usize) -> Self {
        let ledger = Ledger::new(nursery.recipes.len(), nursery.settings.warm, max);
        Self { nursery: Arc::new(nursery), ledger }
    }

    pub(super) async fn run(
        mut self,
        mut messages: mpsc::Receiver<Message>,
        status: watch::Sender<PoolStatus>,
    ) {
        let stopping = self.nursery.stopping.clone();
        while !self.ledger.is_finished() {
            self.act();
            status.send_modify(|status| self.ledger.report(status));
            let deadline = self.ledger.deadline();
            tokio::select! {
                Some(message) = messages.recv() => self.note(message),
                () = sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
                () = stopping.cancelled(), if !self.ledger.is_closed() => self.ledger.close(),
            }
        }
    }

    fn note(&mut self, message: Message) {
        match message {
            Message::Wanted { shelf, waiter } => self.ledger.wait(shelf, waiter),
            Message::Started { shelf, child: Some(child) } => {
                self.ledger.started(shelf, child.number, *child);
            }
            Message::Started { shelf, child: None } => self.ledger.failed(shelf, Instant::now()),
            Message::Gone { number } => self.ledger.gone(number, Instant::now()),
        }
    }

    fn act(&mut self) {
        self.ledger.forget_waiters(Waiter::is_closed);
        while let Some(action) = self.ledger.next_action(Instant::now()) {
            // A waiter may have left since. Dropping its child ends that child.
            match action {
                Action::Start { shelf, number } => {
                    tokio::spawn(self.nursery.clone().raise(shelf, number));
                }
                Action::Hand(waiter, child) => drop(waiter.send(Ok(child))),
                Action::Refuse(waiter) => {
                    let why = "the runtime exits at start; the gateway's log has the cause";
                    drop(waiter.send(Err(ErrorKind::RuntimeExited.because(why))));
                }
            }
        }
    }
}
