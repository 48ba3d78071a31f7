//! How a client hands slow work to its owner. Parsing or encoding a large frame is such work.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

/// A place to run work that would hold up other tasks. A client without one does all of it itself.
pub trait Offload: Send + Sync {
    /// Whether work on this many bytes is worth moving.
    fn takes(&self, bytes: usize) -> bool;

    /// Resolves once `work` has run. Dropping the future may cancel work that has not begun.
    fn run_boxed(&self, bytes: usize, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()>;
}

pub(crate) async fn run<T: Send + 'static>(
    offload: Option<Arc<dyn Offload>>,
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let Some(offload) = offload.filter(|it| it.takes(bytes)) else { return work() };
    let (sender, result) = oneshot::channel();
    offload.run_boxed(bytes, Box::new(move || drop(sender.send(work())))).await;
    result.await.expect("`run_boxed` resolves only after the work has run")
}
