//! A file that gets its name only once it is whole.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Advice, AtFlags, CWD, Mode, OFlags, fadvise, linkat, openat, renameat, unlinkat};
use rustix::io::Errno;

use crate::paths::path_of_descriptor;

/// It has no name at all, so even a killed process leaves nothing behind. Where the file system
/// cannot do that, as on NFS, it has a temporary name until it is dropped.
pub struct Draft {
    file: File,
    folder: OwnedFd,
    temporary_name: String,
    has_name: bool,
}

impl Draft {
    /// `folder` has to be on the file system where it will be published.
    pub fn new(folder: OwnedFd, temporary_name: String) -> io::Result<Self> {
        let (flags, mode) = (OFlags::WRONLY | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
        let (file, has_name) = match openat(&folder, ".", flags | OFlags::TMPFILE, mode) {
            Err(Errno::OPNOTSUPP | Errno::ISDIR) => {
                let flags = flags | OFlags::CREATE | OFlags::EXCL;
                (openat(&folder, &temporary_name, flags, mode)?, true)
            }
            opened => (opened?, false),
        };
        Ok(Self { file: file.into(), folder, temporary_name, has_name })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// How much of it a walk of its folder counts already.
    pub fn bytes_seen_in_folder(&self) -> io::Result<u64> {
        Ok(if self.has_name { self.file.metadata()?.len() } else { 0 })
    }

    /// Starts to send bytes that were just written to the disk, so that a later sync is short.
    pub fn write_back(&self, offset: u64, length: u64) {
        let _ = fadvise(&self.file, offset, NonZeroU64::new(length), Advice::DontNeed);
    }

    /// Fails with `AlreadyExists` if the name is taken.
    pub fn publish_new(&self, folder: impl AsFd, name: &OsStr) -> io::Result<()> {
        let own = path_of_descriptor(&self.file);
        Ok(linkat(CWD, own, folder, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// Replaces what has that name in one step. It follows no link.
    pub fn publish(&mut self, folder: impl AsFd, name: &OsStr) -> io::Result<()> {
        match self.publish_new(&folder, name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            published => return published,
        }
        if !self.has_name {
            self.publish_new(&self.folder, self.temporary_name.as_ref())?;
            self.has_name = true;
        }
        renameat(&self.folder, &self.temporary_name, folder, name)?;
        self.has_name = false;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.has_name {
            let _ = unlinkat(&self.folder, &self.temporary_name, AtFlags::empty());
        }
    }
}
