//! POSIX semaphores and shared memory, which libc keeps as files in `/dev/shm`.
//!
//! All users share that folder, so a command gets files in its scratch folder in their place.

use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Mode, OFlags, linkat, mkdirat, openat, unlinkat};
use rustix::io::Errno;
use seccompiler::BackendError;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq};

use super::caller::Caller;
use super::listener::{Answer, Call};
use crate::sandbox::syscall_filter::{Rules, rule};

const SHARED: &[u8] = b"/dev/shm/";
const IN_SCRATCH: &str = ".shm";

/// The fields are indexes into the call's arguments.
#[derive(Clone, Copy)]
enum Operation {
    /// The flags follow the path.
    Open {
        path: usize,
    },
    Link {
        from: usize,
        to: usize,
    },
    Unlink {
        path: usize,
    },
}

const CALLS: &[(i64, Operation)] = &[
    (libc::SYS_openat, Operation::Open { path: 1 }),
    (libc::SYS_linkat, Operation::Link { from: 1, to: 3 }),
    (libc::SYS_unlinkat, Operation::Unlink { path: 1 }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Operation::Open { path: 0 }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, Operation::Link { from: 0, to: 1 }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, Operation::Unlink { path: 0 }),
];

/// A filter cannot read paths. So it holds the calls whose other arguments match those that libc
/// passes for shared memory. Few other calls do.
pub(super) fn calls() -> Result<Rules, BackendError> {
    let rules = |operation| match operation {
        Operation::Open { path } => {
            let flags = |mask: i32, value: i32| {
                rule(&[(path as u8 + 1, MaskedEq(mask as u64), value as u64)])
            };
            let new = libc::O_RDWR | libc::O_CREAT | libc::O_EXCL;
            let of_file = libc::O_NOFOLLOW | libc::O_DIRECTORY | libc::O_PATH;
            Ok(vec![flags(new, new)?, flags(of_file, libc::O_NOFOLLOW)?])
        }
        Operation::Link { from: 0, .. } | Operation::Unlink { path: 0 } => Ok(Vec::new()),
        _ => Ok(vec![rule(&[(0, Eq, u64::from(libc::AT_FDCWD as u32))])?]),
    };
    CALLS.iter().map(|(number, operation)| Ok((*number, rules(*operation)?))).collect()
}

/// `None` if the call is not about a file in `/dev/shm`.
pub(super) fn redirect(call: &Call, caller: &Caller, scratch: &OwnedFd) -> Option<Answer> {
    let name = |index: usize| {
        let path = caller.text(call.args[index]).ok()?;
        let name = path.strip_prefix(SHARED)?;
        (!name.contains(&b'/') && !matches!(name, b"" | b"." | b"..")).then(|| name.to_vec())
    };
    Some(match CALLS.iter().find(|(number, _)| *number == call.number)?.1 {
        Operation::Open { path } => {
            let flags = OFlags::from_bits_retain(call.args[path + 1] as u32);
            open(scratch, &name(path)?, flags).unwrap_or_else(Answer::Failed)
        }
        Operation::Link { from, to } => {
            let (from, to) = (name(from)?, name(to)?);
            folder(scratch).and_then(|it| linkat(&it, from, &it, to, AtFlags::empty())).into()
        }
        Operation::Unlink { path } => {
            let name = name(path)?;
            folder(scratch).and_then(|it| unlinkat(it, name, AtFlags::empty())).into()
        }
    })
}

/// The syscall proxy is not confined, so it follows no link that the command may have left.
fn folder(scratch: &OwnedFd) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match mkdirat(scratch, IN_SCRATCH, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => openat(scratch, IN_SCRATCH, flags, Mode::empty()),
        Err(error) => Err(error),
    }
}

fn open(scratch: &OwnedFd, name: &[u8], asked: OFlags) -> Result<Answer, Errno> {
    let kept = asked & (OFlags::RWMODE | OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC);
    let flags = kept | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = openat(folder(scratch)?, name, flags, Mode::RUSR | Mode::WUSR)?;
    Ok(Answer::Opened { file, closes_on_exec: asked.contains(OFlags::CLOEXEC) })
}
