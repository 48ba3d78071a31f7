//! Steps: when an agent asks the model, and what follows from the reply.

use jangate_protocol::event::Event;
use jangate_protocol::rpc::FailureKind;

use super::{Action, AgentId, Phase, Turn};
use crate::agent::{Failure, Outcome, Stop};
use crate::history::Answer;
use crate::provider::Reply;
use crate::tools::Call;

impl Turn {
    /// Makes the agent's next move, if it has one that waits for nothing. False if it has none.
    pub(super) fn advance(&mut self, id: AgentId) -> bool {
        let subagents_work = self.state.subagents.are_working();
        let agent = self.agent(id);
        match agent.phase {
            Phase::BeforeStep => self.begin_step(id),
            Phase::Parked if !agent.steers.is_empty() || !subagents_work => self.begin_step(id),
            Phase::RunsCalls => return self.advance_calls(id),
            Phase::AwaitsModel | Phase::Parked | Phase::ChecksOutput(_) | Phase::Ended(_) => {
                return false;
            }
        }
        true
    }

    fn begin_step(&mut self, id: AgentId) {
        if let Some(limit) = self.limit_reached(id) {
            let message = format!(
                "the turn reached its limit of {limit} steps, and the model had not finished"
            );
            return self.end(id, Outcome::Failed(Failure::new(FailureKind::MaxSteps, message)));
        }
        self.state.steps += 1;
        let notes = if id == AgentId::Main { self.state.subagents.take_notes() } else { vec![] };
        let agent = self.agent(id);
        agent.steps += 1;
        agent.phase = Phase::AwaitsModel;
        agent.transcript.add(notes.into_iter().chain(agent.steers.take_as_entries()));

        let index = agent.steps;
        let limits = [self.rules.max_own_steps, self.rules.max_total_steps];
        let max = limits.into_iter().filter(|limit| *limit > 0).min().unwrap_or(0);
        self.emit(id, Event::Step { index, max });
        self.actions.push_back(Action::AskModel(id));
    }

    /// The limit that allows the agent no further step, if there is one.
    pub(super) fn limit_reached(&mut self, id: AgentId) -> Option<u32> {
        let limits = [
            (self.rules.max_own_steps, self.agent(id).steps),
            (self.rules.max_total_steps, self.state.steps),
        ];
        limits.into_iter().find_map(|(limit, taken)| (limit > 0 && taken >= limit).then_some(limit))
    }

    /// The reply's text is already in the agent's transcript, as its draft.
    pub(crate) fn model_replied(&mut self, id: AgentId, reply: Result<Reply, Failure>) {
        if !matches!(self.agent(id).phase, Phase::AwaitsModel) {
            return;
        }
        let Reply { tool_calls, stop_reason, usage, extra, prompt_cut_to, prompt_size } =
            match reply {
                Ok(reply) => reply,
                Err(failure) => return self.end(id, Outcome::Failed(failure)),
            };
        let stop = Stop::of(&stop_reason);
        let why_stopped = why_stopped(stop, &stop_reason);
        let has_calls = !tool_calls.is_empty();
        if let Some(why) = why_stopped.as_ref().filter(|_| has_calls || stop != Stop::Cut) {
            let calls = if has_calls { " None of its tool calls was run." } else { "" };
            self.emit(id, Event::Notice { text: format!("The model's reply {why}.{calls}") });
        }
        // Filtered calls are not kept, since sending them back would trip the filter again.
        let kept = tool_calls.into_iter().filter(|_| stop != Stop::Filtered);
        let calls: Vec<Call> = kept.map(|call| Call::new(call, stop != Stop::Whole)).collect();
        let answer = Answer {
            author: Some(self.model_of(id)),
            calls: calls.iter().map(|call| call.raw().clone().into()).collect(),
            reasoning: extra,
            prompt_cut_to,
            prompt_size,
            ..Answer::default()
        };
        if let Some(why) = why_stopped.filter(|_| has_calls) {
            let update = self.messages_update(id);
            self.transcript(id).commit_answer(answer);
            self.fail_calls(id, calls, &format!("this call was not run, because the reply {why}"));
            if self.output_schema(id).is_some() {
                self.commit_results(id);
                return self.reject_broken_reply(stop_reason);
            }
            self.actions.extend(update);
            return self.end(id, Outcome::Completed { stop_reason, usage, output: None });
        }
        if has_calls {
            self.transcript(id).commit_answer(answer);
            return self.begin_calls(id, calls);
        }

        let may_step_again = self.limit_reached(id).is_none();
        let subagents_work = id == AgentId::Main && self.state.subagents.are_working();
        let has_notes = id == AgentId::Main && self.state.subagents.have_notes();
        let agent = self.agent(id);
        let has_steers = !agent.steers.is_empty();
        if subagents_work || has_notes || (has_steers && may_step_again) {
            agent.transcript.commit_answer(answer);
            agent.phase = Phase::BeforeStep;
            if subagents_work && may_step_again && !has_steers {
                agent.phase = Phase::Parked;
                self.emit(id, Event::Parked);
            }
            return;
        }

        if self.output_schema(id).is_some() {
            return self.judge_answer(answer, stop_reason, usage);
        }

        // Jan's `messages_updated` leaves out the final answer.
        let update = self.messages_update(id);
        self.transcript(id).commit_answer(answer);
        self.actions.extend(update);
        self.end(id, Outcome::Completed { stop_reason, usage, output: None });
    }

    /// `messages_updated`, which repeats the whole history. A run's host has no use for that.
    pub(super) fn messages_update(&mut self, id: AgentId) -> Option<Action> {
        let model = self.rules.run.is_none().then(|| self.model_of(id))?;
        let messages = self.transcript(id).history.prompt("", &model).messages.split_off(1);
        Some(Action::EmitMessages(id, messages))
    }
}

/// Completes the sentence "the reply …". `None` for a whole reply.
fn why_stopped(stop: Stop, stop_reason: &str) -> Option<String> {
    let why = match stop {
        Stop::Whole => return None,
        Stop::Cut if stop_reason == "length" => "was cut off at its limit of tokens",
        Stop::Cut => "was cut off at the end of the model's context",
        Stop::Filtered => "was stopped by the provider's filter",
        Stop::Unfinished => "was not completed by the provider",
    };
    Some(format!("{why} ({stop_reason})"))
}
