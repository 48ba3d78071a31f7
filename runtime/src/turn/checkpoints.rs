//! When a run sends a checkpoint, and what waits until the host has stored it.
//!
//! Whatever must not happen twice is held back until a stored checkpoint says that it may have
//! happened. So is each request to the model, so that a crash costs at most one step.

use std::collections::VecDeque;

use jangate_protocol::checkpoints::Checkpoint;
use jangate_protocol::event::Event;
use jangate_protocol::rpc::FailureKind;

use super::{Action, AgentId, AgentState, CallState, Phase, Turn};
use crate::agent::{Failure, NotPending, Outcome};

/// What a turn knows of the run that it is.
#[derive(Clone)]
pub(crate) struct RunRules {
    pub(crate) id: String,
    /// False in an ephemeral session.
    pub(crate) can_continue: bool,
}

/// The exchange with this process's host. A continued turn starts it afresh.
#[derive(Default)]
pub(super) struct Checkpoints {
    /// Each action, behind the `sequence` of the checkpoint that it waits for. Oldest first.
    pub(super) held: VecDeque<(u64, Action)>,
    /// The last one that was sent, without its data.
    last: Checkpoint,
    is_unanswered: bool,
    /// The last one was sent after the turn had ended.
    is_final: bool,
    is_refused: bool,
}

impl Checkpoints {
    /// Whether the host has had its last word on the run.
    pub(super) fn are_over(&self) -> bool {
        self.is_refused || self.is_final && !self.is_unanswered
    }
}

impl AgentState {
    pub(super) fn only_waits(&self) -> bool {
        match self.phase {
            Phase::RunsCalls => !self.calls.iter().any(|call| call.is_at_work()),
            Phase::Parked | Phase::Ended(_) => true,
            Phase::BeforeStep | Phase::AwaitsModel | Phase::ChecksOutput(_) => false,
        }
    }
}

impl Turn {
    /// Other events go out first, so that the host has all that a checkpoint takes for granted.
    pub(super) fn next_action_of_run(&mut self) -> Option<Action> {
        let next = self.state.checkpoints + 1;
        while let Some(action) = self.actions.pop_front() {
            if !self.needs_checkpoint(&action) {
                return Some(action);
            }
            self.checkpoints.held.push_back((next, action));
        }
        if self.checkpoints.is_unanswered || self.checkpoints.are_over() {
            return None;
        }
        while let Some((_, action)) = self.checkpoints.held.pop_front_if(|(it, _)| *it < next) {
            // A host can answer from what a checkpoint or `turn/continue` has told it.
            if request_id(&action).is_none_or(|id| self.state.requests.iter().any(|it| it.id == id))
            {
                return Some(action);
            }
        }
        let (now, has_ended) = (self.describe(), self.state.main.has_ended());
        if self.checkpoints.held.is_empty() && now == self.checkpoints.last && !has_ended {
            return None;
        }
        self.state.checkpoints = next;
        self.checkpoints.last = Checkpoint { sequence: next, pausable: self.is_pausable(), ..now };
        (self.checkpoints.is_unanswered, self.checkpoints.is_final) = (true, has_ended);
        Some(Action::Checkpoint(self.checkpoints.last.clone()))
    }

    fn needs_checkpoint(&mut self, action: &Action) -> bool {
        match action {
            Action::AskModel(_) => true,
            Action::Run(at) => self.effects(*at).is_some_and(|it| it.acts_when_run()),
            // An id that the client has seen must never be given to another request.
            _ => request_id(action).is_some(),
        }
    }

    /// What a checkpoint would tell the host now. Any change to this is worth a checkpoint.
    fn describe(&self) -> Checkpoint {
        let state = &self.state;
        let open = state.requests.iter().filter(|_| !state.main.has_ended());
        let pending: Vec<String> = open.map(|it| it.id.clone()).collect();
        let waiting = !pending.is_empty() && state.main.only_waits() && state.subagents.only_wait();
        Checkpoint {
            sequence: self.checkpoints.last.sequence,
            data: String::new(),
            pending,
            steers: state.accepted_steers,
            waiting,
            parkable: waiting && self.can_move(),
            // It describes one checkpoint, so a change to it is not worth another.
            pausable: self.checkpoints.last.pausable,
        }
    }

    /// Whether another process could take over all the turn's agents.
    fn can_move(&self) -> bool {
        self.rules.run.as_ref().is_some_and(|run| run.can_continue)
            && !self.state.subagents.are_working()
    }

    /// Whether nothing is lost if the process ends before the actions that are held now go ahead.
    fn is_pausable(&self) -> bool {
        let main = &self.state.main;
        let is_request_held =
            self.checkpoints.held.iter().any(|(_, it)| matches!(it, Action::AskModel(_)));
        let is_reply_coming = matches!(main.phase, Phase::AwaitsModel) && !is_request_held;
        self.can_move() && !is_reply_coming && main.calls.iter().all(CallState::can_be_paused)
    }

    pub(crate) fn answer_checkpoint(
        &mut self,
        sequence: u64,
        is_stored: bool,
    ) -> Result<(), NotPending> {
        if !self.checkpoints.is_unanswered || sequence != self.checkpoints.last.sequence {
            return Err(NotPending(format!("checkpoint {sequence}")));
        }
        if !is_stored {
            self.give_up_run("the host refused a checkpoint");
        }
        self.checkpoints.is_unanswered = false;
        Ok(())
    }

    pub(crate) fn abandon(&mut self) {
        self.interrupt();
        if self.rules.run.is_some() && !self.checkpoints.are_over() {
            self.give_up_run("the host has gone");
        }
    }

    /// The run may be another process's by now, so even a turn that has its answer fails.
    fn give_up_run(&mut self, why: &str) {
        let message = format!("{why}, so the turn was stopped and not saved");
        let outcome = Outcome::Failed(Failure::new(FailureKind::CheckpointRefused, message));
        self.end(AgentId::Main, outcome.clone());
        self.state.main.phase = Phase::Ended(outcome);
        // They are not cancelled, since they stay open for whoever continues the run.
        self.state.requests.clear();
        self.checkpoints.is_refused = true;
    }
}

fn request_id(action: &Action) -> Option<&str> {
    match action {
        Action::Emit(_, Event::ToolRequest(request)) => Some(&request.request_id),
        Action::Emit(_, Event::PermissionRequest(request)) => Some(&request.request_id),
        _ => None,
    }
}
