//! A saved thread, as the updates that `session/load` sends.

use std::collections::VecDeque;

use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, ImageContent, MessageId, SessionUpdate, ToolCall, ToolCallUpdate,
};
use jangate_protocol::content::{Part, result_text};
use jangate_protocol::json::tree;
use jangate_protocol::threads::{CallStatus, Role, ThreadMessage};

use super::Session;
use crate::Links;
use crate::messages::{into_text, is_question, status};

pub struct Replay {
    session: Session,
    links: Links,
    /// The last reply's calls that have had no result: the provider's id, and the editor's.
    open: VecDeque<(String, String)>,
    calls_made: u64,
    frames: Vec<String>,
}

fn block(part: Part) -> ContentBlock {
    let image = part.url().and_then(|url| url.strip_prefix("data:")?.split_once(";base64,"));
    if let Some((media_type, data)) = image.filter(|(it, _)| it.starts_with("image/")) {
        return ContentBlock::Image(ImageContent::new(data, media_type));
    }
    ContentBlock::from(match part {
        Part::Text { text } => text,
        Part::ImageUrl { .. } => "[image]".into(),
        Part::File { file } => format!("[{}]", file.filename),
        Part::Upload { upload } => format!("[{}]", upload.filename),
    })
}

impl Replay {
    pub fn new(session: Session, links: Links) -> Self {
        Self { session, links, open: VecDeque::new(), calls_made: 0, frames: Vec::new() }
    }

    pub fn take_frames(&mut self) -> Vec<String> {
        std::mem::take(&mut self.frames)
    }

    fn send(&mut self, update: SessionUpdate) {
        self.frames.push(self.session.update(update));
    }

    pub fn push(&mut self, message: ThreadMessage) {
        let (is_question, is_error) = (is_question(&message), status(&message) != CallStatus::Ok);
        let ThreadMessage { role, id, content, tool_calls, tool_call_id, files, .. } = message;
        let chunk = |block| ContentChunk::new(block).message_id(id.clone().map(MessageId::new));
        match (role, content) {
            (Role::User, Some(content)) if is_question => {
                let parts = content.into_parts();
                for part in parts {
                    self.send(SessionUpdate::UserMessageChunk(chunk(block(part))));
                }
            }
            (Role::Assistant, content) => {
                if let Some(thought) = message.reasoning_content.filter(|it| !it.is_empty()) {
                    self.send(SessionUpdate::AgentThoughtChunk(chunk(thought.into())));
                }
                if let Some(text) = Some(into_text(content)).filter(|it| !it.is_empty()) {
                    self.send(SessionUpdate::AgentMessageChunk(chunk(text.into())));
                }
                self.open.clear();
                for call in tool_calls {
                    self.calls_made += 1;
                    let id = format!("saved-{}", self.calls_made);
                    let args = tree(&call.function.arguments).unwrap_or_default();
                    let mut shown = ToolCall::new(id.clone(), "");
                    shown.update(self.session.describe(&call.function.name, args));
                    self.send(SessionUpdate::ToolCall(shown));
                    self.open.push_back((call.id, id));
                }
            }
            (Role::Tool, content) => {
                let index = self.open.iter().position(|it| Some(&it.0) == tool_call_id.as_ref());
                if let Some((_, id)) = index.and_then(|index| self.open.remove(index)) {
                    let text = result_text(into_text(content), is_error);
                    let fields = self.session.show_result(&text, None, is_error);
                    self.send(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, fields)));
                }
            }
            (Role::User | Role::System, _) => {}
        }
        for mut file in files {
            self.links.add_to(&mut file);
            self.frames.extend(self.session.share(file));
        }
    }
}
