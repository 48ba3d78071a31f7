//! Saved threads: a file for each, and one index. Everything here blocks, briefly.

mod catalog;
mod index;
mod log;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use jangate_protocol::jsonrpc::{INTERNAL_ERROR, RpcError};
use jangate_protocol::threads::ThreadSummary;
use rusqlite::ErrorCode;
use serde_json::json;
use sha2::{Digest, Sha256};

pub(crate) use self::index::{Exchange, MemoryChange};
use self::index::{FolderChange, Index};
pub(crate) use self::log::{Commit, Contents, Outline, Record};

const EXTENSION: &str = ".jsonl";
const INDEX_FILE: &str = "index.sqlite";
const MAX_ID_BYTES: usize = 128;

#[derive(Debug)]
pub(crate) enum StoreError {
    Unknown,
    /// Another process holds it for a turn.
    Busy,
    Damaged(String),
    Io(io::Error),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Self::Unknown } else { Self::Io(error) }
    }
}

impl StoreError {
    /// As a client is told of it, for the thread `id`.
    pub(crate) fn about(self, id: &str) -> RpcError {
        let file = file_name(id);
        match self {
            Self::Unknown => RpcError::invalid_params(format!("unknown threadId `{id}`"))
                .with_data(json!({"kind": "unknown_thread"})),
            Self::Busy => {
                RpcError::busy("this thread has a turn running; retry when that has ended")
            }
            Self::Damaged(why) => {
                RpcError::new(INTERNAL_ERROR, format!("the file {file} is damaged: {why}"))
                    .with_data(json!({"kind": "damaged_thread", "file": file}))
            }
            Self::Io(error) => {
                RpcError::new(INTERNAL_ERROR, format!("the file {file} cannot be used: {error}"))
            }
        }
    }
}

pub(crate) fn check_id(id: &str) -> Result<(), RpcError> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains(char::is_control) {
        return Ok(());
    }
    Err(RpcError::invalid_params(format!(
        "a threadId is 1 to {MAX_ID_BYTES} bytes, with no control characters"
    )))
}

/// Any id that could be a path, or clash on a disk that ignores case, is hashed.
fn file_name(id: &str) -> String {
    let is_plain =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
    if id.len() <= MAX_ID_BYTES && id.bytes().all(is_plain) {
        format!("{id}{EXTENSION}")
    } else {
        format!("~{}{EXTENSION}", hex::encode(Sha256::digest(id)))
    }
}

pub(crate) fn now_in_milliseconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

#[derive(Clone)]
pub(crate) struct Store {
    root: PathBuf,
}

impl Store {
    /// Under the gateway, `.local/share` is a link to the user's own state.
    pub(crate) fn of_this_user() -> Result<Self, RpcError> {
        let why =
            "HOME is not set, so threads cannot be saved; set it, or start an ephemeral session";
        let home = crate::home().ok_or_else(|| RpcError::invalid_params(why))?;
        Ok(Self { root: home.join(".local/share/jangate") })
    }

    fn folder(&self) -> PathBuf {
        self.root.join("threads")
    }

    fn folder_modified(&self) -> io::Result<i64> {
        let folder = self.folder().metadata()?;
        Ok(folder.mtime().wrapping_mul(1_000_000_000).wrapping_add(folder.mtime_nsec()))
    }

    fn index(&self) -> rusqlite::Result<Index> {
        let path = self.root.join(INDEX_FILE);
        // SQLite would make it readable by everyone.
        if !path.exists() {
            let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
        }
        Index::open(&path)
    }

    /// For reading, which takes no lock.
    pub(crate) fn open(&self, id: &str) -> Result<Thread, StoreError> {
        self.open_file(&file_name(id))
    }

    fn open_file(&self, name: &str) -> Result<Thread, StoreError> {
        let file = File::open(self.folder().join(name))?;
        Ok(Thread { outline: log::outline(&file)?.ok_or(StoreError::Unknown)?, file })
    }

    /// Takes the thread's lock, without waiting.
    pub(crate) fn lock(&self, id: &str, may_create: bool) -> Result<Locked, StoreError> {
        let (file, creation) = self.lock_file(id, may_create)?;
        let outline = log::outline(&file)?;
        if outline.is_none() && !may_create {
            return Err(StoreError::Unknown);
        }
        Ok(Locked { store: self.clone(), id: id.into(), file, outline, creation })
    }

