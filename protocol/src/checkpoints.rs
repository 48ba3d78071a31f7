//! Checkpoints, from which another process can go on with a turn.

use serde::{Deserialize, Serialize};

use crate::event::Event;

/// The host stores `data`, and then answers with `checkpoint/respond`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Checkpoint<Data = String> {
    /// Counts the run's checkpoints from 1.
    pub sequence: u64,
    /// Opaque ASCII that needs no escapes, to append to the `data` of the run's earlier checkpoints.
    pub data: Data,
    /// The ids of the open tool and permission requests.
    pub pending: Vec<String>,
    /// How many steers the run has accepted.
    pub steers: u64,
    /// Nothing more happens until one of `pending` is answered.
    pub waiting: bool,
    /// The turn is waiting, and loses nothing if its process ends now.
    pub parkable: bool,
    /// The turn loses nothing if its process ends with this checkpoint stored and not answered.
    #[serde(default)]
    pub pausable: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CheckpointRespondParams {
    pub run_id: String,
    pub sequence: u64,
    /// False stops the turn, which then neither acts nor saves.
    pub stored: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct CheckpointLoadParams {
    /// The next piece of a text that is too long for one `turn/continue`.
    pub data: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TurnContinueParams {
    pub session_id: String,
    pub run_id: String,
    /// The `data` of all the run's stored checkpoints, joined, after what `checkpoint/load` has sent.
    pub data: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct TurnContinueResult {
    pub turn_id: String,
    /// The thread has the turn already, so only its last notifications follow.
    pub ended: bool,
    /// The `permission_request` and `tool_request` events that still wait for an answer.
    pub pending: Vec<Event>,
}
