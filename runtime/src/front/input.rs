//! Lines from stdin.

use std::future::poll_fn;

use bytes::Bytes;
use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::lines::{Line, LineSplitter};
use tokio::io::AsyncRead;

pub(super) struct Input {
    stdin: Box<dyn AsyncRead + Send + Unpin>,
    splitter: LineSplitter,
    unsplit: Bytes,
}

impl Input {
    pub(super) fn stdin() -> Self {
        let splitter = LineSplitter::new(MAX_LINE_BYTES - 1);
        Self { stdin: jangate_os::stdin(), splitter, unsplit: Bytes::new() }
    }

    pub(super) fn overlong_head(&self) -> &[u8] {
        self.splitter.overlong_head()
    }

    /// `None` once stdin has ended or broken. Cancel safe.
    pub(super) async fn next(&mut self) -> Option<Line> {
        loop {
            if let Some(line) = self.splitter.next(&mut self.unsplit) {
                return Some(line);
            }
            match poll_fn(|cx| jangate_os::poll_chunk(&mut self.stdin, cx)).await {
                Ok(chunk) if !chunk.is_empty() => self.unsplit = chunk,
                _ => return self.splitter.finish().map(Line::Complete),
            }
        }
    }
}