    fn lock_file(
        &self,
        id: &str,
        may_create: bool,
    ) -> Result<(File, Option<FolderChange>), StoreError> {
        let path = self.folder().join(file_name(id));
        let mut options = File::options();
        let (file, creation) = match options.read(true).write(true).open(&path) {
            Err(error) if may_create && error.kind() == io::ErrorKind::NotFound => {
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(self.folder())
                    .map_err(StoreError::Io)?;
                let before = self.folder_modified()?;
                let file = options.create(true).mode(0o600).open(&path)?;
                (file, Some(FolderChange(before, self.folder_modified()?)))
            }
            opened => (opened?, None),
        };
        match file.try_lock() {
            Err(TryLockError::Error(error)) => Err(error.into()),
            // It may have been deleted between the opening and the locking.
            Ok(()) if path.metadata().ok().map(|it| it.ino()) == Some(file.metadata()?.ino()) => {
                Ok((file, creation))
            }
            _ => Err(StoreError::Busy),
        }
    }

    /// Removes it from memory first, so that a crash cannot leave its answers to be recalled.
    pub(crate) fn delete(&self, id: &str) -> Result<(), StoreError> {
        let _lock = self.lock_file(id, false)?;
        let name = file_name(id);
        let index = match self.index().and_then(|mut index| index.remove(&name).map(|()| index)) {
            Ok(index) => Some(index),
            // Its copy of the thread's answers cannot be removed alone.
            Err(error)
                if matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)
                ) =>
            {
                fs::remove_file(self.root.join(INDEX_FILE)).map(|()| None)?
            }
            Err(error) => return Err(index_failure(&error)),
        };
        let before = self.folder_modified()?;
        fs::remove_file(self.folder().join(name))?;
        if let Some(mut index) = index {
            let _ = index.folder_changed(FolderChange(before, self.folder_modified()?));
        }
        Ok(())
    }

    /// Earlier exchanges of the project, from other threads than `id`.
    pub(crate) fn recall(
        &self,
        project: &str,
        id: &str,
        text: &str,
        limit: u32,
    ) -> Result<Vec<Exchange>, String> {
        let recalled =
            self.index().and_then(|index| index.recall(project, &file_name(id), text, limit));
        recalled.map_err(|error| format!("{INDEX_FILE}: {error}"))
    }
}

fn index_failure(error: &rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy) => StoreError::Busy,
        _ => StoreError::Io(io::Error::other(format!("{INDEX_FILE}: {error}"))),
    }
}

pub(crate) struct Thread {
    file: File,
    pub(crate) outline: Outline,
}

impl Thread {
    pub(crate) fn contents(&self) -> Result<Contents<'_>, StoreError> {
        Contents::scan(&self.file, &self.outline)
    }
}

impl Outline {
    pub(crate) fn summary(&self) -> ThreadSummary {
        let Commit { title, model, updated_at, turns, .. } = self.commit.clone();
        let (thread_id, created_at) = (self.header.thread_id.clone(), self.header.created_at);
        ThreadSummary { thread_id, title, model, created_at, updated_at, turns }
    }
}

/// A thread that no other process can change until this is dropped, or its process dies.
pub(crate) struct Locked {
    store: Store,
    id: String,
    file: File,
    /// `None` until its first commit.
    pub(crate) outline: Option<Outline>,
    creation: Option<FolderChange>,
}

impl Drop for Locked {
    fn drop(&mut self) {
        if self.outline.is_none() {
            let _ = fs::remove_file(self.store.folder().join(file_name(&self.id)));
        }
    }
}

impl Locked {
    pub(crate) fn contents(&self) -> Result<Contents<'_>, StoreError> {
        Contents::scan(&self.file, self.outline.as_ref().ok_or(StoreError::Unknown)?)
    }

    pub(crate) fn append(
        &mut self,
        records: &[Record],
        commit: Commit,
        memory: &MemoryChange,
    ) -> Result<&Outline, StoreError> {
        let outline = log::append(&self.file, &self.id, self.outline.as_ref(), records, commit)?;
        if self.outline.is_none() {
            File::open(self.store.folder())?.sync_all()?;
        }
        let Commit { updated_at, project, .. } = &outline.commit;
        let place = (*updated_at as i64, file_name(&self.id));
        // The thread is saved without it. A list finds the file, and reports an unusable index.
        let _ = self
            .store
            .index()
            .and_then(|mut index| index.saved(&place, project, memory, self.creation.take()));
        Ok(self.outline.insert(outline))
    }
}
