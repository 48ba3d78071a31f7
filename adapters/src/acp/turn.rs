//! A run's records, as the updates and the result of `session/prompt`.

use std::collections::{HashSet, VecDeque};

use agent_client_protocol::v1::schema::{
    ContentChunk, Plan, PlanEntry, PlanEntryPriority, PlanEntryStatus, PromptResponse,
    SessionUpdate, StopReason, ToolCall, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields,
    ToolKind, UsageUpdate,
};
use jangate_protocol::content::result_text;
use jangate_protocol::event::{
    self, CompactionPhase, Event, PermissionRequest, PlanPriority, PlanStatus, Usage,
};
use jangate_protocol::jsonrpc::{INTERNAL_ERROR, RpcError};
use jangate_protocol::rpc::Decision;
use serde_json::{Value, json};

use super::calls::{fenced, kind_of, one_line, title};
use super::session::{MAX_RECAP_BYTES, keep_end};
use super::{Question, Session};
use crate::messages::UNFINISHED;
use crate::run::{Entry, Failure, Note, Outcome, REVOKED, Record, Settled};

/// An update replaces a call's content, so only this much of a running command's output is sent again.
const LIVE_OUTPUT_BYTES: usize = 8 * 1024;
const MAX_OPEN_CALLS: usize = 256;

/// What the connection has to do, in order.
pub enum Step {
    Send(String),
    Ask(Question),
    /// The request with this id has had an answer, perhaps from another device, or needs none.
    Settled(String),
    /// The prompt's response. It is the last step.
    End(Result<Value, RpcError>),
}

struct Call {
    /// The editor's id for it. Providers repeat their own, even within a turn.
    id: String,
    subagent: Option<String>,
    /// `None` for the call that stands for the subagent itself.
    provider_id: Option<String>,
    name: String,
    has_arguments: bool,
    request_id: Option<String>,
    output: String,
    has_unsent_output: bool,
}

pub struct TurnView {
    session: Session,
    run_id: String,
    /// The model's, in tokens, if the config has it.
    context_window: Option<u32>,
    open: VecDeque<Call>,
    calls_made: u64,
    seen_requests: HashSet<String>,
    outcome: Option<Outcome>,
    answer: String,
    steps: Vec<Step>,
}

/// The result of a prompt that the editor has cancelled.
pub fn cancelled() -> Value {
    json!(PromptResponse::new(StopReason::Cancelled))
}

impl From<Failure> for RpcError {
    fn from(Failure { kind, message, .. }: Failure) -> Self {
        let kind = kind.as_deref().unwrap_or("error");
        Self::new(INTERNAL_ERROR, message).with_data(json!({"kind": kind}))
    }
}

fn plan_entry(event::PlanEntry { content, status, priority }: event::PlanEntry) -> PlanEntry {
    let priority = match priority {
        PlanPriority::High => PlanEntryPriority::High,
        PlanPriority::Medium => PlanEntryPriority::Medium,
        PlanPriority::Low => PlanEntryPriority::Low,
    };
    let status = match status {
        PlanStatus::Pending => PlanEntryStatus::Pending,
        PlanStatus::InProgress => PlanEntryStatus::InProgress,
        PlanStatus::Completed => PlanEntryStatus::Completed,
    };
    PlanEntry::new(content, priority, status)
}

impl TurnView {
    pub fn new(session: Session, run_id: String, context_window: Option<u32>) -> Self {
        let (open, calls_made, seen_requests, outcome, answer, steps) = Default::default();
        Self {
            session,
            run_id,
            context_window,
            open,
            calls_made,
            seen_requests,
            outcome,
            answer,
            steps,
        }
    }

    /// The start of the answer's text, for a session that has no thread.
    pub fn answer(&self) -> &str {
        &self.answer
    }

    pub fn view(&mut self, records: &[Record]) -> Vec<Step> {
        for record in records {
            match record.entry() {
                Entry::Event(event) => self.event(None, *event),
                Entry::Note(Note::Answered(it)) => {
                    it.requests.into_iter().for_each(|it| self.settle(it));
                }
                Entry::Note(Note::Ended(outcome)) => self.outcome = Some(outcome),
                // The thread is free for the next prompt only once this record is shown.
                Entry::Other if record.is_result() => self.end(),
                Entry::Note(_) | Entry::Other => {}
            }
        }
        for index in 0..self.open.len() {
            if std::mem::take(&mut self.open[index].has_unsent_output) {
                let content = vec![fenced("", &self.open[index].output)];
                self.change(index, running().content(content));
            }
        }
        std::mem::take(&mut self.steps)
    }

