//! A stream of server-sent events, attached to a lease.

use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{SinkExt, stream};
use jangate_config::Config;
use jangate_protocol::gateway::{Notice, method};
use jangate_protocol::jsonrpc;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::PollSender;

use crate::lease::{Attachment, Close, Frame, Lease, Outbox};

const BATCH_BYTES: usize = 64 * 1024;
const PING: &[u8] = b": ping\n\n";

/// A reader that stalls is dropped by its connection, which has a write timeout.
pub(super) struct Listener {
    body: PollSender<Bytes>,
    /// Closes when the response is dropped.
    reader: oneshot::Sender<()>,
    /// The count of frames passed so far, which is also the id of the last event.
    count: u64,
    /// Comments and notices, which have no id.
    uncounted: Vec<u8>,
    ping_interval: Duration,
    next_ping: Instant,
}

impl Listener {
    pub(super) fn new(received: u64, config: &Config) -> (Self, Body) {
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
            ping_interval,
            next_ping,
        };
        (listener, body)
    }

    fn append(&mut self, batch: &mut Vec<u8>, frame: &Frame) {
        self.count += 1;
        if !frame.is_response {
            batch.extend_from_slice(format!("id: {}\n", self.count).as_bytes());
            append_data(batch, &frame.bytes);
        }
    }
}

fn left_behind() -> Close {
    Close::timed_out("slow consumer: the events are no longer held")
}

fn append_data(batch: &mut Vec<u8>, json: &[u8]) {
    batch.extend_from_slice(b"data: ");
    // A carriage return is white space to JSON, but would end the line here.
    batch.extend(json.iter().map(|byte| if *byte == b'\r' { b' ' } else { *byte }));
    batch.extend_from_slice(b"\n\n");
}

impl Attachment for Listener {
    fn exchange(
        &mut self,
        cx: &mut Context<'_>,
        lease: &mut Lease,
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
        let mut batch = std::mem::take(&mut self.uncounted);
        // This fails only for a listener that another has left too far behind.
        while batch.len() < BATCH_BYTES
            && let Some(frame) = lease.outbox.after(self.count).map_err(|_| left_behind())?
        {
            self.append(&mut batch, &frame);
        }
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
        let mut batch = std::mem::take(&mut self.uncounted);
        let has_gap = self.count < last_frames.oldest();
        let close = if has_gap { left_behind() } else { close };
        for frame in last_frames.rest(Some(self.count)).filter(|_| !has_gap) {
            self.append(&mut batch, frame);
        }
        batch.extend_from_slice(b"event: close\n");
        append_data(
            &mut batch,
            json!({"code": close.code, "reason": close.reason}).to_string().as_bytes(),
        );
        Box::pin(async move { drop(self.body.send(batch.into()).await) })
    }
}
