//! What the gateway keeps: usage, revocations, runs, schedules and webhooks.
//!
//! A write is durable when it returns, and goes ahead even if its caller stops waiting. Time is the
//! database's, so callers give and get durations. `sql.rs` says how to write an operation.

mod revocations;
pub mod runs;
pub mod schedules;
mod schema;
mod sql;
mod sqlite;
#[cfg(test)]
mod tests;
mod usage;
mod users;
pub mod webhooks;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

pub use self::revocations::StoredRevocation;
use self::sql::{Backend, Tx, damaged, params};
use self::sqlite::Sqlite;
pub use self::usage::DayUsage;
use self::webhooks::{EventQueue, Subscribers};

pub const FILE_NAME: &str = "records.sqlite";
/// Callers try again and again, so failures are logged no more often than this.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the disk is full")]
    Full,
    #[error("format version {0} needs a newer jangate")]
    TooNew(u32),
    #[error("{0}")]
    Failed(String),
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// Totals since the store was opened. Writes that change nothing are not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct WriteCounts {
    /// Synced transactions. One holds all the writes that were waiting.
    pub commits: u64,
    pub writes: u64,
}

#[derive(Clone)]
pub struct Store {
    database: Arc<Sqlite>,
    /// Only tests move the clock.
    clock_offset_micros: Arc<AtomicU64>,
    errors: Arc<AtomicU64>,
    failure_logged_at: Arc<Mutex<Option<Instant>>>,
    subscribers: Arc<Subscribers>,
}

impl Store {
    /// Opens the file in `data_dir`, and migrates it if an earlier release wrote it. On a full disk
    /// the migration is left until there is room, and runs give [`Error::Full`] meanwhile.
    pub async fn open(data_dir: &Path) -> Result<Self> {
        Sqlite::open(data_dir.join(FILE_NAME)).await.map(Self::on)
    }

    /// A store that never touches a disk. It costs nothing until it is first written to.
    pub fn in_memory() -> Self {
        Self::on(Sqlite::in_memory())
    }

    fn on(database: Sqlite) -> Self {
        Self {
            database: Arc::new(database),
            clock_offset_micros: Arc::default(),
            errors: Arc::default(),
            failure_logged_at: Arc::default(),
            subscribers: Arc::default(),
        }
    }

    pub fn write_counts(&self) -> WriteCounts {
        self.database.write_counts()
    }

    /// How many reads and writes have failed since the store was opened.
    pub fn error_count(&self) -> u64 {
        self.errors.load(Ordering::Relaxed)
    }

    /// A random name that is made with the store, and so outlasts a restart.
    pub async fn id(&self) -> Result<String> {
        let id = self.read(|tx| tx.query_one("SELECT id FROM store", params![])).await?;
        id.ok_or_else(|| damaged("it has no id"))
    }

    /// Moves all that is in the database's log into its file, so that a copy of the file alone is whole.
    pub async fn empty_log(&self) -> Result<()> {
        self.write(|tx| {
            tx.erase_deleted();
            Ok(())
        })
        .await
    }

    /// Runs `operation` on a snapshot, without waiting for any write.
    ///
    /// The default of `T` has to be what an empty store gives, since one in memory that was never
    /// written to answers with that.
    async fn read<T: Default + Send + 'static>(
        &self,
        operation: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.database.read(self.prepare(operation)).await.inspect_err(|it| self.note_failure(it))
    }

    /// Runs `operation` as one transaction, which an error undoes.
    async fn write<T: Send + 'static>(
        &self,
        operation: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.database.write(self.prepare(operation)).await.inspect_err(|it| self.note_failure(it))
    }

    fn note_failure(&self, error: &Error) {
        self.errors.fetch_add(1, Ordering::Relaxed);
        let mut logged_at = self.failure_logged_at.lock().unwrap_or_else(PoisonError::into_inner);
        if logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            *logged_at = Some(Instant::now());
            tracing::error!(cause = error.to_string(), "the store is failing");
        }
    }

    fn prepare<T>(
        &self,
        operation: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Operation<T> {
        let offset = self.clock_offset_micros.load(Ordering::Relaxed);
        let events = EventQueue::new(self.subscribers.clone());
        Box::new(move |backend| operation(&mut Tx::new(backend, offset, &events)))
    }
}

type Operation<T> = Box<dyn Fn(&mut dyn Backend) -> Result<T> + Send>;
