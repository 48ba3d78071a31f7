//! A saved thread as AG-UI's messages.

use jangate_protocol::content::{Content, PDF_TYPE, Part};
use jangate_protocol::event::ToolCall;
use jangate_protocol::threads::CallStatus;
use serde::Serialize;
use serde_json::json;

use super::REPLACES;
use super::events::interrupt;
use crate::chat::{MessageList, MessageWriter, PausedMessage};
use crate::json::with;

pub(crate) static MESSAGE_WRITER: MessageWriter = MessageWriter { question, reply, result, paused };

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum UserPart<'a> {
    Text { text: &'a str },
    Image { source: Source<'a> },
    Document { source: Source<'a>, metadata: Named<'a> },
}

#[derive(Serialize)]
struct Named<'a> {
    filename: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "data", rename_all = "camelCase")]
struct Source<'a> {
    mime_type: &'a str,
    value: &'a str,
}

fn question(list: &mut MessageList, id: &str, content: &Content) {
    let message = json!({"id": id, "role": "user"});
    let Content::Parts(parts) = content else {
        return list.open(with(message, "content", content));
    };
    let parts = parts.iter().map(|part| match part {
        Part::Text { text } => UserPart::Text { text },
        Part::ImageUrl { image_url } => {
            let (mime_type, value) = image_url.split().unwrap_or_default();
            UserPart::Image { source: Source { mime_type, value } }
        }
        Part::File { file } => UserPart::Document {
            source: Source { mime_type: PDF_TYPE, value: file.base64().unwrap_or_default() },
            metadata: Named { filename: &file.filename },
        },
    });
    list.open(with(message, "content", parts.collect::<Vec<_>>()));
}

fn reply(list: &mut MessageList, id: &str, text: &str, calls: &[ToolCall]) {
    let message = with(json!({"id": id, "role": "assistant"}), "content", text);
    if calls.is_empty() {
        return list.open(message);
    }
    let calls = calls
        .iter()
        .map(|call| with(json!({"id": call.id, "type": "function"}), "function", &call.function));
    list.open(with(message, "toolCalls", calls.collect::<Vec<_>>()));
}

fn result(list: &mut MessageList, id: &str, call: &ToolCall, status: CallStatus, text: &str) {
    let message = with(json!({"id": id, "role": "tool", "toolCallId": call.id}), "content", text);
    match status {
        CallStatus::Ok => list.open(message),
        _ => list.open(with(message, "error", text)),
    }
    list.metadata.insert("status".into(), json!(status));
}

/// The last message's metadata has what the outcome of a run that ended here has.
fn paused(list: &mut MessageList, message: PausedMessage) {
    let PausedMessage { id, replaces, steps, approvals, calls } = message;
    let suffix = replaces.map(|id| format!("{REPLACES}{id}")).unwrap_or_default();
    for (index, step) in steps.into_iter().enumerate() {
        reply(list, &format!("{id}-{index}{suffix}"), &step.text, &step.calls);
        for (call, ended) in step.calls.iter().zip(step.results) {
            if let Some((status, text)) = ended {
                result(list, &format!("{}-result", call.id), call, status, &text);
            }
        }
    }
    list.metadata.insert("interrupts".into(), approvals.iter().map(interrupt).collect());
    list.metadata.insert("pendingToolCallIds".into(), calls.into());
}
