//! Saved threads: a file for each, and one index.
//!
//! Other modules use [`Threads`] and [`Conversation`]. Their async methods do the blocking work on
//! another thread, so that a slow disk or a busy index does not hold up a running turn.

mod attempt;
mod catalog;
mod conversation;
mod edit;
mod error;
mod holds;
mod index;
mod indexing;
mod locked;
mod log;
mod run;
mod snapshots;
#[cfg(test)]
mod tests;
mod threads;
mod version_1;
mod words;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jangate_protocol::threads::ThreadSummary;
use rusqlite::ErrorCode;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

pub(crate) use self::attempt::{Attempt, Opening, Saved};
pub(crate) use self::conversation::{Conversation, SavedOptions};
use self::error::FileError;
pub(crate) use self::error::ThreadError;
use self::index::FolderChange;
pub(crate) use self::index::Remembered;
pub(crate) use self::log::EndedRun;
use self::log::{Commit, Contents, Outline};
pub(crate) use self::run::Found;
pub(crate) use self::snapshots::Snapshots;
pub(crate) use self::threads::{Home, Threads};

const EXTENSION: &str = ".jsonl";
/// Follows a file's name while its replacement is written.
const REPLACEMENT: &str = ".new";
const INDEX_FILE: &str = "index.sqlite";

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let joined = tokio::task::spawn_blocking(work).await;
    joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// An id is hashed if it could be a path, or could clash with another on a disk that ignores case.
fn file_name(id: &str) -> String {
    let is_plain =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
    if id.len() <= jangate_protocol::threads::MAX_THREAD_ID_BYTES && id.bytes().all(is_plain) {
        format!("{id}{EXTENSION}")
    } else {
        format!("~{}{EXTENSION}", hex::encode(Sha256::digest(id)))
    }
}

/// The id comes from the file's name where it can, so that a renamed file is the thread of its new name.
fn outline(file: &File, name: &str) -> Result<Option<Outline>, FileError> {
    let mut outline = log::outline(file)?;
    let id = name.strip_suffix(EXTENSION).filter(|id| file_name(id) == name);
    if let Some((outline, id)) = outline.as_mut().zip(id) {
        outline.header.thread_id = id.into();
    }
    Ok(outline)
}

fn now_in_milliseconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// One user's files. All of its methods but [`Self::project_name`] block.
#[derive(Clone)]
struct Store {
    root: PathBuf,
    /// The user's own folder: their home, or under the gateway the one that holds their workspace.
    owner: PathBuf,
    /// Keeps [`Home::wait_until_unused`] waiting while this store, or any work on it, exists.
    _in_use: watch::Receiver<()>,
}

impl Store {
    /// The name that the index gives the project at `path`. It stays the same when the user's folder is moved.
    fn project_name(&self, path: &str) -> String {
        // Version 1 stored `USERS_DIR/v1/DIGEST/workspace/PROJECT`, wherever that then was.
        let in_first_layout = path.match_indices("/v1/").find_map(|(at, found)| {
            let (digest, rest) = path[at + found.len()..].split_once('/')?;
            (digest.len() == 32 && rest.starts_with("workspace/")).then_some(Path::new(rest))
        });
        match Path::new(path).strip_prefix(&self.owner).ok().or(in_first_layout) {
            Some(rest) if path.starts_with('/') => format!("~/{}", rest.display()),
            _ => path.into(),
        }
    }

    fn folder(&self) -> PathBuf {
        self.root.join("threads")
    }

    fn folder_modified(&self) -> io::Result<i64> {
        let folder = self.folder().metadata()?;
        Ok(folder.mtime().wrapping_mul(1_000_000_000).wrapping_add(folder.mtime_nsec()))
    }

    /// Opens a thread for reading, which needs no lock.
    fn open(&self, id: &str) -> Result<Thread, FileError> {
        self.open_file(&file_name(id))
    }

    fn open_file(&self, name: &str) -> Result<Thread, FileError> {
        let file = File::open(self.folder().join(name))?;
        Ok(Thread { outline: outline(&file, name)?.ok_or(FileError::Missing)?, file })
    }

    /// The thread leaves the index first, so that a crash cannot leave its answers in project memory.
    fn delete(&self, id: &str) -> Result<(), FileError> {
        let name = file_name(id);
        let locked = self.lock_file(&name);
        self.check_hold(id, None)?;
        let _lock = locked?;
        match self.with_index(|index| index.remove(&name)) {
            // Deleting is how a user makes room, and the index can be built again.
            Err(error) if index::lacks_room(&error) => {
                drop(fs::remove_file(self.root.join(INDEX_FILE)))
            }
            removed => removed.map_err(|error| index_failure(&error))?,
        }
        let before = self.folder_modified()?;
        let _ = fs::remove_file(self.folder().join(format!("{name}{REPLACEMENT}")));
        fs::remove_file(self.folder().join(name))?;
        let change = FolderChange(before, self.folder_modified()?);
        let _ = self.with_index(|index| index.folder_changed(change));
        Ok(())
    }
}

fn index_failure(error: &rusqlite::Error) -> FileError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy) => FileError::Busy,
        _ => FileError::Io(io::Error::other(format!("{INDEX_FILE}: {error}"))),
    }
}

struct Thread {
    file: File,
    outline: Outline,
}

impl Thread {
    fn contents(&self) -> Result<Contents<'_>, FileError> {
        Contents::scan(&self.file, &self.outline)
    }
}

impl Outline {
    fn summary(&self) -> ThreadSummary {
        let Commit { title, model, updated_at, turns, .. } = self.commit.clone();
        let (thread_id, created_at) = (self.header.thread_id.clone(), self.header.created_at);
        ThreadSummary { thread_id, title, model, created_at, updated_at, turns }
    }
}
