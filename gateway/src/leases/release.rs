//! Asking a child to end its client's work, in place of closing its stdin, so that it can be kept.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use jangate_os::PipeWriter;
use jangate_protocol::gateway::{RESERVED_ID_PREFIX, method};
use jangate_protocol::jsonrpc;
use jangate_protocol::rpc::Empty;
use tokio::io::AsyncWrite;
use tokio::time::{Sleep, sleep};

pub(super) struct Release {
    unsent: Bytes,
    /// `None` once the child has given it.
    answer: Option<String>,
    deadline: Pin<Box<Sleep>>,
}

impl Release {
    pub(super) fn new(patience: Duration) -> Self {
        let id = format!("{RESERVED_ID_PREFIX}release");
        // The lease may have ended in the middle of a line.
        let unsent = format!("\n{}\n", jsonrpc::request(&id, method::RELEASE, Empty {})).into();
        Self {
            unsent,
            answer: Some(jsonrpc::success(id, Empty {})),
            deadline: Box::pin(sleep(patience)),
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.answer.is_none()
    }

    /// Whether this line from the child is the answer.
    pub(super) fn takes(&mut self, line: &[u8]) -> bool {
        self.answer.take_if(|it| it.as_bytes() == line).is_some()
    }

    pub(super) fn is_overdue(&mut self, cx: &mut Context<'_>) -> bool {
        self.deadline.as_mut().poll(cx).is_ready()
    }

    pub(super) fn poll_send(
        &mut self,
        stdin: &mut PipeWriter,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let written = ready!(Pin::new(&mut *stdin).poll_write(cx, &self.unsent))?;
            self.unsent.advance(written);
        }
        Poll::Ready(Ok(()))
    }
}
