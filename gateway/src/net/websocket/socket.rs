//! A WebSocket of text messages, with its pings and its closing handled.

#[cfg(test)]
#[path = "autobahn.rs"]
mod autobahn;

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use jangate_config::Config;
use jangate_lease::frame::{BadFrame, ClientFrame, Spliced};
use jangate_protocol::gateway::{Close, close};
use jangate_protocol::jsonrpc::RpcError;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::decoder::{Decoder, Message};
use super::encoder::Encoder;
use super::heartbeat::Heartbeat;
use crate::offload::block_if_large;
use crate::rate::Rate;

/// Reading pauses while this much of the connection's own replies is unsent.
const MAX_URGENT_BYTES: usize = 64 * 1024;
const CONTROL_FRAMES_PER_MINUTE: u32 = 12_000;
/// How long a peer has to take the close frame, and then to hang up.
const LINGER: Duration = Duration::from_secs(5);

pub(crate) type Received = Result<ClientFrame, Box<BadFrame>>;

pub(crate) struct Socket {
    stream: TcpStream,
    undecoded: Bytes,
    decoder: Decoder,
    encoder: Encoder,
    heartbeat: Heartbeat,
    control_frames: Rate,
}

fn lost() -> Close {
    Close::new(Close::LOST, "the connection was lost")
}

impl Socket {
    pub(crate) fn new(stream: TcpStream, undecoded: Bytes, config: &Config) -> Self {
        Self {
            stream,
            undecoded,
            decoder: Decoder::new(config.limits.max_frame),
            encoder: Encoder::default(),
            heartbeat: Heartbeat::new(config, Instant::now()),
            control_frames: Rate::UNTOUCHED,
        }
    }

    pub(crate) fn limit_messages(&mut self, max_bytes: usize) {
        self.decoder.max_message = max_bytes;
    }

    /// Queues a frame that belongs to the connection, ahead of those from the lease.
    pub(crate) fn send(&mut self, frame: impl Into<Spliced>) {
        self.encoder.text(frame.into());
    }

    /// Waits for one frame, sending what is queued meanwhile.
    pub(crate) async fn receive(&mut self) -> Result<Received, Close> {
        poll_fn(|cx| {
            loop {
                let received = self.poll_receive(cx);
                if received.is_ready() {
                    return received;
                }
                if !self.flush(cx, std::iter::empty(), Instant::now())? {
                    return Poll::Pending;
                }
            }
        })
        .await
    }

    /// Follow `Pending` with [`Self::flush`]: this may be waiting for pongs to go out.
    pub(crate) fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Received, Close>> {
        self.poll_data(cx).map_ok(|data| match data {
            Message::Text(text) => block_if_large(text.len(), || ClientFrame::parse(text)),
            _ => {
                Err(BadFrame::new(None, RpcError::invalid_request("send JSON-RPC in text frames")))
            }
        })
    }

    /// The same for a protocol other than ours. A binary message is `None`.
    pub(crate) fn poll_text(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<String>, Close>> {
        self.poll_data(cx).map_ok(|it| if let Message::Text(text) = it { Some(text) } else { None })
    }

    /// The memory that a message takes whose end has yet to come.
    pub(crate) fn unfinished_bytes(&self) -> usize {
        self.decoder.unfinished_bytes()
    }

    /// The next text or binary message.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Message, Close>> {
        while self.encoder.urgent_bytes() < MAX_URGENT_BYTES {
            let checked = self.decoder.bytes_finished_by(&self.undecoded);
            match block_if_large(checked, || self.decoder.next(&mut self.undecoded))? {
                Some(data @ (Message::Text(_) | Message::Binary(_))) => {
                    return Poll::Ready(Ok(data));
                }
                Some(Message::Ping(_) | Message::Pong)
                    if !self.control_frames.take(1, CONTROL_FRAMES_PER_MINUTE, Instant::now()) =>
                {
                    return Poll::Ready(Err(Close::new(
                        close::OVER_QUOTA,
                        "too many pings or pongs",
                    )));
                }
                Some(Message::Ping(payload)) => self.encoder.pong(&payload),
                Some(Message::Pong) => self.heartbeat.ponged(),
                Some(Message::Close(code)) => {
                    return Poll::Ready(Err(Close::new(code, "closed by the client")));
                }
                None => {
                    self.undecoded = Bytes::new();
                    self.undecoded = ready!(self.poll_chunk(cx)).ok_or_else(lost)?;
                    self.heartbeat.heard();
                }
            }
        }
        Poll::Pending
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let chunk = jangate_os::poll_chunk(&mut self.stream, cx);
        chunk.map(|chunk| chunk.ok().filter(|chunk| !chunk.is_empty()))
    }

