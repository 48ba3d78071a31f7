//! The `jangate` binary: arguments and wiring.

mod address;
mod admin;
mod admin_keys;
mod agent;
mod args;
mod chat;
mod check;
mod config_set;
mod connect;
mod console;
mod environment;
mod files;
mod health;
mod local;
mod logging;
mod output;
mod runs;
mod serve;
mod setting_flags;
mod token;
mod traces;
mod usage;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use jangate_config::Environment;

use crate::agent::AgentCommand;
use crate::args::{Args, CliCommand, Command, ConfigCommand};

fn main() -> ExitCode {
    let mut raw_args = std::env::args_os().skip(1);
    match raw_args.next() {
        Some(first) if first == jangate_os::LAUNCHER_ARG => {
            return jangate_os::run_launcher(raw_args);
        }
        Some(first) if first == jangate_os::SANDBOX_ARG => {
            return jangate_os::run_sandbox_step(raw_args);
        }
        Some(first) if first == jangate_runtime::CHECK_ARG => {
            return jangate_runtime::run_check().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        }
        Some(first) if first == jangate_runtime::TOOL_RELAY_ARG => {
            return jangate_runtime::run_tool_relay(raw_args)
                .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        }
        _ => {}
    }
    let outcome = environment::restart_if_unclean().and_then(|()| run(Args::parse().command));
    match outcome {
        Ok(code) => code,
        Err(error) => {
            let _ = writeln!(
                io::stderr(),
                "error: {}",
                jangate_protocol::printable(&format!("{error:#}"))
            );
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Cli(CliCommand::Agent(AgentCommand::Rpc))
            if Environment::of_this_process().get("JANGATE_URL").is_some() =>
        {
            connect::run(connect::ConnectArgs::parse_from(["jangate connect"]))?;
        }
        Command::Connect(args) => connect::run(args)?,
        Command::Agent(command) => return agent::run(command),
        Command::Cli(CliCommand::Agent(command)) => return agent::run(command),
        Command::Serve(_) if std::process::id() == 1 => return Ok(jangate_os::run_as_init()?),
        Command::Serve(args) => serve::run(args)?,
        Command::Token(args) => token::run(args)?,
        Command::Console(location) => console::run(location)?,
        Command::Chat(args) => chat::run(args)?,
        Command::Runs(args) => return runs::run(args),
        Command::Files(args) => files::run(args)?,
        Command::Admin(args) => admin::run(args)?,
        Command::Health(location) => health::run(location)?,
        Command::Config(ConfigCommand::Check(args)) => check::run(args)?,
        Command::Config(ConfigCommand::Set(args)) => config_set::run(args)?,
        Command::Completions { shell } => {
            // Into memory first, because the generator panics on a closed stdout.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "jangate", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
