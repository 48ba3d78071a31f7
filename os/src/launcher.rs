//! Prepares a newly spawned process, and then execs the child's own program in it.
//!
//! A `pre_exec` hook could do the same work, but needs `unsafe` and forces a `fork` of the whole
//! gateway. Instead the gateway spawns its own binary, which prepares itself and then execs.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, ExitCode};

use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use crate::descriptors::{inherited_descriptor_limit, set_descriptor_limit};

/// As the binary's first argument, this asks for [`run_launcher`].
pub const LAUNCHER_ARG: &str = "__launch";

/// What a shell exits with when it cannot run a command.
pub(crate) const CANNOT_RUN: u8 = 127;

/// The arguments that go before the child's command line.
pub(crate) fn launcher_args() -> [String; 3] {
    [LAUNCHER_ARG.into(), std::process::id().to_string(), inherited_descriptor_limit().to_string()]
}

/// Execs the program in `args`, the arguments after [`LAUNCHER_ARG`]. Returns only on failure.
pub fn run_launcher(args: impl Iterator<Item = OsString>) -> ExitCode {
    let Err(error) = prepare_and_exec(args);
    eprintln!("cannot start the runtime: {error}");
    ExitCode::from(CANNOT_RUN)
}

fn prepare_and_exec(mut args: impl Iterator<Item = OsString>) -> io::Result<Infallible> {
    let mut number = || args.next()?.to_str()?.parse::<u64>().ok();
    let (Some(parent), Some(descriptors), Some(program)) = (number(), number(), args.next()) else {
        return Err(io::Error::other("the launcher's arguments are incomplete"));
    };
    set_parent_process_death_signal(Some(Signal::KILL))?;
    if u64::from(parent_id()) != parent {
        return Err(io::Error::other("the gateway has already exited"));
    }
    set_descriptor_limit(descriptors)?;
    // A core file would hold provider keys and conversations.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let error = Command::new(&program).args(args).exec();
    Err(io::Error::new(error.kind(), format!("{}: {error}", program.display())))
}
