//! `jangate agent`: the embedded runtime's commands, and `jangate cli agent`, which is Jan's spelling of them.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::error::ErrorKind;
use clap::{Subcommand, ValueEnum};
use jangate_protocol::schema;
use jangate_runtime::{Format, RunSettings};

use crate::setting_flags::SettingFlags;

#[derive(Subcommand)]
pub(crate) enum AgentCommand<Flags: RunFlags = RunArgs> {
    /// Serve JSON-RPC on stdin and stdout
    Rpc,
    /// Serve JSON-RPC on stdin and stdout, with an ACP agent doing the work
    Acp {
        /// The agent's program and arguments
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Run one task
    Run(Box<Flags>),
    /// Print the JSON Schema of the RPC
    RpcSchema(Out),
    /// Print the JSON Schema of stream-json
    Schema(Out),
}

#[derive(clap::Args)]
pub(crate) struct Out {
    /// Write to this file instead
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OutputFormat {
    Text,
    Json,
    StreamJson,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum InputFormat {
    Text,
    StreamJson,
}

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// The first message. An @path in it pulls that file in
    task: String,
    #[arg(long, default_value = "text")]
    output_format: OutputFormat,
    /// stream-json reads records from stdin, and needs the same output format
    #[arg(long, default_value = "text")]
    input_format: InputFormat,
    /// A JSON Schema that the answer has to satisfy. The result then has `output`
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// A JSON array of tool declarations. Needs stream-json input
    #[arg(long, value_name = "FILE")]
    host_tools: Option<PathBuf>,
    /// Never prompt for host tools
    #[arg(long, requires = "host_tools")]
    host_gate: bool,
    /// Also prompt for writes, the shell, MCP tools, and host tools that declare no capability
    #[arg(long)]
    safe: bool,
    /// Where tools work. The default is this folder, or that of the thread which is resumed
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    #[arg(long)]
    model: Option<String>,
    #[arg(long)]
    provider: Option<String>,
    #[arg(long)]
    api_key: Option<String>,
    #[arg(long, requires = "provider")]
    base_url: Option<String>,
    #[command(flatten)]
    model_settings: SettingFlags,
    /// The most provider requests; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_turns: u32,
    /// Give notice when the run has used more tokens than this
    #[arg(long, value_name = "N")]
    max_session_tokens: Option<u64>,
    /// Go on with a saved thread: this one, or the project's latest
    #[arg(long, value_name = "ID", require_equals = true, group = "thread")]
    resume: Option<Option<String>>,
    /// Go on with the project's latest thread
    #[arg(short = 'c', long = "continue", group = "thread")]
    continues: bool,
    /// Go on in a copy of that thread
    #[arg(long, requires = "thread")]
    fork_session: bool,
    /// Confine the built-in tools to the project, or fail if that cannot be done
    #[arg(long, overrides_with = "no_sandbox")]
    sandbox: bool,
    /// Do not, whatever the config says
    #[arg(long)]
    no_sandbox: bool,
}

// Jan's programs may pass these, so `cli agent` says why it refuses them.
#[derive(clap::Args)]
pub(crate) struct JanRunArgs {
    #[command(flatten)]
    common: RunArgs,
    #[arg(long = "no-worktree", hide = true)]
    _no_worktree: bool,
    #[arg(long, hide = true)]
    worktree: bool,
    #[arg(long, hide = true)]
    allow_escalation: bool,
    #[arg(long, hide = true)]
    max_budget_usd: Option<String>,
}

/// The flags of `run`, which differ between `agent` and `cli agent`.
pub(crate) trait RunFlags: clap::Args {
    fn settings(self) -> Result<RunSettings, &'static str>;
}

pub(crate) fn run(command: AgentCommand<impl RunFlags>) -> anyhow::Result<ExitCode> {
    const CLOSED: &str = "cannot write to stdout";
    match command {
        AgentCommand::Rpc => return Ok(jangate_runtime::serve_rpc().context(CLOSED)?.into()),
        AgentCommand::Acp { command } => {
            return Ok(jangate_runtime::serve_acp_bridge(command).context(CLOSED)?.into());
        }
        AgentCommand::Run(args) => {
            let settings = args.settings().unwrap_or_else(|why| {
                clap::Error::raw(ErrorKind::ArgumentConflict, format!("{why}\n")).exit()
            });
            return Ok(jangate_runtime::run(settings).context(CLOSED)?.into());
        }
        AgentCommand::RpcSchema(out) => out.write(schema::RPC)?,
        AgentCommand::Schema(out) => out.write(schema::STREAM_JSON)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Out {
    fn write(self, text: &str) -> anyhow::Result<()> {
        match self.out {
            Some(file) => std::fs::write(&file, text)
                .with_context(|| format!("cannot write {}", file.display())),
            None => Ok(io::stdout().write_all(text.as_bytes())?),
        }
    }
}

impl RunFlags for JanRunArgs {
    fn settings(self) -> Result<RunSettings, &'static str> {
        if self.worktree {
            Err("--worktree is not supported; pass a checkout of your own as --project")
        } else if self.allow_escalation {
            Err("--allow-escalation is not supported")
        } else if self.max_budget_usd.is_some() {
            Err("--max-budget-usd is not supported, as no prices are known; use --max-turns")
        } else {
            Ok(RunSettings { has_jans_defaults: true, ..self.common.settings()? })
        }
    }
}

impl RunFlags for RunArgs {
    fn settings(self) -> Result<RunSettings, &'static str> {
        let reads_records = self.input_format == InputFormat::StreamJson;
        if reads_records && self.output_format != OutputFormat::StreamJson {
            return Err("--input-format stream-json needs --output-format stream-json");
        }
        if self.host_tools.is_some() && !reads_records {
            return Err("--host-tools needs --input-format stream-json");
        }
        let format = match self.output_format {
            OutputFormat::Text => Format::Text,
            OutputFormat::Json => Format::Json,
            OutputFormat::StreamJson => Format::StreamJson,
        };
        Ok(RunSettings {
            task: self.task,
            format,
            reads_records,
            host_tools: self.host_tools,
            output_schema: self.output_schema,
            host_gate: self.host_gate,
            safe: self.safe,
            project: self.project,
            model: self.model,
            provider: self.provider,
            api_key: self.api_key,
            base_url: self.base_url,
            model_settings: self.model_settings.into_settings(),
            max_turns: self.max_turns,
            max_session_tokens: self.max_session_tokens,
            resume: self.resume.or(self.continues.then_some(None)),
            fork: self.fork_session,
            sandbox: (self.sandbox || self.no_sandbox).then_some(self.sandbox),
            has_jans_defaults: false,
        })
    }
}
