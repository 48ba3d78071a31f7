//! Turns an agent's updates into our events, and into the entries that its thread saves. No I/O.
//!
//! ACP has no steps. Here one begins when the agent goes on after all of its calls have ended.

use std::collections::HashSet;
use std::path::PathBuf;

use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, Plan, PlanEntryPriority, PlanEntryStatus, SessionUpdate,
    ToolCallStatus, ToolCallUpdate,
};
use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, PlanEntry, PlanPriority, PlanStatus};
use jangate_protocol::excerpt;
use jangate_protocol::threads::CallStatus;
use serde_json::Value;

use super::Fault;
use super::call::AgentCall;
use crate::history::{Answer, Body, CallResult, End, Entry, History, REASONING_CONTENT, ToolUse};
use crate::tools::{Approval, ToolOutput};

const MAX_KEPT_BYTES: usize = 32 << 20;
const MAX_ARGUMENT_BYTES: usize = 4 << 20;
/// With this, no event is too long a line for the gateway, however its text has to be escaped.
const MAX_EVENT_TEXT_BYTES: usize = 1 << 20;
const MAX_OPEN_CALLS: usize = 256;
const MAX_CALLS: usize = 10_000;
const MAX_ID_BYTES: usize = 128;
const MAX_PLAN_ENTRIES: usize = 256;
const MAX_SHORT_TEXT_BYTES: usize = 2000;

struct Call {
    id: String,
    seen: AgentCall,
    /// What the client was told, once the arguments were known.
    shown: Option<ToolUse>,
    result: Option<CallResult>,
}

pub(super) struct Transcript {
    pub(super) history: History,
    /// Take these after each change.
    pub(super) events: Vec<Event>,
    /// Agents report a call that a cancel has cut as failed.
    pub(super) is_cancelled: bool,
    project: PathBuf,
    /// The names under which the agent has our tools.
    served: Vec<String>,
    step: u32,
    max_steps: u32,
    text: String,
    reasoning: String,
    calls: Vec<Call>,
    /// Every call so far. An update of one that has its result is dropped.
    known: HashSet<String>,
    /// The agent's own ids for calls of our tools. The tool server's account of those is the one shown.
    mirrored: HashSet<String>,
    kept_bytes: usize,
}

impl Transcript {
    pub(super) fn new(
        history: History,
        project: PathBuf,
        served: Vec<String>,
        max_steps: u32,
    ) -> Self {
        let (text, reasoning, calls, known, mirrored, kept_bytes) = Default::default();
        let events = vec![Event::Step { index: 1, max: max_steps }];
        Self {
            history,
            events,
            is_cancelled: false,
            project,
            served,
            step: 1,
            max_steps,
            text,
            reasoning,
            calls,
            known,
            mirrored,
            kept_bytes,
        }
    }

