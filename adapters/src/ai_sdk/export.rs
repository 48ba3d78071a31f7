//! A saved thread as `UIMessage`s. All of a turn's steps are one message, as they were when they streamed.

use jangate_protocol::content::{Content, PDF_TYPE, Part};
use jangate_protocol::event::ToolCall;
use jangate_protocol::shared_files::SharedFile;
use jangate_protocol::threads::CallStatus;
use serde::Serialize;
use serde_json::{Value, json};

use super::shared_file;
use crate::chat::{Approval, MessageList, MessageWriter, PausedMessage};
use crate::json::{as_value, with};

pub(crate) static MESSAGE_WRITER: MessageWriter =
    MessageWriter { question, reply, result, file, paused };

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum UserPart<'a> {
    Text {
        text: &'a str,
    },
    File {
        media_type: &'a str,
        url: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        filename: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        provider_metadata: Option<Value>,
    },
}

fn question(list: &mut MessageList, id: &str, content: &Content) {
    let parts: Vec<_> = match content {
        Content::Text(text) => vec![UserPart::Text { text }],
        Content::Parts(parts) => parts
            .iter()
            .map(|part| match part {
                Part::Text { text } => UserPart::Text { text },
                Part::ImageUrl { image_url } => UserPart::File {
                    media_type: image_url.split().map_or("image/*", |(kind, _)| kind),
                    url: &image_url.url,
                    filename: None,
                    provider_metadata: None,
                },
                Part::File { file } => UserPart::File {
                    media_type: PDF_TYPE,
                    url: &file.file_data,
                    filename: Some(&file.filename),
                    provider_metadata: None,
                },
                Part::Upload { upload } => UserPart::File {
                    media_type: &upload.media_type,
                    url: &upload.data,
                    filename: Some(&upload.filename),
                    provider_metadata: Some(
                        json!({"jangate": {"path": upload.path, "size": upload.size}}),
                    ),
                },
            })
            .collect(),
    };
    list.open(with(json!({"id": id, "role": "user"}), "parts", parts));
}

/// Writes no calls: each is one part with its result, which `result` writes.
fn reply(list: &mut MessageList, id: &str, text: &str, _: &[ToolCall]) {
    let step = json!({"type": "step-start"});
    match list.takes_parts() {
        true => list.add_part(step),
        false => list.open_parts(json!({"id": id, "role": "assistant", "parts": [step]})),
    }
    if !text.is_empty() {
        list.add_part(with(json!({"type": "text", "state": "done"}), "text", text));
    }
}

fn result(list: &mut MessageList, _: &str, call: &ToolCall, status: CallStatus, text: &str) {
    let state = match status {
        CallStatus::Ok => "output-available",
        CallStatus::Denied => "output-denied",
        CallStatus::Error | CallStatus::Interrupted => "output-error",
    };
    let kind = format!("tool-{}", call.function.name);
    let mut part =
        json!({"type": kind, "toolCallId": call.id, "state": state, "providerExecuted": true});
    if matches!(status, CallStatus::Denied | CallStatus::Interrupted) {
        part["callProviderMetadata"] = json!({"jangate": {"status": status}});
    }
    let part = with(part, "input", as_value(&call.function.arguments));
    match status {
        CallStatus::Ok => list.add_part(with(part, "output", as_value(text))),
        CallStatus::Denied => {
            let approval =
                json!({"id": format!("approval-{}", call.id), "approved": false, "reason": text});
            list.add_part(with(part, "approval", approval));
        }
        CallStatus::Error | CallStatus::Interrupted => list.add_part(with(part, "errorText", text)),
    }
}

/// A subagent's file can follow a steer, and then begins a message.
fn file(list: &mut MessageList, id: &str, file: &SharedFile) {
    let part = with(shared_file(file), "filename", &file.name);
    match list.takes_parts() {
        true => list.add_part(part),
        false => list.open_parts(with(json!({"id": id, "role": "assistant"}), "parts", [part])),
    }
}

/// The calls that wait are in the states in which the stream leaves them.
fn paused(list: &mut MessageList, message: PausedMessage) {
    let PausedMessage { id, replaces, steps, approvals, calls } = message;
    for step in steps {
        reply(list, &id, &step.text, &step.calls);
        for (call, ended) in step.calls.iter().zip(step.results) {
            if let Some((status, text)) = ended {
                result(list, &id, call, status, &text);
                continue;
            }
            let mut part = json!({
                "type": format!("tool-{}", call.function.name), "toolCallId": call.id,
                "state": "input-available", "providerExecuted": !calls.contains(&call.id),
            });
            if let Some(Approval { id, about, diff, .. }) =
                approvals.iter().find(|it| it.call_id == call.id)
            {
                part["state"] = json!("approval-requested");
                part["approval"] = json!({"id": id, "descriptor": {"about": about, "diff": diff}});
            }
            list.add_part(with(part, "input", as_value(&call.function.arguments)));
        }
        step.files.iter().for_each(|shared| file(list, &id, shared));
    }
    list.metadata.extend(replaces.map(|id| ("replaces".into(), id.into())));
}
