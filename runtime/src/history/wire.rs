//! Entries as clients read and set them.

use jangate_protocol::content::{Content, ContentError};
use jangate_protocol::event::{FunctionCall, ToolCall};
use jangate_protocol::threads::{CallStatus, Origin, Role, ThreadMessage};
use serde_json::Map;

use super::entry::REASONING_CONTENT;
use super::{Answer, Body, CallResult, End, Entry, Input, ToolUse};

const MAX_ID_BYTES: usize = 256;

/// Why a client's message cannot be part of a history.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidMessage {
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error("a message's id is 1 to {MAX_ID_BYTES} bytes")]
    Id,
    #[error("a system message cannot be set; use systemPrompt")]
    SystemRole,
    #[error("an assistant's message cannot have images or PDFs")]
    ImageInAnswer,
    #[error("a tool message needs tool_call_id")]
    NoCallId,
}

impl From<ToolCall> for ToolUse {
    fn from(ToolCall { id, function, extra, .. }: ToolCall) -> Self {
        Self { id, name: function.name, arguments: function.arguments, attached: extra }
    }
}

impl From<ToolUse> for ToolCall {
    fn from(ToolUse { id, name, arguments, attached }: ToolUse) -> Self {
        Self { id, function: FunctionCall { name, arguments }, extra: attached, ..Self::default() }
    }
}

impl From<Entry> for ThreadMessage {
    fn from(Entry { id, body, end, .. }: Entry) -> Self {
        let message = match body {
            Body::Input(Input { content, origin, earlier_calls, files, .. }) => {
                Self { origin, earlier_calls, files, ..Self::new(Role::User, Some(content)) }
            }
            Body::Answer(Answer { content, calls, reasoning, .. }) => Self {
                tool_calls: calls.into_iter().map(Into::into).collect(),
                reasoning_content: reasoning
                    .get(REASONING_CONTENT)
                    .and_then(|it| Some(it.as_str()?.into())),
                ..Self::new(Role::Assistant, content)
            },
            Body::Result(CallResult { call_id, content, status, files }) => Self {
                files,
                tool_call_id: Some(call_id),
                status: Some(status),
                ..Self::new(Role::Tool, Some(content))
            },
        };
        let (stop_reason, error) = end.map_or((None, None), |end| (Some(end.reason), end.error));
        Self { id: Some(id), stop_reason, error, ..message }
    }
}

impl Entry {
    /// What a user sent, under the id that their client chose.
    pub(crate) fn from_user(
        content: Content,
        origin: Option<Origin>,
        id: Option<String>,
    ) -> Result<Self, InvalidMessage> {
        content.check_as_input()?;
        Self::input(content, origin).named(id)
    }

    fn named(self, id: Option<String>) -> Result<Self, InvalidMessage> {
        match id {
            None => Ok(self),
            Some(id) if (1..=MAX_ID_BYTES).contains(&id.len()) => Ok(Self { id, ..self }),
            Some(_) => Err(InvalidMessage::Id),
        }
    }
}

/// Each message is checked alone. Any order is accepted, since `History::prompt` repairs it.
impl TryFrom<ThreadMessage> for Entry {
    type Error = InvalidMessage;

    fn try_from(message: ThreadMessage) -> Result<Self, InvalidMessage> {
        let ThreadMessage { content, origin, earlier_calls, tool_calls, .. } = message;
        let body = match message.role {
            Role::System => return Err(InvalidMessage::SystemRole),
            Role::User => {
                let content = content.unwrap_or_else(|| "".into());
                content.check_as_input()?;
                Body::Input(Input { earlier_calls, ..Input::new(content, origin) })
            }
            Role::Assistant if content.iter().any(|it| it.attachments().next().is_some()) => {
                return Err(InvalidMessage::ImageInAnswer);
            }
            Role::Assistant => Body::Answer(Answer {
                content,
                calls: tool_calls.into_iter().map(Into::into).collect(),
                reasoning: Map::from_iter(
                    message.reasoning_content.map(|text| (REASONING_CONTENT.into(), text.into())),
                ),
                ..Answer::default()
            }),
            Role::Tool => {
                let call_id = message.tool_call_id.ok_or(InvalidMessage::NoCallId)?;
                let content = content.unwrap_or_else(|| "".into());
                content.check_parts()?;
                let status = message.status.unwrap_or(CallStatus::Ok);
                Body::Result(CallResult::new(call_id, content, status))
            }
        };
        let end = message.stop_reason.map(|reason| End {
            reason,
            error: message.error,
            refusal: None,
            agent_session: None,
        });
        Self { end, ..Self::new(body) }.with_files(message.files).named(message.id)
    }
}
