//! Changing a thread's file, which takes its lock.

use std::borrow::Cow;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::time::Duration;

use super::index::{FolderChange, MemoryChange};
use super::log::{self, Batch, Header};
use super::{Contents, FileError, Outline, REPLACEMENT, Store, file_name};

const CREATION_TRIES: u32 = 3;
const CREATION_PAUSE: Duration = Duration::from_millis(5);
/// A process that finds a held thread still has its lock for a moment.
const RELOCK_TRIES: u32 = 200;

impl Store {
    /// Takes the thread's lock, without waiting. A held thread is only for the run that holds it.
    pub(super) fn lock(
        &self,
        id: &str,
        may_create: bool,
        run_id: Option<&str>,
    ) -> Result<Locked, FileError> {
        let name = file_name(id);
        let locked = self.lock_file(&name);
        // This comes second, since a run can place its hold just before it gives up the lock.
        self.check_hold(id, run_id)?;
        let (file, creation) = match locked {
            Err(FileError::Missing) if may_create => self.create(&name)?,
            locked => (locked?, None),
        };
        let outline = super::outline(&file, &name)?;
        if outline.is_none() && !may_create {
            return Err(FileError::Missing);
        }
        Ok(Locked { store: self.clone(), id: id.into(), file, outline, creation, is_let_go: false })
    }

    pub(super) fn lock_file(&self, name: &str) -> Result<File, FileError> {
        let path = self.folder().join(name);
        let file = File::options().read(true).write(true).open(&path)?;
        match file.try_lock() {
            Err(TryLockError::Error(error)) => Err(error.into()),
            // It may have been deleted or replaced between the opening and the locking.
            Ok(()) if path.metadata().ok().map(|it| it.ino()) == Some(file.metadata()?.ino()) => {
                Ok(file)
            }
            _ => Err(FileError::Busy),
        }
    }

    fn create(&self, name: &str) -> Result<(File, Option<FolderChange>), FileError> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.folder())
            .map_err(FileError::Io)?;
        let before = self.folder_modified()?;
        for _ in 0..CREATION_TRIES {
            File::options().append(true).create(true).mode(0o600).open(self.folder().join(name))?;
            match self.lock_file(name) {
                // Until it is locked, another process may remove the empty file as abandoned.
                Err(FileError::Busy | FileError::Missing) => std::thread::sleep(CREATION_PAUSE),
                locked => {
                    return Ok((locked?, Some(FolderChange(before, self.folder_modified()?))));
                }
            }
        }
        Err(FileError::Busy)
    }

    /// Removes what a killed process left of this thread: a file without a turn, or half a replacement.
    pub(super) fn clear_abandoned(&self, name: &str) {
        let Ok(file) = self.lock_file(name) else { return };
        let _ = fs::remove_file(self.folder().join(format!("{name}{REPLACEMENT}")));
        if matches!(log::outline(&file), Ok(None)) {
            let _ = fs::remove_file(self.folder().join(name));
        }
    }
}

/// A thread that no other process can change until this is dropped, or its process dies.
pub(super) struct Locked {
    store: Store,
    id: String,
    file: File,
    /// `None` until its first commit.
    pub(super) outline: Option<Outline>,
    creation: Option<FolderChange>,
    /// Only a hold keeps others out just now.
    is_let_go: bool,
}

impl Drop for Locked {
    fn drop(&mut self) {
        let name = file_name(&self.id);
        match (&self.outline, self.is_let_go) {
            (None, false) => drop(fs::remove_file(self.store.folder().join(name))),
            (None, true) => self.store.clear_abandoned(&name),
            (Some(_), _) => {}
        }
    }
}

impl Locked {
    /// Gives up the lock if the run holds the thread, and says whether it has. A process that is only
    /// paused would otherwise keep its run from going on in another.
    pub(super) fn let_go_if_held_by(&mut self, run_id: &str) -> bool {
        self.is_let_go |= self.store.is_held_by(&self.id, run_id) && self.file.unlock().is_ok();
        self.is_let_go
    }

