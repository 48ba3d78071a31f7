//! A lease whose client is in this process: a run, or a request about threads.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::SinkExt;
use futures_util::future::BoxFuture;
use jangate_auth::Identity;
use jangate_client::{Client, Error, Link, LinkEnd};
use jangate_config::Profile;
use jangate_lease::frame::{BadFrame, ClientFrame};
use jangate_lease::{Lease, Outbox, ReplyTo};
use jangate_protocol::gateway::{Close, ErrorKind, Notice, Refusal, close, method};
use jangate_protocol::jsonrpc;
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use super::{Caller, Runs};
use crate::leases::{Attachment, Bearer, LeaseHandle, LeaseRequest, Purpose};
use crate::offload::WorkQueue;
use crate::tasks;
use crate::telemetry::TraceParent;

const CLIENT_NAME: &str = "jangate-http";
const LAST_FRAMES_TIMEOUT: Duration = Duration::from_secs(10);
/// An attachment must name a deadline, and this one has no pings or timeouts to be woken for.
const DISTANT_DEADLINE: Duration = Duration::from_secs(3600);

type Parsed = Result<ClientFrame, Box<BadFrame>>;

/// The client's end of a new lease. Dropping it ends the lease.
pub(super) struct Connection {
    link: Link,
    pub(super) lease: LeaseHandle,
    pub(super) queue: WorkQueue,
}

impl Connection {
    /// Does the handshake.
    pub(super) async fn into_client(self) -> Result<Client, Error> {
        Client::open_with(self.link, CLIENT_NAME, Some(Arc::new(self.queue))).await
    }
}

impl Runs {
    pub(super) async fn connect(
        &self,
        caller: &Caller,
        profile: &Profile,
        purpose: Purpose,
    ) -> Result<Connection, Refusal> {
        // Only a run's lease joins the caller's trace.
        let trace = caller.trace.clone().filter(|_| matches!(purpose, Purpose::Run { .. }));
        self.connect_as(caller.identity.clone(), trace, &profile.name, purpose).await
    }

    pub(super) async fn connect_as(
        &self,
        caller: Identity,
        trace: Option<TraceParent>,
        profile: &str,
        purpose: Purpose,
    ) -> Result<Connection, Refusal> {
        let (queue, profile) = (self.quota.work_queue(&caller.owner), Some(profile));
        let lease = self.leases.open(LeaseRequest { caller, profile, trace, purpose }).await?;
        let (link, LinkEnd { from_client, to_client }) = Link::pair();
        let attachment = LinkAttachment {
            from_client: parse_frames(from_client, queue.clone()),
            to_client: PollSender::new(to_client),
            notices: Vec::new(),
        };
        Ok(Connection { link, lease: lease.start(Box::new(attachment)), queue })
    }
}

/// Parses in a task of its own, because a large frame waits for another thread and a lease cannot.
fn parse_frames(mut frames: mpsc::Receiver<String>, queue: WorkQueue) -> mpsc::Receiver<Parsed> {
    let (sender, parsed) = mpsc::channel(1);
    tasks::spawn(async move {
        while let Some(text) = frames.recv().await {
            let frame = queue.run(text.len(), || ClientFrame::parse(text)).await;
            if sender.send(frame).await.is_err() {
                break;
            }
        }
    });
    parsed
}

/// The lease's end of a [`Connection`].
struct LinkAttachment {
    from_client: mpsc::Receiver<Parsed>,
    to_client: PollSender<Result<Bytes, Error>>,
    notices: Vec<String>,
}

impl Attachment for LinkAttachment {
    fn exchange(
        &mut self,
        cx: &mut Context<'_>,
        lease: &mut Lease,
        _: &mut Bearer,
        _: Instant,
    ) -> Result<bool, Close> {
        let client_left = || Close::new(close::NORMAL, "the request is over");
        let mut moved = false;
        while lease.wants_client_frames()
            && let Poll::Ready(parsed) = self.from_client.poll_recv(cx)
        {
            let passed = parsed
                .ok_or_else(client_left)?
                .and_then(|frame| lease.client_frame(frame, ReplyTo::Stream));
            passed.unwrap_or_else(|bad| lease.bad_client_frame(&bad));
            moved = true;
        }
        while self.to_client.poll_reserve(cx).map_err(|_| client_left())?.is_ready() {
            let notice = self.notices.pop().map(Bytes::from);
            let Some(frame) = notice.or_else(|| lease.outbox().next()) else { break };
            self.to_client.send_item(Ok(frame)).map_err(|_| client_left())?;
            moved = true;
        }
        Ok(moved)
    }

    fn deadline(&self) -> Instant {
        Instant::now() + DISTANT_DEADLINE
    }

    fn notify(&mut self, notice: &Notice) {
        self.notices.insert(0, jsonrpc::notification(method::NOTICE, notice));
    }

    fn close(mut self: Box<Self>, close: Close, last_frames: &Outbox) -> BoxFuture<'static, ()> {
        let last: Vec<_> = last_frames.rest(None).map(|frame| Ok(frame.bytes.clone())).collect();
        let error = match close.code {
            // With its kind, so that a run's readers can tell that they need a new token.
            close::UNAUTHENTICATED => {
                Error::Rpc(ErrorKind::Unauthenticated.because(close.reason).into())
            }
            _ => Error::Closed(close.reason.into()),
        };
        let last = last.into_iter().chain([Err(error)]);
        Box::pin(async move {
            let mut last = futures_util::stream::iter(last.map(Ok));
            let _ =
                tokio::time::timeout(LAST_FRAMES_TIMEOUT, self.to_client.send_all(&mut last)).await;
        })
    }
}
