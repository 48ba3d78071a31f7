//! A saved thread as AG-UI's messages.

use jangate_protocol::content::{Content, PDF_TYPE, Part, Upload};
use jangate_protocol::event::ToolCall;
use jangate_protocol::shared_files::SharedFile;
use jangate_protocol::threads::CallStatus;
use serde::Serialize;
use serde_json::{Value, json};

use super::events::interrupt;
use super::{FILE_ACTIVITY, REPLACES, shared_file};
use crate::chat::{MessageList, MessageWriter, PausedMessage};
use crate::json::with;

pub(crate) static MESSAGE_WRITER: MessageWriter =
    MessageWriter { question, reply, result, file, paused };

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum UserPart<'a> {
    Text { text: &'a str },
    Image(Media<'a>),
    Audio(Media<'a>),
    Video(Media<'a>),
    Document(Media<'a>),
}

#[derive(Serialize)]
struct Media<'a> {
    source: Source<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Source<'a> {
    r#type: &'static str,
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
            UserPart::Image(Media {
                source: Source { r#type: "data", mime_type, value },
                metadata: None,
            })
        }
        Part::File { file } => UserPart::Document(Media {
            source: Source {
                r#type: "data",
                mime_type: PDF_TYPE,
                value: file.base64().unwrap_or_default(),
            },
            metadata: Some(json!({"filename": file.filename})),
        }),
        Part::Upload { upload } => uploaded(upload),
    });
    list.open(with(message, "content", parts.collect::<Vec<_>>()));
}

fn uploaded(upload: &Upload) -> UserPart<'_> {
    let Upload { path, filename, media_type: mime_type, size, data, .. } = upload;
    let (r#type, value) = upload.base64().map_or(("url", &**data), |base64| ("data", base64));
    let metadata = Some(json!({"filename": filename, "path": path, "size": size}));
    let media = Media { source: Source { r#type, mime_type, value }, metadata };
    match mime_type.split('/').next() {
        Some("image") => UserPart::Image(media),
        Some("audio") => UserPart::Audio(media),
        Some("video") => UserPart::Video(media),
        _ => UserPart::Document(media),
    }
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

fn file(list: &mut MessageList, _: &str, file: &SharedFile) {
    let (id, content) = shared_file(file);
    list.open(
        json!({"id": id, "role": "activity", "activityType": FILE_ACTIVITY, "content": content}),
    );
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
        step.files.iter().for_each(|shared| file(list, &id, shared));
    }
    list.metadata.insert("interrupts".into(), approvals.iter().map(interrupt).collect());
    list.metadata.insert("pendingToolCallIds".into(), calls.into());
}