    /// Takes the lock again. Without its hold the run makes no file, since its thread may have been deleted.
    pub(super) fn take_back(&mut self, run_id: &str) -> Result<(), FileError> {
        let mut tries = 1..RELOCK_TRIES;
        while self.is_let_go {
            let may_create = self.outline.is_none() && self.store.is_held_by(&self.id, run_id);
            match self.store.lock(&self.id, may_create, Some(run_id)) {
                Err(FileError::Busy) if tries.next().is_some() => {
                    std::thread::sleep(CREATION_PAUSE)
                }
                locked => {
                    let mut locked = locked?;
                    locked.creation = locked.creation.take().or(self.creation.take());
                    *self = locked;
                }
            }
        }
        Ok(())
    }

    /// Unlike a drop, this leaves a new thread's file if another process has saved to it meanwhile.
    pub(super) fn release(mut self) {
        if let (None, Ok(thread)) = (&self.outline, self.store.open(&self.id)) {
            self.outline = Some(thread.outline);
        }
    }

    pub(super) fn contents(&self) -> Result<Contents<'_>, FileError> {
        Contents::scan(&self.file, self.outline.as_ref().ok_or(FileError::Missing)?)
    }

    /// Adds `batch`, after dropping all but the first `keep` entries if that is given.
    /// The file is as it was unless all of this is on disk.
    pub(super) fn save(
        &mut self,
        keep: Option<usize>,
        batch: &Batch,
    ) -> Result<&Outline, FileError> {
        let name = file_name(&self.id);
        let mut folder = self.creation.take();
        let outline = match &self.outline {
            None => self.begin(None, batch)?,
            Some(outline) if keep.is_none() && outline.is_current_version() => {
                log::append(&self.file, outline, batch)?
            }
            Some(outline) => {
                if keep.is_some() {
                    // Otherwise a crash could leave the dropped answers in project memory.
                    let _ = self.store.with_index(|index| index.mark_stale(&name));
                }
                let before = self.store.folder_modified()?;
                let (file, outline) = self.replace(&outline.header, keep, batch)?;
                (self.file, folder) =
                    (file, Some(FolderChange(before, self.store.folder_modified()?)));
                outline
            }
        };
        let before = self.outline.as_ref().map(|it| it.commit.revision.clone()).unwrap_or_default();
        let revisions = (before, outline.commit.revision.clone());
        let added = self.store.exchanges(batch.first, batch.entries.iter().map(Cow::Borrowed));
        self.store.note_saved(
            &name,
            &outline.commit,
            &MemoryChange { revisions, keep, added },
            folder,
        );
        Ok(self.outline.insert(outline))
    }

    /// Writes this new thread: all of `source`, and then `batch`.
    pub(super) fn save_as_copy(
        mut self,
        source: Option<&Contents>,
        batch: &Batch,
    ) -> Result<(), FileError> {
        self.outline = Some(self.begin(source, batch)?);
        Ok(())
    }

    fn begin(&self, source: Option<&Contents>, batch: &Batch) -> Result<Outline, FileError> {
        let header = Header::new(&self.id, batch.commit.updated_at);
        let outline = log::begin(&self.file, header, source, batch)?;
        File::open(self.store.folder())?.sync_all()?;
        Ok(outline)
    }

    /// Writes a new file beside the old, so that what is dropped leaves the disk and a crash loses nothing.
    fn replace(
        &self,
        header: &Header,
        keep: Option<usize>,
        batch: &Batch,
    ) -> Result<(File, Outline), FileError> {
        let mut kept = self.contents()?;
        keep.into_iter().for_each(|count| kept.keep(count));
        let (folder, name) = (self.store.folder(), file_name(&self.id));
        let path = folder.join(format!("{name}{REPLACEMENT}"));
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&path)?;
        let write = || {
            file.try_lock().map_err(io::Error::from)?;
            let header = Header::new(&self.id, header.created_at);
            let outline = log::begin(&file, header, Some(&kept), batch)?;
            fs::rename(&path, folder.join(name))?;
            Ok::<_, FileError>(outline)
        };
        let outline = write().inspect_err(|_| drop(fs::remove_file(&path)))?;
        // The new file is in place, so a failure here must not be reported as if the old one were.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok((file, outline))
    }
}
