//! Reads the memory and opens the files of the thread whose call is held.
//!
//! Everything goes through `/proc`, since containers refuse `pidfd_getfd`.

use std::fs::File;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat, openat2};
use rustix::io::Errno;

use super::listener::{Call, Listener};

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// Paths by which a program names its own descriptors. libc uses them to avoid following a link.
const OWN_DESCRIPTORS: [&[u8]; 3] = [b"/proc/self/fd/", b"/proc/thread-self/fd/", b"/dev/fd/"];

pub(super) struct Caller {
    /// Its folder in `/proc`.
    folder: OwnedFd,
    memory: File,
}

impl Caller {
    pub(super) fn of(listener: &Listener, call: &Call) -> Result<Self, Errno> {
        let folder = openat(CWD, format!("/proc/{}", call.thread), PATH_ONLY, Mode::empty())?;
        if !listener.is_waiting(call) {
            return Err(Errno::SRCH);
        }
        let memory = openat(&folder, "mem", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { folder, memory: memory.into() })
    }

    pub(super) fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Errno> {
        self.memory.read_exact_at(into, address).map_err(|_| Errno::FAULT)
    }

    /// Reads a C string of at most `PATH_MAX` bytes, without its NUL.
    pub(super) fn text(&self, address: u64) -> Result<Vec<u8>, Errno> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        // The read is short if the string lies near the end of its mapping.
        let read = self.memory.read_at(&mut buffer, address).map_err(|_| Errno::FAULT)?;
        let end = buffer[..read].iter().position(|byte| *byte == 0).ok_or(Errno::NAMETOOLONG)?;
        Ok(buffer[..end].to_vec())
    }

    /// Opens the file behind one of the caller's descriptors, or its working folder for `AT_FDCWD`.
    pub(super) fn file(&self, descriptor: RawFd) -> Result<OwnedFd, Errno> {
        let link = match descriptor {
            libc::AT_FDCWD => "cwd".into(),
            number => format!("fd/{number}"),
        };
        openat(&self.folder, link, PATH_ONLY, Mode::empty()).map_err(|_| Errno::BADF)
    }

    /// Opens `path` as the caller would, relative to its descriptor `start`.
    pub(super) fn find(&self, start: RawFd, path: &[u8], follows: bool) -> Result<OwnedFd, Errno> {
        let flags = if follows { PATH_ONLY } else { PATH_ONLY | OFlags::NOFOLLOW };
        // Here, any other link in `/proc/self` would lead to the supervisor's files.
        let resolve = ResolveFlags::NO_MAGICLINKS;
        match through_descriptor(path) {
            Some((descriptor, b"")) if follows => self.file(descriptor),
            Some((descriptor, [b'/', rest @ ..])) => {
                let rest = [b"./", rest].concat();
                openat2(self.file(descriptor)?, rest, flags, Mode::empty(), resolve)
            }
            _ if path.starts_with(b"/") => openat2(CWD, path, flags, Mode::empty(), resolve),
            _ => openat2(self.file(start)?, path, flags, Mode::empty(), resolve),
        }
    }
}

/// The descriptor that a path begins with, and the rest.
fn through_descriptor(path: &[u8]) -> Option<(RawFd, &[u8])> {
    let path = OWN_DESCRIPTORS.iter().find_map(|prefix| path.strip_prefix(*prefix))?;
    let (number, rest) = path.split_at(path.iter().take_while(|it| it.is_ascii_digit()).count());
    Some((str::from_utf8(number).ok()?.parse().ok()?, rest))
}
