//! Repairs what a server sends before rmcp parses it, since rmcp drops a message that it cannot parse.

use std::io;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use jangate_protocol::lines::{Line, LineSplitter};
use jangate_protocol::{MAX_LINE_BYTES, json};

/// Half a surrogate pair, escaped or raw, becomes U+FFFD.
pub(super) fn repaired(json: &[u8]) -> String {
    json::repaired(String::from_utf8_lossy(json).into_owned())
}

pub(super) fn too_long() -> io::Error {
    io::Error::other(format!("it sent a message of over {MAX_LINE_BYTES} bytes"))
}

/// The same stream, a repaired line at a time.
pub(super) fn repaired_lines(
    chunks: impl Stream<Item = io::Result<Bytes>>,
) -> impl Stream<Item = io::Result<Bytes>> {
    let state = (Box::pin(chunks.fuse()), LineSplitter::new(MAX_LINE_BYTES), Bytes::new());
    stream::try_unfold(state, |(mut chunks, mut lines, mut chunk)| async move {
        let line = loop {
            match lines.next(&mut chunk) {
                Some(Line::Complete(line)) => break Some(line),
                Some(Line::TooLong) => return Err(too_long()),
                None => match chunks.next().await {
                    Some(next) => chunk = next?,
                    None => break lines.finish(),
                },
            }
        };
        Ok(line.map(|line| ((repaired(&line) + "\n").into(), (chunks, lines, chunk))))
    })
}
