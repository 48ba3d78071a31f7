//! An operation of any type and its caller, as a database runs it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::oneshot;

use crate::sql::Backend;
use crate::{Error, Operation, Result, failed};

pub(crate) trait Job: Send {
    /// Keeps the outcome for [`Self::reply`].
    fn attempt(&mut self, backend: &mut dyn Backend) -> Result<()>;
    fn fail(&mut self, error: Error);
    fn reply(self: Box<Self>);
}

/// The job, and its outcome.
pub(crate) fn of<T: Send + 'static>(
    operation: Operation<T>,
) -> (Box<dyn Job>, impl Future<Output = Result<T>>) {
    let (reply, outcome) = oneshot::channel();
    let outcome = async { outcome.await.map_err(|_| failed("the store has stopped"))? };
    (Box::new(Call { operation, outcome: None, reply }), outcome)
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
