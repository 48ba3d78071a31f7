//! What later records change about earlier events, for a page that is shown a turn from its start.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use super::ChatEvent;

#[derive(Default)]
pub(super) struct Hindsight {
    last_pause: Option<u64>,
    /// Of the pauses that it has learnt, only this one is not over.
    open_pause: Option<u64>,
    /// The positions whose events a restart has made void.
    void: Vec<RangeInclusive<u64>>,
    /// The calls that began at those positions, as far as they have been read.
    void_calls: HashSet<String>,
    /// The calls that need no result from the frontend, each with the position of its last result.
    settled_calls: HashMap<String, u64>,
    given_approvals: HashSet<String>,
}

impl Hindsight {
    pub(super) fn learn(&mut self, position: u64, event: &ChatEvent) {
        match event {
            ChatEvent::Pause { .. } => self.last_pause = Some(position),
            ChatEvent::Restarted { from } => self.void.push(from + 1..=position),
            ChatEvent::Answered { id } | ChatEvent::Result { id, .. } => {
                self.settled_calls.insert(id.clone(), position);
            }
            ChatEvent::Decided { id, is_approved: true } => {
                self.given_approvals.insert(id.clone());
            }
            _ => {}
        }
    }

    pub(super) fn with_open_pause(self, open_pause: Option<u64>) -> Self {
        Self { open_pause, ..self }
    }

    /// The event as it is to be shown now, if at all. Give it the events in their order.
    pub(super) fn apply(&mut self, position: u64, event: ChatEvent) -> Option<ChatEvent> {
        // A file stays shared, whatever becomes of the step around it.
        let is_void = !matches!(event, ChatEvent::File(_))
            && self.void.iter().any(|it| it.contains(&position));
        if is_void && let ChatEvent::CallStarted { id, .. } = &event {
            self.void_calls.insert(id.clone());
        }
        // A subagent's call can begin before a void step, and end within it.
        if event.call_id().map_or(is_void, |id| self.void_calls.contains(id)) {
            return None;
        }
        let is_over = match &event {
            ChatEvent::Pause { .. } => {
                Some(position) <= self.last_pause && Some(position) != self.open_pause
            }
            // Before version 7, the AI SDK has no chunk for a decision, and would ask the user again.
            ChatEvent::Approval(approval) => self.given_approvals.contains(&approval.id),
            ChatEvent::Result { id, .. } => self.settled_calls.get(id) > Some(&position),
            _ => false,
        };
        match event {
            // The frontend must not run a call again that already has its result.
            ChatEvent::Call { id, name, args, .. } if self.settled_calls.contains_key(&id) => {
                Some(ChatEvent::Call { id, name, args, is_for_frontend: false })
            }
            event => (!is_over).then_some(event),
        }
    }
}
