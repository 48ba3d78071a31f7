//! A call as the model made it, and its output.

use jangate_protocol::content::{Content, DENIED};
use jangate_protocol::event::{Event, ToolCall};
use jangate_protocol::rpc::ToolRespondParams;
use jangate_protocol::shared_files::SharedFile;
use jangate_protocol::threads::CallStatus;
use jangate_protocol::{excerpt, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ToolError;
use crate::history::{CallResult, marked_text};

const MAX_REASON_BYTES: usize = 4096;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call(ToolCall);

impl Call {
    /// Empty arguments mean `{}`, unless the reply was stopped, which may have cut them off.
    pub(crate) fn new(mut raw: ToolCall, was_stopped: bool) -> Self {
        if !was_stopped && raw.function.arguments.trim().is_empty() {
            raw.function.arguments = "{}".into();
        }
        Self(raw)
    }

    pub(crate) fn id(&self) -> &str {
        &self.0.id
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.function.name
    }

    pub(crate) fn raw(&self) -> &ToolCall {
        &self.0
    }

    /// The arguments as the client is shown them: null if they are not JSON.
    pub(crate) fn args(&self) -> Value {
        self.parse_args().unwrap_or_default()
    }

    pub(super) fn parse_args(&self) -> Result<Value, ToolError> {
        json::tree(&json::repaired(self.0.function.arguments.clone())).map_err(ToolError::NotJson)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolOutput {
    pub(crate) content: Content,
    pub(crate) status: CallStatus,
    /// For the client to display. The model does not see it.
    pub(crate) details: Option<json::Object>,
    /// The change to a file, for the client to display.
    pub(crate) diff: Option<String>,
    /// What the call has shared with the user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) files: Vec<SharedFile>,
}

impl ToolOutput {
    /// What the thread keeps of it, and the events that tell the client.
    pub(crate) fn into_result(self, id: &str) -> (CallResult, Vec<Event>) {
        let Self { content, status, details, diff, files } = self;
        let result = CallResult { call_id: id.into(), content, status, files: files.clone() };
        let mut events = vec![Event::ToolResult {
            id: id.into(),
            content: marked_text(&result),
            is_error: status != CallStatus::Ok,
            status: Some(status).filter(|it| !matches!(it, CallStatus::Ok | CallStatus::Error)),
            diff,
        }];
        events.extend(details.map(|details| Event::ToolDetails { id: id.into(), details }));
        events.extend(files.into_iter().map(Event::File));
        (result, events)
    }

    pub(super) fn new(content: Content, is_error: bool) -> Self {
        let status = if is_error { CallStatus::Error } else { CallStatus::Ok };
        Self { content, status, details: None, diff: None, files: Vec::new() }
    }

    pub(crate) fn text(text: impl Into<String>) -> Self {
        Self::new(Content::Text(text.into()), false)
    }

    pub(crate) fn failure(status: CallStatus, text: impl Into<String>) -> Self {
        Self { status, ..Self::text(text) }
    }

    /// For a call that the user did not allow.
    pub(crate) fn denied(reason: Option<&str>) -> Self {
        let text = match reason.map(str::trim) {
            None | Some("") => DENIED.to_owned(),
            Some(reason) => format!("{DENIED}: {}", excerpt(reason, MAX_REASON_BYTES)),
        };
        Self::failure(CallStatus::Denied, text)
    }

    /// For a call that was withdrawn from the client.
    pub(crate) fn cancelled() -> Self {
        Self::failure(CallStatus::Interrupted, "the call was cancelled before the host answered")
    }
}

impl From<ToolError> for ToolOutput {
    fn from(error: ToolError) -> Self {
        Self::failure(CallStatus::Error, error.to_string())
    }
}

impl From<ToolRespondParams> for ToolOutput {
    fn from(ToolRespondParams { content, is_error, details, .. }: ToolRespondParams) -> Self {
        Self { details, ..Self::new(content, is_error) }
    }
}
