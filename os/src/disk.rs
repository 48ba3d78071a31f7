//! How much a user's folders hold, when a tool has chosen their depth, modes and links.

use std::collections::HashSet;
use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, chmod, fchmod, fstat, openat, statat,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::paths::path_of_descriptor;

/// Empty files use up a disk too.
pub(crate) const BYTES_PER_ENTRY: u64 = 4096;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
const LISTABLE: Mode = Mode::RUSR.union(Mode::XUSR);
/// A walk fails if a folder moves while it is inside.
const TRIES: usize = 3;

/// The most that a user's folders may hold together.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DiskLimit {
    pub folder: PathBuf,
    /// A folder with a link to each home in which one of their leases keeps its scratch files.
    pub homes: Option<PathBuf>,
    pub bytes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct DiskUse {
    pub(crate) bytes: u64,
    /// The length of the longest file.
    pub(crate) longest: u64,
    /// It differs between two walks if any folder has gained, lost or renamed an entry.
    changes: u64,
    /// What the walk has itself added to the next one's `changes`, by unlocking and locking folders.
    own_changes: u64,
    /// The files that have several names. Each counts once.
    linked: HashSet<(u64, u64)>,
}

impl DiskLimit {
    /// How much more they may hold. Blocks, for a time that grows with the number of files.
    pub fn room(&self) -> io::Result<u64> {
        Ok(self.bytes.saturating_sub(self.measure()?.bytes))
    }

    /// Why a write is refused, for its user.
    pub fn explain(&self) -> String {
        let limit = bytesize::ByteSize(self.bytes);
        format!("your files would pass limits.disk ({limit}); delete some to write again")
    }

    /// A path on each file system that the folders lie on.
    pub(crate) fn places(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.folder].into_iter().chain(&self.homes)
    }

    pub(crate) fn measure(&self) -> io::Result<DiskUse> {
        let once = || {
            let links = self.homes.iter().flat_map(std::fs::read_dir).flatten().flatten();
            let mut tops = links.map(|it| it.path()).chain([self.folder.clone()]);
            tops.try_fold(DiskUse::default(), |sum, top| walk(&top, sum))
        };
        (1..TRIES).fold(once(), |measured, _| measured.or_else(|_| once()))
    }

    /// `None` if entries have moved meanwhile, since a walk can then miss them.
    pub(crate) fn measure_at_rest(&self) -> Option<u64> {
        let (first, second) = (self.measure().ok()?, self.measure().ok()?);
        (first.changes.wrapping_add(first.own_changes) == second.changes).then_some(second.bytes)
    }
}

fn changed_at(folder: &Stat) -> u64 {
    (folder.st_ctime as u64).rotate_left(32) ^ folder.st_ctime_nsec
}

impl DiskUse {
    /// `folder` has just been given another mode.
    fn note_own_change(&mut self, before: &Stat, folder: &OwnedFd) -> Result<(), Errno> {
        let step = changed_at(&fstat(folder)?).wrapping_sub(changed_at(before));
        self.own_changes = self.own_changes.wrapping_add(step);
        Ok(())
    }

    fn add(&mut self, file: &Stat) {
        let has_one_name = FileType::from_raw_mode(file.st_mode).is_dir() || file.st_nlink <= 1;
        let is_new = has_one_name || self.linked.insert((file.st_dev, file.st_ino));
        self.bytes += BYTES_PER_ENTRY.max(if is_new { file.st_blocks as u64 * 512 } else { 0 });
        self.longest = self.longest.max(file.st_size as u64);
    }
}

/// A folder whose entries are counted, and whose subfolders are still to be.
struct Level {
    status: Stat,
    subfolders: Vec<CString>,
}

/// It follows no link beneath `top`, holds one folder open at a time, and does not recurse.
fn walk(top: &Path, mut sum: DiskUse) -> io::Result<DiskUse> {
    let top = match openat(CWD, top, FOLDER | OFlags::PATH, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(sum),
        opened => opened?,
    };
    let (mut folder, top) = enter(&top, &mut sum)?;
    let mut levels = vec![top];
    while let Some(mut level) = levels.pop() {
        if let Some(name) = level.subfolders.pop() {
            levels.push(level);
            let place =
                openat(&folder, name, FOLDER | OFlags::PATH | OFlags::NOFOLLOW, Mode::empty());
            match place.and_then(|place| enter(&place, &mut sum)) {
                Ok((inner, below)) => {
                    levels.push(below);
                    folder = inner;
                }
                // It has just been removed or replaced, or it is another account's.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::PERM | Errno::ACCESS) => {}
                Err(error) => return Err(error.into()),
            }
            continue;
        }
        let parent = levels.last().map(|it| (it, openat(&folder, "..", FOLDER, Mode::empty())));
        let mode = Mode::from_raw_mode(level.status.st_mode);
        if !mode.contains(LISTABLE) {
            let before = fstat(&folder)?;
            // Its owner may have given it a mode meanwhile, which has to stay.
            if Mode::from_raw_mode(before.st_mode) == mode | LISTABLE {
                fchmod(&folder, mode)?;
                sum.note_own_change(&before, &folder)?;
            }
        }
        if let Some((Level { status, .. }, parent)) = parent {
            folder = parent?;
            let reached = fstat(&folder)?;
            if (reached.st_dev, reached.st_ino) != (status.st_dev, status.st_ino) {
                return Err(io::Error::other("a folder was moved while it was being measured"));
            }
        }
    }
    Ok(sum)
}

/// A folder that locks its owner out is unlocked until the walk leaves it, or it could hide files.
fn enter(place: &OwnedFd, sum: &mut DiskUse) -> Result<(OwnedFd, Level), Errno> {
    let status = fstat(place)?;
    sum.changes = sum.changes.wrapping_add(changed_at(&status));
    let mode = Mode::from_raw_mode(status.st_mode);
    if !mode.contains(LISTABLE) {
        chmod(path_of_descriptor(place), mode | LISTABLE)?;
        sum.note_own_change(&status, place)?;
    }
    let folder = openat(place, ".", FOLDER, Mode::empty())?;
    let mut subfolders = Vec::new();
    for entry in Dir::read_from(&folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"."
            && name != c".."
            && let Ok(file) = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
        {
            sum.add(&file);
            if FileType::from_raw_mode(file.st_mode).is_dir() {
                subfolders.push(name.into());
            }
        }
    }
    Ok((folder, Level { status, subfolders }))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_locked_folder_is_at_rest_although_each_walk_unlocks_it() -> io::Result<()> {
        let top = tempfile::tempdir()?;
        let locked = top.path().join("locked");
        fs::create_dir(&locked)?;
        // So many that a walk outlasts a tick of the clock which stamps changes.
        (0..3000).try_for_each(|name| fs::write(locked.join(name.to_string()), ""))?;
        chmod(&locked, Mode::empty())?;
        let limit = DiskLimit { folder: top.path().into(), ..DiskLimit::default() };
        assert!(limit.measure_at_rest().is_some_and(|it| it > 3000 * BYTES_PER_ENTRY));
        Ok(chmod(&locked, Mode::RWXU)?)
    }
}
