//! The calls of one reply: in which order they run, and with whose approval.
//!
//! Calls run one at a time. Those that may run in parallel are planned in their place, and run
//! together after the rest.

use jangate_protocol::event::{Event, PermissionRequest};
use jangate_protocol::threads::CallStatus;
use serde::{Deserialize, Serialize};

use super::requests::Question;
use super::{Action, AgentId, CallRef, Phase, Turn};
use crate::history::{Body, CallResult, Entry};
use crate::tools::{self, Approval, Call, Effects, Reach, ToolOutput};

const MAY_HAVE_RUN: &str = "the runtime stopped before this call had a result, so it may have run";

/// What the turn needs to know of a call's plan.
pub(crate) struct Planned {
    pub(crate) effects: Effects,
    /// `None` if the call needs no approval.
    pub(crate) approval: Option<Approval>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CallState {
    call: Call,
    stage: Stage,
    /// Known once the call has been planned.
    effects: Option<Effects>,
    /// The prompt that the user allowed. A new plan with another prompt, such as another diff, asks again.
    approved: Option<PermissionRequest>,
    /// Whether the driver holds the call's plan. A resumed turn has no plans.
    #[serde(skip)]
    has_plan: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Unplanned,
    Planning,
    AwaitsApproval,
    /// It runs in parallel, once the calls that run alone are done.
    Deferred,
    Running,
    AwaitsClient,
    Done(CallResult),
}

impl CallState {
    fn is_parallel(&self) -> bool {
        self.effects.is_some_and(|effects| effects.runs_in_parallel())
    }

    pub(super) fn is_at_work(&self) -> bool {
        matches!(self.stage, Stage::Planning | Stage::Running)
    }

    /// False if a continued turn would report that it may have run, or would make it act again.
    pub(super) fn can_be_paused(&self) -> bool {
        !matches!(self.stage, Stage::Running)
            || self.can_start_again() && !self.effects.is_some_and(Effects::acts_when_run)
    }

    /// For a call that is running. A client's tool has no effect before its request is open.
    fn can_start_again(&self) -> bool {
        self.effects.is_some_and(|it| it.is_repeatable() || it.reach == Reach::Client)
    }

    pub(super) fn awaits_approval(&self) -> bool {
        matches!(self.stage, Stage::AwaitsApproval)
    }

    pub(super) fn awaits_client(&self) -> bool {
        matches!(self.stage, Stage::AwaitsClient)
    }

    fn holds_up_later_calls(&self) -> bool {
        match self.stage {
            Stage::Unplanned | Stage::Planning | Stage::AwaitsApproval => true,
            Stage::Running | Stage::AwaitsClient => !self.is_parallel(),
            Stage::Deferred | Stage::Done(_) => false,
        }
    }
}

impl Turn {
    pub(super) fn begin_calls(&mut self, id: AgentId, calls: Vec<Call>) {
        self.agent(id).phase = Phase::RunsCalls;
        for call in calls {
            let event = Event::ToolCall {
                id: call.id().into(),
                name: call.name().into(),
                args: call.args(),
            };
            self.emit(id, event);
            self.agent(id).calls.push(CallState {
                call,
                stage: Stage::Unplanned,
                effects: None,
                approved: None,
                has_plan: false,
            });
        }
    }

    /// Gives each call this error, and runs none.
    pub(super) fn fail_calls(&mut self, agent: AgentId, calls: Vec<Call>, error: &str) {
        let count = calls.len();
        self.begin_calls(agent, calls);
        for index in 0..count {
            let output = ToolOutput::failure(CallStatus::Error, error);
            self.finish_call(CallRef { agent, index }, output);
        }
    }

    /// False if the agent's calls wait for something.
    pub(super) fn advance_calls(&mut self, agent: AgentId) -> bool {
        let calls = &mut self.agent(agent).calls;
        if let Some(index) = calls.iter().position(CallState::holds_up_later_calls) {
            let next = &mut calls[index];
            if !matches!(next.stage, Stage::Unplanned) {
                return false;
            }
            next.stage = Stage::Planning;
            let call = next.call.clone();
            self.actions.push_back(Action::Plan(CallRef { agent, index }, call));
        } else if let Some(index) = calls.iter().position(|it| matches!(it.stage, Stage::Deferred))
        {
            self.run_call(CallRef { agent, index });
        } else if calls.iter().all(|it| matches!(it.stage, Stage::Done(_))) {
            self.commit_results(agent);
            self.agent(agent).phase = Phase::BeforeStep;
        } else {
            return false;
        }
        true
    }

