//! The runtime's methods: names, params and results.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::content::{Content, ContentCaps};
use crate::event::Event;
use crate::json::{Object, Unparsed};
use crate::jsonrpc;
use crate::settings::SessionSettings;
use crate::threads::{HistoryChange, Origin};
use crate::tools::ToolSpec;

pub mod method {
    pub const INITIALIZE: &str = "initialize";
    pub const INITIALIZED: &str = "initialized";
    pub const SESSION_START: &str = "session/start";
    pub const SESSION_LIST: &str = "session/list";
    pub const SESSION_RESUME: &str = "session/resume";
    pub const SESSION_FORK: &str = "session/fork";
    pub const SESSION_ARCHIVE: &str = "session/archive";
    pub const SESSION_RESET: &str = "session/reset";
    pub const SESSION_TOOLS_GET: &str = "session/tools/get";
    pub const SESSION_TOOLS_SET: &str = "session/tools/set";
    pub const SESSION_MODEL_SET: &str = "session/model/set";
    pub const SESSION_HISTORY_SET: &str = "session/history/set";
    pub const THREAD_LIST: &str = "thread/list";
    pub const THREAD_READ: &str = "thread/read";
    pub const THREAD_UPDATE: &str = "thread/update";
    pub const THREAD_DELETE: &str = "thread/delete";
    pub const TURN_START: &str = "turn/start";
    pub const TURN_CONTINUE: &str = "turn/continue";
    pub const TURN_STEER: &str = "turn/steer";
    pub const TURN_INTERRUPT: &str = "turn/interrupt";
    pub const TURN_COMPLETED: &str = "turn/completed";
    pub const TOOL_RESPOND: &str = "tool/respond";
    pub const PERMISSION_RESPOND: &str = "permission/respond";
    pub const CHECKPOINT_RESPOND: &str = "checkpoint/respond";
    pub const CHECKPOINT_LOAD: &str = "checkpoint/load";

