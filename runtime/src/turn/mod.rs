//! The rules of a turn: ask the model, run the tools that it calls, and repeat until it answers.
//!
//! [`Turn`] is a state machine with no I/O or clock. Its methods take what has happened, and
//! [`Turn::next_action`] says what to do next. [`State`] is all that another process needs to go on.

mod calls;
mod checkpoints;
mod output;
mod requests;
mod resume;
mod steers;
mod steps;
mod subagents;
#[cfg(test)]
mod tests;
mod transcript;

use std::collections::{BTreeSet, VecDeque};

use jangate_protocol::checkpoints::Checkpoint;
use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, Message};
use jangate_protocol::json::Unparsed;
use jangate_protocol::settings::SessionSettings;
use serde::{Deserialize, Serialize};

use self::calls::CallState;
pub(crate) use self::calls::Planned;
use self::checkpoints::Checkpoints;
pub(crate) use self::checkpoints::RunRules;
use self::output::OutputState;
pub(crate) use self::requests::IssuedIds;
use self::requests::OpenRequest;
use self::steers::Steers;
use self::subagents::Subagents;
pub(crate) use self::subagents::{Assignment, Job, SubagentError};
pub(crate) use self::transcript::Transcript;
use crate::agent::{Failure, Leftovers, Outcome, SteerError, TurnReport};
use crate::history::{Entry, History};
use crate::tools::Call;

/// The settings that a turn runs under. They are not in its [`State`], so that a resumed turn gets
/// the current ones.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    /// The name under which the history records the answers and refusals of the session's model.
    pub(crate) model: String,
    /// The most steps for the main agent, and for each subagent apart. 0 is no limit.
    pub(crate) max_own_steps: u32,
    /// The most steps for all of them together. 0 is no limit.
    pub(crate) max_total_steps: u32,
    /// Whether a steer that comes too late for the model goes into the history, or into [`Leftovers`].
    pub(crate) saves_late_steers: bool,
    /// Set if the turn sends checkpoints.
    pub(crate) run: Option<RunRules>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AgentId {
    Main,
    /// A subagent, by the order of dispatch.
    Sub(usize),
}

/// One of the calls in an agent's latest reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct CallRef {
    pub(crate) agent: AgentId,
    index: usize,
}

/// Something for the driver to do. Actions are carried out in order.
pub(crate) enum Action {
    Emit(AgentId, Event),
    /// Emit `messages_updated`, with the agent's system prompt in front of these messages.
    EmitMessages(AgentId, Vec<Message>),
    /// Get the next reply to the agent's transcript, and pass it to [`Turn::model_replied`].
    AskModel(AgentId),
    /// Work out what the call would do, keep that plan, and tell [`Turn::call_planned`].
    Plan(CallRef, Call),
    /// Carry out the call's plan, and tell [`Turn::call_ran`].
    Run(CallRef),
    /// Check the main agent's answer against the turn's schema, and tell [`Turn::output_checked`].
    CheckOutput {
        schema: String,
        output: Unparsed,
    },
    /// Emit this, with the turn's present [`State`] in its `data`.
    Checkpoint(Checkpoint),
    /// Drop all work in progress for the agent. This comes before any other action.
    Cancel(AgentId),
}

/// Everything that a turn has produced or still waits for. The thread's earlier entries are left out.
#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    main: AgentState,
    subagents: Subagents,
    /// Oldest first.
    requests: Vec<OpenRequest>,
    pub(crate) ids: IssuedIds,
    /// The steps of all agents together.
    steps: u32,
    /// The requests for summaries that all agents have made. They are limited apart from steps.
    pub(crate) summary_requests: u32,
    pub(crate) output: OutputState,
    /// The client's settings for the model. The rules only carry them to the next process.
    pub(crate) settings: SessionSettings,
    accepted_steers: u64,
    /// How many have been sent.
    checkpoints: u64,
    is_interrupted: bool,
}

/// How far the main agent or a subagent has come.
#[derive(Serialize, Deserialize)]
struct AgentState {
    transcript: Transcript,
    phase: Phase,
    steps: u32,
    steers: Steers,
    /// What the user has answered with `allow_always`.
    grants: BTreeSet<String>,
    /// The calls of the latest reply, until their results go into the transcript.
    calls: Vec<CallState>,
    /// The model that has taken the place of [`Rules::model`] for the rest of the turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fallback: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    BeforeStep,
    AwaitsModel,
    RunsCalls,
    /// The main agent has answered, and waits for its subagents or a steer.
    Parked,
    /// The turn ends like this if the output satisfies its schema.
    ChecksOutput(Outcome),
    Ended(Outcome),
}

impl AgentState {
    fn new(history: History, question: Entry) -> Self {
        Self {
            transcript: Transcript::new(history, question),
            phase: Phase::BeforeStep,
            steps: 0,
            steers: Steers::default(),
            grants: BTreeSet::new(),
            calls: Vec::new(),
            fallback: None,
        }
    }

    fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }
}

pub(crate) struct Turn {
    rules: Rules,
    pub(crate) state: State,
    actions: VecDeque<Action>,
    checkpoints: Checkpoints,
}

