//! How a run ended, worked out once for every protocol.

use jangate_protocol::event::Usage;
use jangate_protocol::gateway::Refusal;
use jangate_protocol::json::Unparsed;
use jangate_protocol::jsonrpc::RpcError;
use serde::{Deserialize, Serialize};

use super::HandedCall;

pub(crate) const REVOKED: &str = "revoked";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed {
        /// The provider's own word, such as `stop` or `length`.
        finish_reason: String,
        /// Totals, subagents included.
        usage: Usage,
        /// The thread that holds the history which this run replaced.
        backup_thread_id: Option<String>,
        /// The answer, if the run had an output schema. The journal has it only in the `result`.
        #[serde(skip)]
        output: Option<Unparsed>,
        /// The calls that ended a run with a [`Handover`](super::Handover).
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        calls: Vec<HandedCall>,
    },
    /// The run was cancelled.
    Stopped(Failure),
    Failed(Failure),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// For programs, such as `forbidden` or `max_steps`.
    pub kind: Option<String>,
    pub message: String,
    /// The turn itself failed, and was not refused or cut off by the gateway.
    pub(crate) is_upstream: bool,
}

impl Outcome {
    pub fn handed_over(calls: Vec<HandedCall>, usage: Usage) -> Self {
        let finish_reason = "tool_calls".into();
        Self::Completed { finish_reason, usage, backup_thread_id: None, output: None, calls }
    }

    pub fn cancelled() -> Self {
        Self::Stopped(Failure::of_kind("cancelled", "the turn was interrupted"))
    }

    pub fn hung_up() -> Self {
        Self::Stopped(Failure::of_kind("hung_up", "the run's response was cut"))
    }

    pub fn replaced() -> Self {
        Self::Stopped(Failure::of_kind(
            "replaced",
            "a newer run in the thread interrupted this one",
        ))
    }

    pub fn revoked(why: Refusal) -> Self {
        Self::Stopped(Failure::of_kind(REVOKED, why.message))
    }
}

impl Failure {
    pub fn new(message: impl ToString) -> Self {
        Self { kind: None, message: message.to_string(), is_upstream: false }
    }

    pub fn of_kind(kind: &str, message: impl ToString) -> Self {
        Self { kind: Some(kind.into()), ..Self::new(message) }
    }
}

impl From<RpcError> for Failure {
    fn from(error: RpcError) -> Self {
        Self { kind: error.kind().map(String::from), ..Self::new(error.message) }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::of_kind(refusal.kind.as_str(), refusal.message)
    }
}
