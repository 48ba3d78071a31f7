//! TCP sockets that cannot leave this machine.
//!
//! Landlock's rule for the proxy names a port and no address. A socket that is tied to `lo` has no
//! route to that port on another host, and only a privileged process can untie it.

use std::io;
use std::os::fd::AsRawFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::listener::{Answer, Call};
use crate::sandbox::syscall_filter::SOCKET_TYPE_MASK;

const LOOPBACK: &[u8] = b"lo\0";

/// The filter has already refused every family but IPv4.
pub(super) fn on_loopback(call: &Call) -> Result<Answer, Errno> {
    let [_, kind, protocol, ..] = call.args;
    let is_stream = kind & SOCKET_TYPE_MASK == libc::SOCK_STREAM as u64;
    if !is_stream || ![0, libc::IPPROTO_TCP].contains(&(protocol as i32)) {
        return Err(Errno::PERM);
    }
    let asked = SocketFlags::from_bits_retain(kind as u32);
    let flags = asked & SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let file = socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
    let (name, length) = (LOOPBACK.as_ptr().cast(), LOOPBACK.len() as libc::socklen_t);
    #[expect(unsafe_code, reason = "rustix does not wrap this option")]
    // SAFETY: the kernel reads `length` bytes at `name`, which is a constant of that length.
    let failed = unsafe {
        libc::setsockopt(file.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name, length)
    };
    match failed {
        0 => Ok(Answer::Opened { file, closes_on_exec: asked.contains(SocketFlags::CLOEXEC) }),
        _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}
