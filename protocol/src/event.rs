//! The events of a turn. RPC wraps each in an `item/<type>` notification.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::checkpoints::Checkpoint;
use crate::content::Content;
use crate::json::Object;
use crate::shared_files::SharedFile;
use crate::threads::CallStatus;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Token {
        text: String,
    },
    Reasoning {
        text: String,
    },
    Notice {
        text: String,
    },
    /// The agent's whole plan, in place of any earlier one. Only from an ACP agent.
    Plan {
        entries: Vec<PlanEntry>,
    },
    /// A provider request begins. `max` is 0 when steps are unlimited.
    Step {
        index: u32,
        max: u32,
    },
    /// A continued turn asks for this step's reply again. What the step has sent so far is void.
    StepRestarted {
        index: u32,
    },
    /// Only in a turn that has a `runId`.
    Checkpoint(Checkpoint),
    RequestProvenance(Provenance),
    ToolCallStarted {
        id: String,
        name: String,
    },
    ToolCallArgsDelta {
        id: String,
        delta: String,
    },
    /// `args` is null when the model's arguments are not JSON.
    ToolCall {
        id: String,
        name: String,
        args: Value,
    },
    PermissionRequest(PermissionRequest),
    ToolRequest(ToolRequest),
    ToolRequestCancelled {
        request_id: String,
        reason: CancelReason,
    },
    ToolResult {
        id: String,
        content: String,
        is_error: bool,
        /// `denied` or `interrupted`, where `is_error` does not say enough. Only from the embedded runtime.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        status: Option<CallStatus>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        diff: Option<String>,
    },
    /// What a running `shell` call has printed.
    ToolOutputDelta {
        id: String,
        delta: String,
    },
    /// Older messages are being replaced by a summary. `messages` is how many.
    Compaction {
        phase: CompactionPhase,
        reason: CompactionReason,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        messages: Option<usize>,
    },
    ToolDetails {
        id: String,
        #[serde(deserialize_with = "Object::from_parsed")]
        details: Object,
    },
    /// A file for the user. It follows the result of the call that shared it.
    File(SharedFile),
    TurnUsage {
        usage: Usage,
        /// The fallback that answered, as `provider/model`. Left out if the session's own model did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        model: Option<String>,
    },
    /// The whole history, without the final answer.
    MessagesUpdated {
        messages: Vec<Message>,
    },
    Done {
        stop_reason: String,
        usage: Option<Usage>,
    },
    Error {
        code: String,
        message: String,
        /// The request never reached the provider, so it cost nothing.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        unreachable: bool,
    },
    /// A failed provider request is about to be sent again.
    Retry {
        attempt: u32,
        max_attempts: u32,
        delay_ms: u64,
        reason: String,
        /// The request never reached the provider, so it cost nothing.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        unreachable: bool,
    },
    /// The turn waits for its subagents.
    Parked,
    /// Subagents that wait for an earlier phase.
    SubagentPlan {
        pending: Vec<PlannedRun>,
    },
    /// `waiting` is its place in the queue, from 1.
    SubagentQueued {
        run_id: String,
        name: String,
        task: Option<String>,
        waiting: usize,
    },
    SubagentStart {
        run_id: String,
        name: String,
        task: Option<String>,
    },
    SubagentEnd {
        run_id: String,
        name: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        /// The request never reached the provider, so it cost nothing.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        unreachable: bool,
    },
    AgentMessage {
        from: String,
        to: String,
        text: String,
    },
    /// An event of a subagent's run.
    Subagent {
        run_id: String,
        name: String,
        event: Box<Event>,
    },
    /// An event that this version does not know. Readers ignore it.
    #[serde(other, skip_serializing)]
    #[cfg_attr(test, schemars(skip))]
    Unknown,
}

impl Event {
    pub fn error(message: impl Into<String>) -> Self {
        Self::Error { code: "error".into(), message: message.into(), unreachable: false }
    }

    /// What this reports of tokens used, a subagent's included.
    pub fn usage(&self) -> Option<&Usage> {
        match self {
            Self::TurnUsage { usage, .. } => Some(usage),
            Self::Subagent { event, .. } => event.usage(),
            _ => None,
        }
    }

