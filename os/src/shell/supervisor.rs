//! The process that starts one shell command, and kills what is left of it afterwards.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};

use super::{SHELL_ARG, ShellCommand, confine, syscall_proxy};
use crate::launcher::CANNOT_RUN;
use crate::spawner::own_binary;

pub(super) const SUPERVISE: &str = "supervise";
const CONFINE: &str = "confine";

/// Runs the step named by `args`, the arguments after [`SHELL_ARG`].
pub fn run_shell_step(mut args: impl Iterator<Item = OsString>) -> ExitCode {
    let outcome = match (args.next(), ShellCommand::from_args(args)) {
        (Some(step), Some(command)) if step == SUPERVISE => supervise(&command),
        (Some(step), Some(command)) if step == CONFINE => become_shell(&command),
        _ => Err(io::Error::other("the arguments are incomplete")),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        let _ = writeln!(io::stdout(), "cannot run the command: {error}");
        CANNOT_RUN
    }))
}

fn become_shell(command: &ShellCommand) -> io::Result<u8> {
    match &command.confinement {
        Some(confinement) => confine::enter(&command.project, confinement)?,
        None => std::env::set_current_dir(&command.project)?,
    }
    Err(Command::new(&command.shell).arg("-c").arg(&command.command).exec())
}

fn supervise(command: &ShellCommand) -> io::Result<u8> {
    let mut scope = None;
    if let Some(confinement) = &command.confinement {
        scope = Some(confine::SignalScope::enter()?);
        syscall_proxy::start(&command.project, &confinement.scratch)?;
    }
    let shell = Command::new(own_binary()?)
        .args([SHELL_ARG, CONFINE])
        .args(command.to_args())
        .process_group(0)
        .stdin(Stdio::null())
        .stderr(io::stdout().as_fd().try_clone_to_owned()?)
        .spawn()
        .map(|shell| Pid::from_child(&shell))?;
    let end_all = move || match scope {
        Some(scope) => scope.kill_all(),
        None => drop(kill_process_group(shell, Signal::KILL)),
    };
    let on_hang_up = std::thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        end_all();
    });
    if on_hang_up.is_err() {
        end_all();
    }
    let mut code = None;
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((ended, status))) if ended == shell => {
                code = status.exit_status().or(status.terminating_signal().map(|it| 128 + it));
                end_all();
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return Ok(code.map_or(CANNOT_RUN, |code| code as u8)),
        }
    }
}
