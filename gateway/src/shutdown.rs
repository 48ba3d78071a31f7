//! How far a shutdown has come, and the tasks that it waits for. `server/drain.rs` drives it.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    /// The first stage: no new lease or turn starts.
    pub(crate) draining: CancellationToken,
    /// Running leases, which the first stage waits for.
    pub(crate) leases: TaskTracker,
    /// The second stage: the leases have ended, and every other connection closes.
    pub(crate) stopping: CancellationToken,
    /// Connections and last writes, which the second stage waits for.
    pub(crate) connections: TaskTracker,
}
