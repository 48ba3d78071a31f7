//! The `jangate` binary: arguments and wiring.

mod address;
mod admin;
mod args;
mod chat;
mod check;
mod health;
mod local;
mod logging;
mod serve;
mod token;
mod traces;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser};

use crate::args::{AgentCommand, Args, CliCommand, Command, ConfigCommand};

fn main() -> ExitCode {
    let mut raw_args = std::env::args_os().skip(1);
    if raw_args.next().is_some_and(|first| first == jangate_os::LAUNCHER_ARG) {
        return jangate_os::run_launcher(raw_args);
    }
    let outcome = match Args::parse().command {
        Command::Serve(_) if std::process::id() == 1 => {
            jangate_os::run_as_init().map_err(Into::into)
        }
        command => run(command).map(|()| ExitCode::SUCCESS),
    };
    match outcome {
        Ok(code) => code,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {}", chat::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Token(args) => token::run(args),
        Command::Chat(args) => chat::run(args),
        Command::Admin(args) => admin::run(args),
        Command::Health(location) => health::run(location),
        Command::Completions { shell } => {
            // Into memory first, because the generator panics on a closed stdout.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "jangate", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Config(ConfigCommand::Check(args)) => check::run(args),
        Command::Agent(agent) | Command::Cli(CliCommand::Agent(agent)) => match agent {
            AgentCommand::Rpc => jangate_runtime::serve_rpc().context("cannot write to stdout"),
        },
    }
}
