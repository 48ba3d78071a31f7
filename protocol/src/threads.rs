//! Saved threads, which are an addition of the embedded runtime.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::content::Content;
use crate::event::ToolCall;
use crate::shared_files::SharedFile;

/// Starts the id of a note about what an app shows, so that a later post can find the last one.
pub const CONTEXT_NOTE_ID: &str = "context";

/// Starts the id of a note that only makes a turn go on. Right after a result, no model is shown it.
pub const GO_ON_NOTE_ID: &str = "go_on";

pub const MAX_THREAD_ID_BYTES: usize = 128;

#[derive(Debug)]
pub struct InvalidThreadId;

impl std::fmt::Display for InvalidThreadId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a threadId is 1 to {MAX_THREAD_ID_BYTES} bytes, with no control characters")
    }
}

pub fn check_thread_id(id: &str) -> Result<(), InvalidThreadId> {
    let is_valid = (1..=MAX_THREAD_ID_BYTES).contains(&id.len()) && !id.contains(char::is_control);
    is_valid.then_some(()).ok_or(InvalidThreadId)
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ThreadRef {
    pub thread_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ThreadSummary {
    /// Also the id of a session on this thread.
    pub thread_id: String,
    pub title: String,
    pub model: String,
    /// Milliseconds since the Unix epoch.
    pub created_at: u64,
    pub updated_at: u64,
    pub turns: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ThreadListParams {
    /// From 1 to 200. The default is 50.
    pub limit: Option<usize>,
    /// The last page's `nextCursor`.
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ThreadListResult {
    /// The last one used comes first.
    pub threads: Vec<ThreadSummary>,
    pub next_cursor: Option<String>,
    pub damaged: Vec<DamagedFile>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DamagedFile {
    pub file: String,
    pub error: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ThreadReadParams {
    pub thread_id: String,
    /// The position of the first message, from 0.
    #[serde(default)]
    pub offset: usize,
    /// The most messages. A page also ends once it holds 8 MiB.
    #[serde(default)]
    pub limit: Option<usize>,
    /// With `false`, an image's `url`, a PDF's `file_data` or an upload's `data` is `sha256:` and the hash of its base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_data: Option<bool>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ThreadReadResult {
    #[serde(flatten)]
    pub summary: ThreadSummary,
    /// The `session/start` params of its last turn.
    pub options: Map<String, Value>,
    pub messages: Vec<ThreadMessage>,
    pub next_offset: Option<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ThreadUpdateParams {
    pub thread_id: String,
    pub title: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HistorySetParams {
    pub session_id: String,
    /// How many of the present messages stay in front of `messages`.
    pub keep: usize,
    /// How many messages the caller believes there are. Another count refuses the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<usize>,
    #[serde(default)]
    pub messages: Vec<ThreadMessage>,
    /// Whether to keep the old history as a thread of its own, if any of it is dropped.
    #[serde(default)]
    pub backup: bool,
}

/// What `session/history/set` does, as part of a turn.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct HistoryChange {
    /// How many of the present messages stay in front of `messages`.
    pub keep: usize,
    /// How many messages the caller believes there are. Another count refuses the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<usize>,
    #[serde(default)]
    pub messages: Vec<ThreadMessage>,
    /// Whether to keep the old history as a thread of its own, if any of it is dropped.
    #[serde(default)]
    pub backup: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct HistorySetResult {
    /// How many there now are.
    pub messages: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup_thread_id: Option<String>,
}

/// A message of a thread: the chat-completions form, with what else is known of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ThreadMessage {
    pub role: Role,
    /// It never changes. A message that is set without one is given one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Null for a reply that has only calls.
    #[serde(default)]
    pub content: Option<Content>,
    /// On a user message that does not start a turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// Calls that ran in other attempts to answer this question, or that this note reports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_calls: Vec<EarlierCall>,
    /// On a reply: what the model showed of its reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// On a tool message. A message that is set without one is `ok`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<CallStatus>,
    /// What a call has shared: on its tool message, or on the note that reports its subagent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<SharedFile>,
    /// On the last message of a turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<TurnEnd>,
    /// Why the turn ended so, beside `stop_reason`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl ThreadMessage {
    pub fn new(role: Role, content: Option<Content>) -> Self {
        Self {
            role,
            id: None,
            content,
            origin: None,
            earlier_calls: Vec::new(),
            reasoning_content: None,
            tool_calls: Vec::new(),
            tool_call_id: None,
            status: None,
            files: Vec::new(),
            stop_reason: None,
            error: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Never in a thread.
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The user sent it while a turn ran.
    Steer,
    /// Not the user's words: a subagent's answer, or what a page shows.
    Note,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    Ok,
    Error,
    /// It was not allowed, and did not run.
    Denied,
    /// The turn ended before it had a result.
    Interrupted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TurnEnd {
    Completed,
    /// The answer was cut at the model's limit.
    Length,
    MaxSteps,
    Interrupted,
    Error,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EarlierCall {
    pub id: String,
    pub name: String,
    /// JSON text.
    pub arguments: String,
    pub status: CallStatus,
    /// The text of its result.
    pub result: String,
}
