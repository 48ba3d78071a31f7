//! A thread's messages as a frontend holds them, written one by one.

use std::collections::{HashSet, VecDeque};

use jangate_protocol::content::Content;
use jangate_protocol::event::ToolCall;
use jangate_protocol::json::encoded_len;
use jangate_protocol::shared_files::SharedFile;
use jangate_protocol::threads::{CallStatus, Role, ThreadMessage};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{ChatProgress, PausedMessage, PendingHistory};
use crate::messages::{UNFINISHED, into_text, is_question, status};
use crate::tool_names::shown_name;
use crate::{Links, ag_ui, ai_sdk, json};

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    AiSdk,
    AgUi,
}

/// One protocol's way to write messages. A function's first `&str` is the message's id.
pub(crate) struct MessageWriter {
    pub(crate) question: fn(&mut MessageList, &str, &Content),
    pub(crate) reply: fn(&mut MessageList, &str, &str, &[ToolCall]),
    pub(crate) result: fn(&mut MessageList, &str, &ToolCall, CallStatus, &str),
    pub(crate) file: fn(&mut MessageList, &str, &SharedFile),
    pub(crate) paused: fn(&mut MessageList, PausedMessage),
}

/// The items of a JSON list. The last stays open, because later saved messages can add to it.
#[derive(Default)]
pub(crate) struct MessageList {
    out: Vec<u8>,
    /// What the open message needs before its `}`. `None` before the first message.
    closer: Option<&'static str>,
    /// The last message's metadata, which is written when the message is closed.
    pub(crate) metadata: Map<String, Value>,
}

impl MessageList {
    pub(crate) fn open(&mut self, message: impl Serialize) {
        self.open_with(message, "");
    }

    /// Opens a message whose last member is a non-empty list, for [`Self::add_part`] to add to.
    pub(crate) fn open_parts(&mut self, message: impl Serialize) {
        self.open_with(message, "]");
    }

    pub(crate) fn takes_parts(&self) -> bool {
        self.closer == Some("]")
    }

    pub(crate) fn add_part(&mut self, part: impl Serialize) {
        self.out.push(b',');
        self.write(&part);
    }

    fn open_with(&mut self, message: impl Serialize, closer: &'static str) {
        if self.close() {
            self.out.push(b',');
        }
        self.write(&message);
        self.out.truncate(self.out.len() - closer.len() - "}".len());
        self.closer = Some(closer);
    }

    /// Reserves some bytes more, so that closing a large message does not copy the buffer.
    fn write(&mut self, value: &impl Serialize) {
        self.out.reserve(encoded_len(value) + 4096);
        json::write(&mut self.out, value);
    }

    /// False if there was no message.
    fn close(&mut self) -> bool {
        let metadata = std::mem::take(&mut self.metadata);
        let Some(closer) = self.closer.take() else { return false };
        self.out.extend(closer.as_bytes());
        if !metadata.is_empty() {
            self.out.extend(br#","metadata":"#);
            json::write(&mut self.out, &metadata);
        }
        self.out.push(b'}');
        true
    }
}

/// Writes the items of an export's `messages` list.
pub struct Exporter {
    writer: &'static MessageWriter,
    links: Links,
    list: MessageList,
    position: usize,
    /// The last reply's calls that have had no result, each with the id that the thread has for it.
    open_calls: VecDeque<(String, ToolCall)>,
    call_ids: HashSet<String>,
}

impl Exporter {
    pub fn new(format: Format, links: Links) -> Self {
        Self {
            writer: match format {
                Format::AiSdk => &ai_sdk::MESSAGE_WRITER,
                Format::AgUi => &ag_ui::MESSAGE_WRITER,
            },
            links,
            list: MessageList::default(),
            position: 0,
            open_calls: VecDeque::new(),
            call_ids: HashSet::new(),
        }
    }

    pub fn has_output(&self) -> bool {
        !self.list.out.is_empty()
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.list.out)
    }

    /// Writes the messages of a running turn that the thread lacks, and returns the remaining output.
    /// Its answer is among them only while it waits, and if `progress` was made for an export.
    pub fn finish(
        mut self,
        pending: Option<&PendingHistory>,
        progress: Option<ChatProgress>,
    ) -> Vec<u8> {
        let unsaved = pending.iter().flat_map(|it| it.added.iter().chain(it.question.as_deref()));
        unsaved.for_each(|message| self.push(message.clone()));
        self.interrupt_open_calls();
        if let Some((id, mut events)) = progress.and_then(ChatProgress::into_paused_message) {
            events.iter_mut().for_each(|event| event.add_link(&self.links));
            (self.writer.paused)(&mut self.list, PausedMessage::new(id, events));
        }
        self.list.close();
        self.list.out
    }

    pub fn push(&mut self, mut message: ThreadMessage) {
        let id = message.id.take().unwrap_or_else(|| format!("saved-{}", self.position));
        self.position += 1;
        match message.role {
            Role::Tool => {
                let is_its =
                    |(saved_id, _): &(String, _)| Some(saved_id) == message.tool_call_id.as_ref();
                let index = self.open_calls.iter().position(is_its);
                if let Some((_, call)) = index.and_then(|index| self.open_calls.remove(index)) {
                    let (status, text) = (status(&message), into_text(message.content));
                    (self.writer.result)(&mut self.list, &id, &call, status, &text);
                }
            }
            Role::Assistant => {
                self.interrupt_open_calls();
                let saved_ids: Vec<_> =
                    message.tool_calls.iter_mut().map(|call| self.rename(call)).collect();
                (self.writer.reply)(
                    &mut self.list,
                    &id,
                    &into_text(message.content),
                    &message.tool_calls,
                );
                self.open_calls.extend(saved_ids.into_iter().zip(message.tool_calls));
            }
            _ if is_question(&message) => {
                self.interrupt_open_calls();
                (self.writer.question)(
                    &mut self.list,
                    &id,
                    &message.content.unwrap_or_else(|| "".into()),
                );
                for call in &mut message.earlier_calls {
                    call.name = shown_name(&call.name).into();
                }
                if !message.earlier_calls.is_empty() {
                    self.list.metadata.insert("earlierCalls".into(), json!(message.earlier_calls));
                }
            }
            _ => {}
        }
        for file in &mut message.files {
            self.links.add_to(file);
            (self.writer.file)(&mut self.list, &id, file);
        }
        if let Some(reason) = message.stop_reason {
            self.interrupt_open_calls();
            self.list.metadata.insert("stopReason".into(), json!(reason));
            match message.error {
                Some(error) => self.list.metadata.insert("error".into(), error.into()),
                None => self.list.metadata.remove("error"),
            };
        }
    }

    /// Makes the call's id unique, since providers reuse theirs. Returns the saved id.
    fn rename(&mut self, call: &mut ToolCall) -> String {
        let saved_id = call.id.clone();
        while !self.call_ids.insert(call.id.clone()) {
            call.id = format!("{}-{}", call.id, self.call_ids.len());
        }
        call.function.name = shown_name(&call.function.name).into();
        saved_id
    }

    fn interrupt_open_calls(&mut self) {
        for (_, call) in self.open_calls.drain(..) {
            let id = format!("{}-result", call.id);
            (self.writer.result)(&mut self.list, &id, &call, CallStatus::Interrupted, UNFINISHED);
        }
    }
}
