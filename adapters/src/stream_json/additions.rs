//! What another codec asks of a run, and no body of `POST /v1/runs` can.

use jangate_protocol::json::Object;
use jangate_protocol::threads::{GO_ON_NOTE_ID, Origin};
use serde::{Deserialize, Serialize};

use crate::params::{HistoryChange, TurnStart};
use crate::run::{Handover, Opened};

/// A queued run stores this beside its body.
#[derive(Clone, Serialize, Deserialize)]
pub struct Additions {
    /// The messages that come before the input.
    pub(crate) history: Option<HistoryChange>,
    /// The input only stands in for a question, since the history ends without one.
    pub(crate) goes_on: bool,
    pub(crate) handover: Handover,
    /// For [`Opened::request`].
    pub(crate) request: Option<Object>,
    /// The name for the run's thread, if it names none and its runtime saves one.
    pub new_thread_id: Option<String>,
}

impl Additions {
    pub fn has_history(&self) -> bool {
        self.history.is_some()
    }

    /// About how long its JSON is.
    pub fn bytes(&self) -> usize {
        let history = self.history.as_ref().map_or(0, |it| it.messages.get().len());
        history + self.request.as_ref().map_or(0, |it| it.get().len())
    }

    /// With `run_id`, the input's id ends with that, so that the turn can be found in its thread.
    pub fn apply(self, turn: &mut TurnStart, opened: &mut Opened, run_id: Option<&str>) {
        let prefix = if self.goes_on { GO_ON_NOTE_ID } else { "question" };
        turn.message_id = run_id.map(|id| format!("{prefix}_{id}"));
        (turn.history, turn.origin) = (self.history, self.goes_on.then_some(Origin::Note));
        (opened.handover, opened.request) = (Some(self.handover), self.request);
    }
}
