//! One response's view of a run: its journal from some position, written by a codec.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use jangate_adapters::Links;
use jangate_adapters::run::{BodyWriter, Failure, Outcome, Record, Viewer};
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use jangate_protocol::jsonrpc::RpcError;
use tokio::sync::watch;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::feed::{Feed, Tail};
use super::{Caller, RunError, Runs};
use crate::leases::Reservation;
use crate::offload::WorkQueue;

const PAGE_BYTES: usize = 64 * 1024;

/// What it means when a client closes a response that is not complete.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnHangUp {
    StopRun,
    /// The same, for a new prompt whose response ends when its run asks something. While that run
    /// waits it has no response to lose, so it outlives its node.
    StopUnlessWaiting,
    KeepRunning,
}

pub(crate) struct Reader {
    runs: Arc<Runs>,
    owner: Owner,
    feed: Arc<Feed>,
    tail: watch::Receiver<Option<Tail>>,
    /// The position of the last record that was read.
    position: u64,
    queue: WorkQueue,
    /// `None` if the records go to no client.
    links: Option<Links>,
    pub(super) on_hang_up: OnHangUp,
    /// Counts what its viewer writes beside the records.
    pub(super) viewers_buffer: Option<Reservation>,
    /// The run may be on another node, where no lease of this one would keep its response open.
    holds_up_drain: Option<TaskTrackerToken>,
}

enum Read {
    Records(Vec<(u64, Record)>),
    NothingYet,
    NothingMore,
}

/// A stored piece, which counts towards `limits.total_buffer` until its last record has been sent.
struct CountedLines {
    lines: String,
    _buffer: Reservation,
}

impl AsRef<[u8]> for CountedLines {
    fn as_ref(&self) -> &[u8] {
        self.lines.as_bytes()
    }
}

impl Runs {
    /// The caller's right to the run has already been checked.
    pub(super) fn reader(
        self: &Arc<Self>,
        owner: &Owner,
        run_id: &str,
        after: u64,
        on_hang_up: OnHangUp,
    ) -> Reader {
        let feed = self.feeds.open(run_id);
        feed.open_responses.fetch_add(1, Relaxed);
        let (tail, queue) = (feed.tail.subscribe(), self.quota.work_queue(owner));
        let (runs, owner) = (self.clone(), owner.clone());
        let has_other_nodes = self.cluster_of(run_id).is_some_and(|it| it.other_nodes() > 0);
        let holds_up_drain = has_other_nodes.then(|| self.shutdown.leases.token());
        Reader {
            runs,
            owner,
            feed,
            tail,
            position: after,
            queue,
            links: None,
            on_hang_up,
            viewers_buffer: None,
            holds_up_drain,
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.feed.open_responses.fetch_sub(1, Relaxed);
        if self.on_hang_up == OnHangUp::StopRun {
            self.runs.stop_in_background(self.feed.clone(), Outcome::hung_up());
        }
    }
}

impl Reader {
    pub(crate) fn run_id(&self) -> &str {
        &self.feed.run_id
    }

    /// Has the view give each shared file a link for the caller.
    pub(super) fn shown_to(mut self, caller: &Caller, profile: &str) -> Self {
        self.links = Some(self.runs.links(caller, profile));
        self
    }

    /// For a viewer who can go on through another node.
    pub(super) fn that_can_resume(mut self) -> Self {
        self.holds_up_drain = None;
        self
    }

    /// Ends the response without that counting as a hang-up.
    pub(crate) fn close(mut self) {
        self.on_hang_up = OnHangUp::KeepRunning;
    }

    /// Never waits for new records.
    async fn read(&mut self) -> Result<Read, RunError> {
        if let Some(tail) = &*self.tail.borrow_and_update()
            && let Some(records) = tail.after(self.position)
        {
            if !records.is_empty() {
                return Ok(Read::Records(records));
            } else if tail.is_live {
                return Ok(Read::NothingYet);
            }
        }
        let (id, position) = (&self.feed.run_id, self.position);
        let page = self.runs.stores.of(id).journal(id, position, PAGE_BYTES).await?;
        let page = page.ok_or(RunError::UnknownRun)?;
        let mut records = Vec::new();
        for piece in page.pieces {
            let mut buffer = self.runs.reserve_buffer(&self.owner);
            if !buffer.grow_to(piece.lines.len()) {
                let why = "limits.total_buffer has no room for more of this turn's output";
                return Err(ErrorKind::NoCapacity.because(why).into());
            }
            let lines = Bytes::from_owner(CountedLines { lines: piece.lines, _buffer: buffer });
            records.extend((piece.first..).zip(Record::split(&lines)).filter(|it| it.0 > position));
        }
        Ok(match (records.is_empty(), page.has_ended) {
            (false, _) => Read::Records(records),
            (true, false) => Read::NothingYet,
            (true, true) => Read::NothingMore,
        })
    }

