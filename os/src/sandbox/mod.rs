//! Running a program so that it reaches only what it is given, and none of its processes outlives it.
//!
//! The caller spawns its own binary as a *supervisor*, and writes a [`Job`] to its stdin. The
//! supervisor stays outside. It starts the job, watches its limits, and kills all of it at the end.
//!
//! A confined job starts through one more step, its *entry*, which gives up its rights. Under
//! bubblewrap that step stays as process 1. Under Landlock it becomes the program, and a thread of
//! the supervisor, the *syscall proxy*, makes a few system calls on its behalf.

mod agent;
mod bubblewrap;
mod channel;
mod entry;
mod environment;
mod handover;
mod landlock;
mod limits;
mod mechanism;
mod mounts;
mod program_files;
mod shell;
mod start;
mod supervisor;
mod syscall_filter;
mod syscall_proxy;
mod system_paths;

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

pub use self::agent::RunningAgent;
pub use self::handover::{Handover, Handovers};
pub use self::limits::{Limit, Limits, free_memory};
pub use self::mechanism::{Mechanism, Trials};
pub use self::program_files::program_files;
pub use self::shell::{RunningShell, find_shell};
pub use self::supervisor::Ending;
pub use self::system_paths::system_paths;
use crate::launcher::CANNOT_RUN;

/// As the binary's first argument, this asks for [`run_sandbox_step`].
pub const SANDBOX_ARG: &str = "__sandbox";
/// Where a job under bubblewrap finds the gateway.
pub const SANDBOX_ADDRESS: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7100));

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub kind: JobKind,
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// Its whole environment, but for what a confinement sets.
    pub env: Vec<(OsString, OsString)>,
    /// It starts here, and may write here.
    pub folder: PathBuf,
    pub confinement: Option<Confinement>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum JobKind {
    /// It has no input, and its errors join its output. It is killed when the supervisor's stdin
    /// closes, which happens however the caller ends, `kill -9` included.
    Shell,
    /// It has the supervisor's three streams, and dies with the supervisor.
    Runtime,
    /// It has those streams too, and is killed a moment after the supervisor's stdin closes.
    Agent,
    /// It sets a sandbox up with no folder, and runs nothing.
    Trial,
}

/// What a confined job may use, beside its folder and the system's programs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Confinement {
    pub mechanism: Mechanism,
    pub home: PathBuf,
    /// More folders to write, under bubblewrap. None may lie in another that a job can write.
    pub writable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    /// Files that exist only inside, under bubblewrap, each with its text.
    pub texts: Vec<(PathBuf, String)>,
    pub network: Network,
    pub limits: Limits,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Network {
    Closed,
    /// One listener, which the gateway serves.
    Gateway(GatewayAccess),
    Host,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GatewayAccess {
    /// The name under which the gateway has bound its [`Handovers`].
    pub socket: String,
    pub credential: String,
    /// Whether programs should ask the proxy for loopback too, and not use the sandbox's own.
    pub proxies_loopback: bool,
}

impl Job {
    /// What to write to the stdin of a supervisor, which is this binary with [`SANDBOX_ARG`].
    pub fn message(&self) -> io::Result<Vec<u8>> {
        channel::encode(self)
    }

    /// The first is where it starts.
    fn writable<'a>(&'a self, confinement: &'a Confinement) -> Vec<&'a Path> {
        let all = [&self.folder, &confinement.home].into_iter().chain(&confinement.writable);
        all.filter(|_| self.kind != JobKind::Trial).map(PathBuf::as_path).collect()
    }
}

/// Runs the supervisor, or with `args` after [`SANDBOX_ARG`] a job's entry.
pub fn run_sandbox_step(args: impl Iterator<Item = OsString>) -> ExitCode {
    let descriptors: Vec<_> = args.filter_map(|it| it.to_str()?.parse().ok()).collect();
    let outcome = if descriptors.is_empty() { supervisor::run() } else { entry::run(&descriptors) };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("cannot run the command: {error}");
        CANNOT_RUN
    }))
}
