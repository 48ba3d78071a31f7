//! The two ways to confine a job, and whether each works on this machine.

use std::cell::OnceCell;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use super::limits::check_children_are_listed;
use super::{Confinement, Job, JobKind, Limits, Network, SANDBOX_ARG, landlock};
use crate::find_program;
use crate::spawner::own_binary;

const UNMASK_PROC: &str = "A container must leave /proc unmasked: systempaths=unconfined in Docker, \
                           or procMount: Unmasked in Kubernetes";
const ALLOW_NAMESPACES: &str = "It needs version 0.8, and user namespaces and mounts, which sysctl, \
                                AppArmor or a container's seccomp profile can forbid";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Mechanism {
    /// With the path of `bwrap`.
    Bubblewrap(PathBuf),
    Landlock,
}

impl Mechanism {
    /// Sets up one sandbox as a trial. An error has the cause and its remedy. Blocks.
    fn bubblewrap() -> Result<Self, String> {
        // Root in a user namespace is not the owner of `/proc`, and has none of these powers.
        if geteuid().is_root() && Path::new("/proc").metadata().is_ok_and(|it| it.uid() == 0) {
            return Err(
                "this process is root, whose sandbox would have no limit on processes and \
                        could change kernel settings. Run it as another user"
                    .into(),
            );
        }
        check_children_are_listed()?;
        let program = find_program("bwrap".as_ref());
        let mechanism = program.ok_or("`bwrap` is not on PATH. Install the package bubblewrap")?;
        let mechanism = Self::Bubblewrap(mechanism);
        let Err(error) = trial(mechanism.clone()) else { return Ok(mechanism) };
        let cause = error.to_string();
        // bubblewrap has one exit code for every failure.
        let remedy = if cause.contains("mount proc") { UNMASK_PROC } else { ALLOW_NAMESPACES };
        Err(format!("{}. {remedy}", cause.trim_end_matches('.')))
    }

    /// Confines one thread as a trial. An error has the cause. Blocks.
    fn landlock() -> Result<Self, String> {
        check_children_are_listed()?;
        landlock::check().map(|()| Self::Landlock).map_err(|error| error.to_string())
    }
}

/// Tries each mechanism at most once. Its methods block.
#[derive(Default)]
pub struct Trials {
    bubblewrap: OnceCell<Result<Mechanism, String>>,
    landlock: OnceCell<Result<Mechanism, String>>,
}

impl Trials {
    pub fn bubblewrap(&self) -> Result<Mechanism, String> {
        self.bubblewrap.get_or_init(Mechanism::bubblewrap).clone()
    }

    pub fn landlock(&self) -> Result<Mechanism, String> {
        self.landlock.get_or_init(Mechanism::landlock).clone()
    }

    /// bubblewrap where it works. Otherwise Landlock, and why.
    pub fn best(&self) -> Result<(Mechanism, Option<String>), String> {
        self.bubblewrap().map(|it| (it, None)).or_else(|first| match self.landlock() {
            Ok(landlock) => Ok((landlock, Some(first))),
            Err(second) => Err(format!("for bubblewrap, {first}; for Landlock, {second}")),
        })
    }
}

fn trial(mechanism: Mechanism) -> io::Result<()> {
    let confinement = Some(Confinement {
        mechanism,
        home: "/".into(),
        writable: Vec::new(),
        readable: Vec::new(),
        texts: Vec::new(),
        network: Network::Closed,
        limits: Limits { memory: 1 << 30, processes: 16, disk: None },
    });
    let (program, args, env, folder) = Default::default();
    let job = Job { kind: JobKind::Trial, program, args, env, folder, confinement };
    let mut supervisor = Command::new(own_binary()?);
    supervisor.arg(SANDBOX_ARG).env_clear().stdout(Stdio::null());
    let mut supervisor = supervisor.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let sent = supervisor.stdin.take().map(|mut stdin| stdin.write_all(&job.message()?));
    let output = supervisor.wait_with_output()?;
    match String::from_utf8_lossy(&output.stderr).lines().next() {
        _ if output.status.success() => sent.unwrap_or(Ok(())),
        Some(cause) => Err(io::Error::other(cause)),
        None => Err(io::Error::other(format!("a trial ended with {}", output.status))),
    }
}