    /// Gives `take` each record that the run has now.
    pub(super) async fn fold_so_far<S: Send + 'static>(
        mut self,
        mut state: S,
        take: fn(&mut S, u64, &Record),
    ) -> Result<S, RunError> {
        while let Read::Records(records) = self.read().await? {
            self.position = records.last().map_or(self.position, |(position, _)| *position);
            let (bytes, links) = (bytes_of(&records), self.links.clone());
            let fold = move || {
                for (position, record) in records {
                    take(&mut state, position, &links.iter().fold(record, Record::with_link));
                }
                state
            };
            state = self.queue.run(bytes, fold).await;
        }
        Ok(state)
    }

    /// Gives `take` each record as it comes, until that breaks or `stop` is ready. Also returns why the
    /// reading cannot go on, if it cannot.
    pub(crate) async fn fold_until<S: Send + 'static>(
        &mut self,
        mut state: S,
        take: fn(&mut S, u64, &Record) -> ControlFlow<()>,
        stop: impl Future<Output = Option<Failure>>,
    ) -> (S, Option<Failure>) {
        let mut stop = pin!(stop);
        loop {
            let records = tokio::select! {
                biased;
                failure = &mut stop => return (state, failure),
                records = self.next_records() => records,
            };
            let (records, links) = match records {
                Ok(records) => (records, self.links.clone()),
                Err(failure) => return (state, Some(failure)),
            };
            let (bytes, mut last) = (bytes_of(&records), self.position);
            let fold = move || {
                let flow = records.into_iter().try_for_each(|(position, record)| {
                    last = position;
                    take(&mut state, position, &links.iter().fold(record, Record::with_link))
                });
                (state, last, flow)
            };
            let flow;
            (state, self.position, flow) = self.queue.run(bytes, fold).await;
            if flow.is_break() {
                return (state, None);
            }
        }
    }

    async fn next_records(&mut self) -> Result<Vec<(u64, Record)>, Failure> {
        loop {
            match self.read().await? {
                Read::Records(records) => return Ok(records),
                Read::NothingMore => return Err(Failure::new("the run has no more records")),
                Read::NothingYet => {}
            }
            if let Some(stall) = self.tail.borrow().as_ref().and_then(|tail| tail.stall.clone()) {
                return Err(stall);
            }
            self.runs.mirror_if_elsewhere(&self.feed, &self.owner);
            tokio::select! {
                biased;
                _ = self.tail.changed() => {}
                () = self.runs.shutdown.stopping.cancelled() => return Err(Refusal::draining().into()),
            }
        }
    }

    /// Waits for more records, for a front that does not write one response. It can be cancelled.
    pub(crate) async fn next_batch(&mut self) -> Result<Vec<Record>, Failure> {
        let records = self.next_records().await?;
        self.position = records.last().map_or(self.position, |(position, _)| *position);
        let link = |(_, record)| self.links.iter().fold(record, Record::with_link);
        Ok(records.into_iter().map(link).collect())
    }

    /// The response's body. Once `cut_off` is ready, it ends with that as its protocol's error.
    pub(crate) fn view(
        self,
        viewer: Box<dyn Viewer>,
        cut_off: BoxFuture<'static, Refusal>,
    ) -> BoxStream<'static, Bytes> {
        let viewing = Viewing { reader: self, viewer, cut_off };
        stream::unfold(Some(viewing), |viewing| async { Some(viewing?.next().await) })
            .flat_map(|part| stream::iter(part.into_chunks()))
            .boxed()
    }
}

fn bytes_of(records: &[(u64, Record)]) -> usize {
    records.iter().map(|(_, record)| record.line().len()).sum()
}

/// A response that is not complete.
struct Viewing {
    reader: Reader,
    viewer: Box<dyn Viewer>,
    cut_off: BoxFuture<'static, Refusal>,
}

impl Viewing {
    /// Returns a part of the body, and itself unless that part is the last.
    async fn next(mut self) -> (BodyWriter, Option<Self>) {
        let records = tokio::select! {
            biased;
            refusal = &mut self.cut_off => Err(RpcError::from(refusal).into()),
            records = self.reader.next_records() => records,
        };
        let mut body = BodyWriter::default();
        let records = match records {
            Ok(records) => records,
            Err(failure) => {
                self.viewer.cut_off(failure, &mut body);
                // The client has not hung up, so the run goes on.
                self.reader.close();
                return (body, None);
            }
        };
        let (queue, bytes) =
            (self.reader.queue.clone(), bytes_of(&records) + self.viewer.held_bytes());
        let write = move || {
            for (position, record) in records {
                let record = self.reader.links.iter().fold(record, Record::with_link);
                if self.viewer.view(position, &record, &mut body).is_break() {
                    // The run may only have paused, and must outlive this response.
                    self.reader.close();
                    return (body, None);
                }
                self.reader.position = position;
            }
            (body, Some(self))
        };
        queue.run(bytes, write).await
    }
}
