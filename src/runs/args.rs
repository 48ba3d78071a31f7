//! The command line of `jangate runs`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{ArgGroup, Subcommand, ValueEnum};
use jangate_protocol::runs::RunStatus;
use serde_json::{Map, Value};
use url::Url;

use crate::args::Location;
use crate::local::{self, Listener};
use crate::setting_flags::SettingFlags;

#[derive(clap::Args)]
#[command(
    after_help = "show, follow, and start with --wait or --follow exit with 0 if the run has \
    completed, 3 if it has failed, 4 if it was cancelled, 5 if it waits for an answer, and 6 if it \
    is queued or running."
)]
pub(crate) struct RunsArgs {
    #[command(subcommand)]
    pub(super) command: RunsCommand,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) gateway: GatewayFlags,
}

#[derive(Clone, clap::Args)]
pub(crate) struct GatewayFlags {
    /// The address that `serve` printed [default: the gateway on this machine]
    #[arg(long, global = true, env = "JANGATE_URL")]
    pub(super) url: Option<Url>,
    /// A token [default: one signed with the local key, for a gateway on this machine]
    #[arg(long, global = true, env = "JANGATE_TOKEN", hide_env_values = true)]
    pub(super) token: Option<String>,
    #[command(flatten)]
    pub(super) location: Location,
}

impl GatewayFlags {
    /// The gateway's address, and a token for it.
    pub(crate) fn destination(self) -> anyhow::Result<(Url, String)> {
        local::destination(Listener::Main, self.url, self.token, self.location)
    }
}

#[derive(Subcommand)]
pub(super) enum RunsCommand {
    /// Start a run in the background, and print its id
    Start(Box<StartArgs>),
    /// List your runs, newest first
    List(ListArgs),
    /// Show a run, with what it waits for or what it answered
    Show {
        #[arg(value_parser = run_id)]
        run_id: String,
        /// First wait until it has ended, or needs an answer
        #[arg(long)]
        wait: bool,
    },
    /// Print a run's answer as it comes, until it has ended. Ctrl-C leaves the run going
    Follow {
        #[arg(value_parser = run_id)]
        run_id: String,
        /// Begin after the record with this `cursor`, which --json shows
        #[arg(long, value_name = "CURSOR")]
        after: Option<u64>,
    },
    /// Answer an approval or a tool call that a run waits for
    Answer(AnswerArgs),
    /// Give an open run a message, which the model sees at its next step
    Steer {
        #[arg(value_parser = run_id)]
        run_id: String,
        /// The message [default: stdin]
        input: Vec<String>,
    },
    /// Stop a run, and save what it has so far
    Cancel {
        #[arg(value_parser = run_id)]
        run_id: String,
    },
}

#[derive(clap::Args)]
pub(super) struct StartArgs {
    /// The message [default: stdin]
    pub(super) input: Vec<String>,
    /// Print its answer as it comes, as `follow` does
    #[arg(long)]
    pub(super) follow: bool,
    /// Show it once it has ended or needs an answer, as `show --wait` does
    #[arg(long, conflicts_with = "follow")]
    pub(super) wait: bool,
    /// The profile to use
    #[arg(long)]
    pub(super) profile: Option<String>,
    /// A model that the profile allows
    #[arg(long)]
    pub(super) model: Option<String>,
    /// The thread to go on with, or to make [default: a new one]
    #[arg(long, value_name = "ID")]
    pub(super) thread: Option<String>,
    /// What to do if the thread has an open run [default: reject]
    #[arg(long, value_parser = ["reject", "enqueue", "interrupt"])]
    pub(super) on_busy: Option<String>,
    /// Which approvals are given
    #[arg(long, value_enum, default_value_t = Approve::Ask)]
    pub(super) approve: Approve,
    /// The system prompt, if the profile has none
    #[arg(long, value_name = "TEXT")]
    pub(super) system_prompt: Option<String>,
    /// The project, as a folder in your workspace at the gateway
    #[arg(long, value_name = "PROJECT")]
    pub(super) cwd: Option<String>,
    /// The most requests to the model
    #[arg(long, value_name = "N")]
    pub(super) max_steps: Option<NonZeroU32>,
    /// A JSON Schema that the answer has to satisfy
    #[arg(long, value_name = "FILE")]
    pub(super) output_schema: Option<PathBuf>,
    /// A JSON list of tools, whose calls you answer with `answer --content`
    #[arg(long, value_name = "FILE")]
    pub(super) tools: Option<PathBuf>,
    /// A JSON object to keep with the run
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    pub(super) metadata: Option<Map<String, Value>>,
    /// Starting the same run again with this key gives the first one
    #[arg(long, value_name = "KEY", value_parser = reqwest::header::HeaderValue::from_str)]
    pub(super) idempotency_key: Option<reqwest::header::HeaderValue>,
    #[command(flatten)]
    pub(super) settings: SettingFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Approve {
    /// The run waits for `answer`
    Ask,
    /// Every call is allowed
    All,
    /// Every call that needs approval is denied
    None,
}

#[derive(clap::Args)]
pub(super) struct ListArgs {
    /// List the requests that wait for your answer
    #[arg(long, conflicts_with = "status")]
    pub(super) inbox: bool,
    #[command(flatten)]
    pub(super) page: PageFlags,
    /// Only this thread's
    #[arg(long, value_name = "ID")]
    pub(super) thread: Option<String>,
    /// Only this profile's
    #[arg(long)]
    pub(super) profile: Option<String>,
}

/// The flags that a user's list of runs and the operator's share.
#[derive(clap::Args)]
pub(crate) struct PageFlags {
    /// Only those with this status
    #[arg(long, value_parser = PossibleValuesParser::new(RunStatus::ALL.map(RunStatus::as_str)))]
    status: Option<String>,
    /// How many runs, up to 200 [default: 50]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Go on where an earlier list ended
    #[arg(long)]
    cursor: Option<String>,
}

impl PageFlags {
    pub(crate) fn query(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let Self { status, limit, cursor } = self;
        let limit = limit.map(|it| it.to_string());
        let keys = [("status", status.clone()), ("limit", limit), ("cursor", cursor.clone())];
        keys.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("answer").required(true).args(["allow", "always", "deny", "content"]))]
pub(super) struct AnswerArgs {
    #[arg(value_parser = run_id)]
    pub(super) run_id: String,
    /// As `show` and `list --inbox` print it
    pub(super) request_id: String,
    /// Allow the call
    #[arg(long)]
    pub(super) allow: bool,
    /// Allow it, and others like it for the rest of the run
    #[arg(long)]
    pub(super) always: bool,
    /// Refuse the call
    #[arg(long)]
    pub(super) deny: bool,
    /// Why it is refused, for the model
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["allow", "always", "content"])]
    pub(super) reason: Option<String>,
    /// The result of a tool call; - reads it from stdin
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) content: Option<String>,
    /// The tool failed, and --content says how
    #[arg(long, conflicts_with_all = ["allow", "always", "deny"])]
    pub(super) error: bool,
}

/// An id becomes part of a path, where `..` or nothing would name another route.
fn run_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim();
    let is_plain = !id.is_empty() && id.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    is_plain.then(|| id.into()).ok_or("give the id that `start` or `list` printed")
}
