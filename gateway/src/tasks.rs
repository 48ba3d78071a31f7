//! Spawning tasks without a copy of tokio's task code for each.

use futures_util::FutureExt;
use tokio::task::JoinHandle;

/// Use this instead of `tokio::spawn`, which compiles four copies of tokio's task code for each type
/// of future. Boxed futures share one set, which takes seconds off each build.
pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(task.boxed())
}
