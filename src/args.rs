//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};
use jangate_config::{Environment, Sources};
use url::Url;

use crate::admin_keys::KeysCommand;
use crate::agent::{AgentCommand, JanRunArgs};
use crate::config_set::SetArgs;
use crate::connect::ConnectArgs;
use crate::files::FilesArgs;
use crate::runs::{PageFlags, RunsArgs};
use crate::setting_flags::SettingFlags;
use crate::usage::UsageFlags;

#[derive(Parser)]
#[command(version, about)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the gateway
    Serve(ServeArgs),
    /// Print a token signed with the local key
    Token(TokenArgs),
    /// Print a link that signs in to the web console, once
    Console(Location),
    /// Talk to an agent through a gateway
    Chat(ChatArgs),
    /// Start, follow and answer runs, which go on without you
    Runs(RunsArgs),
    /// Upload, download, list and delete the files of a project
    Files(FilesArgs),
    /// Put a gateway's runtime on stdin and stdout, for Jan's programs or an ACP editor
    Connect(ConnectArgs),
    /// Inspect and manage a running gateway
    Admin(AdminArgs),
    /// Exit with 0 if the gateway on this machine answers
    Health(Location),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Work with configuration
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Run the embedded runtime
    #[command(subcommand)]
    Agent(AgentCommand),
    /// Jan's spelling of `agent`, for programs that spawn `jan`
    #[command(subcommand)]
    Cli(CliCommand),
}

#[derive(Subcommand)]
pub(crate) enum ConfigCommand {
    /// Check a gateway's config without starting it
    Check(CheckArgs),
    /// Write a provider's table in ~/.jan/config.toml
    Set(SetArgs),
}

#[derive(Subcommand)]
pub(crate) enum CliCommand {
    /// Run the embedded runtime
    #[command(subcommand)]
    Agent(AgentCommand<JanRunArgs>),
}

/// Where a gateway's settings and files are.
#[derive(Clone, clap::Args)]
pub(crate) struct Location {
    /// The gateway's TOML config file
    #[arg(long, global = true, value_name = "FILE", env = "JANGATE_CONFIG")]
    pub(crate) config: Option<PathBuf>,
    /// The gateway's data folder [default: ~/.local/share/jangate]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<String>,
}

impl Location {
    /// The flags that lead another command to the same gateway, from any folder.
    pub(crate) fn as_flags(&self) -> String {
        let data_dir = self.data_dir.as_ref().map(PathBuf::from);
        let flags = [("--config", self.config.clone()), ("--data-dir", data_dir)];
        let flags = flags.into_iter().filter_map(|(flag, path)| {
            let path = std::path::absolute(path?).ok()?;
            Some(format!(" {flag} {}", shlex::try_quote(&path.to_string_lossy()).ok()?))
        });
        flags.collect()
    }

    pub(crate) fn sources(self) -> Sources {
        Sources::new(self.config, Environment::of_this_process()).flag(
            "--data-dir",
            "server.data_dir",
            self.data_dir,
        )
    }
}

#[derive(clap::Args)]
pub(crate) struct ServeArgs {
    #[command(flatten)]
    pub(crate) location: Location,
    /// The address to listen on; port 0 picks a free one [default: 127.0.0.1:8787]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// An ACP agent for the default profile: opencode, qwen or codex
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The default profile's model, as provider/model
    #[arg(long)]
    model: Option<String>,
    /// Other models that the default profile's clients may name, with commas; '*' is any
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    models: Option<Vec<String>>,
    /// The log's format [default: text]
    #[arg(long, value_name = "FORMAT", value_parser = ["text", "json"])]
    log_format: Option<String>,
    /// A runtime to use for the default profile instead of the embedded one
    #[arg(last = true, value_name = "CHILD")]
    child: Vec<String>,
}

