//! The store on SQLite: one thread that writes, and two that read beside it.

mod file;
mod queue;
mod readers;
mod transaction;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::sync::OnceCell;

use self::queue::Queue;
pub(crate) use self::transaction::value_of;
use crate::{Error, Operation, Result, WriteCounts, failed};

pub(crate) struct Sqlite {
    /// A database in memory starts it at the first write.
    writer: OnceCell<Queue>,
    /// A database in memory has one connection, so its writer reads too.
    readers: Option<Queue>,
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
        let (writer, location) = writer::start(Some(path), progress.clone()).await?;
        let readers = location.map(|at| readers::start(&at, &progress)).transpose()?;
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
        let start = async || writer::start(None, self.progress.clone()).await.map(|it| it.0);
        self.writer.get_or_try_init(start).await?.run(operation).await
    }

    pub(crate) async fn read<T: Default + Send + 'static>(
        &self,
        operation: Operation<T>,
    ) -> Result<T> {
        let Some(readers) = &self.readers else {
            let Some(writer) = self.writer.get() else { return Ok(T::default()) };
            return writer.run(operation).await;
        };
        // An empty write migrates the file if there is room by now.
        let lacks_tables = self.progress.is_outdated.load(Ordering::Relaxed)
            && self.write(Box::new(|_| Ok(()))).await.is_err();
        readers.run(operation).await.map_err(|error| if lacks_tables { Error::Full } else { error })
    }
}
