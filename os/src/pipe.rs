//! Reading and writing pipes without a buffer or a thread of their own.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe;
use tokio::process::ChildStdin;

/// The default capacity of a pipe.
const CHUNK_BYTES: usize = 64 * 1024;

/// The most that an unprivileged process can make a pipe hold.
const MAX_PIPE_BYTES: usize = 1024 * 1024;

/// Reads the bytes that are available. An empty result is the end of the stream.
///
/// The read goes to the stack and is copied out at its exact size, so that an idle stream holds
/// no buffer and queued bytes can be counted exactly.
pub fn poll_chunk(
    source: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
) -> Poll<io::Result<Bytes>> {
    let mut scratch = [MaybeUninit::uninit(); CHUNK_BYTES];
    let mut read = ReadBuf::uninit(&mut scratch);
    ready!(Pin::new(source).poll_read(cx, &mut read))?;
    Poll::Ready(Ok(Bytes::copy_from_slice(read.filled())))
}

/// Not inlined, or each poll of an empty pipe would touch the whole buffer's stack.
#[inline(never)]
fn read_chunk(pipe: &pipe::Receiver) -> io::Result<Bytes> {
    let mut scratch = [MaybeUninit::uninit(); CHUNK_BYTES];
    let (filled, _) = rustix::io::read(pipe, &mut scratch)?;
    Ok(Bytes::copy_from_slice(filled))
}

pub type PipeWriter = ChildStdin;

/// A child's stdout.
#[derive(Debug)]
pub struct PipeReader(pipe::Receiver);

impl PipeReader {
    pub(crate) fn new(pipe: OwnedFd) -> io::Result<Self> {
        pipe::Receiver::from_owned_fd(pipe).map(Self)
    }

    /// Like [`poll_chunk`], but it assumes that a short read has emptied the pipe. That saves the
    /// extra read that would return `WouldBlock`, which is a quarter of a token's system calls.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        loop {
            ready!(self.0.poll_read_ready(cx))?;
            let mut chunk = None;
            let outcome = self.0.try_io(|| match chunk.insert(read_chunk(&self.0)?).len() {
                1..CHUNK_BYTES => Err(io::ErrorKind::WouldBlock.into()),
                _ => Ok(()),
            });
            match (chunk, outcome) {
                (Some(chunk), _) => return Poll::Ready(Ok(chunk)),
                (None, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                (None, _) => {}
            }
        }
    }

    /// What an exited child left in the pipe. Never waits: a grandchild may hold the other end.
    pub fn take_leftovers(&mut self) -> Bytes {
        let mut leftovers = Vec::new();
        let mut chunk = [0; 8192];
        while leftovers.len() < MAX_PIPE_BYTES
            && let Ok(len @ 1..) = rustix::io::read(&self.0, &mut chunk)
        {
            leftovers.extend_from_slice(&chunk[..len]);
        }
        leftovers.into()
    }
}

/// This process's stdin: polled directly if it is a pipe, else through a helper thread.
pub fn stdin() -> Box<dyn AsyncRead + Send + Unpin> {
    match io::stdin().as_fd().try_clone_to_owned().and_then(pipe::Receiver::from_owned_fd) {
        Ok(pipe) => Box::new(pipe),
        Err(_) => Box::new(tokio::io::stdin()),
    }
}

/// This process's stdout, polled directly or through a thread, like [`stdin`].
pub fn stdout() -> Box<dyn AsyncWrite + Send + Unpin> {
    match io::stdout().as_fd().try_clone_to_owned().and_then(pipe::Sender::from_owned_fd) {
        Ok(pipe) => Box::new(pipe),
        Err(_) => Box::new(tokio::io::stdout()),
    }
}