impl ServeArgs {
    pub(crate) fn sources(self) -> Sources {
        let child = Some(self.child).filter(|child| !child.is_empty());
        let mut sources = self.location.sources();
        if child.is_some() {
            sources = sources.or_default("profiles.default.models", Vec::<String>::new());
        }
        sources
            .flag("--listen", "server.listen", self.listen)
            .flag("--log-format", "log.format", self.log_format)
            .flag("--agent", "profiles.default.agent", self.agent)
            .flag("--model", "profiles.default.model", self.model)
            .flag("--models", "profiles.default.models", self.models)
            .flag("the command after --", "profiles.default.command", child)
    }
}

#[derive(clap::Args)]
pub(crate) struct CheckArgs {
    /// The same as --config FILE
    pub(crate) file: Option<PathBuf>,
    /// Also try each profile's model, with a small request that offers a tool
    #[arg(long)]
    pub(crate) live: bool,
    /// How long --live waits for each model
    #[arg(long, value_name = "DURATION", default_value = "60s", requires = "live", value_parser = humantime::parse_duration)]
    pub(crate) timeout: Duration,
    #[command(flatten)]
    pub(crate) location: Location,
}

#[derive(clap::Args)]
pub(crate) struct TokenArgs {
    /// The user that the token speaks for
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) subject: String,
    /// A scope to grant; may be repeated
    #[arg(long = "scope", value_name = "SCOPE")]
    pub(crate) scopes: Vec<String>,
    /// How long the token is valid
    #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
    pub(crate) ttl: Duration,
    #[command(flatten)]
    pub(crate) location: Location,
}

#[derive(clap::Args)]
pub(crate) struct ChatArgs {
    /// The address that `serve` printed [default: the gateway on this machine]
    #[arg(long, env = "JANGATE_URL")]
    pub(crate) url: Option<Url>,
    /// A token [default: one signed with the local key, for a gateway on this machine]
    #[arg(long, env = "JANGATE_TOKEN", hide_env_values = true)]
    pub(crate) token: Option<String>,
    /// The profile to use
    #[arg(long)]
    pub(crate) profile: Option<String>,
    /// A model that the profile allows
    #[arg(long)]
    pub(crate) model: Option<String>,
    #[command(flatten)]
    pub(crate) settings: SettingFlags,
    #[command(flatten)]
    pub(crate) location: Location,
    /// Stream one answer and exit. Without it, each line of input is a message
    pub(crate) prompt: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct AdminArgs {
    #[command(subcommand)]
    pub(crate) command: AdminCommand,
    /// The admin listener's address [default: that of the gateway on this machine]
    #[arg(long, global = true, env = "JANGATE_ADMIN_URL")]
    pub(crate) url: Option<Url>,
    /// A token with the scope `admin` [default: one signed with the local key]
    #[arg(long, global = true, env = "JANGATE_ADMIN_TOKEN", hide_env_values = true)]
    pub(crate) token: Option<String>,
    /// Print JSON instead of a table
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) location: Location,
}

#[derive(Subcommand)]
pub(crate) enum AdminCommand {
    /// List every user's leases
    Leases,
    /// End a lease
    End { lease_id: String },
    /// List every user's runs, newest first, with their outcomes and none of their content
    Runs {
        /// Only this user's
        #[arg(long)]
        subject: Option<String>,
        #[command(flatten)]
        page: PageFlags,
    },
    /// Make, list and revoke API keys, for any user
    #[command(subcommand)]
    Keys(KeysCommand),
    /// List the toolsets and their hosts
    ToolHosts,
    /// Show the pool
    Pool,
    /// Read the config file and the key files again
    Reload,
    /// Show tokens, turns and cost, by user, tenant, model, day or month
    Usage(UsageFlags),
    /// Refuse a user or a token from now on, and close their connections
    Revoke(Target),
    /// Lift a revocation
    Unrevoke(Target),
    /// List the revocations
    Revocations,
}

#[derive(clap::Args, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Target {
    #[arg(long, required_unless_present = "token_id", conflicts_with = "token_id")]
    subject: Option<String>,
    /// A token's `jti`, as the audit log shows it
    #[arg(long)]
    token_id: Option<String>,
    /// The issuer, where the subject alone could be more than one user
    #[arg(long)]
    issuer: Option<String>,
    /// The tenant, likewise
    #[arg(long)]
    tenant: Option<String>,
}
