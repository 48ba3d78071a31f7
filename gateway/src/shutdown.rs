//! How far a shutdown has come, and the tasks that it waits for. `server/drain.rs` drives it.

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    /// The first stage: no new lease or turn starts.
    pub(crate) draining: CancellationToken,
    /// Running leases and file transfers, which the first stage waits for.
    pub(crate) leases: TaskGroup,
    /// The second stage: the leases have ended, and every other connection closes.
    pub(crate) stopping: CancellationToken,
    /// Connections and last writes, which the second stage waits for.
    pub(crate) connections: TaskGroup,
}

/// Tasks that one stage of the shutdown waits for.
#[derive(Clone, Default)]
pub(crate) struct TaskGroup(TaskTracker);

impl TaskGroup {
    /// Boxes the task, for the same reason as `tasks::spawn`.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task.boxed());
    }

    /// Counts as a running task until it is dropped.
    pub(crate) fn token(&self) -> TaskTrackerToken {
        self.0.token()
    }

    /// Waits until no task of the group is running.
    pub(crate) async fn wait(&self) {
        self.0.close();
        self.0.wait().await;
    }
}
