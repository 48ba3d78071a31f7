//! How operations get to the threads that run them, and their outcomes back.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tokio::sync::mpsc::error::SendTimeoutError;
use tokio::sync::{mpsc, oneshot};

use super::failed;
use crate::sql::Backend;
use crate::{Error, Operation, Result};

const MAX_QUEUED: usize = 1024;
const QUEUE_WAIT: Duration = Duration::from_secs(30);
pub(super) const STOPPED: &str = "the store's thread has stopped";

pub(super) struct Queue(mpsc::Sender<Box<dyn Job>>);
pub(super) type Jobs = mpsc::Receiver<Box<dyn Job>>;

impl Queue {
    pub(super) fn new() -> (Self, Jobs) {
        let (queue, jobs) = mpsc::channel(MAX_QUEUED);
        (Self(queue), jobs)
    }

    pub(super) async fn run<T: Send + 'static>(&self, operation: Operation<T>) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        self.add(Box::new(Call { operation, outcome: None, reply })).await?;
        outcome.await.map_err(|_| failed(STOPPED))?
    }

    async fn add(&self, job: Box<dyn Job>) -> Result<()> {
        self.0.send_timeout(job, QUEUE_WAIT).await.map_err(|error| match error {
            SendTimeoutError::Timeout(_) => failed("the disk does not keep up"),
            SendTimeoutError::Closed(_) => failed(STOPPED),
        })
    }
}

/// An operation of any type, and its caller.
pub(super) trait Job: Send {
    /// Keeps the outcome for [`Self::reply`].
    fn attempt(&mut self, backend: &mut dyn Backend) -> Result<()>;
    fn fail(&mut self, error: Error);
    fn reply(self: Box<Self>);
}

struct Call<T> {
    operation: Operation<T>,
    outcome: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<T: Send> Job for Call<T> {
    fn attempt(&mut self, backend: &mut dyn Backend) -> Result<()> {
        let attempt = catch_unwind(AssertUnwindSafe(|| (self.operation)(backend)));
        let value = attempt.map_err(|_| failed("an operation of the store panicked"))??;
        self.outcome = Some(Ok(value));
        Ok(())
    }

    fn fail(&mut self, error: Error) {
        self.outcome = Some(Err(error));
    }

    fn reply(self: Box<Self>) {
        if let Some(outcome) = self.outcome {
            let _ = self.reply.send(outcome);
        }
    }
}