impl Turn {
    /// `ids` are those that earlier turns have used.
    pub(crate) fn start(rules: Rules, history: History, question: Entry, ids: IssuedIds) -> Self {
        let state = State {
            main: AgentState::new(history, question),
            subagents: Subagents::default(),
            requests: Vec::new(),
            ids,
            steps: 0,
            summary_requests: 0,
            output: OutputState::default(),
            settings: SessionSettings::default(),
            accepted_steers: 0,
            checkpoints: 0,
            is_interrupted: false,
        };
        Self::with_state(rules, state)
    }

    fn with_state(rules: Rules, state: State) -> Self {
        Self { rules, state, actions: VecDeque::new(), checkpoints: Checkpoints::default() }
    }

    /// `None` while the turn waits for something, and once it has ended.
    pub(crate) fn next_action(&mut self) -> Option<Action> {
        // An interrupt takes effect here, so that the driver gets `Cancel` as soon as an agent ends.
        if self.state.is_interrupted {
            self.end(AgentId::Main, Outcome::Interrupted);
        }
        while self.advance(AgentId::Main) || self.advance_subagents() {}
        if self.rules.run.is_some() { self.next_action_of_run() } else { self.actions.pop_front() }
    }

    pub(crate) fn steer(&mut self, message: Content) -> Result<(), SteerError> {
        if self.state.main.has_ended() {
            return Err(SteerError::TurnHasEnded);
        }
        self.state.main.steers.push(message)?;
        self.state.accepted_steers += 1;
        Ok(())
    }

    pub(crate) fn interrupt(&mut self) {
        self.state.is_interrupted = true;
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.state.is_interrupted
    }

    /// For the work of [`Action::AskModel`], which adds the reply's text, and may add a summary.
    pub(crate) fn transcript(&mut self, agent: AgentId) -> &mut Transcript {
        &mut self.agent(agent).transcript
    }

    /// The model that the agent asks, by its name in the history.
    pub(crate) fn model_of(&mut self, agent: AgentId) -> String {
        self.agent(agent).fallback.clone().unwrap_or_else(|| self.rules.model.clone())
    }

    /// For the work of [`Action::AskModel`], when it turns to another model. `None` is the session's.
    pub(crate) fn use_fallback(&mut self, agent: AgentId, model: Option<String>) {
        self.agent(agent).fallback = model;
        if agent == AgentId::Main {
            self.state.output.is_format_refused = false;
        }
    }

    /// Ends the turn, unless it has ended already. What it has so far stays in the history.
    pub(crate) fn end_with(&mut self, failure: Failure) {
        self.end(AgentId::Main, Outcome::Failed(failure));
    }

    /// Takes the history out of a turn that has ended. `None` if it is still running, or if the host
    /// has yet to answer its last checkpoint.
    pub(crate) fn take_report(&mut self) -> Option<TurnReport> {
        let Phase::Ended(outcome) = &self.state.main.phase else { return None };
        if self.rules.run.is_some() && !self.checkpoints.are_over() {
            return None;
        }
        let outcome = outcome.clone();
        let leftovers = Leftovers {
            calls: self.withdraw_requests(None),
            steers: self.state.main.steers.take(),
        };
        let history = std::mem::take(&mut self.state.main.transcript).history;
        Some(TurnReport { history, outcome, leftovers })
    }

    /// Ends one agent, unless it has ended already. The main agent's end is the turn's.
    fn end(&mut self, id: AgentId, outcome: Outcome) {
        if self.agent(id).has_ended() {
            return;
        }
        // Nothing new may start for the agent, here or at the client.
        let may_go_on = |action: &Action| match action {
            Action::AskModel(agent)
            | Action::Emit(agent, Event::ToolRequest(_) | Event::PermissionRequest(_)) => {
                *agent != id
            }
            Action::Plan(call, _) | Action::Run(call) => call.agent != id,
            Action::CheckOutput { .. } => id != AgentId::Main,
            Action::Emit(..)
            | Action::EmitMessages(..)
            | Action::Checkpoint(_)
            | Action::Cancel(_) => true,
        };
        self.actions.retain(may_go_on);
        self.checkpoints.held.retain(|(_, action)| may_go_on(action));
        self.actions.push_front(Action::Cancel(id));
        self.agent(id).phase = Phase::Ended(outcome.clone());
        self.commit_results(id);

        let mut unread = Vec::new();
        if id == AgentId::Main {
            self.end_subagents();
            unread = self.state.subagents.take_notes();
            if self.rules.saves_late_steers {
                unread.extend(self.state.main.steers.take_as_entries());
            }
        }
        let end = outcome.end(&self.model_of(id));
        self.agent(id).transcript.finish(unread, end);
        if let AgentId::Sub(index) = id {
            self.report_subagent(index, outcome);
        }
    }

    fn agent(&mut self, id: AgentId) -> &mut AgentState {
        match id {
            AgentId::Main => &mut self.state.main,
            AgentId::Sub(index) => self.state.subagents.agent(index),
        }
    }

    fn emit(&mut self, agent: AgentId, event: Event) {
        self.actions.push_back(Action::Emit(agent, event));
    }
}
