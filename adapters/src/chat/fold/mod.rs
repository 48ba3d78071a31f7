//! A run's journal as [`ChatEvent`]s. Every fold of one journal gives the same events and ids.
//!
//! A frontend answers only after its response has ended, and only if every call that it was shown
//! has a result or is its own to answer. The runtime, though, announces all of a step's calls and
//! then asks about one at a time. So only a step's first call is shown as it streams. Each other
//! call is shown when the runtime asks about it, or reports its result.
//!
//! An outside agent keeps to no such order: its calls overlap, and it may end its turn after any of them.
//!
//! A frontend is told to run a call only once the runtime has asked for its result. That request is
//! stored by then, so the result can be stored too, and no crash makes the call void.

mod call;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use jangate_protocol::content::result_text;
use jangate_protocol::event::Event;
use jangate_protocol::threads::CallStatus;
use jangate_protocol::tools::{Capability, advertised_name};
use sha2::{Digest, Sha256};

use self::call::{Call, CallKey, Shown, State};
pub use self::requests::Resume;
use super::ChatEvent;
use crate::messages::UNFINISHED;
use crate::run::{ClientTool, Entry, Note, Opened, Outcome, REVOKED, Record};
use crate::tool_names::{page_name, shown_name};

#[derive(Default)]
pub(super) struct Fold {
    run_id: String,
    message_id: Option<String>,
    /// The client's tools, by their advertised names.
    client_tools: HashMap<String, ClientTool>,
    /// Some tool may need the client's approval.
    may_ask: bool,
    decides_approvals: bool,
    is_outside_agent: bool,
    /// The position of the record that is being read.
    position: u64,
    /// The position at which each of the main agent's steps began, by its index.
    steps: HashMap<u32, u64>,
    /// The index of a step that has restarted, whose `step` event may come again.
    restarted: Option<u32>,
    open: Vec<Call>,
    /// The shown ids of this step's calls that have a result, by the provider's ids.
    settled: HashMap<String, String>,
    /// A turn that is continued sends requests again.
    seen_requests: HashSet<String>,
    /// The frontend has been told to run a call of the current step.
    step_has_handover: bool,
    /// The position of the last pause, while all that it listed is still open.
    paused_at: Option<u64>,
    events: Vec<ChatEvent>,
}

impl Fold {
    /// A pause or the end is always the last of a record's events.
    pub(super) fn push(&mut self, position: u64, record: &Record) -> Vec<ChatEvent> {
        self.position = position;
        match record.entry() {
            Entry::Note(Note::Opened(opened)) => self.begin(opened),
            Entry::Note(Note::Answered(answered)) => self.answered(answered),
            Entry::Note(Note::Ended(outcome)) => {
                self.interrupt(|_| true, UNFINISHED);
                // A frontend whose own result is in the last step would post it again.
                if self.is_outside_agent && self.step_has_handover {
                    self.begin_step();
                }
                self.events.push(ChatEvent::Ended(match outcome {
                    // A frontend shows no reason for a stop, since it takes that for its user's own doing.
                    Outcome::Stopped(why) if why.kind.as_deref() == Some(REVOKED) => {
                        Outcome::Failed(why)
                    }
                    outcome => outcome,
                }));
            }
            Entry::Event(event) => self.event(*event),
            Entry::Note(Note::Steered) | Entry::Other => {}
        }
        self.pause_if_waiting();
        std::mem::take(&mut self.events)
    }

    /// The id of the assistant's message.
    pub(super) fn message_id(&self) -> Option<&str> {
        self.message_id.as_deref()
    }

    pub(super) fn paused_at(&self) -> Option<u64> {
        self.paused_at
    }

    /// The size of the arguments that it holds.
    pub(super) fn bytes(&self) -> usize {
        self.open.iter().map(|call| call.args.len()).sum()
    }

