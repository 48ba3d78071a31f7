//! Starting a job under each mechanism, and killing all that it has started.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::entry::{Orders, inherited, open_all};
use super::landlock::SignalScope;
use super::limits::{Ceilings, own_children};
use super::mounts::IN_MEMORY;
use super::{
    Confinement, Job, JobKind, Mechanism, Network, SANDBOX_ADDRESS, SANDBOX_ARG, bubblewrap,
    channel, handover, syscall_proxy,
};
use crate::spawner::own_binary;

const SETUP_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Started {
    pub(super) first: Pid,
    /// Its private folders whose files are memory.
    pub(super) in_memory: Vec<OwnedFd>,
    reach: Reach,
    /// The gateway serves the job's listener while this is open.
    _handover: Option<UnixStream>,
}

/// How all of a job's processes are found.
enum Reach {
    Group,
    Scope(SignalScope),
    /// They die with their process 1, which becomes the supervisor's child when bubblewrap dies.
    Namespace,
}

impl Started {
    /// Call it until no child is left.
    pub(super) fn kill(&self) {
        match self.reach {
            Reach::Group => drop(kill_process_group(self.first, Signal::KILL)),
            Reach::Scope(scope) => scope.kill_all(),
            Reach::Namespace => own_children().for_each(|it| _ = kill_process(it, Signal::KILL)),
        }
    }
}

fn spawn(mut command: Command, job: &Job) -> io::Result<Pid> {
    if job.kind == JobKind::Shell {
        command.stdin(Stdio::null());
    }
    command.process_group(0).spawn().map(|it| Pid::from_child(&it))
}

pub(super) fn unconfined(job: &Job) -> io::Result<Started> {
    let mut program = Command::new(&job.program);
    program.args(&job.args).envs(job.env.clone()).current_dir(&job.folder);
    let first = spawn(program, job)?;
    Ok(Started { first, in_memory: Vec::new(), reach: Reach::Group, _handover: None })
}

/// `ceilings` is called while the sandbox is being set up, since both take a while.
///
/// After an error the supervisor must exit. bubblewrap dies with it, and an entry with no orders exits.
pub(super) fn confined(
    job: &Job,
    confinement: &Confinement,
    ceilings: impl FnOnce() -> io::Result<Ceilings>,
) -> io::Result<Started> {
    let writable = job.writable(confinement);
    // They stay open, so that no other folder can get their numbers.
    let (_open, folders) = open_all(&writable)?;
    let gateway = match &confinement.network {
        Network::Gateway(access) => Some(access),
        Network::Closed | Network::Host => None,
    };
    let (mut proxy, mut handover) = (gateway.map(|_| SANDBOX_ADDRESS), None);
    let (reach, (mut command, passed)) = match &confinement.mechanism {
        Mechanism::Bubblewrap(bwrap) => {
            (Reach::Namespace, bubblewrap::command(bwrap, confinement, &writable)?)
        }
        Mechanism::Landlock => {
            if let Some(access) = gateway {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                proxy = Some(listener.local_addr()?);
                handover = Some(handover::give(access, listener.into())?);
            }
            let scope = SignalScope::enter()?;
            syscall_proxy::start(&job.folder, &confinement.home, gateway.is_some())?;
            let mut entry = Command::new(own_binary()?);
            entry.arg(SANDBOX_ARG);
            (Reach::Scope(scope), (entry, Vec::new()))
        }
    };
    let (entry, its_end) = UnixStream::pair()?;
    entry.set_read_timeout(Some(SETUP_TIMEOUT))?;
    entry.set_write_timeout(Some(SETUP_TIMEOUT))?;
    // bubblewrap's own environment could be read from inside.
    command.arg(inherited(&its_end)?).env_clear();
    let first = spawn(command, job)?;
    drop((its_end, passed));

    let orders = Orders { job: without_credential(job), folders, proxy, ceilings: ceilings()? };
    // If either of these fails, the sandbox has said why, and its exit code follows.
    let _ = (&entry).write_all(&channel::encode(&orders)?);
    let mut inside = match channel::receive_descriptors(&entry) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            return Err(io::Error::other("the sandbox was not set up in time"));
        }
        received => received.map(|(_, descriptors)| descriptors).unwrap_or_default(),
    };
    if let Some(access) = gateway.filter(|_| inside.len() > IN_MEMORY.len()) {
        handover = Some(handover::give(access, inside.remove(IN_MEMORY.len()))?);
    }
    Ok(Started { first, in_memory: inside, reach, _handover: handover })
}

fn without_credential(job: &Job) -> Job {
    let mut job = job.clone();
    if let Some(Confinement { network: Network::Gateway(access), .. }) = &mut job.confinement {
        access.credential.clear();
    }
    job
}
