//! The one task that owns the spares. It carries out what the [`Scheduler`] decides.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use jangate_protocol::gateway::{ErrorKind, Refusal};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use super::scheduler::{Action, Scheduler};
use super::supervisor::{Shared, Supervisor};
use super::{Child, PoolSetup, PoolStatus, PooledProfile, ProfileStatus};
use crate::tasks;

type Waiter = oneshot::Sender<Result<Child, Refusal>>;

pub(super) enum Message {
    Wanted { profile: Arc<PooledProfile>, waiter: Waiter },
    Started(Box<Child>),
    FailedToStart { number: u64 },
    Reaped { number: u64 },
}

pub(super) struct Manager {
    shared: Arc<Shared>,
    scheduler: Scheduler<PooledProfile, Child, Waiter>,
    setups: watch::Receiver<Arc<PoolSetup>>,
    /// For each child that is starting, by its number, the means to give up on it.
    starting: HashMap<u64, CancellationToken>,
    stopping: CancellationToken,
}

impl Manager {
    pub(super) fn spawn(
        shared: Shared,
        setups: watch::Receiver<Arc<PoolSetup>>,
        messages: mpsc::Receiver<Message>,
        stopping: CancellationToken,
    ) -> (watch::Receiver<PoolStatus>, JoinHandle<()>) {
        let (shared, scheduler) = (Arc::new(shared), Scheduler::new());
        let mut manager = Self { shared, scheduler, setups, starting: HashMap::new(), stopping };
        manager.take_setup();
        manager.act();
        let (reports, status) = watch::channel(manager.status());
        (status, tasks::spawn(manager.run(messages, reports)))
    }

    async fn run(
        mut self,
        mut messages: mpsc::Receiver<Message>,
        reports: watch::Sender<PoolStatus>,
    ) {
        while !self.scheduler.is_finished() {
            let deadline = self.scheduler.deadline();
            tokio::select! {
                Ok(()) = self.setups.changed() => self.take_setup(),
                Some(message) = messages.recv() => self.handle(message),
                () = sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
                () = self.stopping.cancelled(), if !self.scheduler.is_closed() => self.scheduler.close(),
            }
            self.act();
            reports.send_replace(self.status());
        }
    }

    fn take_setup(&mut self) {
        let setup = self.setups.borrow_and_update().clone();
        self.scheduler.configure(setup.profiles.values().cloned(), setup.warm, setup.max);
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Wanted { profile, waiter } => {
                // The waiter may have seen a reload before this task has.
                if self.setups.has_changed().unwrap_or(false) {
                    self.take_setup();
                }
                self.scheduler.wait(profile, waiter);
            }
            Message::Started(child) => {
                self.starting.remove(&child.number);
                self.scheduler.started(child.number, *child);
            }
            Message::FailedToStart { number } => {
                self.starting.remove(&number);
                self.scheduler.failed(number, Instant::now());
            }
            Message::Reaped { number } => self.scheduler.reaped(number, Instant::now()),
        }
    }

    fn act(&mut self) {
        self.scheduler.forget_waiters(Waiter::is_closed);
        while let Some(action) = self.scheduler.next_action(Instant::now()) {
            match action {
                Action::Start { profile, number } => {
                    let (shared, unwanted) = (self.shared.clone(), self.stopping.child_token());
                    self.starting.insert(number, unwanted.clone());
                    let credential = shared.broker.new_credential();
                    tasks::spawn(
                        Supervisor { shared, profile, number, credential, unwanted }.run(),
                    );
                }
                Action::CancelStart { number } => {
                    self.starting.get(&number).inspect(|unwanted| unwanted.cancel());
                }
                // If the waiter has just left, the child is dropped, which ends it.
                Action::Give(waiter, child) => drop(waiter.send(Ok(child))),
                Action::Refuse(waiter) => {
                    let why = "the runtime exits at start; the gateway's log has the cause";
                    drop(waiter.send(Err(ErrorKind::RuntimeExited.because(why))));
                }
            }
        }
    }

    fn status(&self) -> PoolStatus {
        let profiles = self.scheduler.queues().map(|(profile, counts)| ProfileStatus {
            name: profile.profile().name.clone(),
            warm: counts.spares,
            starting: counts.starting,
            waiting: counts.waiters,
            failing: counts.is_failing,
            ready_storage: counts.is_ready.then(|| profile.users.storage()),
        });
        let (children, max) = self.scheduler.children_and_max();
        PoolStatus { max, children, profiles: profiles.collect() }
    }
}
