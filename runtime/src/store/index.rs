//! SQLite beside the threads: their order, so that a page costs the same however many there are,
//! and project memory. All of it can be built again from the threads' files.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use rusqlite::ErrorCode::{CannotOpen, DiskFull, SystemIoFailure};
use rusqlite::{Connection, OptionalExtension, Result, Transaction, TransactionBehavior, params};

use super::words;

const VERSION: u32 = 2;
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);

/// `doubted` lists the stale files: those that may differ from what is indexed of them.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS threads (file TEXT PRIMARY KEY, project TEXT NOT NULL, updated_at INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS threads_by_time ON threads (updated_at, file);
    CREATE TABLE IF NOT EXISTS folder (id INTEGER PRIMARY KEY, modified INTEGER NOT NULL);
    ALTER TABLE threads ADD COLUMN revision TEXT;
    CREATE TABLE doubted (file TEXT PRIMARY KEY);
    CREATE VIRTUAL TABLE exchanges USING fts5 (
        words, question UNINDEXED, answer UNINDEXED, file UNINDEXED, project UNINDEXED, position UNINDEXED,
        tokenize = 'porter unicode61');
    INSERT INTO exchanges (exchanges, rank) VALUES ('secure-delete', 1);
    PRAGMA user_version = 2;";

/// A thread's place in the order: the time of its last use, and its file.
pub(super) type Place = (i64, String);

/// When the threads' folder was last modified, before and after a change of our own.
#[derive(Clone, Copy)]
pub(super) struct FolderChange(pub(super) i64, pub(super) i64);

pub(super) struct Exchange {
    pub(super) project: String,
    /// The position of the answer in its thread.
    pub(super) position: usize,
    pub(super) question: String,
    pub(super) answer: String,
}

/// An exchange as memory gives it back.
pub(crate) struct Remembered {
    pub(crate) row: i64,
    pub(crate) question: String,
    pub(crate) answer: String,
}

impl Remembered {
    fn read(found: &rusqlite::Row) -> Result<Self> {
        Ok(Self { row: found.get(0)?, question: found.get(1)?, answer: found.get(2)? })
    }
}

/// What a save changes in a thread's memory.
pub(super) struct MemoryChange {
    /// The thread's revision before the save, and after it.
    pub(super) revisions: (String, String),
    /// How many entries stay, if some were dropped.
    pub(super) keep: Option<usize>,
    pub(super) added: Vec<Exchange>,
}

/// All that is indexed of one file.
pub(super) struct Description {
    pub(super) updated_at: i64,
    pub(super) project: String,
    pub(super) revision: String,
    pub(super) exchanges: Vec<Exchange>,
}

/// It is opened for each use, and has no WAL, so that it works on a shared volume.
pub(super) struct Index(Connection);

