//! The supervisor's thread that makes some system calls on a confined command's behalf.
//!
//! Landlock does not restrict changes of a mode, owner, time or attribute, nor which address a
//! socket connects to, and without a mount namespace a command can have no `/dev/shm` of its own.
//! So seccomp holds those calls, and the syscall proxy decides.
//! It acts on its own copy of the arguments, which the command cannot alter.

mod caller;
mod listener;
mod metadata;
mod shared_memory;
mod sockets;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::mpsc;

use rustix::io::Errno;

use self::caller::Caller;
use self::listener::{Answer, Call, Listener};
use super::landlock::drop_capabilities;
use super::syscall_filter::Rules;
use crate::open_folder_without_links;

/// The folders that the command may change.
struct Folders {
    project: OwnedFd,
    scratch: OwnedFd,
}

/// Starts the proxy. It then answers the held calls of this thread and of all that this thread starts.
pub(super) fn start(project: &Path, scratch: &Path, makes_sockets: bool) -> io::Result<()> {
    let folders = Folders {
        project: open_folder_without_links(project)?,
        scratch: open_folder_without_links(scratch)?,
    };
    // The proxy's thread starts before the filter is installed, so that its own calls are not held.
    let (hand_over, handed) = mpsc::sync_channel(1);
    std::thread::Builder::new().spawn(move || {
        // If this thread ends, the listener closes, and every held call fails.
        let listener = handed.recv().map_err(io::Error::other)?;
        drop_capabilities()?;
        serve(&listener, &folders)
    })?;
    hand_over.send(hold_calls(makes_sockets)?).map_err(io::Error::other)
}

/// Checks that the proxy can work here. It installs a filter, so call it on a temporary thread.
pub(super) fn check() -> io::Result<()> {
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if matches!(yama.trim(), "2" | "3") {
        return Err(io::Error::other("kernel.yama.ptrace_scope must be 0 or 1"));
    }
    hold_calls(false).map(drop)
}

fn hold_calls(makes_sockets: bool) -> io::Result<Listener> {
    let mut calls: Rules = metadata::calls().map(|call| (call, Vec::new())).collect();
    calls.extend(shared_memory::calls().map_err(io::Error::other)?);
    calls.extend(makes_sockets.then_some((libc::SYS_socket, Vec::new())));
    Listener::install(calls).map_err(|error| {
        io::Error::other(format!("seccomp's user notification cannot be used: {error}"))
    })
}

fn serve(listener: &Listener, folders: &Folders) -> io::Result<()> {
    loop {
        match listener.next() {
            Ok(call) => listener.answer(&call, decide(listener, &call, folders)),
            // The caller was killed or interrupted first.
            Err(Errno::NOENT | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn decide(listener: &Listener, call: &Call, folders: &Folders) -> Answer {
    if call.number == libc::SYS_socket {
        return sockets::on_loopback(call).unwrap_or_else(Answer::Failed);
    }
    let caller = Caller::of(listener, call);
    match metadata::Request::of(call) {
        Some(request) => caller.and_then(|caller| request.carry_out(&caller, folders)).into(),
        None => caller
            .ok()
            .and_then(|caller| shared_memory::redirect(call, &caller, &folders.scratch))
            // Landlock judges these, whatever the arguments have become by then.
            .unwrap_or(Answer::Proceed),
    }
}
