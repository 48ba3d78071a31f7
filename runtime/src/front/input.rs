//! Lines from stdin.

use std::future::poll_fn;

use bytes::Bytes;
use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::lines::{Line, LineSplitter};
use tokio::sync::mpsc;

/// Stdin is read ahead, by up to 32 MiB, so that a client which writes a large answer before it
/// reads again cannot deadlock with a blocked stdout.
const QUEUED_CHUNKS: usize = 512;

pub(super) struct Input {
    chunks: mpsc::Receiver<Bytes>,
    splitter: LineSplitter,
    unsplit: Bytes,
}

impl Input {
    pub(super) fn stdin() -> Self {
        let splitter = LineSplitter::new(MAX_LINE_BYTES - 1);
        let (sender, chunks) = mpsc::channel(QUEUED_CHUNKS);
        tokio::spawn(async move {
            let mut stdin = jangate_os::stdin();
            while let Ok(chunk) = poll_fn(|cx| jangate_os::poll_chunk(&mut stdin, cx)).await
                && !chunk.is_empty()
                && sender.send(chunk).await.is_ok()
            {}
        });
        Self { chunks, splitter, unsplit: Bytes::new() }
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
            match self.chunks.recv().await {
                Some(chunk) => self.unsplit = chunk,
                None => return self.splitter.finish().map(Line::Complete),
            }
        }
    }
}
