//! A stream of server-sent events, attached to a lease.

use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{SinkExt, stream};
use jangate_config::Config;
use jangate_lease::{Frame, Lease, Outbox};
use jangate_protocol::gateway::{Close, Notice, close, method};
use jangate_protocol::jsonrpc;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::PollSender;

use super::{Attachment, Bearer};

const BATCH_BYTES: usize = 64 * 1024;
const PING: &[u8] = b": ping\n\n";

/// A reader that stalls is dropped by its connection, which has a write timeout.
pub(crate) struct EventStream {
    body: PollSender<Bytes>,
    /// Closes when the response is dropped.
    reader: oneshot::Sender<()>,
    /// The count of frames passed so far, which is also the id of the last event.
    count: u64,
    /// Comments and notices, which have no id.
    uncounted: Vec<u8>,
    /// The rest of an event that did not fit its batch, so that no reader holds a copy of a large one.
    unfinished: Bytes,
    ping_interval: Duration,
    next_ping: Instant,
}

impl EventStream {
    pub(crate) fn new(received: u64, config: &Config) -> (Self, Body) {
        let (sender, mut chunks) = mpsc::channel(1);
        let (reader, is_read) = oneshot::channel();
        let body = Body::from_stream(stream::poll_fn(move |cx| {
            let _held_by_the_response = &is_read;
            chunks.poll_recv(cx).map(|chunk| chunk.map(Ok::<_, Infallible>))
        }));
        // The first ping is due at once, which gets the response's head through any proxy.
        let (ping_interval, next_ping) = (config.server.ping_interval, Instant::now());
        let listener = Self {
            body: PollSender::new(sender),
            reader,
            count: received,
            uncounted: Vec::new(),
            unfinished: Bytes::new(),
            ping_interval,
            next_ping,
        };
        (listener, body)
    }

    /// The next bytes to send, which are none once `after` has no frame after the count.
    fn next_batch<E>(
        &mut self,
        mut after: impl FnMut(u64) -> Result<Option<Frame>, E>,
    ) -> Result<Vec<u8>, E> {
        let mut batch = Vec::new();
        while batch.len() < BATCH_BYTES {
            if self.unfinished.is_empty() {
                batch.append(&mut self.uncounted);
                let Some(frame) = after(self.count)? else { break };
                self.count += 1;
                if frame.is_response {
                    continue;
                }
                batch.extend_from_slice(format!("id: {}\ndata: ", self.count).as_bytes());
                self.unfinished = frame.bytes;
            }
            let piece = self.unfinished.split_to(self.unfinished.len().min(BATCH_BYTES));
            append_json(&mut batch, &piece);
            if self.unfinished.is_empty() {
                self.unfinished = Bytes::new();
                batch.extend_from_slice(b"\n\n");
            }
        }
        Ok(batch)
    }
}

fn left_behind() -> Close {
    Close::timed_out("slow consumer: the events are no longer held")
}

fn append_data(batch: &mut Vec<u8>, json: &[u8]) {
    batch.extend_from_slice(b"data: ");
    append_json(batch, json);
    batch.extend_from_slice(b"\n\n");
}

fn append_json(batch: &mut Vec<u8>, json: &[u8]) {
    let start = batch.len();
    batch.extend_from_slice(json);
    // A carriage return is white space to JSON, but would end the line here.
    memchr::memchr_iter(b'\r', json).for_each(|at| batch[start + at] = b' ');
}

impl Attachment for EventStream {
    fn exchange(
        &mut self,
        cx: &mut Context<'_>,
        lease: &mut Lease,
        _: &mut Bearer,
        now: Instant,
    ) -> Result<bool, Close> {
        let left = || Close::new(Close::LOST, "the listener left");
        if self.reader.poll_closed(cx).is_ready() {
            return Err(left());
        }
        if now >= self.next_ping {
            self.next_ping = now + self.ping_interval;
            if self.uncounted.is_empty() {
                self.uncounted.extend_from_slice(PING);
            }
        }
        if self.body.poll_reserve(cx).map_err(|_| left())? == Poll::Pending {
            return Ok(false);
        }
        // This fails only for a listener that another has left too far behind.
        let batch =
            self.next_batch(|count| lease.outbox().after(count)).map_err(|_| left_behind())?;
        if batch.is_empty() {
            return Ok(false);
        }
        self.body.send_item(batch.into()).map(|()| true).map_err(|_| left())
    }

    fn deadline(&self) -> Instant {
        self.next_ping
    }

    fn notify(&mut self, notice: &Notice) {
        append_data(&mut self.uncounted, jsonrpc::notification(method::NOTICE, notice).as_bytes());
    }

    fn close(mut self: Box<Self>, close: Close, last_frames: &Outbox) -> BoxFuture<'static, ()> {
        let has_gap = self.count < last_frames.oldest();
        // A reader whose token is no good must not be told to come back.
        let close =
            if has_gap && close.code != close::UNAUTHENTICATED { left_behind() } else { close };
        let frames = last_frames.rest(Some(self.count)).filter(|_| !has_gap).cloned();
        let mut frames = frames.collect::<Vec<_>>().into_iter();
        Box::pin(async move {
            while let Ok(batch) = self.next_batch(|_| Ok::<_, Infallible>(frames.next()))
                && !batch.is_empty()
                && self.body.send(batch.into()).await.is_ok()
            {}
            let mut last = b"event: close\n".to_vec();
            let data = json!({"code": close.code, "reason": close.reason});
            append_data(&mut last, data.to_string().as_bytes());
            drop(self.body.send(last.into()).await);
        })
    }
}