    pub(crate) fn call_planned(&mut self, at: CallRef, Planned { effects, approval }: Planned) {
        let agent = self.agent(at.agent);
        let Some(call) = agent.calls.get_mut(at.index) else { return };
        (call.effects, call.has_plan) = (Some(effects), true);
        let is_given = |approval: &Approval| {
            agent.grants.contains(&approval.grant)
                || call.approved.as_ref() == Some(&approval.prompt)
        };
        match approval.filter(|it| !is_given(it)) {
            Some(approval) => {
                call.stage = Stage::AwaitsApproval;
                self.open_request(at, Question::Approval(approval));
            }
            None if call.is_parallel() => call.stage = Stage::Deferred,
            None => self.run_call(at),
        }
    }

    pub(super) fn call_approved(&mut self, at: CallRef, prompt: PermissionRequest) {
        let Some(call) = self.call(at) else { return };
        call.approved = Some(prompt);
        if call.has_plan { self.run_call(at) } else { call.stage = Stage::Unplanned }
    }

    fn run_call(&mut self, at: CallRef) {
        let Some(call) = self.call(at) else { return };
        call.stage = Stage::Running;
        self.actions.push_back(Action::Run(at));
    }

    pub(crate) fn call_ran(&mut self, at: CallRef, outcome: tools::Outcome) {
        match outcome {
            tools::Outcome::Done(output) => self.finish_call(at, output),
            tools::Outcome::AskClient(request) => {
                let Some(call) = self.call(at) else { return };
                call.stage = Stage::AwaitsClient;
                self.open_request(at, Question::ClientCall(request));
            }
        }
    }

    /// Gives a call its result, whether or not it ran.
    pub(crate) fn finish_call(&mut self, at: CallRef, output: ToolOutput) {
        let Some(call) = self.call(at) else { return };
        let (result, events) = output.into_result(call.call.id());
        (call.stage, call.approved) = (Stage::Done(result), None);
        events.into_iter().for_each(|event| self.emit(at.agent, event));
    }

    /// Adds a result for each call to the transcript, in the order of the calls.
    pub(super) fn commit_results(&mut self, id: AgentId) {
        let agent = self.agent(id);
        let results = agent.calls.drain(..).map(|CallState { call, stage, .. }| match stage {
            Stage::Done(result) => result,
            _ => CallResult::unanswered(call.id().into()),
        });
        agent.transcript.add(results.map(|result| Entry::new(Body::Result(result))));
    }

    /// After a resume, no call is being planned or run. One that may have had an effect is not repeated.
    pub(super) fn recover_calls(&mut self) {
        for index in 0..self.state.main.calls.len() {
            let call = &mut self.state.main.calls[index];
            match call.stage {
                Stage::Running if !call.can_start_again() => {
                    let output = ToolOutput::failure(CallStatus::Interrupted, MAY_HAVE_RUN);
                    self.finish_call(CallRef { agent: AgentId::Main, index }, output);
                }
                Stage::Planning | Stage::Deferred | Stage::Running => call.stage = Stage::Unplanned,
                _ => {}
            }
        }
    }

    /// `None` until the call has been planned.
    pub(super) fn effects(&mut self, at: CallRef) -> Option<Effects> {
        self.call(at)?.effects
    }

    /// The id that the model gave the call.
    pub(super) fn call_id(&mut self, at: CallRef) -> Option<String> {
        self.call(at).map(|it| it.call.id().into())
    }

    /// `None` once the call's agent has ended, since work can finish just before it is cancelled.
    fn call(&mut self, at: CallRef) -> Option<&mut CallState> {
        self.agent(at.agent).calls.get_mut(at.index)
    }
}
