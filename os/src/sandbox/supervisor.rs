//! The process that starts one job, watches it, and kills what is left of it afterwards.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{
    Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getpid, kill_process,
    set_child_subreaper, wait, waitid,
};
use tokio::process::Command;

use super::limits::{Ceilings, DiskWatch, Limit, MemoryWatch};
use super::start::{self, Started};
use super::{Job, JobKind, SANDBOX_ARG, channel};
use crate::launcher::CANNOT_RUN;
use crate::spawner::own_binary;

/// For an agent to close its files.
const TIME_TO_EXIT: Duration = Duration::from_millis(500);

/// The job's own code can be any number, so the supervisor names a limit by the signal that it dies of.
const SIGNALS: [(Limit, Signal); 4] = [
    (Limit::Memory, Signal::USR1),
    (Limit::Processes, Signal::USR2),
    (Limit::Disk, Signal::VTALARM),
    (Limit::MachineMemory, Signal::PROF),
];

/// How a job ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    /// A signal counts as 128 and its number, as in a shell.
    Exited(i32),
    Passed(Limit),
}

impl Ending {
    pub fn of_supervisor(status: ExitStatus) -> Self {
        let signal = status.signal();
        match SIGNALS.iter().find(|(_, it)| Some(it.as_raw()) == signal) {
            Some((limit, _)) => Self::Passed(*limit),
            None => Self::Exited(status.code().unwrap_or(128 + signal.unwrap_or_default())),
        }
    }
}

pub(super) fn exit_code(status: WaitStatus) -> u8 {
    let code = status.exit_status().or(status.terminating_signal().map(|it| 128 + it));
    code.map_or(CANNOT_RUN, |code| code as u8)
}

/// Starts a supervisor, which then waits for its job on stdin.
pub(super) fn command() -> io::Result<Command> {
    let mut command = Command::new(own_binary()?);
    // The supervisor must survive the killing of the caller's group, to clean up after it.
    command.arg(SANDBOX_ARG).env_clear().process_group(0);
    Ok(command)
}

pub(super) fn run() -> io::Result<u8> {
    // Not buffered, since the rest of stdin is an agent's.
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Some(job): Option<Job> = channel::receive(&stdin)? else { return Ok(0) };
    // With `Some`, a thread says which limit is passed. With `None`, that the job is over.
    let (stop, stops) = mpsc::channel();
    if let kind @ (JobKind::Shell | JobKind::Agent) = job.kind {
        let stop = stop.clone();
        thread::Builder::new().spawn(move || {
            // With no event asked for, this waits for a hang-up and reads nothing.
            let _ = retry_on_intr(|| poll(&mut [PollFd::new(&stdin, PollFlags::empty())], None));
            if kind == JobKind::Agent {
                thread::sleep(TIME_TO_EXIT);
            }
            stop.send(None)
        })?;
    }
    let (started, memory, disk) = match &job.confinement {
        None => (start::unconfined(&job)?, None, None),
        Some(confinement) => {
            set_child_subreaper(Some(getpid()))?;
            let watch = |limit| DiskWatch::start(limit, job.kind, stop.clone());
            let mut disk = confinement.limits.disk.clone().map(watch).transpose()?;
            let ceilings = || {
                Ok(Ceilings::new(confinement, disk.as_mut().map(DiskWatch::ceiling).transpose()?))
            };
            let started = start::confined(&job, confinement, ceilings)?;
            (started, Some(MemoryWatch::new(confinement, job.kind)), disk)
        }
    };
    // Only this thread reaps, so no process id that it holds can be reused.
    let (first, exited) = (started.first, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
    let waiter = thread::Builder::new().spawn(move || {
        let _ = retry_on_intr(|| waitid(WaitId::Pid(first), exited));
        stop.send(None)
    });
    let mut code = CANNOT_RUN;
    let passed = waiter.ok().and_then(|_| watch(&started, memory, &stops, &mut code));
    loop {
        started.kill();
        match wait(WaitOptions::empty()) {
            Ok(Some((ended, status))) if ended == first => code = exit_code(status),
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => break,
        }
    }
    let passed = passed.or_else(|| disk?.finish(code));
    if let Some((_, signal)) = SIGNALS.iter().find(|(limit, _)| Some(*limit) == passed) {
        kill_process(getpid(), *signal)?;
    }
    Ok(code)
}

/// Returns when the job is to be killed, with the limit that it has passed.
fn watch(
    started: &Started,
    memory: Option<MemoryWatch>,
    stops: &Receiver<Option<Limit>>,
    code: &mut u8,
) -> Option<Limit> {
    let Some(mut memory) = memory else { return stops.recv().ok().flatten() };
    let mut pause = Duration::from_millis(10);
    loop {
        match stops.recv_timeout(pause) {
            Err(RecvTimeoutError::Timeout) => {}
            stop => return stop.ok().flatten().or_else(|| memory.finish(&started.in_memory)),
        }
        // Orphans that have ended would count as processes.
        while let Ok(Some((ended, status))) = wait(WaitOptions::NOHANG) {
            if ended == started.first {
                *code = exit_code(status);
            }
        }
        match memory.check(&started.in_memory) {
            Ok(next) => pause = next,
            Err(limit) => return Some(limit),
        }
    }
}
