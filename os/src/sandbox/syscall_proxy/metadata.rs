//! Changes of a file's mode, owner, times and extended attributes: only in the command's folders.

use std::ffi::OsString;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, CWD, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::Folders;
use super::caller::Caller;
use super::listener::Call;
use crate::paths::path_of_descriptor;

/// libc does not name it on every architecture, though all give it this number.
const FCHMODAT2: i64 = 452;
const MAX_ATTRIBUTE_BYTES: u64 = 64 * 1024;

/// How a call's first arguments name its file.
#[derive(Clone, Copy)]
enum Target {
    Descriptor,
    Path,
    /// A path whose last link is not followed.
    Link,
    /// A folder's descriptor and a path from there. The call's flags are at this index.
    At(Option<usize>),
}

/// What the remaining arguments change.
#[derive(Clone, Copy)]
enum Change {
    Mode,
    Owner,
    /// The nanoseconds in one unit of the time's fraction. `utime` takes whole seconds.
    Times(Option<i64>),
    SetAttribute,
    RemoveAttribute,
}

const CALLS: &[(i64, Target, Change)] = &[
    (libc::SYS_fchmod, Target::Descriptor, Change::Mode),
    (libc::SYS_fchmodat, Target::At(None), Change::Mode),
    (FCHMODAT2, Target::At(Some(3)), Change::Mode),
    (libc::SYS_fchown, Target::Descriptor, Change::Owner),
    (libc::SYS_fchownat, Target::At(Some(4)), Change::Owner),
    (libc::SYS_utimensat, Target::At(Some(3)), Change::Times(Some(1))),
    (libc::SYS_setxattr, Target::Path, Change::SetAttribute),
    (libc::SYS_lsetxattr, Target::Link, Change::SetAttribute),
    (libc::SYS_fsetxattr, Target::Descriptor, Change::SetAttribute),
    (libc::SYS_removexattr, Target::Path, Change::RemoveAttribute),
    (libc::SYS_lremovexattr, Target::Link, Change::RemoveAttribute),
    (libc::SYS_fremovexattr, Target::Descriptor, Change::RemoveAttribute),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, Target::Path, Change::Mode),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, Target::Path, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, Target::Link, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utime, Target::Path, Change::Times(None)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utimes, Target::Path, Change::Times(Some(1000))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_futimesat, Target::At(None), Change::Times(Some(1000))),
];

pub(super) fn calls() -> impl Iterator<Item = i64> {
    CALLS.iter().map(|(number, ..)| *number)
}

pub(super) struct Request {
    target: Target,
    change: Change,
    args: [u64; 6],
}

impl Request {
    pub(super) fn of(call: &Call) -> Option<Self> {
        let &(_, target, change) = CALLS.iter().find(|(number, ..)| *number == call.number)?;
        Some(Self { target, change, args: call.args })
    }

    /// The file is opened once, and then both judged and changed through that descriptor.
    pub(super) fn carry_out(&self, caller: &Caller, folders: &Folders) -> Result<(), Errno> {
        let file = self.file(caller)?;
        let (place, tops) = (place_of(&file)?, [&folders.project, &folders.scratch]);
        let tops = [place_of(tops[0])?, place_of(tops[1])?];
        if !tops.iter().any(|top| place.starts_with(top)) {
            return Err(Errno::PERM);
        }
        if !tops.contains(&place) {
            return self.apply(caller, &file);
        }
        // The owner keeps its rights on these two folders. Without them no later command could start.
        let mode = || fs::fstat(&file).map(|status| Mode::from_raw_mode(status.st_mode));
        let owners_rights = mode()? & Mode::RWXU;
        self.apply(caller, &file)?;
        match mode()? {
            mode if mode.contains(owners_rights) => Ok(()),
            mode => fs::chmod(path_of_descriptor(&file), mode | owners_rights),
        }
    }

    fn file(&self, caller: &Caller) -> Result<OwnedFd, Errno> {
        let [first, second, ..] = self.args;
        let flags = match self.target {
            Target::Descriptor if (first as RawFd) < 0 => return Err(Errno::BADF),
            Target::Descriptor => return caller.file(first as RawFd),
            Target::Path => return caller.find(libc::AT_FDCWD, &caller.text(first)?, true),
            Target::Link => return caller.find(libc::AT_FDCWD, &caller.text(first)?, false),
            Target::At(flags) => flags.map_or(0, |index| self.args[index] as u32),
        };
        let (start, flags) = (first as RawFd, AtFlags::from_bits_retain(flags));
        if !(AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH).contains(flags) {
            return Err(Errno::INVAL);
        }
        // libc implements `futimens` as `utimensat` with a null path.
        if second == 0 && start >= 0 && matches!(self.change, Change::Times(_)) {
            return caller.file(start);
        }
        match caller.text(second)? {
            path if path.is_empty() && flags.contains(AtFlags::EMPTY_PATH) => caller.file(start),
            path => caller.find(start, &path, !flags.contains(AtFlags::SYMLINK_NOFOLLOW)),
        }
    }

    fn apply(&self, caller: &Caller, file: &OwnedFd) -> Result<(), Errno> {
        let args = &self.args[if matches!(self.target, Target::At(_)) { 2 } else { 1 }..];
        // This path ends at the file itself, even if that is a link.
        let path = path_of_descriptor(file);
        match self.change {
            Change::Mode => fs::chmod(path, Mode::from_raw_mode(args[0] as u32)),
            Change::Owner => {
                let id = |given: u64| Some(given as u32).filter(|id| *id != u32::MAX);
                fs::chown(path, id(args[0]).map(Uid::from_raw), id(args[1]).map(Gid::from_raw))
            }
            Change::Times(unit) => {
                fs::utimensat(CWD, path, &times(caller, args[0], unit)?, AtFlags::empty())
            }
            Change::SetAttribute if args[2] > MAX_ATTRIBUTE_BYTES => Err(Errno::TOOBIG),
            Change::SetAttribute => {
                let mut value = vec![0; args[2] as usize];
                caller.read(args[1], &mut value)?;
                let flags = XattrFlags::from_bits_retain(args[3] as u32);
                fs::setxattr(path, caller.text(args[0])?, &value, flags)
            }
            Change::RemoveAttribute => fs::removexattr(path, caller.text(args[0])?),
        }
    }
}

/// The file's real path, as the kernel reports it, with no symbolic link in it.
fn place_of(file: &OwnedFd) -> Result<PathBuf, Errno> {
    let place = fs::readlink(path_of_descriptor(file), Vec::new())?;
    Ok(OsString::from_vec(place.into_bytes()).into())
}

fn times(caller: &Caller, address: u64, unit: Option<i64>) -> Result<Timestamps, Errno> {
    let time = |index: u64| {
        if address == 0 {
            return Ok(Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW });
        }
        let word = |at: u64| {
            let mut bytes = [0; 8];
            caller
                .read(address.wrapping_add(8 * at), &mut bytes)
                .map(|()| i64::from_ne_bytes(bytes))
        };
        Ok::<_, Errno>(match unit {
            None => Timespec { tv_sec: word(index)?, tv_nsec: 0 },
            Some(unit) => Timespec {
                tv_sec: word(2 * index)?,
                tv_nsec: word(2 * index + 1)?.saturating_mul(unit),
            },
        })
    };
    Ok(Timestamps { last_access: time(0)?, last_modification: time(1)? })
}
