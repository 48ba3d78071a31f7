//! A signed-in socket, attached to a lease. It answers `gateway/*`, and passes the rest on.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jangate_auth::Owner;
use jangate_protocol::gateway::{ErrorKind, Notice, method};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::Empty;

use super::sign_in;
use super::socket::Socket;
use crate::app::App;
use crate::frame::ClientFrame;
use crate::lease::driver::Attachment;
use crate::lease::{Close, Lease, Outbox};
use crate::transport::log_refusal;

/// So that a client who sends without pause leaves the other directions their turn.
const FRAMES_PER_EXCHANGE: usize = 32;

pub(super) struct Connection {
    app: Arc<App>,
    owner: Owner,
    socket: Socket,
    /// The reply to a `gateway/auth` whose token is being checked. Later frames wait for it.
    refreshing: Option<BoxFuture<'static, String>>,
}

impl Connection {
    pub(super) fn new(app: Arc<App>, owner: Owner, socket: Socket) -> Self {
        Self { app, owner, socket, refreshing: None }
    }

    fn receive(&mut self, cx: &mut Context<'_>, lease: &mut Lease) -> Result<bool, Close> {
        for count in 0..FRAMES_PER_EXCHANGE {
            if let Some(Poll::Ready(reply)) = self.refreshing.as_mut().map(|it| it.poll_unpin(cx)) {
                self.socket.send(&reply);
                self.refreshing = None;
            }
            if self.refreshing.is_some() || !lease.wants_client_frames() {
                self.socket.excuse_silence();
                return Ok(count > 0);
            }
            match self.socket.poll_receive(cx)? {
                Poll::Pending => return Ok(count > 0),
                Poll::Ready(Err(bad)) => lease.bad_client_frame(&bad),
                Poll::Ready(Ok(frame)) if frame.method.starts_with(method::PREFIX) => {
                    self.answer(frame)
                }
                Poll::Ready(Ok(frame)) => lease.client_frame(frame),
            }
        }
        Ok(true)
    }

    fn answer(&mut self, frame: ClientFrame) {
        let outcome = match frame.method.as_str() {
            method::AUTH => return self.refresh(frame),
            method::PING => Ok(Empty {}),
            unknown => Err(RpcError::method_not_found(unknown)),
        };
        self.socket.send(&jsonrpc::response(&frame.id, outcome));
    }

    /// A lease belongs to its owner, not to a token. A bad new token leaves the old one in force.
    fn refresh(&mut self, frame: ClientFrame) {
        let (app, owner) = (self.app.clone(), self.owner.clone());
        self.refreshing = Some(Box::pin(async move {
            let refreshed = async {
                let identity = app.identify(&sign_in::token(&frame)?).await?;
                if identity.owner != owner {
                    return Err(ErrorKind::Forbidden.because("this token is another user's"));
                }
                Ok(sign_in::describe(&identity))
            };
            jsonrpc::response(
                &frame.id,
                refreshed.await.inspect_err(log_refusal).map_err(Into::into),
            )
        }));
    }
}

impl Attachment for Connection {
    fn exchange(
        &mut self,
        cx: &mut Context<'_>,
        lease: &mut Lease,
        now: Instant,
    ) -> Result<bool, Close> {
        let received = self.receive(cx, lease)?;
        let sent = self.socket.flush(cx, &mut lease.outbox, now)?;
        Ok(received | sent | self.socket.check_peer(now)?)
    }

    fn deadline(&self) -> Option<Instant> {
        Some(self.socket.deadline())
    }

    fn notify(&mut self, notice: &Notice) {
        self.socket.send(&jsonrpc::notification(method::NOTICE, notice));
    }

    fn close(self: Box<Self>, close: Close, last_frames: Outbox) -> BoxFuture<'static, ()> {
        Box::pin(self.socket.close(close, last_frames))
    }
}
