//! The lease's one turn slot.

use std::time::Instant;

use crate::frame::RequestId;

#[derive(Debug, Default)]
pub(crate) enum TurnSlot {
    #[default]
    Free,
    /// `turn/start` has been forwarded, and not yet answered.
    Starting {
        request: RequestId,
        session_id: String,
    },
    Running(Turn),
}

#[derive(Debug)]
pub(crate) struct Turn {
    pub(crate) session_id: String,
    pub(crate) turn_id: String,
    /// When the gateway will interrupt it.
    pub(crate) deadline: Option<Instant>,
    /// Whether the child has been asked to interrupt it.
    pub(crate) interrupted: bool,
    /// The gateway has asked that itself, and told the client why.
    pub(crate) was_stopped: bool,
    pub(crate) has_output: bool,
}

impl TurnSlot {
    pub(crate) fn running(&self) -> Option<&Turn> {
        if let Self::Running(turn) = self { Some(turn) } else { None }
    }

    pub(crate) fn running_mut(&mut self) -> Option<&mut Turn> {
        if let Self::Running(turn) = self { Some(turn) } else { None }
    }

    pub(crate) fn is_free(&self) -> bool {
        matches!(self, Self::Free)
    }

    pub(crate) fn is_starting(&self) -> bool {
        matches!(self, Self::Starting { .. })
    }

    /// Takes the child's answer to `turn/start`: a turn id, or `None` for a refusal.
    /// Returns the turn if it now runs.
    pub(crate) fn answer(
        &mut self,
        answered: &RequestId,
        turn_id: Option<String>,
        deadline: Option<Instant>,
    ) -> Option<&Turn> {
        let session_id = match self {
            Self::Starting { request, session_id } if request == answered => session_id.clone(),
            _ => return None,
        };
        *self = turn_id.map_or(Self::Free, |turn_id| {
            Self::Running(Turn {
                session_id,
                turn_id,
                deadline,
                interrupted: false,
                was_stopped: false,
                has_output: false,
            })
        });
        self.running()
    }

    /// Frees the slot, unless the completion is of some other turn.
    pub(crate) fn complete(&mut self, turn_id: &str) -> bool {
        let is_this_turn = match self {
            Self::Free => false,
            // Out of order, but waiting for a second completion would hold the slot for ever.
            Self::Starting { .. } => true,
            Self::Running(turn) => turn.turn_id.is_empty() || turn.turn_id == turn_id,
        };
        if is_this_turn {
            *self = Self::Free;
        }
        is_this_turn
    }
}
