//! Making a thread's messages from what a frontend holds.

use jangate_protocol::content::{Content, DENIED, ERROR_PREFIX, Part};
use jangate_protocol::event::{FunctionCall, ToolCall};
use jangate_protocol::threads::{CONTEXT_NOTE_ID, CallStatus, Origin, Role, ThreadMessage};

use crate::new_id;

/// The text of an interrupted call's result. It is part of both chat protocols, so never reword it:
/// frontends post it back, and it is the only field of a streamed result that all of them keep.
pub(crate) const UNFINISHED: &str = "the turn ended before this call did";

/// The input of a turn whose history ends with results.
pub(crate) const GO_ON: &str = "Go on from the tool results above.";

pub(crate) fn question(id: Option<String>, content: Content) -> ThreadMessage {
    ThreadMessage { id, ..ThreadMessage::new(Role::User, Some(content)) }
}

/// A message for the model alone, which no frontend shows.
pub(crate) fn note(text: String) -> ThreadMessage {
    ThreadMessage { origin: Some(Origin::Note), ..question(None, Content::Text(text)) }
}

/// A note about what the app shows. `write` appends the details.
pub(crate) fn context_note(write: impl FnOnce(&mut String)) -> ThreadMessage {
    let mut text = String::from("What the app shows the user now:\n");
    write(&mut text);
    ThreadMessage { id: Some(new_id(CONTEXT_NOTE_ID)), ..note(text) }
}

pub(crate) fn is_context_note(message: &ThreadMessage) -> bool {
    message.origin == Some(Origin::Note)
        && message.id.as_ref().is_some_and(|id| id.starts_with(CONTEXT_NOTE_ID))
}

/// `None` if there is neither text nor a call.
pub(crate) fn reply(
    id: Option<String>,
    text: String,
    tool_calls: Vec<ToolCall>,
) -> Option<ThreadMessage> {
    let content = (!text.is_empty()).then_some(Content::Text(text));
    (content.is_some() || !tool_calls.is_empty()).then(|| ThreadMessage {
        id,
        tool_calls,
        ..ThreadMessage::new(Role::Assistant, content)
    })
}

pub(crate) fn call(id: String, name: String, arguments: String) -> ToolCall {
    ToolCall { id, function: FunctionCall { name, arguments }, ..ToolCall::default() }
}

pub(crate) fn result(call_id: String, status: CallStatus, content: Content) -> ThreadMessage {
    let is_unfinished = matches!(&content, Content::Text(text) if text.trim_start_matches(ERROR_PREFIX) == UNFINISHED);
    let status = if is_unfinished { CallStatus::Interrupted } else { status };
    ThreadMessage {
        tool_call_id: Some(call_id),
        status: Some(status),
        ..ThreadMessage::new(Role::Tool, Some(content))
    }
}

/// What the model is told of a call that the user did not allow.
pub(crate) fn denial(reason: Option<&str>) -> Content {
    Content::Text(match reason.filter(|reason| !reason.trim().is_empty()) {
        None => DENIED.into(),
        Some(reason) => format!("{DENIED}: {reason}"),
    })
}

/// A single text part becomes a plain string, which every provider accepts.
pub(crate) fn content(mut parts: Vec<Part>) -> Content {
    match &mut parts[..] {
        [Part::Text { text }] => Content::Text(std::mem::take(text)),
        _ => Content::Parts(parts),
    }
}

/// [`Content::plain`], without a copy of a plain string.
pub(crate) fn into_text(content: Option<Content>) -> String {
    match content {
        Some(Content::Text(text)) => text,
        parts => parts.as_ref().map(Content::plain).unwrap_or_default(),
    }
}

/// Whether the user wrote it. A steer counts.
pub(crate) fn is_question(message: &ThreadMessage) -> bool {
    message.role == Role::User && message.origin != Some(Origin::Note)
}

pub(crate) fn status(result: &ThreadMessage) -> CallStatus {
    result.status.unwrap_or(CallStatus::Ok)
}
