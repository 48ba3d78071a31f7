//! The `jangate` binary: arguments and wiring.

mod address;
mod args;
mod chat;
mod check;
mod logging;
mod serve;
mod token;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

use crate::args::{AgentCommand, Args, CliCommand, Command, ConfigCommand};

fn main() -> ExitCode {
    let mut raw_args = std::env::args_os().skip(1);
    if raw_args.next().is_some_and(|first| first == jangate_os::LAUNCHER_ARG) {
        return jangate_os::run_launcher(raw_args);
    }
    match run(Args::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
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
        Command::Config(ConfigCommand::Check(args)) => check::run(args),
        Command::Agent(agent) | Command::Cli(CliCommand::Agent(agent)) => match agent {
            AgentCommand::Rpc => jangate_runtime::serve_rpc().context("cannot write to stdout"),
        },
    }
}
