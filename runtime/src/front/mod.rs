//! The protocols on stdin and stdout. They work with any agent, through its `Session`.

mod input;
pub(crate) mod rpc;
pub(crate) mod run;

use tokio::signal::unix::{SignalKind, signal};

/// Resolves at Ctrl-C or SIGTERM, with a shell's exit code for it, so that the turn can be saved first.
fn stop_signal() -> std::io::Result<impl Future<Output = u8>> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let waits = kinds.into_iter().map(|kind| {
        let mut signal = signal(kind)?;
        Ok(Box::pin(async move {
            signal.recv().await;
            128 + kind.as_raw_value() as u8
        }))
    });
    let waits = waits.collect::<std::io::Result<Vec<_>>>()?;
    Ok(async { futures_util::future::select_all(waits).await.0 })
}
