//! Frames on their way from requests' tasks to the socket. A task waits while the editor is not reading.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use jangate_protocol::gateway::Owner;
use tokio::sync::mpsc;

use crate::leases::Reservation;
use crate::runs::Runs;

/// It counts towards `limits.total_buffer` until the socket has taken its last frame.
struct Batch {
    frames: std::vec::IntoIter<String>,
    _buffer: Reservation,
}

#[derive(Clone)]
pub(super) struct Sender {
    batches: mpsc::Sender<Batch>,
    runs: Arc<Runs>,
    owner: Arc<Owner>,
}

pub(super) struct Outgoing {
    batches: mpsc::Receiver<Batch>,
    current: Option<Batch>,
}

pub(super) fn channel(runs: Arc<Runs>, owner: Owner) -> (Sender, Outgoing) {
    let (batches, receiver) = mpsc::channel(1);
    (
        Sender { batches, runs, owner: Arc::new(owner) },
        Outgoing { batches: receiver, current: None },
    )
}

impl Sender {
    pub(super) async fn send(&self, frames: Vec<String>) {
        if frames.is_empty() {
            return;
        }
        let mut buffer = self.runs.reserve_buffer(&self.owner);
        buffer.set(frames.iter().map(String::len).sum());
        // If the socket has gone, this task is about to be dropped.
        let _ = self.batches.send(Batch { frames: frames.into_iter(), _buffer: buffer }).await;
    }
}

impl Outgoing {
    fn next_with(
        &mut self,
        mut receive: impl FnMut(&mut mpsc::Receiver<Batch>) -> Option<Batch>,
    ) -> Option<Bytes> {
        loop {
            if let Some(frame) = self.current.as_mut().and_then(|batch| batch.frames.next()) {
                return Some(frame.into());
            }
            self.current = None;
            self.current = Some(receive(&mut self.batches)?);
        }
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Option<Bytes> {
        self.next_with(
            |batches| if let Poll::Ready(it) = batches.poll_recv(cx) { it } else { None },
        )
    }

    /// What is queued, for a socket that is closing.
    pub(super) fn rest(mut self) -> impl Iterator<Item = Bytes> {
        std::iter::from_fn(move || self.next_with(|batches| batches.try_recv().ok()))
    }
}