    /// Call this while the gateway itself is not reading, so that the peer is not timed out for silence.
    pub(crate) fn excuse_silence(&mut self) {
        self.heartbeat.heard();
    }

    /// Writes what the socket takes without waiting, and says whether it took anything.
    pub(crate) fn flush(
        &mut self,
        cx: &mut Context<'_>,
        mut frames: impl Iterator<Item = Bytes>,
        now: Instant,
    ) -> Result<bool, Close> {
        let mut moved = false;
        while let unwritten @ [_, ..] = self.encoder.unwritten(&mut frames) {
            let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(cx, unwritten) else {
                self.heartbeat.write_blocked(now);
                break;
            };
            self.encoder.wrote(written.map_err(|_| lost())?);
            self.heartbeat.wrote();
            moved = true;
        }
        Ok(moved)
    }

    /// Queues a ping if one is due, and says whether it did.
    pub(crate) fn check_peer(&mut self, now: Instant) -> Result<bool, Close> {
        let ping_is_due = self.heartbeat.check(now)?;
        if ping_is_due {
            self.encoder.ping();
        }
        Ok(ping_is_due)
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.heartbeat.deadline()
    }

    /// Sends what is queued. Then returns the bare stream, and the bytes read after the last message.
    pub(crate) async fn into_stream(mut self) -> Option<(TcpStream, Bytes)> {
        let sent = poll_fn(|cx| match self.flush(cx, std::iter::empty(), Instant::now()) {
            Ok(_) if !self.encoder.unwritten(&mut std::iter::empty()).is_empty() => Poll::Pending,
            flushed => Poll::Ready(flushed.is_ok()),
        });
        timeout(LINGER, sent).await.ok()?.then_some((self.stream, self.undecoded))
    }

    /// Sends `last_frames` and a close frame. It reads all the while, because closing a socket
    /// with unread input resets it, and the peer would never learn why.
    pub(crate) async fn close(
        mut self,
        close: Close,
        mut last_frames: impl Iterator<Item = Bytes>,
    ) {
        if close.code == Close::LOST {
            return;
        }
        (self.decoder, self.undecoded) = (Decoder::new(0), Bytes::new());
        let patience = self.heartbeat.stall_timeout.max(LINGER);
        let mut unsent_close = Some(close);
        let sent = poll_fn(|cx| {
            while let Poll::Ready(Some(_)) = self.poll_chunk(cx) {}
            while self.flush(cx, &mut last_frames, Instant::now()).is_ok() {
                if !self.encoder.unwritten(&mut last_frames).is_empty() {
                    return Poll::Pending;
                }
                let Some(close) = unsent_close.take() else { break };
                self.encoder.close(&close);
            }
            Poll::Ready(())
        });
        if timeout(patience, sent).await.is_ok() && self.stream.shutdown().await.is_ok() {
            // A peer that is still reading its backlog goes on sending pongs.
            let hung_up = async {
                while let Ok(Some(_)) = timeout(LINGER, poll_fn(|cx| self.poll_chunk(cx))).await {}
            };
            let _ = timeout(patience, hung_up).await;
        }
    }
}
