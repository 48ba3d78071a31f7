//! Writing a file within the limits. Until it is whole, nothing in the project changes.

use std::fs::Permissions;
use std::io::{self, ErrorKind as Io};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::Arc;
use std::time::Duration;

use cap_std::fs::{Metadata, MetadataExt};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use jangate_os::{DiskLimit, Draft};
use jangate_protocol::files::FileEntry;
use jangate_protocol::gateway::ErrorKind;
use uuid::Uuid;

use super::activity::Claim;
use super::listing::entry;
use super::path::FilePath;
use super::project::{Place, make_private_folder};
use super::{FileError, UserFiles};
use crate::telemetry::files::FileAction;

/// One batch is written while the next arrives. Each costs a hand-over between threads.
const BATCH_BYTES: usize = 512 * 1024;
const BLOCK_BYTES: u64 = 4096;
/// In the user's state, where no tool reaches.
const DRAFTS: &str = "incoming";
/// A draft with a name that nobody has written to for this long is a killed gateway's.
const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);

pub(crate) struct Upload {
    user: Arc<UserFiles>,
    place: Place,
    /// What is at the path as the upload begins.
    old: Option<Metadata>,
    size: u64,
    claim: Claim,
    batch: Vec<u8>,
    /// Gives back the draft and an empty buffer, once the last batch is written.
    writing: BoxFuture<'static, Result<(Draft, Vec<u8>), FileError>>,
}

impl UserFiles {
    /// Makes every check that needs none of the content. `size` is 0 if it is not known yet.
    pub(crate) async fn begin_upload(
        self: &Arc<Self>,
        cwd: Option<&str>,
        path: &str,
        size: u64,
    ) -> Result<Upload, FileError> {
        let place = self.place(cwd, FilePath::of_new_file(path)?)?;
        self.check_size(size)?;
        self.run(move |user| {
            let old = replaced_by(&place)?;
            let claim = user.claim(growth(size, old.as_ref()))?;
            let writing = ready(Ok((user.new_draft()?, Vec::new()))).boxed();
            let (user, batch) = (user.clone(), Vec::new());
            Ok(Upload { user, place, old, size: 0, claim, batch, writing })
        })
        .await
    }

    pub(super) fn check_size(&self, size: u64) -> Result<(), FileError> {
        let max = self.limits.max_file;
        if size > max as u64 { Err(FileError::TooLarge(max)) } else { Ok(()) }
    }

    /// Blocks.
    pub(super) fn claim(&self, bytes: u64) -> Result<Claim, FileError> {
        let (_lock, mut claim) = (self.slot.lock_folder(), self.slot.empty_claim());
        self.slot.set_room(self.disk().room()?);
        if claim.grow_to(bytes) { Ok(claim) } else { Err(self.over_disk()) }
    }

    fn disk(&self) -> DiskLimit {
        DiskLimit { folder: self.folder.clone(), homes: None, bytes: self.limits.disk as u64 }
    }

    fn over_disk(&self) -> FileError {
        self.blame(ErrorKind::QuotaExceeded.because(self.disk().explain()).into())
    }

    /// Blocks.
    pub(super) fn new_draft(&self) -> io::Result<Draft> {
        let folder = make_private_folder(&self.state.join(DRAFTS))?;
        for left in folder.entries()?.flatten() {
            let written = left.metadata().and_then(|it| it.modified());
            if written.is_ok_and(|it| it.into_std().elapsed().is_ok_and(|it| it > ABANDONED_AFTER))
            {
                let _ = left.remove_file();
            }
        }
        Draft::new(folder.into(), Uuid::new_v4().simple().to_string())
    }
}

/// Blocks.
fn replaced_by(place: &Place) -> Result<Option<Metadata>, FileError> {
    let parent = match place.open_parent() {
        Err(FileError::Missing(_)) => return Ok(None),
        opened => opened?,
    };
    match parent.symlink_metadata(place.path.name()) {
        Ok(old) if old.is_dir() => Err(place.error(Io::IsADirectory.into())),
        Err(error) if error.kind() == Io::NotFound => Ok(None),
        old => old.map(Some).map_err(|it| place.error(it)),
    }
}

/// How much more of the disk is used once a file of `size` bytes has taken the place of `old`.
pub(super) fn growth(size: u64, old: Option<&Metadata>) -> u64 {
    let freed = old.filter(|it| it.nlink() == 1).map(|it| BLOCK_BYTES.max(it.blocks() * 512));
    let used = size.div_ceil(BLOCK_BYTES).max(1).saturating_mul(BLOCK_BYTES);
    used.saturating_sub(freed.unwrap_or(0))
}

impl Upload {
    pub(crate) async fn write(&mut self, bytes: &[u8]) -> Result<(), FileError> {
        let size = self.size + bytes.len() as u64;
        self.user.check_size(size)?;
        if !self.claim.grow_to(growth(size, self.old.as_ref())) {
            return Err(self.user.over_disk());
        }
        if self.batch.len() + bytes.len() > BATCH_BYTES {
            self.hand_over().await?;
            self.batch.reserve_exact(BATCH_BYTES);
        }
        self.batch.extend_from_slice(bytes);
        self.size = size;
        Ok(())
    }

    async fn hand_over(&mut self) -> Result<(), FileError> {
        let (draft, empty) = (&mut self.writing).await?;
        let mut batch = std::mem::replace(&mut self.batch, empty);
        let (offset, will_sync) = (self.size - batch.len() as u64, self.old.is_some());
        let writing = self.user.run(move |_| {
            draft.file().write_all_at(&batch, offset)?;
            if will_sync {
                draft.write_back(offset, batch.len() as u64);
            }
            batch.clear();
            Ok((draft, batch))
        });
        self.writing = writing.boxed();
        Ok(())
    }

    pub(crate) async fn finish(self) -> Result<FileEntry, FileError> {
        let Self { user, place, old, size, claim, batch, writing } = self;
        let (mut draft, _) = writing.await?;
        user.run(move |user| {
            let file = draft.file();
            file.write_all_at(&batch, size - batch.len() as u64)?;
            if let Some(old) = old.filter(Metadata::is_file) {
                file.set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
                // Otherwise a power cut could leave neither the old content nor the new.
                file.sync_data()?;
            }
            let entry = entry(&place.path, &Metadata::from_file(file)?);
            user.access.check_again(&user.caller)?;

            // Agents and other nodes have had time to use the room, or to change the path.
            let _lock = user.slot.lock_folder();
            let more = growth(size, replaced_by(&place)?.as_ref());
            let room = user.disk().room()?.saturating_add(draft.bytes_seen_in_folder()?);
            let left = room.checked_sub(more).ok_or_else(|| user.over_disk())?;
            let published = draft.publish(place.make_parent()?, place.path.name().as_ref());
            published.map_err(|it| place.error(it))?;
            drop(claim);
            user.slot.set_room(left);
            user.audit(&place.name_in_audit(), FileAction::Uploaded { bytes: size });
            Ok(entry)
        })
        .await
    }
}