    fn send(&mut self, update: SessionUpdate) {
        self.steps.push(Step::Send(self.session.update(update)));
    }

    fn notice(&mut self, text: &str) {
        self.steps.push(Step::Send(self.session.notice(text)));
    }

    fn event(&mut self, subagent: Option<String>, event: Event) {
        match event {
            Event::Subagent { run_id, event, .. } => self.event(Some(run_id), *event),
            Event::ToolCallStarted { id, name } => {
                let kind = kind_of(&name);
                let fields = ToolCallUpdateFields::new().kind(kind).title(title(&name, kind, None));
                self.add(subagent, Some(id), name, fields);
            }
            Event::ToolCall { id, name, args } => {
                let fields = self.session.describe(&name, args);
                let index = match self.find(&subagent, &id, |it| !it.has_arguments) {
                    Some(index) => self.change(index, fields),
                    None => self.add(subagent, Some(id), name, fields),
                };
                self.open[index].has_arguments = true;
            }
            Event::ToolOutputDelta { id, delta } => {
                let Some(index) = self.find(&subagent, &id, |_| true) else { return };
                let call = &mut self.open[index];
                call.output += &delta;
                keep_end(&mut call.output, LIVE_OUTPUT_BYTES);
                call.has_unsent_output = true;
            }
            Event::ToolResult { id, content, is_error, diff, .. } => {
                let Some(index) = self.find(&subagent, &id, |_| true) else { return };
                let text = result_text(content, is_error);
                self.close(index, self.session.show_result(&text, diff.as_deref(), is_error));
            }
            Event::PermissionRequest(asked) => self.ask(subagent, asked),
            Event::ToolRequestCancelled { request_id, .. } => {
                self.steps.push(Step::Settled(request_id));
            }
            Event::File(file) => self.steps.extend(self.session.share(file).map(Step::Send)),
            Event::SubagentStart { run_id, name, task } => {
                let title = one_line(&format!("Subagent {name}: {}", task.unwrap_or_default()));
                self.add(Some(run_id), None, name, running().kind(ToolKind::Think).title(title));
            }
            Event::SubagentEnd { run_id, error, .. } => self.end_subagent(Some(run_id), error),
            // A subagent's words are for the main agent.
            _ if subagent.is_some() => {}
            event => self.main_agents_event(event),
        }
    }

    fn main_agents_event(&mut self, event: Event) {
        match event {
            Event::Token { text } => {
                if !self.session.is_saved && self.answer.len() < MAX_RECAP_BYTES {
                    self.answer += &text[..text.floor_char_boundary(MAX_RECAP_BYTES)];
                }
                self.steps.push(Step::Send(self.session.say(text)));
            }
            Event::Reasoning { text } => {
                self.send(SessionUpdate::AgentThoughtChunk(ContentChunk::new(text.into())));
            }
            Event::Plan { entries } => {
                let entries = entries.into_iter().map(plan_entry).collect();
                self.send(SessionUpdate::Plan(Plan::new(entries)));
            }
            Event::Notice { text } => self.notice(&text),
            Event::StepRestarted { .. } => {
                self.fail_calls(|call| call.subagent.is_none());
                self.notice("The reply was cut short, and begins again.");
            }
            Event::Retry { attempt, max_attempts, reason, .. } => {
                self.notice(&format!("Asking again ({attempt} of {max_attempts}): {reason}"));
            }
            Event::Compaction { phase: CompactionPhase::Finished, .. } => {
                self.notice("Older messages have been replaced by a summary.");
            }
            // A fallback's window is another.
            Event::TurnUsage { usage, model: None } => {
                if let Some((prompt, size)) = usage.prompt_tokens.zip(self.context_window) {
                    let used = prompt.saturating_add(usage.completion_tokens.unwrap_or(0));
                    self.send(SessionUpdate::UsageUpdate(UsageUpdate::new(used, size.into())));
                }
            }
            _ => {}
        }
    }

    fn find(&self, subagent: &Option<String>, id: &str, fits: fn(&Call) -> bool) -> Option<usize> {
        self.open.iter().position(|call| {
            call.subagent == *subagent && call.provider_id.as_deref() == Some(id) && fits(call)
        })
    }

