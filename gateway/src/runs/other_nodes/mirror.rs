//! Copying a run's tail from the node that has claimed it, so that viewers here get its tokens at once.
//!
//! A node has one mirror for all its viewers of a run. Without it they still follow the store, a
//! heartbeat late. On the wire each update has its length, then an [`Update`] as one line, then its records.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use bytes::{BufMut, Bytes};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use jangate_adapters::run::{Failure, Record};
use jangate_protocol::gateway::Owner;
use jangate_store::runs::RunState;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{Cluster, NODE_ID};
use crate::runs::Runs;
use crate::runs::feed::{Feed, Tail};
use crate::runs::stores::is_ephemeral;
use crate::tasks;

/// The run's id follows.
pub(crate) const TAIL_ROUTE: &str = "/v1/cluster/runs/";
/// An update has more only if it is one record.
const UPDATE_BYTES: usize = 256 * 1024;
const FIRST_PAUSE: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
struct Update {
    fence: u64,
    /// If the records do not follow the last update's: the position before them, and that of the first.
    start: Option<(u64, u64)>,
    stored: u64,
    has_new_status: bool,
    stall: Option<Failure>,
}

/// The claimer's end of a mirror.
struct Source {
    tail: watch::Receiver<Option<Tail>>,
    status: watch::Receiver<()>,
    /// The fencing number of the tail that is being sent, and the last position that has been.
    sent: Option<(u64, u64)>,
    has_new_status: bool,
    is_behind: bool,
    /// An update goes at least this often, so that the mirror can tell a quiet run from a lost node.
    longest_silence: Duration,
    _feed: Arc<Feed>,
}

impl Source {
    /// `None` once the claim has ended, and all its records have been sent.
    async fn next(&mut self) -> Option<Bytes> {
        if !self.is_behind {
            tokio::select! {
                biased;
                _ = self.status.changed() => self.has_new_status = true,
                _ = self.tail.changed() => {}
                () = sleep(self.longest_silence) => {}
            }
        }
        let (update, records) = self.take_update()?;
        let mut frame = vec![0; size_of::<u32>()];
        serde_json::to_writer(&mut frame, &update).ok()?;
        frame.push(b'\n');
        records.iter().for_each(|record| frame.extend_from_slice(record.line()));
        let length = u32::try_from(frame.len() - size_of::<u32>()).ok()?;
        (&mut frame[..]).put_u32(length);
        Some(frame.into())
    }

    fn take_update(&mut self) -> Option<(Update, Vec<Record>)> {
        let tail = self.tail.borrow_and_update();
        let tail = tail
            .as_ref()
            .filter(|it| !it.is_mirror && self.sent.is_none_or(|sent| sent.0 == it.fence))?;
        let position = self.sent.map(|sent| sent.1).filter(|position| *position >= tail.before);
        let start = position.is_none().then_some((tail.before, tail.first));
        let (mut position, mut records, mut bytes) =
            (position.unwrap_or(tail.before), Vec::new(), 0);
        for (at, record) in tail.after(position)? {
            bytes += record.line().len();
            if bytes > UPDATE_BYTES && !records.is_empty() {
                break;
            }
            position = at;
            records.push(record);
        }
        (self.sent, self.is_behind) =
            (Some((tail.fence, position)), position < tail.end() || !tail.is_live);
        let (has_new_status, stall) =
            (std::mem::take(&mut self.has_new_status), tail.stall.clone());
        let update =
            Update { fence: tail.fence, start, stored: tail.stored, has_new_status, stall };
        (tail.is_live || !records.is_empty()).then_some((update, records))
    }
}

/// The other node that has the run, and under which fencing number.
fn claim_elsewhere(state: &Option<RunState>) -> Option<(String, u64)> {
    let RunState { head, claimed_by, .. } = state.as_ref()?;
    Some((claimed_by.clone().filter(|node| *node != *NODE_ID)?, head.fence))
}

