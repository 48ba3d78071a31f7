//! Whoever is connected to a lease just now: one WebSocket, or listeners and HTTP callers.

use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use jangate_protocol::gateway::{ErrorKind, Notice, Refusal, close};

use super::handle::PostReply;
use crate::access::TokenWatch;
use crate::frame::{ClientFrame, RequestId};
use crate::lease::{Close, Lease, Outbox, ReplyTo};
use crate::offload::block_if_large;
use crate::telemetry::LeaseEvent;

const MAX_LISTENERS: usize = 8;

/// A transport's end of a lease. It moves frames and has no rules of its own.
pub(crate) trait Attachment: Send {
    /// Moves frames as far as they go without waiting, and says whether any moved.
    /// An error is the end of the connection.
    fn exchange(
        &mut self,
        cx: &mut Context<'_>,
        lease: &mut Lease,
        now: Instant,
    ) -> Result<bool, Close>;

    /// When [`Self::exchange`] has to be called even if nothing happens.
    fn deadline(&self) -> Instant;

    fn notify(&mut self, notice: &Notice);

    /// Sends what it has not yet sent of `last_frames` and closes, within a bounded time.
    fn close(self: Box<Self>, close: Close, last_frames: &Outbox) -> BoxFuture<'static, ()>;
}

#[derive(Default)]
pub(super) struct Clients {
    attached: Vec<(Box<dyn Attachment>, TokenWatch)>,
    /// The one attachment is a WebSocket, which shares the lease with nobody.
    is_socket: bool,
    callers: Vec<(RequestId, PostReply)>,
    /// For the driver to run.
    pub(super) closing: Vec<BoxFuture<'static, ()>>,
}

fn taken_over() -> Close {
    Close::new(close::TAKEN_OVER, "another connection resumed this lease")
}

impl Clients {
    pub(super) fn attach_socket(&mut self, socket: Box<dyn Attachment>, token: TokenWatch) {
        self.close_all(&taken_over(), &Outbox::default());
        (self.attached, self.is_socket) = (vec![(socket, token)], true);
    }

    pub(super) fn listen(
        &mut self,
        lease: &mut Lease,
        received: u64,
        listener: Box<dyn Attachment>,
        token: TokenWatch,
    ) -> Result<(), Refusal> {
        self.check_unclaimed(lease)?;
        lease.listen(received)?;
        // The oldest is the likeliest to be a connection that only looks open.
        if self.attached.len() >= MAX_LISTENERS {
            self.closing.push(self.attached.remove(0).0.close(taken_over(), &Outbox::default()));
        }
        self.is_socket = false;
        self.attached.push((listener, token));
        Ok(())
    }

    pub(super) fn post(&mut self, lease: &mut Lease, frame: ClientFrame, reply: PostReply) {
        let response = match self.check_unclaimed(lease) {
            Err(refusal) => Err(refusal),
            Ok(()) if frame.is_for_gateway() => {
                let reply = lease.control(&frame);
                Ok(Some(block_if_large(reply.len(), || reply.joined())))
            }
            Ok(()) if self.attached.is_empty() && !lease.wants_child_frames() => {
                Err(ErrorKind::RateLimited
                    .because("the runtime is paused until its events are read"))
            }
            Ok(()) if !lease.wants_client_frames() => Err(ErrorKind::RateLimited
                .because("the runtime has not caught up with earlier messages")),
            Ok(()) => match (frame.id.clone(), lease.client_frame(frame, ReplyTo::Caller)) {
                (_, Err(bad)) if bad.error.kind() == Some(ErrorKind::RateLimited.as_str()) => {
                    Err(ErrorKind::RateLimited.because(bad.error.message))
                }
                (_, Err(bad)) => {
                    lease.observe(LeaseEvent::Refused(bad.error.clone()));
                    Ok(Some(bad.reply().into()))
                }
                (None, Ok(())) => Ok(None),
                (Some(id), Ok(())) => return self.callers.push((id, reply)),
            },
        };
        let _ = reply.send(response);
    }

    pub(super) fn check_unclaimed(&self, lease: &Lease) -> Result<(), Refusal> {
        if !lease.is_open() {
            Err(Refusal::unknown_lease())
        } else if self.is_socket && !self.attached.is_empty() {
            Err(ErrorKind::Forbidden.because("a WebSocket holds this lease"))
        } else {
            Ok(())
        }
    }

    pub(super) fn reply(&mut self, id: &RequestId, response: Bytes) {
        for (_, caller) in self.callers.extract_if(.., |(awaited, _)| awaited == id) {
            let _ = caller.send(Ok(Some(response.clone())));
        }
    }

    pub(super) fn exchange(
        &mut self,
        cx: &mut Context<'_>,
        lease: &mut Lease,
        now: Instant,
    ) -> bool {
        self.callers.retain_mut(|(_, caller)| caller.poll_closed(cx).is_pending());
        let (mut moved, mut index) = (false, 0);
        // Once the lease has ended, its last frames and its reason come with `close_all`.
        while lease.is_open()
            && let Some((attachment, token)) = self.attached.get_mut(index)
        {
            let mut exchange = || {
                while let Poll::Ready(warning) = token.poll(cx, now)? {
                    attachment.notify(&warning);
                }
                attachment.exchange(cx, lease, now)
            };
            match exchange() {
                Ok(this_moved) => (moved, index) = (moved | this_moved, index + 1),
                Err(close) => {
                    self.detach(index, lease, close);
                    moved = true;
                }
            }
        }
        lease.set_company(!self.attached.is_empty(), !self.callers.is_empty());
        moved
    }

    fn detach(&mut self, index: usize, lease: &mut Lease, close: Close) {
        lease.connection_ended(&close);
        self.closing.push(self.attached.remove(index).0.close(close, &Outbox::default()));
    }

    pub(super) fn renew_tokens(&mut self, lease: &Lease) {
        for (_, token) in &mut self.attached {
            token.renew(&lease.identity, self.is_socket);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.attached.iter().map(|(attachment, _)| attachment.deadline()).min()
    }

    pub(super) fn notify(&mut self, notice: &Notice) {
        self.attached.iter_mut().for_each(|(attachment, _)| attachment.notify(notice));
    }

    pub(super) fn close_all(&mut self, close: &Close, last_frames: &Outbox) {
        self.closing
            .extend(self.attached.drain(..).map(|(it, _)| it.close(close.clone(), last_frames)));
    }
}
