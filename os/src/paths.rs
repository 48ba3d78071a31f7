//! Paths that a tool may have chosen or tampered with.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, CWD, Mode, OFlags, access, openat};
use rustix::io::Errno;

/// An `open` flag, so that opening a FIFO does not wait for its other end.
pub const OPEN_WITHOUT_WAITING: i32 = OFlags::NONBLOCK.bits() as i32;

/// The error number for a loop of symbolic links.
pub const TOO_MANY_LINKS: i32 = Errno::LOOP.raw_os_error();

/// Fails if any part of the absolute `path` is a symbolic link.
pub fn open_folder_without_links(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    // With `O_PATH`, passing through a folder needs no right to list it.
    let mut folder = openat(CWD, "/", flags | OFlags::PATH, Mode::empty())?;
    for name in path.iter().skip(1) {
        folder = openat(&folder, name, flags | OFlags::PATH, Mode::empty())?;
    }
    Ok(openat(&folder, ".", flags, Mode::empty())?)
}

/// A path to an open file, for calls that take only a path. It works even if the file was renamed.
pub fn path_of_descriptor(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Checks that this process could add a file to `folder`, or create `folder`. It changes nothing.
pub fn check_writable(folder: &Path) -> io::Result<()> {
    let mut verdicts =
        folder.ancestors().map(|it| access(it.join("."), Access::WRITE_OK | Access::EXEC_OK));
    Ok(verdicts.find(|verdict| *verdict != Err(Errno::NOENT)).unwrap_or(Err(Errno::NOENT))?)
}

/// Resolves `..` without looking at the file system.
pub fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut clean, part| {
        match part {
            Component::ParentDir => drop(clean.pop()),
            part => clean.push(part),
        }
        clean
    })
}

/// The absolute path, with symbolic links resolved in the part of it that exists.
pub fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let resolved = path
        .ancestors()
        .find_map(|start| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?)));
    without_dots(resolved.as_deref().unwrap_or(&path))
}