impl Runs {
    /// The updates for another node's mirror. That node has checked its viewers' tokens.
    pub(crate) fn tail_for_mirror(&self, run_id: &str) -> BoxStream<'static, Bytes> {
        let Some((feed, cluster)) = self.feeds.get(run_id).zip(self.cluster.as_ref()) else {
            return stream::empty().boxed();
        };
        let (tail, status) = (feed.tail.subscribe(), feed.status.subscribe());
        // The status may have changed since the other node looked.
        let source = Source {
            tail,
            status,
            sent: None,
            has_new_status: true,
            is_behind: true,
            longest_silence: cluster.lapse() / 2,
            _feed: feed,
        };
        stream::unfold(source, async |mut source| Some((source.next().await?, source)))
            .take_until(self.shutdown.stopping.clone().cancelled_owned())
            .boxed()
    }

    /// Call it before waiting on a feed. The mirror then lasts as long as the feed.
    pub(in crate::runs) fn mirror_if_elsewhere(self: &Arc<Self>, feed: &Arc<Feed>, owner: &Owner) {
        let is_live = || feed.tail.borrow().as_ref().is_some_and(|tail| tail.is_live);
        let Some(cluster) =
            self.cluster.as_ref().filter(|_| !is_ephemeral(&feed.run_id) && !is_live())
        else {
            return;
        };
        feed.mirror.get_or_init(|| {
            let (runs, cluster, owner) = (self.clone(), cluster.clone(), owner.clone());
            let mirror = Mirror {
                runs,
                cluster,
                owner,
                run_id: feed.run_id.clone(),
                feed: Arc::downgrade(feed),
            };
            AbortOnDropHandle::new(tasks::spawn(mirror.follow_claims(feed.stored.subscribe())))
        });
    }
}

struct Mirror {
    runs: Arc<Runs>,
    cluster: Arc<Cluster>,
    owner: Owner,
    run_id: String,
    feed: Weak<Feed>,
}

impl Mirror {
    async fn follow_claims(self, mut stored: watch::Receiver<Option<RunState>>) {
        self.read_stored_run();
        loop {
            let claim = claim_elsewhere(&stored.borrow_and_update());
            let copying = async {
                let Some((node, _)) = &claim else { return std::future::pending().await };
                let mut pause = FIRST_PAUSE;
                loop {
                    self.copy_from(node).await;
                    self.read_stored_run();
                    sleep(pause).await;
                    pause = self.cluster.lapse().min(2 * pause);
                }
            };
            tokio::select! {
                () = copying => {}
                changed = stored.wait_for(|state| claim_elsewhere(state) != claim) => if changed.is_err() { return },
            }
        }
    }

    fn read_stored_run(&self) {
        self.runs.due.add_runs([self.run_id.clone()]);
    }

    /// Returns when the claim or the connection ends.
    async fn copy_from(&self, node: &str) -> Option<()> {
        let node = self.cluster.node_of(node).ok()??;
        let request =
            Request::get(format!("{TAIL_ROUTE}{}", self.run_id)).body(Body::empty()).ok()?;
        let response = self
            .cluster
            .forward(&node, request)
            .await
            .ok()
            .filter(|it| it.status().is_success())?;
        let body =
            StreamReader::new(response.into_body().into_data_stream().map_err(io::Error::other));
        let max_bytes = self.runs.config.get().limits.total_buffer;
        let mut frames = LengthDelimitedCodec::builder().max_frame_length(max_bytes).new_read(body);
        let _copying = Copying(&self.feed);
        loop {
            self.apply(timeout(self.cluster.lapse(), frames.next()).await.ok()??.ok()?.freeze())?;
        }
    }

    fn apply(&self, mut frame: Bytes) -> Option<()> {
        let (feed, line) =
            (self.feed.upgrade()?, frame.split_to(memchr::memchr(b'\n', &frame)? + 1));
        let Update { fence, start, stored, has_new_status, stall } =
            serde_json::from_slice(&line).ok()?;
        if let Some((before, first)) = start {
            let mut tail = Tail::new(fence, before, first, self.runs.reserve_buffer(&self.owner));
            tail.is_mirror = true;
            feed.begin(tail);
        }
        let mut fits = false;
        feed.change(fence, |tail| {
            tail.append(Record::split(&frame).collect());
            tail.trim(stored);
            (tail.stall, fits) = (stall, tail.fits());
            true
        });
        if has_new_status {
            feed.status.send_replace(());
        }
        fits.then_some(())
    }
}

/// However the copying ends, viewers then turn to the store.
struct Copying<'a>(&'a Weak<Feed>);

impl Drop for Copying<'_> {
    fn drop(&mut self) {
        let Some(feed) = self.0.upgrade() else { return };
        feed.tail.send_if_modified(|tail| {
            let Some(mirror) = tail.as_mut().filter(|it| it.is_mirror) else { return false };
            (mirror.is_live, mirror.stall) = (false, None);
            tail.take_if(|it| !it.fits());
            true
        });
        feed.status.send_replace(());
    }
}
