//! The message of a turn that waits, gathered from its events for an export.

use std::collections::HashMap;

use jangate_protocol::event::ToolCall;
use jangate_protocol::shared_files::SharedFile;
use jangate_protocol::threads::CallStatus;

use super::{Approval, ChatEvent};
use crate::messages;

#[derive(Default)]
pub(crate) struct PausedMessage {
    pub(crate) id: String,
    /// The id of the saved reply that it is to replace.
    pub(crate) replaces: Option<String>,
    /// None is empty.
    pub(crate) steps: Vec<PausedStep>,
    /// What the turn waits for.
    pub(crate) approvals: Vec<Approval>,
    pub(crate) calls: Vec<String>,
}

#[derive(Default)]
pub(crate) struct PausedStep {
    pub(crate) text: String,
    pub(crate) calls: Vec<ToolCall>,
    /// One for each of `calls`.
    pub(crate) results: Vec<Option<(CallStatus, String)>>,
    pub(crate) files: Vec<SharedFile>,
}

impl PausedMessage {
    pub(super) fn new(id: String, events: Vec<ChatEvent>) -> Self {
        let (mut message, mut steps) =
            (Self { id, ..Self::default() }, vec![PausedStep::default()]);
        let mut places = HashMap::new();
        for event in events {
            let last = steps.len() - 1;
            match event {
                ChatEvent::Replacing(id) => message.replaces = Some(id),
                ChatEvent::Step => steps.push(PausedStep::default()),
                ChatEvent::Text(text) => steps[last].text += &text,
                ChatEvent::Call { id, name, args, .. } if !places.contains_key(&id) => {
                    places.insert(id.clone(), (last, steps[last].calls.len()));
                    steps[last].calls.push(messages::call(id, name, args));
                    steps[last].results.push(None);
                }
                ChatEvent::Result { id, status, text, .. } => {
                    if let Some(&(step, call)) = places.get(&id) {
                        steps[step].results[call] = Some((status, text));
                    }
                }
                ChatEvent::File(file) => steps[last].files.push(file),
                ChatEvent::Pause { approvals, calls } => {
                    (message.approvals, message.calls) = (approvals, calls);
                }
                _ => {}
            }
        }
        steps.retain(|step| {
            !step.text.is_empty() || !step.calls.is_empty() || !step.files.is_empty()
        });
        Self { steps, ..message }
    }
}
