//! SQLite beside the threads: their order, so that a page costs the same however many there are,
//! and project memory. A thread is whole without it.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use rusqlite::ErrorCode::{CannotOpen, DiskFull, SystemIoFailure};
use rusqlite::{Connection, OptionalExtension, Result, Transaction, TransactionBehavior, params};

const VERSION: u32 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_QUERY_WORDS: usize = 32;
/// Words that would match any English text.
const COMMON_WORDS: &str = "the and for are was were you your that this with what which who how why \
    when where can could would should does did have has not but from about please tell";

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS threads (file TEXT PRIMARY KEY, project TEXT NOT NULL, updated_at INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS threads_by_time ON threads (updated_at, file);
    CREATE TABLE IF NOT EXISTS folder (id INTEGER PRIMARY KEY, modified INTEGER NOT NULL);
    CREATE VIRTUAL TABLE IF NOT EXISTS memory USING fts5 (
        question, answer, file UNINDEXED, project UNINDEXED, position UNINDEXED, tokenize = 'porter unicode61');
    INSERT INTO memory (memory, rank) VALUES ('secure-delete', 1);
    PRAGMA user_version = 1;";

/// A thread's place in the order: the time of its last use, and its file.
pub(super) type Place = (i64, String);

/// When the threads' folder was last modified, before and after a change of our own.
#[derive(Clone, Copy)]
pub(super) struct FolderChange(pub(super) i64, pub(super) i64);

pub(crate) struct Exchange {
    pub(crate) question: String,
    pub(crate) answer: String,
}

/// What a save changes in a thread's memory.
#[derive(Default)]
pub(crate) struct MemoryChange {
    /// Forget the answers from this message on.
    pub(crate) forget_from: Option<usize>,
    /// With the position of its answer.
    pub(crate) add: Option<(usize, Exchange)>,
}

/// Opened for each use, and without WAL, so that it works on a shared volume.
pub(super) struct Index(Connection);

impl Index {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let mut index = Self(Connection::open(path)?);
        index.0.busy_timeout(BUSY_TIMEOUT)?;
        index.0.pragma_update(None, "secure_delete", true)?;
        match index.0.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => index.write(|change| change.execute_batch(SCHEMA))?,
            VERSION => {}
            other => {
                let why = format!("its format is version {other}, and this build reads {VERSION}");
                let code = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_FORMAT);
                return Err(rusqlite::Error::SqliteFailure(code, Some(why)));
            }
        }
        Ok(index)
    }

    fn write(&mut self, write: impl FnOnce(&Transaction) -> Result<()>) -> Result<()> {
        let change = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        write(&change)?;
        change.commit()
    }

    pub(super) fn saved(
        &mut self,
        (updated_at, file): &Place,
        project: &str,
        memory: &MemoryChange,
        folder: Option<FolderChange>,
    ) -> Result<()> {
        self.write(|change| {
            change.execute(
                "REPLACE INTO threads VALUES (?, ?, ?)",
                params![file, project, updated_at],
            )?;
            if let Some(position) = memory.forget_from {
                change.execute(
                    "DELETE FROM memory WHERE file = ? AND position >= ?",
                    params![file, position as i64],
                )?;
            }
            if let Some((position, Exchange { question, answer })) = &memory.add {
                let row = params![question, answer, file, project, *position as i64];
                change.execute("INSERT INTO memory VALUES (?, ?, ?, ?, ?)", row)?;
            }
            folder.map_or(Ok(()), |folder| account_for(change, folder))
        })
    }

    pub(super) fn remove(&mut self, file: &str) -> Result<()> {
        match self.write(|change| remove(change, file)) {
            // Deleting is how a user makes room, so it does without a journal on disk.
            Err(error) if lacks_room(&error) => {
                self.0.pragma_update(None, "journal_mode", "MEMORY")?;
                self.write(|change| remove(change, file))
            }
            outcome => outcome,
        }
    }

    pub(super) fn folder_changed(&mut self, folder: FolderChange) -> Result<()> {
        account_for(&self.0, folder)
    }

    /// False if files have come or gone behind the index's back.
    pub(super) fn is_current(&self, modified: i64) -> Result<bool> {
        let known =
            self.0.query_row("SELECT modified FROM folder", [], |row| row.get(0)).optional()?;
        Ok(known == Some(modified))
    }

    /// Makes the index hold just the files that `list` gives. `describe` gives a new one's time and project.
    pub(super) fn catch_up(
        &mut self,
        modified: i64,
        list: impl FnOnce() -> Option<HashSet<String>>,
        describe: impl Fn(&str) -> (i64, String),
    ) -> Result<()> {
        self.write(|change| {
            // Listed under the lock, or a thread saved meanwhile would look deleted.
            let Some(files) = list() else { return Ok(()) };
            let mut known = change.prepare("SELECT file FROM threads")?;
            let known: HashSet<String> =
                known.query_map([], |row| row.get(0))?.collect::<Result<_>>()?;
            known.difference(&files).try_for_each(|gone| remove(change, gone))?;
            for file in files.difference(&known) {
                let (updated_at, project) = describe(file);
                change.execute(
                    "INSERT INTO threads VALUES (?, ?, ?)",
                    params![file, project, updated_at],
                )?;
            }
            change.execute("REPLACE INTO folder VALUES (1, ?)", [modified]).map(drop)
        })
    }

    /// Newest first, from just after `cursor`.
    pub(super) fn page(&self, cursor: &Place, limit: usize) -> Result<Vec<Place>> {
        let mut page = self.0.prepare(
            "SELECT updated_at, file FROM threads WHERE (updated_at, file) < (?, ?)
             ORDER BY updated_at DESC, file DESC LIMIT ?",
        )?;
        page.query_map(params![cursor.0, cursor.1, limit as i64], |row| row.try_into())?.collect()
    }

    /// The newest file whose name starts with `prefix`, in any project unless one is given.
    pub(super) fn latest(&self, prefix: &str, project: Option<&str>) -> Result<Option<String>> {
        let query =
            "SELECT file FROM threads WHERE instr(file, ?1) = 1 AND (?2 IS NULL OR project = ?2)
                     ORDER BY updated_at DESC LIMIT 1";
        self.0.query_row(query, params![prefix, project], |row| row.get(0)).optional()
    }

    /// The project's exchanges that best match `text`, from any file but `except`.
    pub(super) fn recall(
        &self,
        project: &str,
        except: &str,
        text: &str,
        limit: u32,
    ) -> Result<Vec<Exchange>> {
        let is_telling = |word: &&str| {
            (3..=64).contains(&word.len())
                && !COMMON_WORDS.split(' ').any(|it| it.eq_ignore_ascii_case(word))
        };
        // Quoted, so that nothing in a user's text is query syntax.
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(is_telling);
        let words: Vec<_> = words.take(MAX_QUERY_WORDS).map(|word| format!("\"{word}\"")).collect();
        if words.is_empty() {
            return Ok(Vec::new());
        }
        let mut best = self.0.prepare(
            "SELECT question, answer FROM memory WHERE memory MATCH ? AND project = ? AND file != ?
             ORDER BY rank LIMIT ?",
        )?;
        let exchange =
            |row: &rusqlite::Row| Ok(Exchange { question: row.get(0)?, answer: row.get(1)? });
        best.query_map(params![words.join(" OR "), project, except, limit], exchange)?.collect()
    }
}

/// A full disk or quota has each of these codes, by what it is that cannot be made.
fn lacks_room(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(DiskFull | CannotOpen | SystemIoFailure))
}

fn remove(change: &Connection, file: &str) -> Result<()> {
    change.execute("DELETE FROM threads WHERE file = ?", [file])?;
    change.execute("DELETE FROM memory WHERE file = ?", [file]).map(drop)
}

/// An index that was current before our own change is current after it.
fn account_for(change: &Connection, FolderChange(before, after): FolderChange) -> Result<()> {
    change.execute("UPDATE folder SET modified = ? WHERE modified = ?", [after, before]).map(drop)
}
