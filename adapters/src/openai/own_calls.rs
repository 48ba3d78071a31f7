//! The calls that an agent made of its own tools, in a run that ended with a call of the caller's.
//!
//! The caller never sees them, so its next request lacks them. The model would then make them again.

use jangate_protocol::content::result_text;
use jangate_protocol::event::{Event, ToolCall};
use jangate_protocol::excerpt;
use jangate_protocol::threads::{CallStatus, ThreadMessage};

use super::pieces::client_tools;
use crate::messages;
use crate::run::{Entry, Note, Record};

/// After this much, each call keeps only the start of its result.
const MAX_WHOLE_BYTES: usize = 2 << 20;
const CUT_BYTES: usize = 500;

/// Give it one run's records, and take its messages. Its limit covers all the runs that it is given.
#[derive(Default)]
pub struct OwnCalls {
    client_tools: Vec<String>,
    open: Vec<ToolCall>,
    messages: Vec<ThreadMessage>,
    bytes: usize,
}

impl OwnCalls {
    pub fn push(&mut self, _: u64, record: &Record) {
        match record.entry() {
            Entry::Note(Note::Opened(opened)) => self.client_tools = client_tools(&opened),
            Entry::Event(event) => self.event(*event),
            Entry::Note(_) | Entry::Other => {}
        }
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::Step { .. } | Event::StepRestarted { .. } => self.open.clear(),
            Event::ToolCall { id, name, args } if !self.client_tools.contains(&name) => {
                let arguments = self.within_limit(args.to_string());
                self.open.push(messages::call(id, name, arguments));
            }
            Event::ToolResult { id, content, is_error, status, .. } => {
                let Some(index) = self.open.iter().position(|it| it.id == id) else { return };
                let status =
                    status.unwrap_or(if is_error { CallStatus::Error } else { CallStatus::Ok });
                let text = self.within_limit(result_text(content, is_error));
                self.messages.extend(messages::reply(
                    None,
                    String::new(),
                    vec![self.open.remove(index)],
                ));
                self.messages.push(messages::result(id, status, text.as_str().into()));
            }
            _ => {}
        }
    }

    fn within_limit(&mut self, text: String) -> String {
        let text = if self.bytes + text.len() > MAX_WHOLE_BYTES {
            excerpt(&text, CUT_BYTES)
        } else {
            text
        };
        self.bytes += text.len();
        text
    }

    pub(super) fn take_messages(&mut self) -> Vec<ThreadMessage> {
        self.open.clear();
        std::mem::take(&mut self.messages)
    }
}
