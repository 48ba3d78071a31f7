//! A signed-in socket, attached to a lease.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jangate_auth::Identity;
use jangate_lease::{Lease, Outbox, ReplyTo};
use jangate_protocol::gateway::{Close, Notice, method};
use jangate_protocol::jsonrpc;

use super::{Attachment, Bearer};
use crate::access::Access;
use crate::net::{Received, Socket};

/// So that a client who sends without pause leaves the other directions their turn.
const FRAMES_PER_EXCHANGE: usize = 32;

pub(crate) struct SocketAttachment {
    access: Arc<Access>,
    socket: Socket,
    /// A `gateway/auth` whose token is being checked. Later frames wait for it.
    refreshing: Option<BoxFuture<'static, (String, Option<Identity>)>>,
}

impl SocketAttachment {
    pub(crate) fn new(access: Arc<Access>, socket: Socket) -> Self {
        Self { access, socket, refreshing: None }
    }

    fn receive(
        &mut self,
        cx: &mut Context<'_>,
        lease: &mut Lease,
        bearer: &mut Bearer,
    ) -> Result<bool, Close> {
        for count in 0..FRAMES_PER_EXCHANGE {
            if let Some(Poll::Ready((reply, identity))) =
                self.refreshing.as_mut().map(|it| it.poll_unpin(cx))
            {
                self.socket.send(reply);
                self.refreshing = None;
                identity.into_iter().for_each(|identity| bearer.refresh(identity));
            }
            if self.refreshing.is_some() || lease.is_paused() || !lease.wants_client_frames() {
                self.socket.excuse_silence();
                return Ok(count > 0);
            }
            let Poll::Ready(received) = self.socket.poll_receive(cx)? else { return Ok(count > 0) };
            self.dispatch(received, lease, bearer);
        }
        Ok(true)
    }

    /// Replies to `gateway/*` go straight to the socket, outside the lease's counted stream.
    fn dispatch(&mut self, received: Received, lease: &mut Lease, bearer: &Bearer) {
        let passed = match received {
            Ok(frame) if frame.method == method::AUTH => {
                // Never refused, or a user over their rate would lose the connection too.
                let _ = lease.spend_frame(frame.text().len());
                let (current, profile) = (bearer.identity().clone(), bearer.profile().clone());
                let access = self.access.clone();
                self.refreshing = Some(Box::pin(async move {
                    access
                        .refresh(&current, &frame, |new| access.check_may_continue(new, &profile))
                        .await
                }));
                return;
            }
            Ok(frame) if frame.is_for_gateway() => return self.socket.send(lease.control(&frame)),
            received => received.and_then(|frame| lease.client_frame(frame, ReplyTo::Stream)),
        };
        match passed {
            Ok(()) => {}
            Err(bad) if bad.is_for_gateway => {
                let _ = lease.spend_frame(bad.bytes);
                self.socket.send(bad.reply());
            }
            Err(bad) => lease.bad_client_frame(&bad),
        }
    }
}

impl Attachment for SocketAttachment {
    fn exchange(
        &mut self,
        cx: &mut Context<'_>,
        lease: &mut Lease,
        bearer: &mut Bearer,
        now: Instant,
    ) -> Result<bool, Close> {
        let received = self.receive(cx, lease, bearer)?;
        let sent = self.socket.flush(cx, lease.outbox(), now)?;
        Ok(received | sent | self.socket.check_peer(now)?)
    }

    fn deadline(&self) -> Instant {
        self.socket.deadline()
    }

    fn notify(&mut self, notice: &Notice) {
        self.socket.send(jsonrpc::notification(method::NOTICE, notice));
    }

    fn close(self: Box<Self>, close: Close, last_frames: &Outbox) -> BoxFuture<'static, ()> {
        let unsent: Vec<_> = last_frames.rest(None).map(|frame| frame.bytes.clone()).collect();
        Box::pin(self.socket.close(close, unsent.into_iter()))
    }
}
