//! A lease whose client is in this process.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::SinkExt;
use futures_util::future::BoxFuture;
use jangate_auth::Identity;
use jangate_client::aside::{Lane, queue_if_large};
use jangate_client::{Error, Link, LinkEnd};
use jangate_protocol::gateway::{Notice, Refusal, close, method};
use jangate_protocol::jsonrpc;
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use super::Frontends;
use crate::frame::{BadFrame, ClientFrame};
use crate::lease::{Close, Lease, Outbox, ReplyTo};
use crate::leases::{Attachment, LeaseHandle, LeaseRequest, Purpose};
use crate::telemetry::TraceParent;

const LAST_FRAMES_TIMEOUT: Duration = Duration::from_secs(10);
/// It has nothing to do by the clock.
const NO_HURRY: Duration = Duration::from_secs(3600);

type Parsed = Result<ClientFrame, Box<BadFrame>>;

pub(super) async fn lease(
    app: &Arc<Frontends>,
    caller: Identity,
    profile: Option<&str>,
    trace: Option<TraceParent>,
    purpose: Purpose,
) -> Result<(Link, LeaseHandle), Refusal> {
    let lane = app.quota.lane(&caller.owner);
    let lease = app.leases.open(LeaseRequest { caller, profile, trace, purpose }).await?;
    let (link, LinkEnd { from_client, to_client }) = Link::pair();
    let carrier = Carrier {
        from_client: parsed(from_client, lane),
        to_client: PollSender::new(to_client),
        notices: Vec::new(),
    };
    Ok((link, lease.start(Box::new(carrier))))
}

/// In a task of its own, since a large frame has to wait for another thread.
fn parsed(mut frames: mpsc::Receiver<String>, lane: Lane) -> mpsc::Receiver<Parsed> {
    let (sender, parsed) = mpsc::channel(1);
    tokio::spawn(lane.carry(async move {
        while let Some(text) = frames.recv().await
            && sender
                .send(queue_if_large(text.len(), || ClientFrame::parse(text)).await)
                .await
                .is_ok()
        {}
    }));
    parsed
}

struct Carrier {
    from_client: mpsc::Receiver<Parsed>,
    to_client: PollSender<Result<Bytes, Error>>,
    notices: Vec<String>,
}

impl Attachment for Carrier {
    fn exchange(
        &mut self,
        cx: &mut Context<'_>,
        lease: &mut Lease,
        _: Instant,
    ) -> Result<bool, Close> {
        let left = || Close::new(close::NORMAL, "the request is over");
        let mut moved = false;
        while lease.wants_client_frames()
            && let Poll::Ready(parsed) = self.from_client.poll_recv(cx)
        {
            let passed = parsed
                .ok_or_else(left)?
                .and_then(|frame| lease.client_frame(frame, ReplyTo::Stream));
            passed.unwrap_or_else(|bad| lease.bad_client_frame(&bad));
            moved = true;
        }
        while self.to_client.poll_reserve(cx).map_err(|_| left())?.is_ready() {
            let notice = self.notices.pop().map(Bytes::from);
            let Some(frame) = notice.or_else(|| lease.outbox.next()) else { break };
            self.to_client.send_item(Ok(frame)).map_err(|_| left())?;
            moved = true;
        }
        Ok(moved)
    }

    fn deadline(&self) -> Instant {
        Instant::now() + NO_HURRY
    }

    fn notify(&mut self, notice: &Notice) {
        self.notices.insert(0, jsonrpc::notification(method::NOTICE, notice));
    }

    fn close(mut self: Box<Self>, close: Close, last_frames: &Outbox) -> BoxFuture<'static, ()> {
        let last: Vec<_> = last_frames.rest(None).map(|frame| Ok(frame.bytes.clone())).collect();
        let last = last.into_iter().chain([Err(Error::Closed(close.reason.into()))]);
        Box::pin(async move {
            let mut last = futures_util::stream::iter(last.map(Ok));
            let _ =
                tokio::time::timeout(LAST_FRAMES_TIMEOUT, self.to_client.send_all(&mut last)).await;
        })
    }
}