    /// The RPC notification that carries this event.
    pub fn method(&self) -> &'static str {
        match self {
            Self::Token { .. } => "item/token",
            Self::Reasoning { .. } => "item/reasoning",
            Self::Notice { .. } => "item/notice",
            Self::Plan { .. } => "item/plan",
            Self::Step { .. } => "item/step",
            Self::StepRestarted { .. } => "item/step_restarted",
            Self::Checkpoint(_) => "item/checkpoint",
            Self::RequestProvenance(_) => "item/request_provenance",
            Self::ToolCallStarted { .. } => "item/tool_call_started",
            Self::ToolCallArgsDelta { .. } => "item/tool_call_args_delta",
            Self::ToolCall { .. } => "item/tool_call",
            Self::PermissionRequest(_) => "item/permission_request",
            Self::ToolRequest(_) => "item/tool_request",
            Self::ToolRequestCancelled { .. } => "item/tool_request_cancelled",
            Self::ToolResult { .. } => "item/tool_result",
            Self::ToolOutputDelta { .. } => "item/tool_output_delta",
            Self::Compaction { .. } => "item/compaction",
            Self::ToolDetails { .. } => "item/tool_details",
            Self::File(_) => "item/file",
            Self::TurnUsage { .. } => "item/turn_usage",
            Self::MessagesUpdated { .. } => "item/messages_updated",
            Self::Done { .. } => "item/done",
            Self::Error { .. } => "item/error",
            Self::Retry { .. } => "item/retry",
            Self::Parked => "item/parked",
            Self::SubagentPlan { .. } => "item/subagent_plan",
            Self::SubagentQueued { .. } => "item/subagent_queued",
            Self::SubagentStart { .. } => "item/subagent_start",
            Self::SubagentEnd { .. } => "item/subagent_end",
            Self::AgentMessage { .. } => "item/agent_message",
            Self::Subagent { .. } => "item/subagent",
            Self::Unknown => "item/unknown",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PlanEntry {
    pub content: String,
    pub status: PlanStatus,
    pub priority: PlanPriority,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum PlanStatus {
    Pending,
    InProgress,
    Completed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum PlanPriority {
    High,
    Medium,
    Low,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ToolRequest {
    pub request_id: String,
    /// The name as it was declared, without `host__`.
    pub tool_name: String,
    #[serde(default)]
    pub args: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    /// Only from the embedded runtime.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// The same each time that this call is sent. Only in a turn that has a `runId`.
    #[serde(rename = "idempotencyKey", default, skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct PermissionRequest {
    pub request_id: String,
    /// The name as it is advertised.
    pub tool_name: String,
    pub capability: String,
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    pub prompt_kind: String,
    pub offers_always: bool,
    /// What `allow_always` would allow, in words. Only from the embedded runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub always_covers: Option<String>,
    /// Only from the embedded runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CancelReason {
    Interrupted,
    ClientGone,
    /// Only in stream-json.
    Aborted,
    /// From the gateway: the call passed its deadline.
    Timeout,
    /// From the gateway: the runtime that made the call is gone.
    RuntimeExited,
    #[serde(other)]
    Other,
}

impl CancelReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Interrupted => "interrupted",
            Self::ClientGone => "client_gone",
            Self::Aborted => "aborted",
            Self::Timeout => "timeout",
            Self::RuntimeExited => "runtime_exited",
            Self::Other => "other",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CompactionPhase {
    Started,
    Finished,
    Failed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CompactionReason {
    Preflight,
    ContextOverflow,
    /// Only from Jan.
    SessionBudget,
}

/// Token counts. `None` means that the provider did not report one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Usage {
    pub prompt_tokens: Option<u64>,
    pub completion_tokens: Option<u64>,
    pub total_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    /// The part of `completion_tokens` that was reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_tokens: Option<u64>,
    /// In dollars, if the provider reports it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(with = "Option<f64>"))]
    pub cost: Option<Cost>,
}

/// Dollars on the wire. It is held in billionths of a dollar, so that sums are exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Cost(pub u64);

impl From<f64> for Cost {
    fn from(dollars: f64) -> Self {
        Self((dollars * 1e9).round() as u64)
    }
}

impl From<Cost> for f64 {
    fn from(Cost(billionths): Cost) -> Self {
        billionths as Self / 1e9
    }
}

impl Usage {
    /// A count that neither has reported stays unreported.
    pub fn add(&mut self, more: &Self) {
        for (sum, count) in [
            (&mut self.prompt_tokens, more.prompt_tokens),
            (&mut self.completion_tokens, more.completion_tokens),
            (&mut self.total_tokens, more.total_tokens),
            (&mut self.cached_tokens, more.cached_tokens),
            (&mut self.cache_write_tokens, more.cache_write_tokens),
            (&mut self.reasoning_tokens, more.reasoning_tokens),
        ] {
            *sum = count.map(|count| count.saturating_add(sum.unwrap_or(0))).or(*sum);
        }
        self.cost = [self.cost, more.cost]
            .into_iter()
            .flatten()
            .reduce(|a, b| Cost(a.0.saturating_add(b.0)));
    }
}

/// The identity of a provider request, with none of its content.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Provenance {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    pub model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_type: Option<String>,
    pub request_sha256: String,
    pub body_bytes: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools_sha256: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImageDigest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileDigest>,
}

/// A PDF in a provider request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FileDigest {
    pub sha256: String,
    pub bytes: usize,
    /// Roughly the model tokens that it takes.
    pub estimated_tokens: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ImageDigest {
    pub sha256: String,
    pub mime_type: String,
    pub bytes: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

/// What a model is shown, in the chat-completions form.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    System {
        content: Content,
    },
    User {
        content: Content,
    },
    Assistant {
        content: Option<Content>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ToolCall>,
        /// Reasoning blocks, which the provider wants back unchanged.
        #[serde(flatten)]
        extra: Map<String, Value>,
    },
    Tool {
        tool_call_id: String,
        content: Content,
    },
}

impl Message {
    /// The size of its text, images and arguments.
    pub fn bytes(&self) -> usize {
        match self {
            Self::System { content } | Self::User { content } | Self::Tool { content, .. } => {
                content.bytes()
            }
            Self::Assistant { content, tool_calls, .. } => {
                let arguments = tool_calls.iter().map(|call| call.function.arguments.len());
                content.iter().map(Content::bytes).chain(arguments).sum()
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ToolCall {
    pub id: String,
    #[serde(rename = "type", default)]
    pub kind: ToolCallKind,
    pub function: FunctionCall,
    /// What the provider attached to the call, such as a signature that it wants back.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ToolCallKind {
    #[default]
    Function,
}

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FunctionCall {
    pub name: String,
    /// JSON text.
    pub arguments: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PlannedRun {
    pub name: String,
    pub phase: u32,
}