    /// Returns its index.
    fn add(
        &mut self,
        subagent: Option<String>,
        provider_id: Option<String>,
        name: String,
        fields: ToolCallUpdateFields,
    ) -> usize {
        if self.open.len() == MAX_OPEN_CALLS {
            self.open.pop_front();
        }
        self.calls_made += 1;
        let id = format!("{}-{}", self.run_id, self.calls_made);
        let mut shown = ToolCall::new(id.clone(), "");
        shown.update(fields);
        self.send(SessionUpdate::ToolCall(shown));
        let (has_arguments, request_id, output, has_unsent_output) = Default::default();
        self.open.push_back(Call {
            id,
            subagent,
            provider_id,
            name,
            has_arguments,
            request_id,
            output,
            has_unsent_output,
        });
        self.open.len() - 1
    }

    /// Returns its index.
    fn change(&mut self, index: usize, fields: ToolCallUpdateFields) -> usize {
        let id = self.open[index].id.clone();
        self.send(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, fields)));
        index
    }

    fn close(&mut self, index: usize, fields: ToolCallUpdateFields) {
        self.steps.extend(self.open[index].request_id.take().map(Step::Settled));
        self.change(index, fields);
        self.open.remove(index);
    }

    fn fail_calls(&mut self, is_over: impl Fn(&Call) -> bool) {
        while let Some(index) = self.open.iter().position(&is_over) {
            self.close(index, self.session.show_result(UNFINISHED, None, true));
        }
    }

    fn end_subagent(&mut self, subagent: Option<String>, error: Option<String>) {
        self.fail_calls(|call| call.subagent == subagent && call.provider_id.is_some());
        let Some(index) = self.open.iter().position(|it| it.subagent == subagent) else { return };
        let fields = match error {
            Some(error) => self.session.show_result(&error, None, true),
            None => ToolCallUpdateFields::new().status(ToolCallStatus::Completed),
        };
        self.close(index, fields);
    }

    fn ask(&mut self, subagent: Option<String>, asked: PermissionRequest) {
        if !self.seen_requests.insert(asked.request_id.clone()) {
            return;
        }
        let (id, name) = (&asked.tool_call_id, &asked.tool_name);
        // Jan's requests name no call, and mean the oldest of their tool.
        let found = self.open.iter().position(|call| {
            let is_it = if id.is_some() { call.provider_id == *id } else { call.name == *name };
            is_it && call.subagent == subagent && call.request_id.is_none()
        });
        let index = found.unwrap_or_else(|| {
            let fields = self.session.describe(name, Value::Null);
            self.add(subagent, Some(id.clone().unwrap_or_default()), name.clone(), fields)
        });
        let call = &mut self.open[index];
        call.request_id = Some(asked.request_id.clone());
        self.steps.push(Step::Ask(Question::new(&self.session, call.id.clone(), asked)));
    }

    fn settle(&mut self, Settled { request_id, decision }: Settled) {
        let asked = self.open.iter().position(|it| it.request_id.as_ref() == Some(&request_id));
        self.steps.push(Step::Settled(request_id));
        let Some(index) = asked else { return };
        self.open[index].request_id = None;
        if decision != Some(Decision::Deny) {
            self.change(index, running());
        }
    }

    fn end(&mut self) {
        self.fail_calls(|_| true);
        let is = |failure: &Failure, kind: &str| failure.kind.as_deref() == Some(kind);
        let ended = match self.outcome.take() {
            Some(Outcome::Completed { finish_reason, usage, .. }) => {
                let reason = match &*finish_reason {
                    "length" => StopReason::MaxTokens,
                    "content_filter" | "refusal" => StopReason::Refusal,
                    _ => StopReason::EndTurn,
                };
                Ok(self.result(reason, Some(usage)))
            }
            Some(Outcome::Stopped(why)) if !is(&why, REVOKED) => {
                Ok(self.result(StopReason::Cancelled, None))
            }
            Some(Outcome::Failed(why)) if is(&why, "max_steps") => {
                Ok(self.result(StopReason::MaxTurnRequests, None))
            }
            Some(Outcome::Stopped(why) | Outcome::Failed(why)) => Err(why.into()),
            None => Err(Failure::new("the run ended without an outcome").into()),
        };
        self.steps.push(Step::End(ended));
    }

    fn result(&self, reason: StopReason, usage: Option<Usage>) -> Value {
        let mut result = json!(PromptResponse::new(reason));
        result["_meta"] = json!({"jangate": {"runId": self.run_id, "usage": usage}});
        result
    }
}

fn running() -> ToolCallUpdateFields {
    ToolCallUpdateFields::new().status(ToolCallStatus::InProgress)
}
