//! How a run ended, worked out once for every protocol.

use jangate_protocol::event::{Event, Usage};
use jangate_protocol::gateway::{Notice, NoticeKind};
use jangate_protocol::json::Unparsed;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{FailureKind, StopReason, TurnCompleted};

use super::RunEvent;

/// The code of the error event, and the kind of the notice, that end a turn at its step limit.
pub(crate) const MAX_STEPS: &str = "max_steps";
pub(crate) const INVALID_OUTPUT: &str = "invalid_output";

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Completed {
        /// The provider's own word, such as `stop` or `length`.
        finish_reason: String,
        /// Totals, subagents included.
        usage: Usage,
        /// The thread that holds the history which this run replaced.
        backup_thread_id: Option<String>,
        /// The answer, if the run had an output schema.
        output: Option<Unparsed>,
    },
    /// Someone asked for the run to stop.
    Stopped,
    Failed(Failure),
}

#[derive(Debug, PartialEq)]
pub struct Failure {
    /// For programs, such as `forbidden` or `max_steps`.
    pub(crate) kind: Option<String>,
    pub(crate) message: String,
    /// The turn itself failed, and was not refused or cut off by the gateway.
    pub(crate) is_upstream: bool,
}

impl Failure {
    pub fn new(message: impl ToString) -> Self {
        Self { kind: None, message: message.to_string(), is_upstream: false }
    }
}

impl From<RpcError> for Failure {
    fn from(error: RpcError) -> Self {
        Self { kind: error.kind().map(String::from), ..Self::new(error.message) }
    }
}

/// Collects from a run's events what `turn/completed` does not say.
#[derive(Default)]
pub struct OutcomeTracker {
    finish_reason: Option<String>,
    usage: Usage,
    backup_thread_id: Option<String>,
    is_out_of_steps: bool,
    /// Why the gateway is interrupting the turn.
    limit_reached: Option<Failure>,
}

impl OutcomeTracker {
    pub fn observe(&mut self, event: &RunEvent) {
        match event {
            RunEvent::Opened(opened) => self.backup_thread_id.clone_from(&opened.backup_thread_id),
            RunEvent::Agent(event) => match &**event {
                Event::Done { stop_reason, .. } => self.finish_reason = Some(stop_reason.clone()),
                Event::Error { code, .. } => self.is_out_of_steps |= code == MAX_STEPS,
                event => event.usage().into_iter().for_each(|usage| self.usage.add(usage)),
            },
            // The turn goes on after these.
            RunEvent::Notice(Notice {
                kind: NoticeKind::TokenExpiring | NoticeKind::ToolTimeout,
                ..
            }) => {}
            RunEvent::Notice(Notice { kind, message }) => {
                self.is_out_of_steps |= *kind == NoticeKind::MaxSteps;
                let kind = serde_json::json!(kind).as_str().map(String::from);
                self.limit_reached = Some(Failure { kind, ..Failure::new(message) });
            }
            RunEvent::Ended { .. } => {}
        }
    }

    pub fn finish(self, completed: TurnCompleted) -> Outcome {
        match completed.stop_reason {
            StopReason::Completed => Outcome::Completed {
                finish_reason: self.finish_reason.unwrap_or_else(|| "stop".into()),
                usage: self.usage,
                backup_thread_id: completed.backup_thread_id.or(self.backup_thread_id),
                output: completed.output,
            },
            StopReason::Interrupted => self.limit_reached.map_or(Outcome::Stopped, Outcome::Failed),
            StopReason::Error => Outcome::Failed(Failure {
                kind: self
                    .is_out_of_steps
                    .then(|| MAX_STEPS.into())
                    .or(completed.kind.map(FailureKind::name)),
                message: completed.error.unwrap_or_else(|| "the turn failed".into()),
                is_upstream: true,
            }),
        }
    }
}
