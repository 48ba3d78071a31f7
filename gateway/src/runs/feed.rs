//! Where a run's executor and its requests meet on this node. A feed exists only while one of them holds it.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use dashmap::DashMap;
use jangate_adapters::run::{Failure, Outcome, Record};
use jangate_store::runs::RunState;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::stores::is_ephemeral;
use crate::leases::Reservation;

/// This much stays in memory once it is stored, for readers who are only a little behind.
const KEPT_BYTES: usize = 256 * 1024;
/// The executor waits while a reader copies a batch, so batches are small.
const MAX_BATCH: usize = 512;

#[derive(Clone, Default)]
pub(super) struct Feeds(Arc<DashMap<String, Weak<Feed>>>);

pub(super) struct Feed {
    pub(super) run_id: String,
    /// `None` until the run has had an executor or a mirror here.
    pub(super) tail: watch::Sender<Option<Tail>>,
    /// Changes when the stored run may have another status.
    pub(super) status: watch::Sender<()>,
    /// Becomes true, and changes again, whenever the run may have a new command, or a request to stop
    /// that could not be stored.
    pub(super) commanded: watch::Sender<bool>,
    /// On Postgres, the run as it was last read. `None` before that, and if it is not there.
    pub(super) stored: watch::Sender<Option<RunState>>,
    pub(super) mirror: OnceLock<AbortOnDropHandle<()>>,
    unstored_stop: Mutex<Option<Outcome>>,
    pub(super) open_responses: AtomicUsize,
    feeds: Feeds,
}

/// The newest records that may be shown.
pub(super) struct Tail {
    /// Of the executor that writes it.
    pub(super) fence: u64,
    /// That executor is on another node.
    pub(super) is_mirror: bool,
    records: VecDeque<Record>,
    pub(super) first: u64,
    /// The position of the record before `first`, which is in the store.
    pub(super) before: u64,
    /// The position of the last record that is in the store.
    pub(super) stored: u64,
    buffer: Reservation,
    /// The executor is still at work, so the store has nothing newer.
    pub(super) is_live: bool,
    /// Why no more records will come for a long time.
    pub(super) stall: Option<Failure>,
}

impl Feeds {
    pub(super) fn open(&self, run_id: &str) -> Arc<Feed> {
        let mut listed = self.0.entry(run_id.into()).or_default();
        listed.upgrade().unwrap_or_else(|| {
            let (tail, status, commanded, stored, mirror, unstored_stop, open_responses) =
                Default::default();
            let (run_id, feeds) = (run_id.into(), self.clone());
            let feed = Feed {
                run_id,
                tail,
                status,
                commanded,
                stored,
                mirror,
                unstored_stop,
                open_responses,
                feeds,
            };
            let feed = Arc::new(feed);
            *listed = Arc::downgrade(&feed);
            feed
        })
    }

    pub(super) fn get(&self, run_id: &str) -> Option<Arc<Feed>> {
        self.0.get(run_id)?.upgrade()
    }

    pub(super) fn durable_ids(&self) -> Vec<String> {
        self.0.iter().map(|listed| listed.key().clone()).filter(|id| !is_ephemeral(id)).collect()
    }

    /// Tells the run's executor and its waiters, if it has any here, that the store has news of it.
    pub(super) fn announce(&self, run_id: &str) {
        if let Some(feed) = self.get(run_id) {
            feed.commanded.send_replace(true);
            feed.wake_watchers();
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.feeds.0.remove_if(&self.run_id, |_, listed| listed.strong_count() == 0);
    }
}

impl Feed {
    /// Starts a new tail, unless a later claim has one.
    pub(super) fn begin(&self, new: Tail) {
        self.tail.send_modify(|tail| {
            if tail.as_ref().is_none_or(|it| it.fence <= new.fence) {
                *tail = Some(new);
            }
        });
        self.status.send_replace(());
    }

    fn wake_watchers(&self) {
        self.status.send_replace(());
        self.tail.send_modify(|_| ());
    }

    /// Takes the run as it has just been read, and wakes whoever a change concerns.
    pub(super) fn learn(&self, state: Option<RunState>) {
        let is_same = state.is_some() && *self.stored.borrow() == state;
        if !is_same {
            self.stored.send_replace(state);
            self.wake_watchers();
        }
    }

