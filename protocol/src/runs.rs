//! A run as the HTTP routes show it.

use serde::{Deserialize, Serialize};

use crate::event::Usage;
use crate::json::{Object, Unparsed};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Queued,
    Running,
    /// It has open requests, which `pending` lists.
    Waiting,
    Completed,
    Failed,
    Cancelled,
}

impl RunStatus {
    pub const ALL: [Self; 6] = [
        Self::Queued,
        Self::Running,
        Self::Waiting,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
    ];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    pub const fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub run_id: String,
    /// Null if the turn is not saved in a thread.
    pub thread_id: Option<String>,
    pub profile: String,
    pub status: RunStatus,
    /// Milliseconds since the Unix epoch.
    pub created_at: u64,
    pub updated_at: u64,
    /// The `permission_request` and `tool_request` events that wait for an answer.
    #[cfg_attr(test, schemars(with = "Vec<crate::event::Event>"))]
    pub pending: Vec<Unparsed>,
    /// The answer's text, once the run has ended.
    pub result: Option<String>,
    /// The answer of a completed run that had an `outputSchema`.
    #[cfg_attr(test, schemars(with = "Option<serde_json::Value>"))]
    pub output: Option<Unparsed>,
    pub error: Option<RunFailure>,
    /// Totals so far, subagents included.
    pub usage: Usage,
    /// In dollars. Null if no model that it used has a price, and no provider reported a cost.
    pub cost: Option<f64>,
    pub metadata: Option<Object>,
    /// The schedule that started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule_id: Option<String>,
}

impl Run {
    /// The size of the parts that can be large.
    pub fn text_bytes(&self) -> usize {
        let unparsed: usize =
            self.pending.iter().chain(&self.output).map(|it| it.get().len()).sum();
        unparsed + self.result.as_ref().map_or(0, String::len)
    }
}

/// Why a run failed, or was cancelled.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RunFailure {
    pub kind: String,
    pub message: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct RunList {
    /// Newest first.
    pub runs: Vec<Run>,
    pub next_cursor: Option<String>,
}

/// What a new run does if its thread has an open one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnBusy {
    #[default]
    Reject,
    Enqueue,
    Interrupt,
}
