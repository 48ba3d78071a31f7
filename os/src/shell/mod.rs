//! Running a shell command so that none of its processes outlives the call.
//!
//! The caller spawns its own binary as a *supervisor*, which starts the command. The supervisor kills
//! every process of the command when the command exits, or when the supervisor's stdin closes. That
//! stdin closes however the caller ends, `kill -9` included.
//!
//! A confined command starts through one more step, which gives up its rights and then execs the
//! shell. A thread of the supervisor, the *syscall proxy*, makes a few system calls on its behalf.

mod confine;
mod supervisor;
mod syscall_filter;
mod syscall_proxy;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use bytes::Bytes;
use tokio::process::{Child, ChildStdin, Command};

pub use self::confine::{check_confinement, system_paths};
pub use self::supervisor::run_shell_step;
use crate::spawner::own_binary;
use crate::{PipeReader, find_program};

/// As the binary's first argument, this asks for [`run_shell_step`].
pub const SHELL_ARG: &str = "__shell";

/// What a confined command may use, beside its project and the system's programs.
#[derive(Debug, Clone)]
pub struct Confinement {
    pub scratch: PathBuf,
    pub network: bool,
    pub readable: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct ShellCommand {
    pub shell: PathBuf,
    pub command: OsString,
    pub project: PathBuf,
    pub confinement: Option<Confinement>,
}

/// The system's own shell, which a confined command is sure to be able to run.
pub fn find_shell() -> Option<PathBuf> {
    ["/bin/bash", "/usr/bin/bash", "/bin/sh"].into_iter().find_map(|it| find_program(Path::new(it)))
}

impl ShellCommand {
    /// Starts the command with only this environment. The running binary must hand
    /// [`SHELL_ARG`] to [`run_shell_step`].
    pub fn start(&self, env: Vec<(OsString, OsString)>) -> io::Result<RunningShell> {
        let mut supervisor = Command::new(own_binary()?)
            .args([SHELL_ARG, supervisor::SUPERVISE])
            .args(self.to_args())
            .env_clear()
            .envs(env)
            // The supervisor must survive the killing of the caller's group, to clean up after it.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let output =
            supervisor.stdout.take().ok_or_else(|| io::Error::other("the shell has no pipe"))?;
        Ok(RunningShell {
            supervisor_stdin: supervisor.stdin.take(),
            output: Some(PipeReader::new(output)?),
            supervisor,
        })
    }

    fn to_args(&self) -> Vec<OsString> {
        let mut args =
            vec![self.shell.clone().into(), self.command.clone(), self.project.clone().into()];
        if let Some(Confinement { scratch, network, readable }) = &self.confinement {
            args.extend([scratch.into(), network.to_string().into()]);
            args.extend(readable.iter().map(Into::into));
        }
        args
    }

    fn from_args(mut args: impl Iterator<Item = OsString>) -> Option<Self> {
        let (shell, command, project) = (args.next()?.into(), args.next()?, args.next()?.into());
        let confinement = args.next().map(|scratch| Confinement {
            scratch: scratch.into(),
            network: args.next().is_some_and(|granted| granted == "true"),
            readable: args.map(Into::into).collect(),
        });
        Some(Self { shell, command, project, confinement })
    }
}

/// Dropping it ends the command.
pub struct RunningShell {
    supervisor: Child,
    /// Closing it tells the supervisor to kill the command.
    supervisor_stdin: Option<ChildStdin>,
    output: Option<PipeReader>,
}

impl RunningShell {
    /// The next piece of stdout and stderr, or `None` once the command is over. Cancel safe.
    pub async fn read(&mut self) -> Option<Bytes> {
        let output = self.output.as_mut()?;
        let chunk = tokio::select! {
            biased;
            // An unconfined daemon can hold the pipe open for ever.
            _ = self.supervisor.wait() => self.output.take()?.take_leftovers(),
            chunk = std::future::poll_fn(|cx| output.poll_chunk(cx)) => chunk.ok()?,
        };
        Some(chunk).filter(|chunk| !chunk.is_empty())
    }

    /// Ends what is left of the command, and returns its exit code.
    pub async fn end(mut self) -> io::Result<i32> {
        self.supervisor_stdin = None;
        Ok(self.supervisor.wait().await?.code().unwrap_or(-1))
    }
}