    /// What a client needs to begin, and to answer or stop a turn.
    pub const ESSENTIAL: [&str; 5] =
        [INITIALIZE, INITIALIZED, TURN_INTERRUPT, TOOL_RESPOND, PERMISSION_RESPOND];
    /// For the program that started the runtime. A checkpoint says which calls are approved, so a
    /// gateway takes none from its clients.
    pub const OF_CHECKPOINTS: [&str; 3] = [TURN_CONTINUE, CHECKPOINT_RESPOND, CHECKPOINT_LOAD];
    /// The other methods that a runtime is known to have.
    pub const OPTIONAL: [&str; 16] = [
        SESSION_START,
        SESSION_LIST,
        SESSION_RESUME,
        SESSION_FORK,
        SESSION_ARCHIVE,
        SESSION_RESET,
        SESSION_TOOLS_GET,
        SESSION_TOOLS_SET,
        SESSION_MODEL_SET,
        SESSION_HISTORY_SET,
        THREAD_LIST,
        THREAD_READ,
        THREAD_UPDATE,
        THREAD_DELETE,
        TURN_START,
        TURN_STEER,
    ];
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Empty {}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InitializeParams {
    pub protocol_version: u32,
    pub client_info: Implementation,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Implementation {
    pub name: String,
    pub version: String,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct InitializeResult {
    pub protocol_version: u32,
    pub server_info: Implementation,
    pub capabilities: Capabilities,
    #[serde(rename = "input_content_parts")]
    pub input_content_parts: ContentCaps,
}

/// What a runtime can do. One that is left out is false.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
pub struct Capabilities {
    pub session: bool,
    pub turn: bool,
    /// Tool and permission requests carry `tool_call_id`.
    pub tool_call_ids: bool,
    /// Content may have `file` parts.
    pub pdfs: bool,
    /// Content may have `upload` parts.
    pub uploads: bool,
    /// `thread/*`, `threadId`, and the resume of a saved thread.
    pub threads: bool,
    /// `session/start` takes `settings`.
    pub settings: bool,
    /// `turn/start` takes `maxSteps`.
    pub max_steps: bool,
    /// `turn/start` takes `outputSchema`.
    pub output_schema: bool,
    /// `turn/start` takes `runId`, and `turn/continue` goes on from that turn's checkpoints.
    pub checkpoints: bool,
    /// `turn/steer`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub steer: bool,
    /// `session/history/set`, and a `history` on `turn/start` that drops answers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub edit_history: bool,
    /// `session/start` takes `systemPrompt`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub system_prompt: bool,
    /// The gateway may send `gateway/release` in place of closing stdin.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub release: bool,
}

impl Capabilities {
    /// Those of `jangate agent rpc`.
    pub const EMBEDDED: Self = Self {
        session: true,
        turn: true,
        tool_call_ids: true,
        pdfs: true,
        uploads: true,
        threads: true,
        settings: true,
        max_steps: true,
        output_schema: true,
        checkpoints: true,
        steer: true,
        edit_history: true,
        system_prompt: true,
        release: false,
    };

    /// Those of `jangate agent acp`.
    pub const ACP_BRIDGE: Self = Self {
        pdfs: false,
        settings: false,
        output_schema: false,
        checkpoints: false,
        steer: false,
        edit_history: false,
        system_prompt: false,
        release: true,
        ..Self::EMBEDDED
    };
}

/// Who decides whether a host tool may run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Permissions {
    /// The runtime sends a `permission_request`.
    #[default]
    Jan,
    /// The host's own callback does.
    Host,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SessionStartParams {
    /// Required by a runtime, optional through the gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default)]
    pub ephemeral: bool,
    /// Left as JSON so that a bad declaration is `invalid_tools`, not a plain params error.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<crate::tools::ToolDeclaration>"))]
    pub tools: Vec<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub builtins: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subagents: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system_prompt: Option<String>,
    /// Through the gateway, only on a profile with `client_settings`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<SessionSettings>,
    #[serde(default)]
    pub permissions: Permissions,
    /// Opens this saved thread, or starts one under this id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread_id: Option<String>,
    /// From the gateway: the client's own params, to save in place of these rewritten ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(skip))]
    pub as_requested: Option<Map<String, Value>>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SessionResumeParams {
    pub session_id: String,
    /// From the gateway: what its policy makes of the saved options.
    #[serde(default)]
    #[cfg_attr(test, schemars(skip))]
    pub options: Option<SessionStartParams>,
}

/// The tools that a session's next turn advertises.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
pub struct ToolView {
    pub tools: Vec<String>,
    pub tool_specs: Vec<ToolSpec>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct SessionStartResult {
    pub session_id: String,
    #[serde(default)]
    pub model: String,
    #[serde(flatten)]
    pub view: ToolView,
}

/// The params of every method that only names a session, and the result of `session/fork`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SessionRef {
    pub session_id: String,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SessionListResult {
    pub sessions: Vec<SessionSummary>,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct SessionSummary {
    pub id: String,
    pub model: String,
    pub turns: u64,
    pub host_tools: usize,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct SessionResumeResult {
    pub session_id: String,
    pub model: String,
    pub turns: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolsSetParams {
    pub session_id: String,
    #[cfg_attr(test, schemars(with = "Vec<crate::tools::ToolDeclaration>"))]
    pub tools: Vec<Value>,
    /// From the gateway: what changes in the saved options, in place of `tools`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(skip))]
    pub as_requested: Option<Map<String, Value>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ModelSetParams {
    pub session_id: String,
    pub model: String,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ModelSetResult {
    pub model: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TurnStartParams {
    pub session_id: String,
    pub input: Content,
    /// The id under which `input` is saved. Only on the embedded runtime, as are the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_id: Option<String>,
    /// `note` if `input` is not the user's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The most provider requests in this turn, if that is below the profile's limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_steps: Option<NonZeroU32>,
    /// Runs the turn on a changed history. The old one stays until the turn has an answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<HistoryChange>,
    /// A JSON Schema. The turn completes only with an `output` that satisfies it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Object>,
    /// Makes the turn send checkpoints, and wait until each is stored. Not through the gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
}

impl TurnStartParams {
    pub fn new(session_id: String, input: Content) -> Self {
        Self {
            session_id,
            input,
            message_id: None,
            origin: None,
            max_steps: None,
            history: None,
            output_schema: None,
            run_id: None,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct TurnStartResult {
    pub turn_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TurnSteerParams {
    pub session_id: String,
    pub input: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolRespondParams {
    pub request_id: String,
    pub content: Content,
    #[serde(default)]
    pub is_error: bool,
    /// For the host's own display; the model never sees it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Object>,
}

impl ToolRespondParams {
    pub fn error(request_id: &str, message: &str) -> Self {
        Self {
            request_id: request_id.into(),
            content: message.into(),
            is_error: true,
            details: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    AllowOnce,
    /// Covers that tool until the turn ends.
    AllowAlways,
    Deny,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PermissionRespondParams {
    pub request_id: String,
    pub decision: Decision,
    /// Why it was denied, for the model. Only on the embedded runtime.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The params of every `item/*` notification.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ItemParams<'a> {
    pub session_id: &'a str,
    pub turn_id: &'a str,
    pub event: &'a Event,
}

/// Encodes the notification that carries `event`.
pub fn item(session_id: &str, turn_id: &str, event: &Event) -> String {
    jsonrpc::notification(event.method(), ItemParams { session_id, turn_id, event })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Completed,
    Interrupted,
    #[serde(other)]
    Error,
}

impl StopReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Interrupted => "interrupted",
            Self::Error => "error",
        }
    }
}

/// Why a turn failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    MaxSteps,
    InvalidOutput,
    ContextOverflow,
    ContentRefused,
    ImagesRefused,
    RateLimited,
    ProviderUnavailable,
    ProviderKey,
    ProviderCredit,
    ProviderAccount,
    UnknownModel,
    SettingRefused,
    ToolsRefused,
    ProviderError,
    Misconfigured,
    QuotaExceeded,
    NotSaved,
    ThreadChanged,
    CheckpointRefused,
    CheckpointTooLarge,
    Internal,
    AgentFailed,
    RuntimeExited,
    Draining,
    #[serde(other)]
    Other,
}

impl FailureKind {
    /// As it is on the wire.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct TurnCompleted {
    pub session_id: String,
    pub turn_id: String,
    pub stop_reason: StopReason,
    #[serde(default)]
    pub error: Option<String>,
    /// Set with `error`, by the embedded runtime and the gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<FailureKind>,
    /// The thread that holds the history which this turn replaced, if a backup was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup_thread_id: Option<String>,
    /// The answer of a completed turn that had an `outputSchema`. It can be any JSON, null included.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "Unparsed::present"
    )]
    #[cfg_attr(test, schemars(with = "Option<Value>"))]
    pub output: Option<Unparsed>,
}
