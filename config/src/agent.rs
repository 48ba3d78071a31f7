//! The embedded runtime's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::profile::matches;
use crate::values::{duration, size, write_duration};
use crate::{AcpSettings, HttpUrl, Limits, Network, Providers, Resources, Secret, deny};

const MAX_SERVER_NAME: usize = 24;

/// All that the embedded runtime is configured with.
#[derive(Debug, Clone, Default)]
pub struct RuntimeConfig {
    pub providers: Providers,
    pub agent: AgentSettings,
}

/// The gateway fills these in from a profile. In Jan's file they are the table `[jangate]`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AgentSettings {
    /// Whether built-in tools are confined to the project. `None` leaves that to the command.
    /// Jan's file has it as a top-level key.
    #[serde(skip)]
    pub sandbox: Option<bool>,
    /// The runtime runs under the gateway, which chose `cwd`. A link in that path can only have
    /// been made by a tool, so it is not followed.
    pub hosted: bool,
    pub memory: bool,
    /// A session's `systemPrompt` comes from the operator, not from a client.
    pub has_fixed_prompt: bool,
    /// The most provider requests in a turn. 0 is no limit.
    pub max_steps: u32,
    pub deny: Vec<String>,
    /// Under the gateway, the program that confines the shell. `None` there stands for Landlock.
    pub bubblewrap: Option<PathBuf>,
    pub network: Network,
    pub proxy: Option<ProxyAccess>,
    pub readable: Vec<PathBuf>,
    pub resources: Resources,
    /// The most that the user's folder may hold. Only the gateway has such a folder.
    pub disk: Option<usize>,
    /// Whether the agent may share files.
    pub files: bool,
    #[serde(deserialize_with = "size")]
    pub max_file: usize,
    #[serde(deserialize_with = "duration", serialize_with = "write_duration")]
    pub shell_timeout: Duration,
    pub mcp: BTreeMap<String, McpServer>,
    /// Only for the ACP bridge.
    pub acp: Option<AcpSettings>,
}

/// Where a sandbox's listener is handed to the gateway, and as whose.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProxyAccess {
    pub socket: String,
    pub credential: Secret,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self {
            sandbox: None,
            hosted: false,
            memory: true,
            has_fixed_prompt: false,
            max_steps: 0,
            deny: Vec::new(),
            bubblewrap: None,
            network: Network::Closed,
            proxy: None,
            readable: Vec::new(),
            resources: Resources::default(),
            disk: None,
            files: false,
            max_file: Limits::default().max_file,
            shell_timeout: Duration::from_secs(2 * 60),
            mcp: BTreeMap::new(),
            acp: None,
        }
    }
}

impl AgentSettings {
    /// Whether the tool that would be advertised as `name` is withheld.
    pub fn denies(&self, name: &str) -> bool {
        self.deny.iter().any(|pattern| matches(pattern.trim(), name))
    }

    /// An error is the key and the problem.
    pub(crate) fn check(&self) -> Result<(), (String, String)> {
        let servers: Vec<&str> = self.mcp.keys().map(String::as_str).collect();
        for pattern in &self.deny {
            deny::check(pattern.trim(), &servers).map_err(|why| ("deny".into(), why))?;
        }
        if self.readable.iter().any(|path| path.is_relative()) {
            return Err(("readable".into(), "give full paths".into()));
        }
        let mut servers = self.mcp.iter();
        servers
            .try_for_each(|(name, it)| it.check(name).map_err(|why| (format!("mcp.{name}"), why)))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct McpServer {
    /// The program and arguments of a server on stdio. It runs unconfined, once for each lease.
    pub command: Vec<String>,
    /// That program's environment, beside `PATH`, `HOME` and the locale.
    pub env: BTreeMap<String, Secret>,
    /// The address of a server on streamable HTTP.
    pub url: Option<String>,
    /// Extra headers for each request to it.
    pub headers: BTreeMap<String, Secret>,
    /// How long sessions wait for it to connect.
    #[serde(deserialize_with = "duration", serialize_with = "write_duration")]
    pub wait: Duration,
    /// How long a call may take.
    #[serde(deserialize_with = "duration", serialize_with = "write_duration")]
    pub timeout: Duration,
}

impl Default for McpServer {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            env: BTreeMap::new(),
            url: None,
            headers: BTreeMap::new(),
            wait: Duration::from_secs(2),
            timeout: Duration::from_secs(60),
        }
    }
}

impl McpServer {
    fn check(&self, name: &str) -> Result<(), String> {
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain || name.contains("__") || !(1..=MAX_SERVER_NAME).contains(&name.len()) {
            return Err(format!(
                "name it with up to {MAX_SERVER_NAME} letters, digits, dashes and single underscores"
            ));
        }
        match (&self.url, self.command.is_empty()) {
            (Some(url), true) => HttpUrl::parse(url).map(drop),
            (None, false) => Ok(()),
            _ => Err("set exactly one of command and url".into()),
        }
    }
}
