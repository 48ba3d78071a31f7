//! This node's SQLite file. `access` and `quota` each have the queries for their own tables.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::Connection;

pub(crate) const FILE_NAME: &str = "records.sqlite";
const VERSION: u32 = 1;
const SCHEMA: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS usage (
        day INTEGER, issuer TEXT, tenant TEXT, subject TEXT, tokens INTEGER NOT NULL, turns INTEGER NOT NULL,
        PRIMARY KEY (day, issuer, tenant, subject)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS revocations (target TEXT PRIMARY KEY, in_force INTEGER NOT NULL, changed_at INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS store AS SELECT lower(hex(randomblob(8))) AS id, 0 AS has_joined;
    PRAGMA user_version = 1;
    COMMIT;";

#[derive(Debug, thiserror::Error)]
pub(crate) enum RecordsError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("format version {0} needs a newer jangate")]
    TooNew(u32),
    #[error(transparent)]
    Interrupted(#[from] tokio::task::JoinError),
}

#[derive(Clone)]
pub(crate) struct Records {
    connection: Arc<Mutex<Connection>>,
    /// A random name that is made with the file. A cluster adds up nodes' usage by it, because it
    /// survives a restart and a node's id does not.
    pub(crate) id: Arc<str>,
}

impl Records {
    /// Blocks.
    pub(crate) fn open(data_dir: &Path) -> Result<Self, RecordsError> {
        let path = data_dir.join(FILE_NAME);
        // SQLite would make it readable by everyone.
        let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let connection = Connection::open(&path)?;
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => connection.execute_batch(SCHEMA)?,
            VERSION => {}
            newer => return Err(RecordsError::TooNew(newer)),
        }
        let id: String = connection.query_row("SELECT id FROM store", [], |row| row.get(0))?;
        Ok(Self { id: id.into(), connection: Arc::new(Mutex::new(connection)) })
    }

    /// Blocks, so it is for start-up and for threads that may block.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `queries` on a thread that may block. No other queries run meanwhile.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        queries: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, RecordsError> {
        let records = self.clone();
        Ok(tokio::task::spawn_blocking(move || queries(&mut records.lock())).await??)
    }
}

/// SQLite's integers are signed.
pub(crate) fn to_sql_integer(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
