//! The copies of files that `share_file` makes, which the gateway serves.
//!
//! Each is a folder with `content` and then `file.json`, so one that has its record is whole.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use jangate_protocol::shared_files::LIFE_WITHOUT_THREAD;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const RECORD: &str = "file.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    version: u32,
    name: String,
    media_type: String,
    size: u64,
    /// Null for an ephemeral session's.
    thread_id: Option<String>,
}

/// One user's snapshots, as one thread sees them. Its methods block.
#[derive(Clone)]
pub(crate) struct Snapshots {
    folder: PathBuf,
    thread_id: Option<String>,
}

impl Snapshots {
    pub(crate) fn in_home(home: &Path, thread_id: Option<String>) -> Self {
        Self::beside_threads(&home.join(".local/share/jangate"), thread_id)
    }

    pub(super) fn beside_threads(root: &Path, thread_id: Option<String>) -> Self {
        Self { folder: root.join("shared-files/v1"), thread_id }
    }

    /// Returns the new snapshot's id and size.
    pub(crate) fn add(
        &self,
        name: &str,
        media_type: &str,
        mut content: impl Read,
    ) -> io::Result<(String, u64)> {
        let id = uuid::Uuid::new_v4().simple().to_string();
        let folder = self.folder.join(&id);
        let mut write = || {
            fs::create_dir_all(&folder)?;
            let mut copy = File::create_new(folder.join("content"))?;
            let size = io::copy(&mut content, &mut copy)?;
            copy.sync_data()?;
            let (name, media_type) = (name.into(), media_type.into());
            let thread_id = self.thread_id.clone();
            let record = Record { version: VERSION, name, media_type, size, thread_id };
            let mut file = File::create_new(folder.join(RECORD))?;
            file.write_all(&serde_json::to_vec(&record)?)?;
            file.sync_data().map(|()| size)
        };
        write().map(|size| (id, size)).inspect_err(|_| drop(fs::remove_dir_all(&folder)))
    }

    /// Removes the old snapshots of ephemeral sessions, and what a crash has left half written.
    pub(crate) fn remove_expired(&self) -> io::Result<()> {
        self.remove_expired_or_of(None)
    }

    /// The same, and this thread's snapshots too.
    pub(super) fn remove_own(&self) -> io::Result<()> {
        self.remove_expired_or_of(self.thread_id.as_deref())
    }

    fn remove_expired_or_of(&self, thread_id: Option<&str>) -> io::Result<()> {
        let Some(entries) = unless_gone(fs::read_dir(&self.folder))? else { return Ok(()) };
        for entry in entries {
            let folder = entry?.path();
            let record = unless_gone(fs::read(folder.join(RECORD)))?;
            let record = record.and_then(|json| serde_json::from_slice::<Record>(&json).ok());
            let is_over = match record.and_then(|it| it.thread_id) {
                Some(own) => Some(&*own) == thread_id,
                None => (folder.metadata().and_then(|it| it.modified()))
                    .is_ok_and(|made| made.elapsed().is_ok_and(|age| age > LIFE_WITHOUT_THREAD)),
            };
            if is_over {
                unless_gone(fs::remove_dir_all(folder))?;
            }
        }
        Ok(())
    }
}

/// Another process can remove a snapshot at any time, and a stray file is no snapshot.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}
