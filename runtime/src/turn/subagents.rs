//! Subagents: when each one starts, and what the main agent is told when it ends.
//!
//! A running subagent takes its steps by the same rules as the main agent.

use std::collections::VecDeque;

use jangate_protocol::content::Content;
use jangate_protocol::event::{CancelReason, Event, PlannedRun};
use jangate_protocol::excerpt;
use jangate_protocol::rpc::FailureKind;
use serde::{Deserialize, Serialize};

use super::{AgentId, AgentState, Turn};
use crate::agent::{Failure, Outcome};
use crate::history::{Entry, History, calls_that_ran, describe_calls};

const MAX_PER_TURN: usize = 100;
const MAX_RUNNING: usize = 10;
/// The main thread records that a subagent's call ran, with only the start of its result.
const MAX_RECORDED_RESULT_BYTES: usize = 1024;

/// What the model asks one subagent to do.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Job {
    #[serde(rename = "agent")]
    pub(crate) kind: String,
    pub(crate) task: String,
    /// The job waits for those of its dispatch that have a lower phase.
    #[serde(default)]
    pub(crate) phase: u32,
    pub(crate) allowed_tools: Option<Vec<String>>,
}

/// A job, with the names of the subagent that has it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub(crate) job: Job,
    /// Unique in the turn. The model uses it.
    pub(crate) name: String,
    /// Unique across turns. Clients use it.
    pub(crate) run_id: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum SubagentError {
    #[error("a turn can have at most {MAX_PER_TURN} subagents")]
    TooMany,
    #[error("no subagent named `{0}` is working")]
    NotWorking(String),
    #[error("too many messages already wait for that subagent")]
    TooManyMessages,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Subagents {
    /// In the order of dispatch, including those that have ended.
    all: Vec<Subagent>,
    /// Those that wait because [`MAX_RUNNING`] are running, by index.
    queue: VecDeque<usize>,
    /// Notes about those that have ended, which the main agent has not seen yet.
    notes: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Subagent {
    assignment: Assignment,
    /// The same for all jobs of one dispatch.
    dispatch: usize,
    status: Status,
    agent: AgentState,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Dispatched,
    Queued,
    Running,
    /// The main agent has asked for it to stop.
    Stopping,
    Ended,
}

impl Subagents {
    pub(super) fn agent(&mut self, index: usize) -> &mut AgentState {
        &mut self.all[index].agent
    }

    pub(super) fn are_working(&self) -> bool {
        self.all.iter().any(|it| it.status != Status::Ended)
    }

    pub(super) fn is_live(&self, index: usize) -> bool {
        self.all.get(index).is_some_and(|it| it.status != Status::Ended)
    }

    /// Whether none of them can do anything until the client answers.
    pub(super) fn only_wait(&self) -> bool {
        self.all.iter().all(|it| it.status != Status::Running || it.agent.only_waits())
    }

    pub(super) fn are_possible(&self) -> bool {
        let is_possible = |it: &Subagent| match it.status {
            Status::Ended => it.agent.has_ended() && it.agent.calls.is_empty(),
            _ => !it.agent.has_ended(),
        };
        self.all.len() <= MAX_PER_TURN
            && self.all.iter().all(is_possible)
            && self.queue.iter().all(|index| self.is_live(*index))
    }

    pub(super) fn have_notes(&self) -> bool {
        !self.notes.is_empty()
    }

    pub(super) fn take_notes(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.notes)
    }

    fn has_room(&self) -> bool {
        self.all.iter().filter(|it| it.status == Status::Running).count() < MAX_RUNNING
    }

    fn waits_for_earlier_phase(&self, subagent: &Subagent) -> bool {
        self.all.iter().any(|other| {
            other.dispatch == subagent.dispatch
                && other.assignment.job.phase < subagent.assignment.job.phase
                && other.status != Status::Ended
        })
    }

    fn working(&mut self, name: &str) -> Result<&mut Subagent, SubagentError> {
        let is_working = |it: &Subagent| !matches!(it.status, Status::Stopping | Status::Ended);
        let found = self.all.iter_mut().find(|it| it.assignment.name == name && is_working(it));
        found.ok_or_else(|| SubagentError::NotWorking(name.into()))
    }
}

impl Turn {
    /// Returns the new subagents' names.
    pub(crate) fn dispatch(&mut self, jobs: Vec<Job>) -> Result<Vec<String>, SubagentError> {
        let all = &mut self.state.subagents.all;
        let dispatch = all.len();
        if dispatch + jobs.len() > MAX_PER_TURN {
            return Err(SubagentError::TooMany);
        }
        let first_phase = jobs.iter().map(|job| job.phase).min();
        let (mut names, mut pending) = (Vec::new(), Vec::new());
        for job in jobs {
            let name = match all.iter().filter(|it| it.assignment.job.kind == job.kind).count() {
                0 => job.kind.clone(),
                earlier => format!("{}-{}", job.kind, earlier + 1),
            };
            self.state.ids.subagents += 1;
            let run_id = format!("sub-{name}-{}", self.state.ids.subagents);
            if Some(job.phase) != first_phase {
                pending.push(PlannedRun { name: name.clone(), phase: job.phase });
            }
            names.push(name.clone());
            let question = Entry::input(job.task.as_str().into(), None);
            all.push(Subagent {
                assignment: Assignment { job, name, run_id },
                dispatch,
                status: Status::Dispatched,
                agent: AgentState::new(History::default(), question),
            });
        }
        if !pending.is_empty() {
            self.emit(AgentId::Main, Event::SubagentPlan { pending });
        }
        Ok(names)
    }

    pub(crate) fn message_subagent(&mut self, name: &str, text: &str) -> Result<(), SubagentError> {
        let steers = &mut self.state.subagents.working(name)?.agent.steers;
        steers.push(text.into()).map_err(|_| SubagentError::TooManyMessages)?;
        let sent = Event::AgentMessage { from: "main".into(), to: name.into(), text: text.into() };
        self.emit(AgentId::Main, sent);
        Ok(())
    }

    /// Like an interrupt, this takes effect in [`Self::next_action`].
    pub(crate) fn stop_subagent(&mut self, name: &str) -> Result<(), SubagentError> {
        self.state.subagents.working(name)?.status = Status::Stopping;
        Ok(())
    }

    pub(crate) fn assignment(&self, index: usize) -> &Assignment {
        &self.state.subagents.all[index].assignment
    }

    /// Makes one move for one subagent. False if all of them wait for something.
    pub(super) fn advance_subagents(&mut self) -> bool {
        (0..self.state.subagents.all.len()).any(|index| self.advance_subagent(index))
    }

    fn advance_subagent(&mut self, index: usize) -> bool {
        let subagents = &mut self.state.subagents;
        let subagent = &subagents.all[index];
        match subagent.status {
            Status::Ended => return false,
            Status::Running => return self.advance(AgentId::Sub(index)),
            Status::Stopping => self.end(AgentId::Sub(index), Outcome::Interrupted),
            Status::Dispatched if subagents.waits_for_earlier_phase(subagent) => return false,
            Status::Dispatched if subagents.has_room() && subagents.queue.is_empty() => {
                self.start_subagent(index);
            }
            Status::Dispatched => {
                let Assignment { job, name, run_id } = subagent.assignment.clone();
                subagents.all[index].status = Status::Queued;
                subagents.queue.push_back(index);
                let (task, waiting) = (Some(job.task), subagents.queue.len());
                self.emit(AgentId::Main, Event::SubagentQueued { run_id, name, task, waiting });
            }
            Status::Queued if subagents.queue.front() == Some(&index) && subagents.has_room() => {
                subagents.queue.pop_front();
                self.start_subagent(index);
            }
            Status::Queued => return false,
        }
        true
    }

    fn start_subagent(&mut self, index: usize) {
        self.state.subagents.all[index].status = Status::Running;
        let Assignment { job, name, run_id } = self.assignment(index).clone();
        self.emit(AgentId::Main, Event::SubagentStart { run_id, name, task: Some(job.task) });
    }

    pub(super) fn end_subagents(&mut self) {
        for index in 0..self.state.subagents.all.len() {
            self.end(AgentId::Sub(index), Outcome::Interrupted);
        }
    }

    /// Tells the client and the main agent that a subagent has ended.
    pub(super) fn report_subagent(&mut self, index: usize, outcome: Outcome) {
        // At the end of the whole turn, the front cancels the open calls, since it knows the reason.
        if !self.state.main.has_ended() {
            for request_id in self.withdraw_requests(Some(AgentId::Sub(index))) {
                let reason = CancelReason::Interrupted;
                self.emit(AgentId::Main, Event::ToolRequestCancelled { request_id, reason });
            }
        }
        let subagents = &mut self.state.subagents;
        subagents.queue.retain(|queued| *queued != index);
        let subagent = &mut subagents.all[index];
        subagent.status = Status::Ended;
        subagent.agent.steers.take();
        let history = std::mem::take(&mut subagent.agent.transcript).history;
        let (run_id, name) = (subagent.assignment.run_id.clone(), subagent.assignment.name.clone());
        let unreachable = matches!(outcome, Outcome::Failed(Failure { unreachable: true, .. }));
        let error = match outcome {
            Outcome::Completed { .. } => None,
            Outcome::Failed(Failure { kind: FailureKind::MaxSteps, .. }) => {
                Some("it ran out of steps".to_owned())
            }
            Outcome::Failed(failure) => Some(failure.message),
            Outcome::Interrupted => Some("it was stopped".to_owned()),
        };
        subagents.notes.push(note(&name, &history, error.as_deref()));
        self.emit(AgentId::Main, Event::SubagentEnd { run_id, name, error, unreachable });
    }
}

/// What the main agent reads about a subagent that has ended.
fn note(name: &str, history: &History, error: Option<&str>) -> Entry {
    let mut calls = calls_that_ran(&history.entries);
    let text = match error {
        None => {
            let said = history.entries.last().and_then(|last| last.answer()?.content.as_ref());
            let answer = said.map_or_else(|| "(it gave no answer)".into(), Content::text);
            format!("The subagent `{name}` has finished. Its answer:\n{answer}")
        }
        Some(why) if calls.is_empty() => format!("The subagent `{name}` did not finish: {why}"),
        Some(why) => {
            format!("The subagent `{name}` did not finish: {why}\n{}", describe_calls(&calls))
        }
    };
    for call in &mut calls {
        call.result = excerpt(&call.result, MAX_RECORDED_RESULT_BYTES);
    }
    let results = history.entries.iter().filter_map(Entry::result);
    Entry::note(text, calls).with_files(results.flat_map(|it| it.files.clone()).collect())
}