impl Index {
    /// `project_name` gives today's name for one that version 1 stored.
    pub(super) fn open(path: &Path, project_name: impl Fn(&str) -> String) -> Result<Self> {
        let mut index = Self(Connection::open(path)?);
        index.0.busy_timeout(BUSY_TIMEOUT)?;
        index.0.pragma_update(None, "secure_delete", true)?;
        if version(&index.0)? != VERSION {
            // Read again under the lock, since another process may have migrated it meanwhile.
            index.write(|change| match version(change)? {
                0 => change.execute_batch(SCHEMA),
                1 => migrate_version_1(change, &project_name),
                VERSION => Ok(()),
                other => {
                    let why =
                        format!("its format is version {other}, and this build reads {VERSION}");
                    let code = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_FORMAT);
                    Err(rusqlite::Error::SqliteFailure(code, Some(why)))
                }
            })?;
        }
        Ok(index)
    }

    fn write(&mut self, write: impl FnOnce(&Transaction) -> Result<()>) -> Result<()> {
        let change = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        write(&change)?;
        change.commit()
    }

    /// Records a save. A file that is new, or whose last save was missed, is marked stale instead.
    pub(super) fn saved(
        &mut self,
        (updated_at, file): &Place,
        project: &str,
        memory: &MemoryChange,
        folder: Option<FolderChange>,
    ) -> Result<()> {
        self.write(|change| {
            let (before, after) = &memory.revisions;
            let update = "UPDATE threads SET project = ?, updated_at = ?, revision = ?
                          WHERE file = ? AND (revision = ? OR revision IS NULL)";
            if change.execute(update, params![project, updated_at, after, file, before])? == 0 {
                mark_stale(change, file)?;
            } else {
                if let Some(count) = memory.keep {
                    let dropped = "DELETE FROM exchanges WHERE file = ? AND position >= ?";
                    change.execute(dropped, params![file, count as i64])?;
                    change.execute("DELETE FROM doubted WHERE file = ?", [file])?;
                }
                remember(change, file, &memory.added)?;
            }
            folder.map_or(Ok(()), |folder| note_folder_change(change, folder))
        })
    }

    pub(super) fn mark_stale(&mut self, file: &str) -> Result<()> {
        mark_stale(&self.0, file)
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
        note_folder_change(&self.0, folder)
    }

    /// False if something else has added or removed a file.
    pub(super) fn knows_folder(&self, modified: i64) -> Result<bool> {
        let known =
            self.0.query_row("SELECT modified FROM folder", [], |row| row.get(0)).optional()?;
        Ok(known == Some(modified))
    }

    /// Forgets the files that `list` does not give, and marks new ones as stale.
    pub(super) fn compare_folder(
        &mut self,
        modified: i64,
        list: impl FnOnce() -> Option<HashSet<String>>,
    ) -> Result<()> {
        self.write(|change| {
            // Listed under the lock, or a thread saved meanwhile would look deleted.
            let Some(files) = list() else { return Ok(()) };
            let known = column(change, "SELECT file FROM threads UNION SELECT file FROM doubted")?;
            known.difference(&files).try_for_each(|gone| remove(change, gone))?;
            files.difference(&known).try_for_each(|new| mark_stale(change, new))?;
            change.execute("REPLACE INTO folder VALUES (1, ?)", [modified]).map(drop)
        })
    }

    pub(super) fn stale_files(&self) -> Result<HashSet<String>> {
        column(&self.0, "SELECT file FROM doubted")
    }

    /// Indexes `files` anew. One for which `describe` has nothing yet stays stale.
    pub(super) fn reindex(
        &mut self,
        files: &HashSet<String>,
        describe: impl Fn(&str) -> Option<Description>,
    ) -> Result<()> {
        self.write(|change| {
            for file in files {
                let Some(Description { updated_at, project, revision, exchanges }) = describe(file)
                else {
                    continue;
                };
                remove(change, file)?;
                change.execute(
                    "INSERT INTO threads VALUES (?, ?, ?, ?)",
                    params![file, project, updated_at, revision],
                )?;
                remember(change, file, &exchanges)?;
            }
            Ok(())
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

    /// The project's questions and answers that best match `text`, from any file but `except`.
    pub(super) fn recall(
        &self,
        project: &str,
        except: &str,
        text: &str,
        limit: u32,
    ) -> Result<Vec<Remembered>> {
        let Some(query) = words::query(text) else { return Ok(Vec::new()) };
        let mut best = self.0.prepare(
            "SELECT rowid, question, answer FROM exchanges WHERE exchanges MATCH ? AND project = ? AND file != ?
             ORDER BY rank",
        )?;
        let mut seen = HashSet::new();
        let mut is_new = |it: &Remembered| seen.insert((it.question.clone(), it.answer.clone()));
        best.query_map(params![query, project, except], Remembered::read)?
            .filter(|it| it.as_ref().map_or(true, &mut is_new))
            .take(limit as usize)
            .collect()
    }

    /// Those of `rows` that hold an exchange of the project.
    pub(super) fn remembered(&self, project: &str, rows: &[i64]) -> Result<Vec<Remembered>> {
        let mut one = self.0.prepare(
            "SELECT rowid, question, answer FROM exchanges WHERE rowid = ? AND project = ?",
        )?;
        let find = |row: &i64| one.query_row(params![row, project], Remembered::read).optional();
        rows.iter().map(find).filter_map(Result::transpose).collect()
    }
}

fn version(index: &Connection) -> Result<u32> {
    index.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Version 1's rows are kept and not rebuilt, because only they record which turns ran with memory on.
fn migrate_version_1(change: &Connection, project_name: impl Fn(&str) -> String) -> Result<()> {
    change.execute_batch(SCHEMA)?;
    for project in column(change, "SELECT DISTINCT project FROM threads")? {
        change.execute(
            "UPDATE threads SET project = ? WHERE project = ?",
            [&project_name(&project), &project],
        )?;
    }
    change
        .prepare("SELECT file, project, position, question, answer FROM memory")?
        .query_map([], |row| row.try_into())?
        .try_for_each(|row| {
            let (file, project, position, question, answer): (String, String, u32, _, _) = row?;
            let (project, position) = (project_name(&project), position as usize);
            remember(change, &file, &[Exchange { project, position, question, answer }])
        })?;
    // A file that could not be read has no project. It may be empty, and is then cleared away.
    change.execute_batch(
        "DROP TABLE memory; INSERT INTO doubted SELECT file FROM threads WHERE project = ''",
    )
}

fn column(index: &Connection, query: &str) -> Result<HashSet<String>> {
    index.prepare(query)?.query_map([], |row| row.get(0))?.collect()
}

/// A full disk or quota gives any of these codes, depending on which file cannot be written.
pub(super) fn lacks_room(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(DiskFull | CannotOpen | SystemIoFailure))
}

fn mark_stale(change: &Connection, file: &str) -> Result<()> {
    change.execute("INSERT OR IGNORE INTO doubted VALUES (?)", [file]).map(drop)
}

fn remember(change: &Connection, file: &str, exchanges: &[Exchange]) -> Result<()> {
    exchanges.iter().try_for_each(|Exchange { project, position, question, answer }| {
        let words = format!("{}\n{}", words::searchable(question), words::searchable(answer));
        let row = params![words, question, answer, file, project, *position as i64];
        change.execute("INSERT INTO exchanges VALUES (?, ?, ?, ?, ?, ?)", row).map(drop)
    })
}

fn remove(change: &Connection, file: &str) -> Result<()> {
    change.execute("DELETE FROM doubted WHERE file = ?", [file])?;
    // This deletion scans the whole table, so it is skipped for a file that was never indexed.
    if change.execute("DELETE FROM threads WHERE file = ?", [file])? > 0 {
        change.execute("DELETE FROM exchanges WHERE file = ?", [file])?;
    }
    Ok(())
}

/// An index that was current before our own change is current after it.
fn note_folder_change(
    change: &Connection,
    FolderChange(before, after): FolderChange,
) -> Result<()> {
    change.execute("UPDATE folder SET modified = ? WHERE modified = ?", [after, before]).map(drop)
}
