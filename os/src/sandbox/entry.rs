//! The first step inside a confined job. It gives up its rights, and then runs the job's program.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::fstat;
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{DumpableBehavior, Pid, WaitOptions, fchdir, set_dumpable_behavior, wait};
use serde::{Deserialize, Serialize};

use super::limits::Ceilings;
use super::mounts::IN_MEMORY;
use super::supervisor::exit_code;
use super::{Job, JobKind, Mechanism, channel, environment, landlock, syscall_filter};
use crate::open_folder_without_links;

/// What the supervisor tells the entry.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub(super) job: Job,
    /// Which folder each writable path was, before it was mounted.
    pub(super) folders: Vec<FolderId>,
    pub(super) proxy: Option<SocketAddr>,
    pub(super) ceilings: Ceilings,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct FolderId(u64, u64);

/// Opens the folders, following no link.
pub(super) fn open_all(paths: &[&Path]) -> io::Result<(Vec<OwnedFd>, Vec<FolderId>)> {
    let open = |path: &&Path| {
        let folder = open_folder_without_links(path)?;
        let status = fstat(&folder)?;
        Ok((folder, FolderId(status.st_dev, status.st_ino)))
    };
    paths.iter().map(open).collect()
}

/// Lets the next program that this process starts inherit `file`, and returns its number.
pub(super) fn inherited(file: impl AsFd) -> io::Result<String> {
    fcntl_setfd(&file, FdFlags::empty())?;
    Ok(file.as_fd().as_raw_fd().to_string())
}

/// The last of `descriptors` leads to the supervisor. The others have done their job.
pub(super) fn run(descriptors: &[RawFd]) -> io::Result<u8> {
    #[expect(unsafe_code, reason = "an inherited descriptor is only a number")]
    // SAFETY: the supervisor left each open for this step, and nothing else here owns it.
    let own = |number: &RawFd| unsafe { OwnedFd::from_raw_fd(*number) };
    let supervisor = descriptors.iter().map(own).collect::<Vec<_>>().pop().map(UnixStream::from);
    let no_orders = || io::Error::other("the supervisor has left");
    let supervisor = supervisor.ok_or_else(no_orders)?;
    let Orders { job, folders, proxy, ceilings } =
        channel::receive(&supervisor)?.ok_or_else(no_orders)?;
    let confinement = job.confinement.as_ref().ok_or_else(no_orders)?;

    // Another job of this user could have put a link in a path since, and bubblewrap follows those.
    let (writable, found) = open_all(&job.writable(confinement))?;
    if found != folders {
        return Err(io::Error::other("its folder was replaced while it started"));
    }
    writable.first().map(fchdir).transpose()?;
    let mut program = Command::new(&job.program);
    program.args(&job.args).env_clear().envs(environment::confined(&job, confinement, proxy));
    ceilings.apply()?;
    match confinement.mechanism {
        Mechanism::Landlock => landlock::enter(&writable, confinement, proxy.map(|it| it.port()))?,
        Mechanism::Bubblewrap(_) => send_what_is_inside(&supervisor, proxy)?,
    }
    drop((supervisor, writable));
    syscall_filter::restrict(&confinement.mechanism, &confinement.network, job.kind)?;
    if !ceilings.may_add_entries() {
        syscall_filter::refuse_new_entries()?;
    }
    match confinement.mechanism {
        _ if job.kind == JobKind::Trial => Ok(0),
        Mechanism::Landlock => Err(program.exec()),
        Mechanism::Bubblewrap(_) => run_as_process_1(program),
    }
    .map_err(|error| io::Error::other(format!("{}: {error}", job.program.display())))
}

/// The folders in memory, for the supervisor to measure, and then a listener for the gateway.
fn send_what_is_inside(supervisor: &UnixStream, proxy: Option<SocketAddr>) -> io::Result<()> {
    let (mut inside, _) = open_all(&IN_MEMORY.map(Path::new))?;
    inside.extend(proxy.map(TcpListener::bind).transpose()?.map(OwnedFd::from));
    channel::send_descriptors(supervisor, "ready", &Vec::from_iter(inside.iter().map(AsFd::as_fd)))
}

/// Reaps orphans until the program ends. The kernel then kills the rest.
fn run_as_process_1(mut program: Command) -> io::Result<u8> {
    // Otherwise the job could trace this process, and keep it from dying with the supervisor.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let program = program.spawn().map(|it| Pid::from_child(&it))?;
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((ended, status))) if ended == program => return Ok(exit_code(status)),
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
