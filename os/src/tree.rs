//! Removing a folder whose depth, modes and links a tool has chosen.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, Stat, chmod, fstat, openat, unlinkat};
use rustix::io::Errno;

use crate::paths::path_of_descriptor;

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A folder whose files are removed, and whose subfolders are still to be.
struct Level {
    name: CString,
    status: Stat,
    subfolders: Vec<CString>,
}

/// Like `remove_dir_all`, it follows no link. It also removes folders whose mode locks their owner
/// out, and trees of any depth: it holds one folder open at a time, and does not recurse.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    remove_tree_in(CWD, path)
}

/// [`remove_tree`] for a path from an open folder.
pub fn remove_tree_in(parent: impl AsFd, path: &Path) -> io::Result<()> {
    let (mut folder, top) = enter(&parent, CString::new(path.as_os_str().as_bytes())?)?;
    let mut levels = vec![top];
    while let Some(mut level) = levels.pop() {
        if let Some(name) = level.subfolders.pop() {
            let (inner, below) = enter(&folder, name)?;
            levels.extend([level, below]);
            folder = inner;
        } else if let Some(Level { status, .. }) = levels.last() {
            folder = openat(&folder, "..", FOLDER, Mode::empty())?;
            let reached = fstat(&folder)?;
            if (reached.st_dev, reached.st_ino) != (status.st_dev, status.st_ino) {
                return Err(io::Error::other("a folder was moved while it was being removed"));
            }
            unlinkat(&folder, level.name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(unlinkat(parent, path, AtFlags::REMOVEDIR)?)
}

/// Opens a folder, and removes everything in it except its subfolders.
fn enter(parent: impl AsFd, name: CString) -> io::Result<(OwnedFd, Level)> {
    let place = openat(parent, &name, FOLDER | OFlags::PATH, Mode::empty())?;
    let status = fstat(&place)?;
    if !Mode::from_raw_mode(status.st_mode).contains(Mode::RWXU) {
        chmod(path_of_descriptor(&place), Mode::RWXU)?;
    }
    let folder = openat(&place, ".", FOLDER, Mode::empty())?;
    let mut subfolders = Vec::new();
    for entry in Dir::read_from(&folder)? {
        let entry = entry?;
        let name: &CStr = entry.file_name();
        if name != c"." && name != c".." {
            match unlinkat(&folder, name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(Errno::ISDIR) => subfolders.push(name.into()),
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok((folder, Level { name, status, subfolders }))
}
