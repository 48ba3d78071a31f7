//! The config file's keys, their types and their defaults.
//!
//! docs/config-reference.md is generated from these types and their comments.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::acp::Protocol;
use crate::models::ModelTables;
use crate::values::{address, duration, optional_address, origins, size, stated_duration};
use crate::webhooks::WebhookSettings;
use crate::{
    AgentSettings, ApiType, Auth, Budget, Cluster, HttpUrl, Limits, McpServer, Network, Origins,
    Plan, Provider, Resources, Sandbox, Secret, Store,
};

pub(crate) const MIB: usize = 1024 * 1024;

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    pub server: Server,
    pub auth: Auth,
    pub pool: Pool,
    pub limits: Limits,
    pub tenant_limits: Budget,
    pub plans: BTreeMap<String, Plan>,
    pub resume: Resume,
    pub runs: Runs,
    pub log: Log,
    pub audit: Audit,
    pub store: Store,
    pub cluster: Cluster,
    pub(crate) webhooks: Vec<WebhookSettings>,
    pub(crate) providers: BTreeMap<String, ProviderSettings>,
    pub(crate) models: ModelTables,
    pub(crate) profiles: BTreeMap<String, ProfileSettings>,
    #[serde(skip)]
    pub origins: Origins,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Server {
    /// The address to listen on. Port 0 picks a free port.
    #[serde(deserialize_with = "address")]
    pub listen: SocketAddr,
    /// The address for `/metrics` and `/admin`, which are off without it.
    #[serde(deserialize_with = "optional_address")]
    pub admin_listen: Option<SocketAddr>,
    /// The address that clients use, when a proxy is in front. Its host and origin are allowed.
    pub public_url: Option<HttpUrl>,
    /// The web origins whose pages may connect.
    #[serde(deserialize_with = "origins")]
    pub allowed_origins: Vec<String>,
    /// More names to accept in the `Host` header. It is checked on loopback, and once any name is
    /// set. `localhost` and IP addresses always pass.
    pub allowed_hosts: Vec<String>,
    /// Whether the web console is served at `/`.
    pub console: bool,
    /// This node's own files. The default is `jangate` in `XDG_DATA_HOME` or `~/.local/share`.
    pub data_dir: PathBuf,
    /// Users' workspaces and state. The default is `users` in `data_dir`.
    pub users_dir: PathBuf,
    /// The profile that gets the data which an earlier release, without storages, left in `users_dir`.
    /// It is needed once, and only if profiles differ in their storage.
    pub old_data_profile: Option<String>,
    /// Whether the providers in `~/.jan/config.toml` serve all users, when no other is set. By
    /// default they do only on loopback, with no issuer and no `public_url` elsewhere.
    pub use_jan_providers: Option<bool>,
    /// LiteLLM's price list, `model_prices_and_context_window.json`, for the models whose tables have no `price`.
    pub prices_file: Option<PathBuf>,
    /// How long an idle HTTP connection stays open. Keep it above your load balancer's own time.
    #[serde(deserialize_with = "duration")]
    pub keep_alive: Duration,
    /// How often each connection is pinged.
    #[serde(deserialize_with = "duration")]
    pub ping_interval: Duration,
    /// How long a peer may stay silent after a ping.
    #[serde(deserialize_with = "duration")]
    pub ping_timeout: Duration,
    /// The longest time from SIGTERM to the exit. Whatever still runs then is ended.
    #[serde(deserialize_with = "duration")]
    pub drain_timeout: Duration,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8787).into(),
            admin_listen: None,
            public_url: None,
            allowed_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            console: true,
            // Filled in from the environment once the layers are merged.
            data_dir: PathBuf::new(),
            users_dir: PathBuf::new(),
            old_data_profile: None,
            use_jan_providers: None,
            prices_file: None,
            keep_alive: Duration::from_secs(75),
            ping_interval: Duration::from_secs(20),
            ping_timeout: Duration::from_secs(20),
            drain_timeout: Duration::from_secs(60),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Pool {
    /// Spare children kept ready, per profile.
    pub warm: usize,
    /// The most children at once, spares included. Each takes up to seven open files, and the default
    /// shrinks to what the limit on open files allows.
    #[cfg_attr(test, schemars(extend("default" = Pool::DEFAULT_MAX)))]
    pub max: Option<usize>,
    /// How long a client waits for room in a full pool. An eighth of `max` may wait, and at least 16;
    /// others are refused at once.
    #[serde(deserialize_with = "duration")]
    pub wait_timeout: Duration,
    /// How long a new child has to answer its first request.
    #[serde(deserialize_with = "duration")]
    pub start_timeout: Duration,
    /// How long a child has to exit once its stdin is closed, and again after SIGTERM.
    #[serde(deserialize_with = "duration")]
    pub exit_grace: Duration,
    /// How long a child has to end its turn after an interrupt.
    #[serde(deserialize_with = "duration")]
    pub interrupt_grace: Duration,
}

