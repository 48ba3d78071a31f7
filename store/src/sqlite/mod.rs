//! The store on SQLite: one thread that writes, and a few connections that read beside it.

mod file;
mod transaction;
mod writer;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::Connection;
use tokio::sync::{OnceCell, Semaphore};

use self::file::Location;
use self::transaction::Transaction;
use self::writer::Writer;
use crate::{Error, Operation, Result, WriteCounts};

const MAX_READERS: usize = 4;

pub(crate) struct Sqlite {
    /// A database in memory starts it at the first write.
    writer: OnceCell<Writer>,
    /// A database in memory has one connection, so its writer reads too.
    readers: Option<Arc<Readers>>,
    progress: Arc<Progress>,
}

/// What the writer tells the others.
#[derive(Default)]
struct Progress {
    /// The migration waits for room on the disk.
    is_outdated: AtomicBool,
    commits: AtomicU64,
    writes: AtomicU64,
    /// Counts the instructions that SQLite has run for operations.
    #[cfg(test)]
    steps: AtomicU64,
}

impl Progress {
    fn count_steps(&self, _statement: &rusqlite::Statement) {
        #[cfg(test)]
        self.steps.fetch_add(
            _statement.reset_status(rusqlite::StatementStatus::VmStep).unsigned_abs().into(),
            Ordering::Relaxed,
        );
    }
}

impl Sqlite {
    pub(crate) async fn open(path: PathBuf) -> Result<Self> {
        let progress = Arc::<Progress>::default();
        let (writer, location) = Writer::start(Some(path), progress.clone()).await?;
        let turns = Arc::new(Semaphore::new(MAX_READERS));
        let readers = location.map(|at| Arc::new(Readers { at, idle: Mutex::default(), turns }));
        Ok(Self { writer: writer.into(), readers, progress })
    }

    pub(crate) fn in_memory() -> Self {
        Self { writer: OnceCell::new(), readers: None, progress: Arc::default() }
    }

    pub(crate) fn write_counts(&self) -> WriteCounts {
        let Progress { commits, writes, .. } = &*self.progress;
        WriteCounts {
            commits: commits.load(Ordering::Relaxed),
            writes: writes.load(Ordering::Relaxed),
        }
    }

    #[cfg(test)]
    pub(crate) fn steps(&self) -> u64 {
        self.progress.steps.load(Ordering::Relaxed)
    }

    pub(crate) async fn write<T: Send + 'static>(&self, operation: Operation<T>) -> Result<T> {
        let start = async || Writer::start(None, self.progress.clone()).await.map(|it| it.0);
        self.writer.get_or_try_init(start).await?.run(operation).await
    }

    pub(crate) async fn read<T: Default + Send + 'static>(
        &self,
        operation: Operation<T>,
    ) -> Result<T> {
        let Some(readers) = self.readers.clone() else {
            let Some(writer) = self.writer.get() else { return Ok(T::default()) };
            return writer.run(operation).await;
        };
        // An empty write migrates the file if there is room by now.
        let lacks_tables = self.progress.is_outdated.load(Ordering::Relaxed)
            && self.write(Box::new(|_| Ok(()))).await.is_err();
        let progress = self.progress.clone();
        let turn = readers.turns.clone().acquire_owned().await.map_err(failed)?;
        let reading = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            readers.read(operation, &progress)
        });
        reading
            .await
            .map_err(failed)?
            .map_err(|error| if lacks_tables { Error::Full } else { error })
    }
}

struct Readers {
    at: Location,
    idle: Mutex<Vec<Connection>>,
    turns: Arc<Semaphore>,
}

impl Readers {
    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read<T>(&self, operation: Operation<T>, progress: &Progress) -> Result<T> {
        let idle = self.idle().pop();
        let connection = idle.map_or_else(|| self.at.connect_reader(), Ok)?;
        transaction::run(&connection, "BEGIN")?;
        let outcome = operation(&mut Transaction::new(&connection, progress));
        if transaction::run(&connection, "COMMIT").is_ok() {
            self.idle().push(connection);
        }
        outcome
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Failed(cause.to_string())
}
