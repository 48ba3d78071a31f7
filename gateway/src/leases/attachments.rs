//! Whoever is connected to a lease just now: one WebSocket, or listeners and HTTP callers.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use jangate_auth::Identity;
use jangate_config::Profile;
use jangate_lease::frame::{ClientFrame, RequestId};
use jangate_lease::{Lease, Outbox, ReplyTo};
use jangate_protocol::gateway::{Close, ErrorKind, Notice, Refusal};

use super::account::LeaseAccount;
use super::handle::PostReply;
use crate::access::TokenWatch;
use crate::offload::block_if_large;

const MAX_LISTENERS: usize = 8;

/// A transport's end of a lease. It moves frames and has no rules of its own.
pub(crate) trait Attachment: Send {
    /// Moves frames as far as they go without waiting, and says whether any moved.
    /// An error is the end of the connection.
    fn exchange(
        &mut self,
        cx: &mut Context<'_>,
        lease: &mut Lease,
        bearer: &mut Bearer,
        now: Instant,
    ) -> Result<bool, Close>;

    /// When [`Self::exchange`] has to be called even if nothing happens.
    fn deadline(&self) -> Instant;

    fn notify(&mut self, notice: &Notice);

    /// Sends what it has not yet sent of `last_frames` and closes, within a bounded time.
    fn close(self: Box<Self>, close: Close, last_frames: &Outbox) -> BoxFuture<'static, ()>;
}

/// Whom the lease works for, as their newest token says.
pub(crate) struct Bearer {
    identity: Identity,
    /// The profile that admitted the lease. Every new token must be good for it.
    profile: Arc<Profile>,
    account: Arc<LeaseAccount>,
    /// The attachments' tokens have yet to be renewed with `identity`.
    is_refreshed: bool,
}

impl Bearer {
    pub(super) fn new(
        identity: Identity,
        profile: Arc<Profile>,
        account: Arc<LeaseAccount>,
    ) -> Self {
        Self { identity, profile, account, is_refreshed: false }
    }

    pub(super) fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(super) fn profile(&self) -> &Arc<Profile> {
        &self.profile
    }

    /// Takes the token of a new connection or request. Other connections keep their own expiry.
    pub(super) fn replace(&mut self, identity: Identity) {
        self.account.set_scopes(&identity.scopes);
        self.identity = identity;
    }

    /// Takes the token of a `gateway/auth`, which also extends the attached connections.
    pub(super) fn refresh(&mut self, identity: Identity) {
        self.replace(identity);
        self.is_refreshed = true;
    }
}

pub(super) struct Attachments {
    pub(super) bearer: Bearer,
    /// Each with its token, unless it is a run.
    attached: Vec<(Box<dyn Attachment>, Option<TokenWatch>)>,
    /// The one attachment is a WebSocket, which shares the lease with nobody.
    is_socket: bool,
    /// HTTP requests that wait for their answer.
    callers: Vec<(RequestId, PostReply)>,
    /// Connections that are closing, for the driver to run in tasks of their own.
    pub(super) closing: Vec<BoxFuture<'static, ()>>,
}

impl Attachments {
    pub(super) fn new(bearer: Bearer) -> Self {
        let (attached, callers, closing) = Default::default();
        Self { bearer, attached, is_socket: false, callers, closing }
    }

    pub(super) fn attach_socket(&mut self, socket: Box<dyn Attachment>, token: Option<TokenWatch>) {
        self.close_all(&Refusal::taken_over().into(), &Outbox::default());
        (self.attached, self.is_socket) = (vec![(socket, token)], true);
    }

    pub(super) fn listen(
        &mut self,
        lease: &mut Lease,
        received: u64,
        listener: Box<dyn Attachment>,
        token: TokenWatch,
    ) -> Result<(), Refusal> {
        self.check_open_to_http(lease)?;
        lease.outbox().seek(received)?;
        // The oldest is the likeliest to be a connection that only looks open.
        if self.attached.len() >= MAX_LISTENERS {
            let (oldest, _) = self.attached.remove(0);
            self.closing.push(oldest.close(Refusal::taken_over().into(), &Outbox::default()));
        }
        self.is_socket = false;
        self.attached.push((listener, Some(token)));
        Ok(())
    }

    pub(super) fn post(&mut self, lease: &mut Lease, frame: ClientFrame, reply: PostReply) {
        let response = match self.check_open_to_http(lease) {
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
                    lease.note_refusal(&bad);
                    Ok(Some(bad.reply().into()))
                }
                (None, Ok(())) => Ok(None),
                (Some(id), Ok(())) => return self.callers.push((id, reply)),
            },
        };
        let _ = reply.send(response);
    }

    /// Refuses an HTTP request for a lease that has ended, or that a socket holds.
    pub(super) fn check_open_to_http(&self, lease: &Lease) -> Result<(), Refusal> {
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
                while let Some(token) = token
                    && let Poll::Ready(warning) = token.poll(cx, now)?
                {
                    attachment.notify(&warning);
                }
                attachment.exchange(cx, lease, &mut self.bearer, now)
            };
            match exchange() {
                Ok(this_moved) => (moved, index) = (moved | this_moved, index + 1),
                Err(close) => {
                    self.detach(index, lease, close);
                    moved = true;
                }
            }
        }
        lease.set_attached(!self.attached.is_empty(), !self.callers.is_empty());
        moved
    }

    fn detach(&mut self, index: usize, lease: &mut Lease, close: Close) {
        lease.connection_ended(&close);
        self.closing.push(self.attached.remove(index).0.close(close, &Outbox::default()));
    }

    /// Applies a refreshed token, and says whether there was one.
    pub(super) fn renew_tokens(&mut self) -> bool {
        let is_refreshed = std::mem::take(&mut self.bearer.is_refreshed);
        for token in self.attached.iter_mut().filter(|_| is_refreshed).flat_map(|(_, it)| it) {
            token.renew(&self.bearer.identity, self.is_socket);
        }
        is_refreshed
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
