//! Opening the database, migrating it, and keeping its write-ahead log short.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::failed;
use super::transaction::explain;
use crate::schema::{VERSION, added_since};
use crate::{Error, Result};

/// Only another process, such as a backup, can hold a lock for long.
const LOCK_WAIT: Duration = Duration::from_secs(5);
/// How long emptying the log waits for readers, while every write waits too.
const READER_WAIT: Duration = Duration::from_millis(250);
/// SQLite starts the log again at 4 MiB, unless there is always a reader in it.
const MAX_LOG_BYTES: u64 = 16 << 20;

/// Version 1 made `users` at its first use, so a file of that version may lack it.
const VERSION_1: &str = "
    CREATE TABLE IF NOT EXISTS usage (
        day INTEGER, issuer TEXT, tenant TEXT, subject TEXT, tokens INTEGER NOT NULL, turns INTEGER NOT NULL,
        PRIMARY KEY (day, issuer, tenant, subject)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS revocations (target TEXT PRIMARY KEY, in_force INTEGER NOT NULL, changed_at INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS store AS SELECT lower(hex(randomblob(8))) AS id, 0 AS has_joined;
    CREATE TABLE IF NOT EXISTS users (
        subject TEXT, issuer TEXT, tenant TEXT, PRIMARY KEY (subject, issuer, tenant)) WITHOUT ROWID;";
/// The oldest files know their users only by their usage.
const USERS_FROM_USAGE: &str =
    "INSERT OR IGNORE INTO users SELECT DISTINCT subject, issuer, tenant FROM usage";

#[derive(Clone)]
pub(super) struct Location {
    path: PathBuf,
    /// The name of one of SQLite's layers over the file system.
    vfs: &'static str,
}

impl Location {
    fn connect(&self) -> Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
            | OpenFlags::SQLITE_OPEN_CREATE
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        configure(Connection::open_with_flags_and_vfs(&self.path, flags, self.vfs))
    }

    pub(super) fn connect_reader(&self) -> Result<Connection> {
        let connection = self.connect()?;
        let settings = "PRAGMA query_only = ON; PRAGMA cache_size = -256";
        connection.execute_batch(settings).map_err(explain)?;
        Ok(connection)
    }

    fn connect_writer(&self) -> Result<Connection> {
        let connection = self.connect()?;
        let settings = format!(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA cache_size = -1024;
             PRAGMA journal_size_limit = {}",
            MAX_LOG_BYTES / 2
        );
        connection.execute_batch(&settings).map_err(explain)?;
        Ok(connection)
    }

    fn with_suffix(&self, suffix: &str) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(suffix);
        path.into()
    }

    pub(super) fn has_long_log(&self) -> bool {
        fs::metadata(self.with_suffix("-wal")).is_ok_and(|log| log.len() > MAX_LOG_BYTES)
    }

    /// SQLite would make the file readable by everyone. It gives the other two the file's mode.
    fn make_private(&self) {
        let _ = File::options().write(true).create_new(true).mode(0o600).open(&self.path);
        for path in ["", "-wal", "-shm"].map(|suffix| self.with_suffix(suffix)) {
            if fs::metadata(&path)
                .is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o77 != 0)
                && let Err(error) = fs::set_permissions(&path, Permissions::from_mode(0o600))
            {
                tracing::warn!(%error, ?path, "cannot make the file private");
            }
        }
    }
}

fn configure(opened: rusqlite::Result<Connection>) -> Result<Connection> {
    let configured = opened.and_then(|connection| {
        connection.busy_timeout(LOCK_WAIT)?;
        connection.set_prepared_statement_cache_capacity(128);
        // Without this, a statement is planned again whenever its `LIMIT` is bound.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        // Users' text must not reach a temporary folder, and there may be none.
        connection.execute_batch("PRAGMA temp_store = MEMORY")?;
        Ok(connection)
    });
    configured.map_err(explain)
}

/// The connection that writes.
pub(super) struct Opened {
    pub(super) connection: Connection,
    /// `None` in memory.
    pub(super) location: Option<Location>,
    /// There was no room for [`bring_up_to_date`].
    pub(super) is_outdated: bool,
}

pub(super) fn open(path: PathBuf) -> Result<Opened> {
    let mut location = Location { path, vfs: "unix" };
    location.make_private();
    let usual = location.connect_writer().and_then(|mut connection| {
        bring_up_to_date(&mut connection)?;
        Ok(connection)
    });
    let (connection, is_outdated) = match usual {
        Err(Error::Full) => {
            // This keeps the log's index in memory and not in a file, and locks other processes out.
            location.vfs = "unix-excl";
            let mut connection = location.connect_writer()?;
            match bring_up_to_date(&mut connection) {
                Err(Error::Full) if version(&connection)? > 0 => (connection, true),
                outcome => (outcome.map(|()| connection)?, false),
            }
        }
        usual => (usual?, false),
    };
    Ok(Opened { connection, location: Some(location), is_outdated })
}

pub(super) fn open_in_memory() -> Result<Opened> {
    let mut connection = configure(Connection::open_in_memory())?;
    // Deleting then gives memory back.
    connection.execute_batch("PRAGMA auto_vacuum = FULL").map_err(explain)?;
    migrate(&mut connection)?;
    Ok(Opened { connection, location: None, is_outdated: false })
}

/// Each step is atomic, and does nothing if it has been done.
pub(super) fn bring_up_to_date(connection: &mut Connection) -> Result<()> {
    migrate(connection)?;
    let mode: String =
        connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)).map_err(explain)?;
    if mode != "wal" {
        return Err(failed("this file system cannot hold SQLite's write-ahead log"));
    }
    // The first read makes the log's files, which may find no room.
    version(connection).map(drop)
}

fn version(connection: &Connection) -> Result<u32> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(explain)? {
        newer if newer > VERSION => Err(Error::TooNew(newer)),
        known => Ok(known),
    }
}

fn migrate(connection: &mut Connection) -> Result<()> {
    if version(connection)? == VERSION {
        return Ok(());
    }
    let change =
        connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(explain)?;
    // Another process may have got the lock first.
    if let found @ ..VERSION = version(&change)? {
        let first = [VERSION_1, USERS_FROM_USAGE].into_iter().filter(|_| found < 2);
        for statements in first.chain(added_since(found)) {
            change.execute_batch(statements).map_err(explain)?;
        }
        change.pragma_update(None, "user_version", VERSION).map_err(explain)?;
    }
    change.execute_batch("COMMIT").map_err(explain)
}

pub(super) enum LogSpace {
    /// The next write starts at the log's beginning, so it needs no more of the disk.
    Reuse,
    Free,
}

/// Copies the log into the file. False if a reader or a full disk is in the way.
pub(super) fn empty_log(connection: &Connection, space: LogSpace) -> bool {
    let checkpoint = match space {
        LogSpace::Reuse => "PRAGMA wal_checkpoint(RESTART)",
        LogSpace::Free => "PRAGMA wal_checkpoint(TRUNCATE)",
    };
    let _ = connection.busy_timeout(READER_WAIT);
    let is_blocked = connection.query_row(checkpoint, [], |row| row.get::<_, bool>(0));
    let _ = connection.busy_timeout(LOCK_WAIT);
    matches!(is_blocked, Ok(false))
}
