//! Being process 1 of a container, which inherits every orphan and has to reap it.
//!
//! Reaping inside the gateway would steal its own children's exit statuses. So process 1 does
//! nothing else, and the gateway runs as its child.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

/// Runs this same command line as a child, passes signals on to it, and returns its exit code.
pub fn run_as_init() -> io::Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let mut child_ended = signal(SignalKind::child())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        // With a terminal the gateway would stop at SIGHUP, which process 1 is expected to ignore.
        let reloads = !io::stderr().is_terminal();
        // In a group of its own, so that Ctrl-C does not reach it twice and cut its drain short.
        let gateway = Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .process_group(0)
            .spawn()?;
        let gateway = Pid::from_child(&gateway);
        loop {
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                if pid == gateway {
                    let code = status
                        .exit_status()
                        .or(status.terminating_signal().map(|signal| 128 + signal));
                    return Ok(code
                        .and_then(|code| u8::try_from(code).ok())
                        .map_or(ExitCode::FAILURE, Into::into));
                }
            }
            tokio::select! {
                _ = child_ended.recv() => {}
                _ = terminate.recv() => kill_process(gateway, Signal::TERM)?,
                _ = interrupt.recv() => kill_process(gateway, Signal::INT)?,
                _ = hangup.recv(), if reloads => kill_process(gateway, Signal::HUP)?,
            }
        }
    })
}