impl Pool {
    pub const DEFAULT_MAX: usize = 1024;
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            warm: 4,
            max: None,
            wait_timeout: Duration::from_secs(1),
            start_timeout: Duration::from_secs(20),
            exit_grace: Duration::from_secs(2),
            interrupt_grace: Duration::from_secs(10),
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Resume {
    /// How long a resumable or HTTP lease lasts with no client.
    #[serde(deserialize_with = "duration")]
    pub grace: Duration,
    /// The most that such a lease keeps of frames already sent, for replay. It counts towards
    /// `limits.total_buffer`.
    #[serde(deserialize_with = "size")]
    pub buffer: usize,
}

impl Default for Resume {
    fn default() -> Self {
        Self { grace: Duration::from_secs(120), buffer: 16 * MIB }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Runs {
    /// How long a run that waits for an answer keeps its process.
    #[serde(deserialize_with = "duration")]
    pub park_after: Duration,
    /// How long a run waits for an answer. Chats, and runtimes that cannot continue a turn, have
    /// `limits.answer_timeout`.
    #[serde(deserialize_with = "duration")]
    pub answer_timeout: Duration,
    /// How long an ended run is kept.
    #[serde(deserialize_with = "duration")]
    pub retention: Duration,
    /// How long a schedule goes on after its owner's last request.
    #[serde(deserialize_with = "duration")]
    pub schedule_life: Duration,
}

impl Default for Runs {
    fn default() -> Self {
        let days = |count: u64| Duration::from_hours(24 * count);
        Self {
            park_after: Duration::from_secs(30),
            answer_timeout: days(7),
            retention: days(30),
            schedule_life: days(90),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct ProviderSettings {
    /// The API's address, up to but not including `/chat/completions`.
    pub(crate) base_url: Option<HttpUrl>,
    /// The key itself.
    pub(crate) api_key: Option<Secret>,
    /// The environment variable that holds the key.
    pub(crate) api_key_env: Option<String>,
    /// The file that holds the key.
    pub(crate) api_key_file: Option<PathBuf>,
    /// Models that may be named without the `provider/` prefix.
    pub(crate) models: Vec<String>,
    /// The wire API: `"openai"` for chat completions, `"openai-responses"`, `"anthropic"` or `"google"`.
    /// The default is `"openai-responses"` at api.openai.com, and `"openai"` elsewhere.
    pub(crate) api_type: Option<ApiType>,
    /// Extra headers for each request.
    pub(crate) headers: BTreeMap<String, Secret>,
    /// How long a connection may take to open.
    #[serde(deserialize_with = "duration")]
    pub(crate) connect_timeout: Duration,
    /// How long a reply may be silent.
    #[serde(deserialize_with = "duration")]
    pub(crate) stall_timeout: Duration,
    /// How often a request that fails before any output is sent again.
    pub(crate) max_retries: u8,
    /// The most requests that one node sends it at once. Others wait, and users take turns. 0 is no limit.
    pub(crate) max_concurrent: usize,
    /// How long a request may wait under `max_concurrent`.
    #[serde(deserialize_with = "duration")]
    pub(crate) queue_timeout: Duration,
    /// After this many failures in a row, a model's requests are refused at once for `cooldown`. 0 never refuses.
    pub(crate) max_failures: u32,
    /// How long a model that keeps failing is left alone, before one request tries it again.
    #[serde(deserialize_with = "duration")]
    pub(crate) cooldown: Duration,
    /// The `max_tokens` of each of its models whose own table sets none.
    pub(crate) max_tokens: Option<u32>,
    /// The `context_window` of each of its models whose own table sets none.
    pub(crate) context_window: Option<u32>,
}

impl Default for ProviderSettings {
    fn default() -> Self {
        let default = Provider::default();
        Self {
            base_url: default.base_url,
            api_key: default.api_key,
            api_key_env: None,
            api_key_file: None,
            models: default.models,
            api_type: default.api_type,
            headers: default.headers,
            connect_timeout: default.connect_timeout,
            stall_timeout: default.stall_timeout,
            max_retries: default.max_retries,
            max_concurrent: default.traffic.max_concurrent,
            queue_timeout: default.traffic.queue_timeout,
            max_failures: default.traffic.max_failures,
            cooldown: default.traffic.cooldown,
            max_tokens: default.max_tokens,
            context_window: default.context_window,
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct ProfileSettings {
    /// A scope that a token needs to use this profile.
    pub(crate) scope: Option<String>,
    /// Profiles with the same value share each user's threads, files and memory. The default is
    /// `"scope:SCOPE"`, or with no scope `"unscoped"`.
    pub(crate) storage: Option<String>,
    /// An ACP agent's preset: `"opencode"`, `"qwen"` or `"codex"`. It fills in the next four keys.
    pub(crate) agent: Option<String>,
    /// What `command` speaks: `"jan"`, which is the default, or `"acp"`.
    pub(crate) protocol: Option<Protocol>,
    /// The runtime's program and arguments, when it is not the embedded one.
    pub(crate) command: Option<Vec<String>>,
    /// More variables for an ACP agent. Its user can read them.
    pub(crate) env: BTreeMap<String, String>,
    /// Files that an ACP agent can read and not change, each as its path and its text.
    pub(crate) config_files: BTreeMap<String, String>,
    /// How long an ACP agent may be silent in a turn while it waits for neither a model nor a client. The default is `"5m"`.
    #[serde(deserialize_with = "stated_duration")]
    pub(crate) agent_timeout: Option<Duration>,
    /// The model for sessions that name none, as `provider/model`.
    pub(crate) model: Option<String>,
    /// Other models that clients may choose. A trailing `*` matches the rest of a name. With
    /// `command` and no `model` it is required: `["*"]` for any, or `[]` for the runtime's default alone.
    pub(crate) models: Option<Vec<String>>,
    /// Whether sessions may use the runtime's built-in tools and MCP servers.
    pub(crate) builtins: bool,
    /// `"bubblewrap"`, `"landlock"`, or `"none"` for users who trust each other. By default the embedded shell
    /// gets bubblewrap where it works and otherwise Landlock, and a `command` with `builtins` gets bubblewrap.
    pub(crate) sandbox: Option<Sandbox>,
    /// Tools to withhold, by their advertised names. A trailing `*` matches the rest of a name.
    /// One that can match no tool is an error.
    pub(crate) deny: Vec<String>,
    /// The hosts that the sandbox may reach through the proxy, as in `["pypi.org", "*.example.org"]`.
    /// `true` is every public host. `"host"` is all that this machine can reach, with no proxy.
    pub(crate) network: Network,
    /// More files and folders that the sandbox may read and run.
    pub(crate) readable: Vec<PathBuf>,
    pub(crate) resources: Resources,
    /// Whether users may upload and download their projects' files, and the agent may share them.
    pub(crate) files: bool,
    /// How long a shell command may run.
    #[serde(deserialize_with = "duration")]
    pub(crate) shell_timeout: Duration,
    /// Whether a user's earlier answers in a project are recalled into their later sessions.
    pub(crate) memory: bool,
    pub(crate) mcp: BTreeMap<String, McpServer>,
    /// How long a run's child, with its MCP servers, is kept for the same user's next run, and an ACP agent for
    /// their next lease. The default is `"5m"` with such an agent or if an MCP server has a `command`, and otherwise `"0"`, which keeps none.
    #[serde(deserialize_with = "stated_duration")]
    pub(crate) keep_warm: Option<Duration>,
    /// Whether sessions may have subagents.
    pub(crate) subagents: bool,
    /// Whether clients may declare tools of their own.
    pub(crate) client_tools: bool,
    /// Whether clients may give `settings`, such as the temperature and the reasoning effort.
    pub(crate) client_settings: bool,
    /// Whether users may make schedules, which start runs with nobody there.
    pub(crate) schedules: bool,
    /// The system prompt of every session. Clients can read it, but not change it.
    pub(crate) system_prompt: Option<String>,
    /// Whether system messages that a chat frontend posts count. If not, they are left out.
    pub(crate) posted_system_messages: bool,
    pub(crate) frontend_tools: Vec<FrontendTool>,
    /// The methods that clients may call. A trailing `*` matches known methods only.
    pub(crate) methods: Vec<String>,
    /// More `session/start` keys to pass on, for a runtime that has them.
    pub(crate) session_keys: Vec<String>,
    /// The remote toolsets that sessions get.
    pub(crate) toolsets: Vec<String>,
    /// Those of `toolsets` whose calls run without a permission prompt.
    pub(crate) trusted_toolsets: Vec<String>,
    /// More environment variables to pass on to children.
    pub(crate) pass_env: Vec<String>,
}

impl Default for ProfileSettings {
    fn default() -> Self {
        Self {
            scope: None,
            storage: None,
            agent: None,
            protocol: None,
            command: None,
            env: BTreeMap::new(),
            config_files: BTreeMap::new(),
            agent_timeout: None,
            model: None,
            models: None,
            builtins: false,
            sandbox: None,
            deny: Vec::new(),
            network: Network::Closed,
            readable: Vec::new(),
            resources: Resources::default(),
            files: false,
            shell_timeout: AgentSettings::default().shell_timeout,
            memory: false,
            mcp: BTreeMap::new(),
            keep_warm: None,
            subagents: true,
            client_tools: true,
            client_settings: false,
            schedules: false,
            system_prompt: None,
            posted_system_messages: false,
            frontend_tools: Vec::new(),
            methods: vec!["*".into()],
            session_keys: Vec::new(),
            toolsets: Vec::new(),
            trusted_toolsets: Vec::new(),
            pass_env: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Log {
    /// `"text"` for people, or `"json"` for one object a line.
    pub format: LogFormat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Audit {
    /// Whether the audit log is written.
    pub enabled: bool,
    /// Its file, or `"-"` for stdout. The default is `audit.jsonl` in `data_dir`.
    pub file: PathBuf,
    /// The size at which the file is rotated. Five older ones are kept.
    #[serde(deserialize_with = "size")]
    pub max_size: usize,
}

impl Default for Audit {
    fn default() -> Self {
        Self { enabled: true, file: PathBuf::new(), max_size: 100 * MIB }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct FrontendTool {
    /// The name of a tool that chat frontends run. It is allowed whatever `client_tools` says.
    pub name: String,
    /// The description that the model sees.
    pub description: Option<String>,
    /// A JSON Schema for its arguments.
    pub parameters: Option<serde_json::Value>,
    /// Whether the user is asked before it runs.
    #[serde(default)]
    pub needs_approval: bool,
}
