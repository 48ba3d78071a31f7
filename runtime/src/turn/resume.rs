//! Going on from a checkpoint's state, which comes from outside and is checked first.

use jangate_protocol::event::Event;

use super::{Action, AgentId, Phase, Rules, State, Turn};
use crate::agent::Outcome;
use crate::checkpoint::CheckpointError;
use crate::history::History;

/// No turn counts this far, and a count below it has room to grow.
const MAX_COUNT: u64 = u32::MAX as u64 / 2;

impl Turn {
    /// `earlier` is the history that the turn started with.
    ///
    /// Work that was in progress is gone. So subagents are stopped, an unfinished reply is asked for
    /// again, and open requests keep their ids.
    pub(crate) fn resume(
        rules: Rules,
        mut state: State,
        earlier: History,
    ) -> Result<Self, CheckpointError> {
        state.main.transcript.put_after(earlier).map_err(CheckpointError::damaged)?;
        state.check().map_err(CheckpointError::damaged)?;
        let mut turn = Self::with_state(rules, state);
        turn.end_subagents();
        match turn.state.main.phase {
            Phase::AwaitsModel => {
                turn.emit(AgentId::Main, Event::StepRestarted { index: turn.state.main.steps });
                turn.actions.push_back(Action::AskModel(AgentId::Main));
            }
            Phase::RunsCalls => {
                turn.recover_calls();
                turn.send_requests_again();
            }
            Phase::ChecksOutput(_) => turn.request_output_check(),
            Phase::BeforeStep | Phase::Parked | Phase::Ended(_) => {}
        }
        Ok(turn)
    }
}

impl State {
    /// Checks what the rules take for granted. Without it they could panic, or wait for ever.
    fn check(&self) -> Result<(), &'static str> {
        let main = &self.main;
        let steps = [self.steps, main.steps, self.summary_requests].map(u64::from);
        let counts = [self.checkpoints, self.accepted_steers, self.ids.highest()];
        if steps.into_iter().chain(counts).any(|it| it > MAX_COUNT) || !self.output.is_possible() {
            return Err("a count is too high");
        }
        if !self.subagents.are_possible() {
            return Err("a subagent is in a state that it cannot have");
        }
        if !main.calls.is_empty() && !matches!(main.phase, Phase::RunsCalls) {
            return Err("it has calls outside a step");
        }
        if let Phase::ChecksOutput(outcome) = &main.phase {
            let schema = main.transcript.question().and_then(|it| it.output_schema());
            if schema.is_none() || !matches!(outcome, Outcome::Completed { output: Some(_), .. }) {
                return Err("it checks an output that it does not have");
            }
        }
        if !main.has_ended() && !self.requests_match_calls() {
            return Err("its open requests do not match its calls");
        }
        Ok(())
    }
}
