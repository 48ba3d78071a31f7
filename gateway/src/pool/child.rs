//! A warm child, as its holder sees it. Its supervisor keeps the process itself.

use std::path::PathBuf;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use jangate_broker::Credential;
use jangate_os::{PipeReader, PipeWriter};
use jangate_protocol::lines::LineSplitter;
use jangate_protocol::rpc::Capabilities;
use tokio::sync::oneshot;

use super::capacity::Slot;
use crate::telemetry::ChildLog;

/// Dropping it closes stdin, and the supervisor then ends the process.
pub(crate) struct Child {
    pub(crate) pid: i32,
    /// What it announced when it started.
    pub(crate) capabilities: Capabilities,
    /// Its process is then a supervisor, whose stdout ends only when it exits.
    pub(crate) is_sandboxed: bool,
    /// With it the child reaches models, while a lease has assigned it.
    pub(crate) credential: Credential,
    /// Set it to `None` to close it.
    pub(crate) stdin: Option<PipeWriter>,
    pub(crate) stdout: Stdout,
    pub(super) number: u64,
    pub(super) home: PathBuf,
    pub(super) exited: oneshot::Receiver<Option<String>>,
    /// Passes the lease's slot to the supervisor, which frees it once the child is reaped.
    pub(super) release: Option<oneshot::Sender<Option<Slot>>>,
    pub(super) slot: Option<Slot>,
}

impl Child {
    /// Starts `pool.exit_grace`, after which the supervisor sends SIGTERM.
    pub(crate) fn release(&mut self) {
        if let Some(supervisor) = self.release.take() {
            let _ = supervisor.send(self.slot.take());
        }
    }

    /// Ready once the process has exited, even if a grandchild still holds its pipes.
    /// With `Some`, it says which limit of its sandbox was passed.
    pub(crate) fn poll_exit(&mut self, cx: &mut Context<'_>) -> Poll<Option<String>> {
        self.exited.poll_unpin(cx).map(Result::unwrap_or_default)
    }

    pub(super) fn has_exited(&mut self) -> bool {
        self.exited.try_recv() != Err(oneshot::error::TryRecvError::Empty)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.release();
    }
}

pub(crate) struct Stdout {
    /// `None` once the stream has ended.
    pipe: Option<PipeReader>,
    pub(crate) lines: LineSplitter,
    /// Logs the lines that are not frames.
    pub(crate) log: ChildLog,
}

impl Stdout {
    pub(super) fn new(pipe: PipeReader, max_line: usize, log: ChildLog) -> Self {
        Self { pipe: Some(pipe), lines: LineSplitter::new(max_line), log }
    }

    /// Reports the end of the stream once, as `None`, and is pending from then on.
    pub(crate) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Some(pipe) = &mut self.pipe else { return Poll::Pending };
        let chunk = ready!(pipe.poll_chunk(cx)).ok().filter(|chunk| !chunk.is_empty());
        if chunk.is_none() {
            self.pipe = None;
        }
        Poll::Ready(chunk)
    }

    pub(crate) fn take_leftovers(&mut self) -> Bytes {
        self.pipe.take().map(|mut pipe| pipe.take_leftovers()).unwrap_or_default()
    }
}
