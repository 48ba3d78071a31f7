//! What a tool declares that its calls can do, and the rules that follow from that.
//!
//! The rule for approvals is in `approval.rs`, because it also depends on the call.

use serde::{Deserialize, Serialize};

/// Where a call takes effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reach {
    /// This machine's files and processes: a built-in tool.
    Project,
    /// The client, or a tool host for which the gateway answers.
    Client,
    McpServer,
    /// Only the turn's own state, such as its subagents.
    Turn,
}

/// What a call can change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    Nothing,
    Something,
    /// The tool does not say, or it depends on the arguments.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Effects {
    pub(crate) reach: Reach,
    pub(crate) change: Change,
    /// The tool declares that a second, identical call changes nothing more.
    pub(crate) is_idempotent: bool,
}

impl Effects {
    pub(crate) const fn new(reach: Reach, change: Change) -> Self {
        Self { reach, change, is_idempotent: false }
    }

    pub(crate) fn is_read_only(self) -> bool {
        self.change == Change::Nothing
    }

    /// Whether a step's calls of such tools can run together, after its other calls.
    ///
    /// Other reads keep their place: a later call may write the file, and they may need approval.
    pub(crate) fn runs_in_parallel(self) -> bool {
        self.is_read_only() && self.reach == Reach::Client
    }

    /// Whether running a call can by itself change something outside the turn. A client's tool does
    /// nothing until its request is sent, and an MCP server's word that it only reads is a hint.
    pub(crate) fn acts_when_run(self) -> bool {
        self.reach == Reach::McpServer || self.reach == Reach::Project && !self.is_read_only()
    }

    /// Whether a call can be made again when a crash has lost its result.
    ///
    /// A remote read can cost money or take an item from a queue, so its tool has to declare this.
    pub(crate) fn is_repeatable(self) -> bool {
        self.is_idempotent || self.is_read_only() && self.reach == Reach::Project
    }
}
