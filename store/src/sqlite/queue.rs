//! How operations get to the threads that run them.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::sync::mpsc::error::SendTimeoutError;

use crate::job::{self, Job};
use crate::{Operation, Result, failed};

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
        let (job, outcome) = job::of(operation);
        self.add(job).await?;
        outcome.await
    }

    async fn add(&self, job: Box<dyn Job>) -> Result<()> {
        self.0.send_timeout(job, QUEUE_WAIT).await.map_err(|error| match error {
            SendTimeoutError::Timeout(_) => failed("the disk does not keep up"),
            SendTimeoutError::Closed(_) => failed(STOPPED),
        })
    }
}
