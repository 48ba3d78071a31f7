//! What a run is doing, in a few words.

use jangate_protocol::event::{CompactionPhase, Event, PlanStatus};
use jangate_protocol::{excerpt, jsonrpc};
use serde_json::{Value, json};

use crate::tool_names::shown_name;

/// Streamed text is reported now and then, since a client may time out a call that reports nothing.
const PIECES_PER_REPORT: u64 = 32;
const MAX_MESSAGE_BYTES: usize = 200;

pub(super) struct Progress {
    token: Value,
    reports: u64,
    pieces: u64,
}

impl Progress {
    pub(super) fn new(token: Value) -> Self {
        Self { token, reports: 0, pieces: 0 }
    }

    /// The notification for an event, if it is worth one. `subagent` is the name of the one that had it.
    pub(super) fn report(&mut self, subagent: Option<&str>, event: &Event) -> Option<String> {
        let doing = self.describe(event)?;
        let message = subagent.map_or_else(|| doing.clone(), |name| format!("{name}: {doing}"));
        let message = excerpt(&message, MAX_MESSAGE_BYTES).replace(char::is_control, " ");
        self.reports += 1;
        let params =
            json!({"progressToken": self.token, "progress": self.reports, "message": message});
        Some(jsonrpc::notification("notifications/progress", params))
    }

    fn describe(&mut self, event: &Event) -> Option<String> {
        let mut now_and_then = |doing: &str| {
            self.pieces += 1;
            self.pieces.is_multiple_of(PIECES_PER_REPORT).then(|| doing.to_owned())
        };
        match event {
            Event::Token { .. } | Event::ToolCallArgsDelta { .. } => now_and_then("Writing"),
            Event::Reasoning { .. } => now_and_then("Thinking"),
            Event::ToolOutputDelta { .. } => now_and_then("Running a command"),
            Event::Step { index, .. } => Some(format!("Asking the model (step {index})")),
            Event::StepRestarted { index } => {
                Some(format!("Asking the model again (step {index})"))
            }
            Event::Retry { attempt, max_attempts, reason, .. } => {
                Some(format!("Asking the model again ({attempt} of {max_attempts}): {reason}"))
            }
            Event::ToolCall { name, .. } => Some(format!("Calling {}", shown_name(name))),
            Event::File(file) => Some(format!("Shared {}", file.name)),
            Event::SubagentStart { name, .. } => Some(format!("Started the subagent {name}")),
            Event::Compaction { phase: CompactionPhase::Started, .. } => {
                Some("Summarising older messages".into())
            }
            Event::Plan { entries } => {
                let current = entries.iter().find(|it| it.status == PlanStatus::InProgress);
                current.map(|it| it.content.clone())
            }
            Event::Notice { text } => Some(text.clone()),
            _ => None,
        }
    }
}