    pub(super) fn update(&mut self, update: SessionUpdate) -> Result<(), Fault> {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => self.add_text(chunk, false)?,
            SessionUpdate::AgentThoughtChunk(chunk) => self.add_text(chunk, true)?,
            SessionUpdate::ToolCall(call) => {
                // Some providers number their calls afresh in each reply.
                let id = excerpt(&call.tool_call_id.0, MAX_ID_BYTES);
                self.go_on();
                self.known.remove(&id);
                self.mirrored.remove(&id);
                self.update_call(call.into())?;
            }
            SessionUpdate::ToolCallUpdate(update) => drop(self.update_call(update)?),
            SessionUpdate::Plan(plan) => self.events.push(plan_event(plan)),
            SessionUpdate::Notice(notice) => {
                let text = [Some(notice.title), notice.description].into_iter().flatten();
                let text = excerpt(&Vec::from_iter(text).join(": "), MAX_SHORT_TEXT_BYTES);
                self.events.push(Event::Notice { text });
            }
            _ => {}
        }
        Ok(())
    }

    /// What to ask the user about this call, with its id. `None` for a call of one of our tools, which
    /// is asked about when it reaches us.
    pub(super) fn approval(
        &mut self,
        call: ToolCallUpdate,
    ) -> Result<Option<(String, Approval)>, Fault> {
        let id = excerpt(&call.tool_call_id.0, MAX_ID_BYTES);
        if self.position(&id).is_none() {
            self.go_on();
            self.known.remove(&id);
        }
        let Some(index) = self.update_call(call)? else { return Ok(None) };
        self.show(index)?;
        Ok(Some((id, self.calls[index].seen.approval())))
    }

    /// A call that has reached our tool server.
    pub(super) fn begin_served(
        &mut self,
        id: &str,
        name: String,
        args: Value,
    ) -> Result<(), Fault> {
        self.go_on();
        let index = self.add_call(id.into(), AgentCall::default())?;
        self.show_as(index, name, args)
    }

    /// The first result of a call is the one that counts.
    pub(super) fn end_call(&mut self, id: &str, mut output: ToolOutput) -> Result<(), Fault> {
        let Some(index) = self.position(id) else { return Ok(()) };
        self.show(index)?;
        if self.is_cancelled && output.status == CallStatus::Error {
            output.status = CallStatus::Interrupted;
        }
        self.count(output.content.bytes())?;
        let (result, events) = output.into_result(id);
        self.events.extend(events);
        (self.calls[index].result, self.calls[index].seen) = (Some(result), AgentCall::default());
        Ok(())
    }

    /// Returns the history, whose last entry has `end`.
    pub(super) fn finish(mut self, end: End) -> History {
        self.end_step();
        if let Some(last) = self.history.entries.last_mut() {
            last.end = Some(end);
        }
        self.history
    }

    fn count(&mut self, bytes: usize) -> Result<(), Fault> {
        self.kept_bytes += bytes;
        (self.kept_bytes <= MAX_KEPT_BYTES)
            .then_some(())
            .ok_or(Fault::Flooded("over 32 MiB of text in one turn"))
    }

    fn add_text(&mut self, chunk: ContentChunk, is_thought: bool) -> Result<(), Fault> {
        let text = match chunk.content {
            ContentBlock::Text(content) if !content.text.is_empty() => content.text,
            ContentBlock::ResourceLink(link) => format!("[{}]({})", link.name, link.uri),
            _ => return Ok(()),
        };
        self.count(text.len())?;
        self.go_on();
        *if is_thought { &mut self.reasoning } else { &mut self.text } += &text;
        let mut rest = &*text;
        while !rest.is_empty() {
            let (part, after) = rest.split_at(rest.floor_char_boundary(MAX_EVENT_TEXT_BYTES));
            let text = part.into();
            self.events.push(if is_thought {
                Event::Reasoning { text }
            } else {
                Event::Token { text }
            });
            rest = after;
        }
        Ok(())
    }

    fn open_calls(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|it| it.result.is_none())
    }

    /// Of a call that has no result yet.
    fn position(&self, id: &str) -> Option<usize> {
        self.calls.iter().position(|it| it.id == id && it.result.is_none())
    }

    fn add_call(&mut self, id: String, seen: AgentCall) -> Result<usize, Fault> {
        if self.open_calls().count() >= MAX_OPEN_CALLS
            || self.calls.len() >= MAX_CALLS
            || self.known.len() + self.mirrored.len() >= MAX_CALLS
        {
            return Err(Fault::Flooded("over 256 calls at once, or 10,000 in one turn"));
        }
        self.calls.push(Call { id, seen, shown: None, result: None });
        Ok(self.calls.len() - 1)
    }

    /// Returns the call's position, unless it is not shown.
    fn update_call(&mut self, update: ToolCallUpdate) -> Result<Option<usize>, Fault> {
        let id = excerpt(&update.tool_call_id.0, MAX_ID_BYTES);
        let has_ended = matches!(
            update.fields.status,
            Some(ToolCallStatus::Completed | ToolCallStatus::Failed)
        );
        // Its id may come again, for a call that has to be asked about.
        if has_ended && self.mirrored.remove(&id) {
            self.known.insert(id.clone());
        }
        if self.mirrored.contains(&id) || self.position(&id).is_none() && self.known.contains(&id) {
            return Ok(None);
        }
        if update
            .fields
            .raw_input
            .as_ref()
            .is_some_and(|it| jangate_protocol::json::encoded_len(it) > MAX_ARGUMENT_BYTES)
        {
            return Err(Fault::Flooded("a call with over 4 MiB of arguments"));
        }
        let index = self
            .position(&id)
            .map_or_else(|| self.add_call(id.clone(), AgentCall::default()), Ok)?;
        let Call { seen, shown, .. } = &mut self.calls[index];
        let delta = seen.update(update, &self.project);
        if shown.is_none() && seen.is_of_served_tool(&self.served) {
            self.calls.remove(index);
            if has_ended { &mut self.known } else { &mut self.mirrored }.insert(id);
            return Ok(None);
        }
        let (result, is_pending) = (seen.result(), seen.is_pending());
        if self.open_calls().map(|it| it.seen.bytes()).sum::<usize>() > MAX_KEPT_BYTES {
            return Err(Fault::Flooded("over 32 MiB of text in its open calls"));
        }
        self.known.insert(id.clone());
        if !is_pending {
            self.show(index)?;
            self.events.extend(delta.map(|delta| Event::ToolOutputDelta { id: id.clone(), delta }));
        }
        result.map(|output| self.end_call(&id, output)).transpose()?;
        Ok(Some(index))
    }

    fn show(&mut self, index: usize) -> Result<(), Fault> {
        match &self.calls[index] {
            Call { shown: None, seen, .. } => self.show_as(index, seen.name(), seen.args()),
            _ => Ok(()),
        }
    }

    fn show_as(&mut self, index: usize, name: String, args: Value) -> Result<(), Fault> {
        let (id, arguments) = (self.calls[index].id.clone(), args.to_string());
        self.count(arguments.len())?;
        self.events.push(Event::ToolCallStarted { id: id.clone(), name: name.clone() });
        self.events.push(Event::ToolCallArgsDelta { id: id.clone(), delta: arguments.clone() });
        self.events.push(Event::ToolCall { id: id.clone(), name: name.clone(), args });
        self.calls[index].shown =
            Some(ToolUse { id, name, arguments, attached: Default::default() });
        Ok(())
    }

    /// The agent has something new to say.
    fn go_on(&mut self) {
        if !self.calls.is_empty() && self.calls.iter().all(|it| it.result.is_some()) {
            self.end_step();
            self.step += 1;
            self.events.push(Event::Step { index: self.step, max: self.max_steps });
        }
    }

    fn end_step(&mut self) {
        let shown = self.calls.drain(..).filter_map(|Call { id, shown, result, .. }| {
            Some((shown?, result.unwrap_or_else(|| CallResult::unanswered(id))))
        });
        let (calls, results): (Vec<_>, Vec<_>) = shown.unzip();
        let [text, reasoning] = [&mut self.text, &mut self.reasoning]
            .map(|it| Some(std::mem::take(it)).filter(|it| !it.is_empty()));
        if text.is_some() || !calls.is_empty() {
            let reasoning =
                reasoning.map(|it| (REASONING_CONTENT.into(), it.into())).into_iter().collect();
            self.history.add_answer(Answer {
                content: text.map(Content::Text),
                calls,
                reasoning,
                ..Answer::default()
            });
        }
        self.history.entries.extend(results.into_iter().map(|it| Entry::new(Body::Result(it))));
    }
}

fn plan_event(plan: Plan) -> Event {
    let entries = plan.entries.into_iter().take(MAX_PLAN_ENTRIES).map(|entry| PlanEntry {
        content: excerpt(&entry.content, MAX_SHORT_TEXT_BYTES),
        status: match entry.status {
            PlanEntryStatus::InProgress => PlanStatus::InProgress,
            PlanEntryStatus::Completed => PlanStatus::Completed,
            _ => PlanStatus::Pending,
        },
        priority: match entry.priority {
            PlanEntryPriority::High => PlanPriority::High,
            PlanEntryPriority::Low => PlanPriority::Low,
            _ => PlanPriority::Medium,
        },
    });
    Event::Plan { entries: entries.collect() }
}
