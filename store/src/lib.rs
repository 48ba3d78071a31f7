//! What the gateway keeps: usage, revocations, API keys, runs, schedules, webhooks and a cluster's nodes.
//!
//! A write is durable when it returns, and goes ahead even if its caller stops waiting. Time is the
//! database's, so callers give and get durations. `sql.rs` says how to write an operation.

pub mod api_keys;
mod job;
mod names;
pub mod nodes;
mod postgres;
mod revocations;
pub mod runs;
pub mod schedules;
mod schema;
pub mod shares;
mod sql;
mod sqlite;
#[cfg(test)]
mod tests;
pub mod usage;
mod users;
pub mod webhooks;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use self::postgres::Postgres;
pub use self::postgres::PostgresSettings;
pub use self::revocations::StoredRevocation;
use self::sql::{Backend, Tx};
use self::sqlite::Sqlite;
use self::webhooks::{EventQueue, Subscribers};

pub const FILE_NAME: &str = "records.sqlite";
/// On Postgres, the most that a token's issuer, tenant, subject and id can take together, since its indexes hold no more.
pub const MAX_NAME_BYTES: usize = 2048;
/// Callers try again and again, so failures are logged no more often than this.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the disk is full")]
    Full,
    #[error("format version {0} needs a newer jangate")]
    TooNew(u32),
    /// Postgres does not answer. That may pass.
    #[error("{0}")]
    Unreachable(String),
    /// Postgres went away during the commit, and has not said since whether it took effect.
    #[error("the connection to Postgres was lost during a commit")]
    Unsure,
    #[error("{0}")]
    Failed(String),
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Failed(cause.to_string())
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// Totals since the store was opened. Writes that change nothing are not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct WriteCounts {
    /// Synced transactions. One holds all the writes that were waiting.
    pub commits: u64,
    pub writes: u64,
}

/// What an operation needs of its transaction. SQLite treats all writes alike.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Need {
    Snapshot,
    /// It takes effect once, and is synced.
    DurableWrite,
    /// It does no harm twice, and its node makes it again soon. So it waits for no disk.
    RepeatableWrite,
    /// The same, but it waits for no other operation, and if it is slow the database counts as down.
    Heartbeat,
}

#[derive(Clone)]
enum Database {
    Sqlite(Arc<Sqlite>),
    Postgres(Arc<Postgres>),
}

#[derive(Clone)]
pub struct Store {
    database: Database,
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
        let sqlite = Sqlite::open(data_dir.join(FILE_NAME)).await?;
        Ok(Self::on(Database::Sqlite(sqlite.into())))
    }

    /// A store that never touches a disk. It costs nothing until it is first written to.
    pub fn in_memory() -> Self {
        Self::on(Database::Sqlite(Sqlite::in_memory().into()))
    }

    /// Only checks the settings. The first operation that reaches Postgres migrates it, and imports
    /// the file in `data_dir` if there is one that it has not had.
    pub fn on_postgres(settings: PostgresSettings, data_dir: &Path) -> Result<Self> {
        let postgres = Postgres::new(settings, data_dir.join(FILE_NAME))?;
        Ok(Self::on(Database::Postgres(postgres.into())))
    }

    fn on(database: Database) -> Self {
        Self {
            database,
            clock_offset_micros: Arc::default(),
            errors: Arc::default(),
            failure_logged_at: Arc::default(),
            subscribers: Arc::default(),
        }
    }

    /// Reaches the database now. Only [`Error::Unreachable`] is worth another try.
    pub async fn connect(&self) -> Result<()> {
        match &self.database {
            Database::Sqlite(_) => Ok(()),
            Database::Postgres(postgres) => postgres.reach().await,
        }
    }

    pub fn write_counts(&self) -> WriteCounts {
        match &self.database {
            Database::Sqlite(sqlite) => sqlite.write_counts(),
            Database::Postgres(postgres) => postgres.write_counts(),
        }
    }

    /// How many statements have been sent to Postgres. `None` on SQLite.
    pub fn statement_count(&self) -> Option<u64> {
        match &self.database {
            Database::Sqlite(_) => None,
            Database::Postgres(postgres) => Some(postgres.statement_count()),
        }
    }

    /// How many reads and writes have failed since the store was opened.
    pub fn error_count(&self) -> u64 {
        self.errors.load(Ordering::Relaxed)
    }

    /// Moves all that is in SQLite's log into its file, so that a copy of the file alone is whole.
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
        let outcome = match &self.database {
            Database::Sqlite(sqlite) => sqlite.read(self.prepare(operation)).await,
            Database::Postgres(it) => it.run(Need::Snapshot, self.prepare(operation)).await,
        };
        outcome.inspect_err(|it| self.note_failure(it))
    }

    /// Runs `operation` as one transaction, which an error undoes.
    async fn write<T: Send + 'static>(
        &self,
        operation: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_as(Need::DurableWrite, self.prepare(operation)).await
    }

    async fn write_as<T: Send + 'static>(&self, need: Need, operation: Operation<T>) -> Result<T> {
        let outcome = match &self.database {
            Database::Sqlite(sqlite) => sqlite.write(operation).await,
            Database::Postgres(postgres) => postgres.run(need, operation).await,
        };
        outcome.inspect_err(|it| self.note_failure(it))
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
