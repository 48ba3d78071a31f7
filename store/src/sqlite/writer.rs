//! The thread that writes. All writes that are waiting share one transaction, and so one sync.
//!
//! There is no timer: a lone write is committed at once, and a batch is what arrived meanwhile.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{iter, thread};

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::file::{self, Location, LogSpace, Opened};
use super::queue::{Jobs, Queue, STOPPED};
use super::transaction::{Transaction, run};
use super::{Progress, failed};
use crate::job::Job;
use crate::{Error, Result};

const MAX_BATCH: usize = 256;
/// A batch takes no more writes after this long, so that its first is not kept waiting.
const MAX_BATCH_TIME: Duration = Duration::from_millis(50);
/// The pause after the log could not be emptied, since each try holds up the writes.
const LOG_RETRY: Duration = Duration::from_secs(2);

/// Starts the thread, which ends when the queue is dropped and empty. Without a path, the database
/// is in memory.
pub(super) async fn start(
    path: Option<PathBuf>,
    progress: Arc<Progress>,
) -> Result<(Queue, Option<Location>)> {
    let (queue, jobs) = Queue::new();
    let (report, opened) = oneshot::channel();
    let work = move || match path.map_or_else(file::open_in_memory, file::open) {
        Ok(Opened { connection, location, is_outdated }) => {
            progress.is_outdated.store(is_outdated, Relaxed);
            let _ = report.send(Ok(location.clone()));
            let log = Log { has_deleted_text: false, next_try: Instant::now() };
            Writer { connection, location, progress, log }.serve(jobs);
        }
        Err(error) => drop(report.send(Err(error))),
    };
    thread::Builder::new().name("store-writer".into()).spawn(work).map_err(failed)?;
    Ok((queue, opened.await.map_err(|_| failed(STOPPED))??))
}

struct Writer {
    connection: Connection,
    location: Option<Location>,
    progress: Arc<Progress>,
    log: Log,
}

struct Log {
    has_deleted_text: bool,
    next_try: Instant,
}

impl Writer {
    fn serve(mut self, mut jobs: Jobs) {
        while let Some(first) = jobs.blocking_recv() {
            let mut batch = vec![first];
            let started = Instant::now();
            let mut waiting = iter::from_fn(|| {
                (started.elapsed() < MAX_BATCH_TIME).then(|| jobs.try_recv().ok()).flatten()
            })
            .take(MAX_BATCH - 1);
            match self.bring_up_to_date().and_then(|()| self.begin()) {
                Ok(()) => {
                    if let Err(error) = self.commit(&mut batch, &mut waiting) {
                        self.commit_each_alone(&mut batch, &error);
                    }
                }
                Err(error) => {
                    batch.extend(iter::from_fn(|| jobs.try_recv().ok()).take(MAX_BATCH));
                    batch.iter_mut().for_each(|job| job.fail(error.clone()));
                }
            }
            self.tend_log();
            batch.into_iter().for_each(Job::reply);
        }
    }

    fn bring_up_to_date(&mut self) -> Result<()> {
        if self.progress.is_outdated.load(Relaxed) {
            file::bring_up_to_date(&mut self.connection)?;
            self.progress.is_outdated.store(false, Relaxed);
        }
        Ok(())
    }

    fn begin(&self) -> Result<()> {
        run(&self.connection, "BEGIN IMMEDIATE")
    }

    /// Runs the batch, and all that `more` adds to it, and ends the transaction. An error means that
    /// all of it was undone.
    fn commit(
        &mut self,
        batch: &mut Vec<Box<dyn Job>>,
        more: &mut dyn Iterator<Item = Box<dyn Job>>,
    ) -> Result<()> {
        let mut writes = self.attempt(&mut *batch[0])?;
        for job in more {
            writes += self.attempt(&mut **batch.push_mut(job))?;
        }
        self.finish(writes)
    }

    /// One write can undo a whole transaction, by being too large for the disk. The others may fit.
    fn commit_each_alone(&mut self, batch: &mut [Box<dyn Job>], cause: &Error) {
        self.roll_back();
        for job in batch {
            if matches!(cause, Error::Full) {
                self.empty_log(LogSpace::Reuse);
            }
            let outcome = self.begin().and_then(|()| self.attempt(&mut **job));
            if let Err(error) = outcome.and_then(|writes| self.finish(writes)) {
                self.roll_back();
                job.fail(error);
            }
        }
    }

    /// Returns 1 if the job changed something. An error of its own is undone, and kept for its reply.
    fn attempt(&mut self, job: &mut dyn Job) -> Result<u64> {
        let connection = &self.connection;
        let changes_before = connection.total_changes();
        run(connection, "SAVEPOINT job")?;
        let mut transaction = Transaction::new(connection, &self.progress);
        let has_written = match job.attempt(&mut transaction) {
            Ok(()) => {
                self.log.has_deleted_text |= transaction.wants_erasing;
                connection.total_changes() != changes_before
            }
            // After some errors SQLite ends the transaction by itself.
            Err(error) if connection.is_autocommit() || matches!(error, Error::Full) => {
                return Err(error);
            }
            Err(error) => {
                job.fail(error);
                run(connection, "ROLLBACK TO job")?;
                false
            }
        };
        run(connection, "RELEASE job").map(|()| has_written.into())
    }

    fn finish(&self, writes: u64) -> Result<()> {
        run(&self.connection, "COMMIT")?;
        self.progress.commits.fetch_add(writes.min(1), Relaxed);
        self.progress.writes.fetch_add(writes, Relaxed);
        Ok(())
    }

    fn roll_back(&self) {
        if !self.connection.is_autocommit()
            && let Err(error) = run(&self.connection, "ROLLBACK")
        {
            tracing::error!(%error, "cannot undo a write to the store");
        }
    }

    fn tend_log(&mut self) {
        let Some(location) = &self.location else { return };
        if (self.log.has_deleted_text || location.has_long_log()) && self.empty_log(LogSpace::Free)
        {
            self.log.has_deleted_text = false;
        }
    }

    fn empty_log(&mut self, space: LogSpace) -> bool {
        if Instant::now() < self.log.next_try {
            return false;
        }
        let is_empty = file::empty_log(&self.connection, space);
        if !is_empty {
            self.log.next_try = Instant::now() + LOG_RETRY;
        }
        is_empty
    }
}