    /// It is hashed to keep it short: a posted history takes it to providers, and some allow 40 bytes.
    fn id_at(&self, prefix: &str, position: u64) -> String {
        let digest = Sha256::digest(format!("{} {position}", self.run_id));
        format!("{prefix}_{}", hex::encode(&digest[..16]))
    }

    fn begin(&mut self, opened: Opened) {
        self.run_id = opened.run_id;
        let given = Some(opened.message_id).filter(|id| !id.is_empty());
        self.message_id = given.or_else(|| Some(self.id_at("msg", self.position)));
        self.client_tools = opened
            .client_tools
            .into_iter()
            .map(|it| (advertised_name(it.name.trim()), it))
            .collect();
        self.may_ask = !opened.decides_approvals
            && !opened.tools.iter().all(|name| self.is_run_without_approval(name));
        self.decides_approvals = opened.decides_approvals;
        self.is_outside_agent = opened.is_outside_agent;
        self.events.extend(opened.replaces.map(ChatEvent::Replacing));
        self.events.extend(opened.backup_thread_id.map(|id| {
            let text =
                format!("The history that this message replaced is kept as the thread {id}.");
            ChatEvent::Notice(text)
        }));
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::Step { index, .. } if self.restarted.take() == Some(index) => {}
            Event::Step { index, .. } => self.next_step(index),
            Event::StepRestarted { index } => self.restart_step(index),
            Event::Token { text } => self.events.push(ChatEvent::Text(text)),
            Event::Reasoning { text } => self.events.push(ChatEvent::Reasoning(text)),
            Event::Notice { text } => self.events.push(ChatEvent::Notice(text)),
            Event::Plan { entries } => {
                self.events.push(ChatEvent::Plan { id: self.id_at("plan", 0), entries });
            }
            Event::ToolCallStarted { id, name } => {
                let is_first = self.open.iter().all(|call| call.key.subagent.is_some());
                // The frontend's own calls run last, so they must not be shown before an approval.
                let runs_last = self.may_ask && self.is_run_without_approval(&name);
                let index = self.add(CallKey { subagent: None, provider_id: id }, name);
                if is_first && !runs_last {
                    self.open[index].show_start(&mut self.events);
                }
            }
            Event::ToolCallArgsDelta { id, delta } => {
                let streams = |call: &&Call| {
                    call.shown == Shown::Start
                        && call.state == State::Streaming
                        && call.key.provider_id == id
                };
                if let Some(call) = self.open.iter().find(streams) {
                    self.events.push(ChatEvent::CallArgs { id: call.id.clone(), delta });
                }
            }
            Event::Subagent { run_id, event, .. } => self.call_event(Some(run_id), *event),
            Event::SubagentEnd { run_id, .. } => {
                let subagent = Some(run_id);
                self.interrupt(|call| call.key.subagent == subagent, "the subagent has ended");
            }
            event => self.call_event(None, event),
        }
    }

    fn call_event(&mut self, subagent: Option<String>, event: Event) {
        match event {
            Event::ToolCall { id, name, args } => {
                let key = CallKey { subagent, provider_id: id };
                let awaits_request = self.is_run_without_approval(&name) && args.is_object();
                let streamed = (self.open.iter())
                    .position(|call| call.key == key && call.state == State::Streaming);
                let index = streamed.unwrap_or_else(|| self.add(key, name));
                let call = &mut self.open[index];
                (call.args, call.state) = (args.to_string(), State::Queued);
                if call.shown == Shown::Start && !awaits_request {
                    call.show(&mut self.events);
                }
            }
            Event::PermissionRequest(request) => self.ask_for_approval(subagent, request),
            Event::ToolRequest(request) => self.ask_for_result(request),
            Event::ToolRequestCancelled { request_id, .. } => {
                self.close_request(&request_id, State::Answered { by_post: false });
            }
            Event::ToolResult { id, content, is_error, status, .. } => {
                let key = CallKey { subagent, provider_id: id };
                self.result(key, status, is_error, result_text(content, is_error));
            }
            Event::File(file) => self.events.push(ChatEvent::File(file)),
            _ => {}
        }
    }

    /// Only the embedded runtime gives a `status`.
    fn result(&mut self, key: CallKey, status: Option<CallStatus>, is_error: bool, text: String) {
        let plain = if is_error { CallStatus::Error } else { CallStatus::Ok };
        let is_main = key.subagent.is_none();
        let has_no_id =
            |call: &Call| call.key.subagent == key.subagent && call.key.provider_id.is_empty();
        let index = (self.open.iter().position(|call| call.key == key))
            .or_else(|| self.open.iter().position(has_no_id));
        let Some(index) = index else {
            // A crash came before the first result was in a checkpoint, so the thread gets this one.
            // A result of a call that is not known at all cannot be shown, since it has no name.
            if let Some(id) = self.settled.get(&key.provider_id).filter(|_| is_main).cloned() {
                let status = status.unwrap_or(plain);
                self.events.push(ChatEvent::Result { id, status, text, is_from_frontend: false });
            }
            return;
        };
        let call = &mut self.open[index];
        if is_main {
            call.show(&mut self.events);
            self.settled.insert(key.provider_id, call.id.clone());
        }
        let denial = (call.state == State::Denied).then_some(CallStatus::Denied);
        self.settle(index, status.or(denial).unwrap_or(plain), text);
    }

    fn next_step(&mut self, index: u32) {
        self.interrupt(|call| call.key.subagent.is_none(), UNFINISHED);
        self.settled.clear();
        self.steps.insert(index, self.position);
        self.begin_step();
    }

    fn restart_step(&mut self, index: u32) {
        self.restarted = Some(index);
        let Some(&from) = self.steps.get(&index) else { return self.next_step(index) };
        self.interrupt(|call| call.key.subagent.is_none(), UNFINISHED);
        self.settled.clear();
        self.steps.retain(|_, began| *began <= from);
        self.step_has_handover = false;
        self.events.push(ChatEvent::Restarted { from });
    }

    fn begin_step(&mut self) {
        self.step_has_handover = false;
        for call in &mut self.open {
            call.is_in_earlier_step = call.shown != Shown::Nothing;
        }
        self.events.push(ChatEvent::Step);
    }

    fn add(&mut self, key: CallKey, name: String) -> usize {
        let declared = self.client_tools.get(&name).map(|tool| page_name(&tool.name));
        self.open.push(Call {
            key,
            id: self.id_at("call", self.position),
            shown_name: declared.unwrap_or(shown_name(&name)).into(),
            name,
            args: "null".into(),
            state: State::Streaming,
            shown: Shown::Nothing,
            is_in_earlier_step: false,
            has_decision_record: false,
        });
        self.open.len() - 1
    }

    /// Whether it is one of the client's tools, and needs no approval.
    fn is_run_without_approval(&self, name: &str) -> bool {
        self.client_tools.get(name).is_some_and(|it| it.capability == Some(Capability::Read))
    }

    /// Ends calls that will get no result, so that the frontend shows none as still running.
    fn interrupt(&mut self, is_over: impl Fn(&Call) -> bool, why: &str) {
        while let Some(index) = self.open.iter().position(&is_over) {
            if self.open[index].shown == Shown::Start {
                self.open[index].show(&mut self.events);
            }
            self.settle(index, CallStatus::Interrupted, why.into());
        }
    }

    fn settle(&mut self, index: usize, status: CallStatus, text: String) {
        let Call { id, shown, state, .. } = self.open.remove(index);
        if matches!(state, State::Awaits(_)) {
            self.paused_at = None;
        }
        if shown != Shown::Nothing {
            let is_from_frontend = state == State::Answered { by_post: true };
            self.events.push(ChatEvent::Result { id, status, text, is_from_frontend });
        }
    }
}
