//! The messages of version 1 of a thread's file: the chat-completions form, with markers in the text.

use jangate_protocol::content::{Content, ERROR_PREFIX};
use jangate_protocol::event::Message;
use jangate_protocol::threads::{CONTEXT_NOTE_ID, CallStatus, Origin};
use serde::Deserialize;

use crate::history::{Answer, Body, CallResult, Entry, Input};

/// How a note about what an app shows begins in such a file.
const CONTEXT_NOTE_START: &str = "What the app shows the user now:\n";

#[derive(Deserialize)]
struct Line {
    message: Message,
}

/// `project` is the thread's. The file does not say how a turn ended, or who wrote an answer.
pub(super) fn entry(line: &[u8], position: usize, project: &str) -> Option<Entry> {
    let body = match serde_json::from_slice::<Line>(line).ok()?.message {
        Message::System { content } | Message::User { content } => Body::Input(input(content)),
        Message::Assistant { content, tool_calls, extra } => Body::Answer(Answer {
            remembered_in: tool_calls.is_empty().then(|| project.into()),
            content,
            calls: tool_calls.into_iter().map(Into::into).collect(),
            reasoning: extra,
            ..Answer::default()
        }),
        Message::Tool { tool_call_id, mut content } => {
            let status = take_status(&mut content);
            Body::Result(CallResult::new(tool_call_id, content, status))
        }
    };
    let id = match &body {
        Body::Input(Input { content: Content::Text(text), origin: Some(Origin::Note), .. })
            if text.starts_with(CONTEXT_NOTE_START) =>
        {
            format!("{CONTEXT_NOTE_ID}_{position}")
        }
        _ => format!("m{position}"),
    };
    Some(Entry { id, body, end: None, remedy: None })
}

fn input(content: Content) -> Input {
    let note = match &content {
        Content::Text(text) => {
            text.strip_prefix("<SYSTEM>").and_then(|it| it.strip_suffix("</SYSTEM>"))
        }
        Content::Parts(_) => None,
    };
    let (content, origin) = match note {
        Some(text) => (text.into(), Some(Origin::Note)),
        None => (content, None),
    };
    Input::new(content, origin)
}

fn take_status(content: &mut Content) -> CallStatus {
    let Some(text) = content.first_text_mut().filter(|it| it.starts_with(ERROR_PREFIX)) else {
        return CallStatus::Ok;
    };
    text.drain(..ERROR_PREFIX.len());
    match text.as_str() {
        "the user denied permission for this call" => CallStatus::Denied,
        "the turn was interrupted before this call was answered" => CallStatus::Interrupted,
        _ => CallStatus::Error,
    }
}