    /// Does nothing once a later executor has begun. Readers are woken if `change` returns true.
    pub(super) fn change(&self, fence: u64, change: impl FnOnce(&mut Tail) -> bool) {
        self.tail.send_if_modified(|tail| {
            tail.as_mut().filter(|tail| tail.fence == fence).is_some_and(change)
        });
    }

    /// Stops the run's executor even though the store cannot take the command.
    pub(super) fn stop_here(&self, outcome: Outcome) {
        self.unstored_stop.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(outcome);
        self.commanded.send_replace(true);
    }

    pub(super) fn unstored_stop(&self) -> Option<Outcome> {
        self.unstored_stop.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Tail {
    /// Its first record will have the position `first`.
    pub(super) fn new(fence: u64, before: u64, first: u64, buffer: Reservation) -> Self {
        let (records, stored, stall) = (VecDeque::new(), before, None);
        Self {
            fence,
            is_mirror: false,
            records,
            first,
            before,
            stored,
            buffer,
            is_live: true,
            stall,
        }
    }

    pub(super) fn append(&mut self, records: Vec<Record>) {
        let added: usize = records.iter().map(Record::bytes).sum();
        self.buffer.set(self.buffer.bytes() + added);
        self.records.extend(records);
    }

    pub(super) fn fits(&self) -> bool {
        self.buffer.fits()
    }

    /// Frees old records, but none after `stored`.
    pub(super) fn trim(&mut self, stored: u64) {
        self.stored = stored;
        let kept = if self.buffer.is_short_of_room() { 0 } else { KEPT_BYTES };
        let mut bytes = self.buffer.bytes();
        while bytes > kept
            && self.first <= stored
            && let Some(oldest) = self.records.pop_front()
        {
            bytes -= oldest.bytes();
            (self.before, self.first) = (self.first, self.first + 1);
        }
        self.buffer.set(bytes);
    }

    /// The position of its last record.
    pub(super) fn end(&self) -> u64 {
        match self.records.len() as u64 {
            0 => self.before,
            count => self.first + count - 1,
        }
    }

    /// The first records after `position`. `None` if it no longer has the very next one.
    pub(super) fn after(&self, position: u64) -> Option<Vec<(u64, Record)>> {
        let start = position.saturating_add(1).max(self.first);
        let skipped = usize::try_from(start - self.first).unwrap_or(usize::MAX);
        let records = self.records.iter().skip(skipped).take(MAX_BATCH).cloned();
        (position >= self.before).then(|| records.zip(start..).map(|(it, at)| (at, it)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(count: usize, bytes: usize) -> Vec<Record> {
        Record::split(&format!("{}\n", "x".repeat(bytes)).repeat(count).into()).collect()
    }

    fn positions(feed: &Feed, after: u64) -> Option<Vec<u64>> {
        let records = feed.tail.borrow().as_ref()?.after(after)?;
        Some(records.into_iter().map(|(position, _)| position).collect())
    }

    #[test]
    fn a_tail_drops_only_stored_records_and_says_when_a_reader_needs_the_store() {
        let feed = Feeds::default().open("run");
        feed.begin(Tail::new(1, 7, 100, Reservation::of_buffer(1 << 30)));
        let grow_and_trim = |tail: &mut Tail| {
            tail.append(lines(3, KEPT_BYTES));
            tail.trim(100);
            true
        };
        feed.change(0, grow_and_trim);
        // A cursor in the gap is of records that were shown, and then lost in a crash.
        assert_eq!([6, 7, 50].map(|it| positions(&feed, it)), [None, Some(vec![]), Some(vec![])]);
        feed.change(1, grow_and_trim);
        let seen = [50, 100, 101].map(|it| positions(&feed, it));
        assert_eq!(seen, [None, Some(vec![101, 102]), Some(vec![102])]);
    }

    #[test]
    fn a_feed_is_shared_while_it_is_held_and_then_forgotten() {
        let feeds = Feeds::default();
        let both = (feeds.open("run"), feeds.open("run"));
        assert!(Arc::ptr_eq(&both.0, &both.1));
        drop(both);
        assert!(feeds.0.is_empty());
    }
}
