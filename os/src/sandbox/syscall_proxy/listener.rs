//! seccomp's user notification: the kernel holds a call until it is answered here.

#![expect(unsafe_code, reason = "seccompiler and rustix do not wrap user notification")]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use seccompiler::SeccompAction;

use crate::sandbox::syscall_filter::{Rules, compile};

/// Wakes each side on the other's core, which makes a round trip several times quicker.
const SYNC_WAKE_UP: libc::c_ulong = 1;

pub(super) struct Listener(OwnedFd);

pub(super) struct Call {
    id: u64,
    pub(super) thread: u32,
    pub(super) number: i64,
    pub(super) args: [u64; 6],
}

pub(super) enum Answer {
    Done,
    Failed(Errno),
    /// The call returns a descriptor for this file.
    Opened {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    /// The kernel runs the call as usual.
    Proceed,
}

impl From<Result<(), Errno>> for Answer {
    fn from(outcome: Result<(), Errno>) -> Self {
        outcome.map_or_else(Self::Failed, |()| Self::Done)
    }
}

impl Listener {
    /// Holds these calls, of this thread and all that it starts.
    pub(super) fn install(calls: Rules) -> io::Result<Self> {
        // seccompiler cannot emit `USER_NOTIF`, so compile with `Trace` and then replace that.
        let mut program = compile(calls, SeccompAction::Trace(0)).map_err(io::Error::other)?;
        for step in &mut program {
            if (u32::from(step.code), step.k) == (libc::BPF_RET, libc::SECCOMP_RET_TRACE) {
                step.k = libc::SECCOMP_RET_USER_NOTIF;
            }
        }
        let program =
            libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr().cast() };
        // Once the proxy has received a call, a signal must not make the caller repeat it.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the kernel only reads the program, whose steps are laid out as it expects.
        let descriptor = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and the request takes a number, not a pointer.
        unsafe {
            libc::ioctl(descriptor as RawFd, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP);
            Ok(Self(OwnedFd::from_raw_fd(descriptor as RawFd)))
        }
    }

    pub(super) fn next(&self) -> Result<Call, Errno> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut held = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut held)?;
        Ok(Call {
            id: held.id,
            thread: held.pid,
            number: held.data.nr.into(),
            args: held.data.args,
        })
    }

    /// While a call is waiting, its thread's id cannot have been reused by another process.
    pub(super) fn is_waiting(&self, call: &Call) -> bool {
        self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id }).is_ok()
    }

    /// A caller that has been killed meanwhile gets no answer.
    pub(super) fn answer(&self, call: &Call, answer: Answer) {
        let (error, flags) = match answer {
            Answer::Done => (0, 0),
            Answer::Failed(error) => (-error.raw_os_error(), 0),
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Opened { file, closes_on_exec } => {
                let mut new_descriptor = libc::seccomp_notif_addfd {
                    id: call.id,
                    flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
                    srcfd: file.as_raw_fd() as u32,
                    newfd: 0,
                    newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
                };
                match self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut new_descriptor) {
                    Ok(()) => return,
                    Err(error) => (-error.raw_os_error(), 0),
                }
            }
        };
        let mut response = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        let _ = self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<(), Errno> {
        assert_eq!(request as usize >> 16 & 0x3fff, size_of::<T>());
        // SAFETY: a request's number holds the size that the kernel reads or writes, which is
        // that of `T`, and each `T` here is made of plain integers.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
            0.. => Ok(()),
            _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        }
    }
}
