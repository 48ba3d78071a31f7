//! When a frontend is shown each tool call, and when it has to be asked.
//!
//! A frontend answers only after its response has ended, and only if every call that it was shown
//! has a result or is its own to answer. The runtime, though, announces all of a step's calls and
//! then asks about one at a time. So only a step's first call is shown as it streams. Each other
//! call is shown when the runtime asks about it, or reports its result.

use std::collections::HashMap;

use jangate_protocol::content::{Content, result_text};
use jangate_protocol::event::{Event, PermissionRequest, ToolRequest};
use jangate_protocol::rpc::ToolRespondParams;
use jangate_protocol::threads::CallStatus;
use jangate_protocol::tools::{Capability, advertised_name};
use serde_json::Value;

use super::{Approval, ChatEvent};
use crate::messages::UNFINISHED;
use crate::new_id;
use crate::params::FrontendTool;
use crate::run::{Answer, AnswerError, Reply};
use crate::tool_names::shown_name;

#[derive(PartialEq)]
enum State {
    /// Its arguments are still arriving.
    Streaming,
    /// It is the runtime's turn to ask about it, run it, or report its result.
    Queued,
    /// With the id of the runtime's request.
    AwaitsApproval(Approval, String),
    /// With the id of the runtime's request.
    AwaitsResult(String),
    Denied,
}

/// How the runtime's events name a call.
#[derive(PartialEq)]
struct CallKey {
    /// The run id of the subagent that made the call, if one did.
    subagent: Option<String>,
    provider_id: String,
}

struct Call {
    key: CallKey,
    /// The id that the frontend is shown. Unlike the provider's, it is unique.
    id: String,
    name: String,
    args: Value,
    state: State,
    is_shown: bool,
    /// The frontend has been told to run it.
    is_handed_over: bool,
    /// The frontend posted its record of the approval as this call's result, and will post it again.
    has_decision_record: bool,
    /// A frontend runs a call as soon as it sees it, which can be before the runtime asks.
    early_result: Option<Result<Content, String>>,
    is_answered: bool,
}

#[derive(Default)]
pub(super) struct Calls {
    /// The name and capability of each of the frontend's tools, by its advertised name.
    frontend_tools: HashMap<String, (String, Capability)>,
    open: Vec<Call>,
    /// Some tool may need an approval.
    may_ask: bool,
    /// The frontend has been told to run a call of the current step.
    step_has_handover: bool,
    is_paused: bool,
    pub(super) events: Vec<ChatEvent>,
    pub(super) replies: Vec<Reply>,
}

impl Calls {
    pub(super) fn new(frontend_tools: &[FrontendTool]) -> Self {
        Self {
            frontend_tools: frontend_tools
                .iter()
                .map(|it| (advertised_name(&it.name), (it.page_name().into(), it.capability)))
                .collect(),
            ..Self::default()
        }
    }

    pub(super) fn set_session_tools(&mut self, tools: &[String]) {
        self.may_ask = !tools.iter().all(|name| self.is_run_without_approval(name));
    }

    pub(super) fn event(&mut self, event: Event) {
        match event {
            Event::Step { .. } => self.begin_step(),
            Event::Token { text } => self.events.push(ChatEvent::Text(text)),
            Event::Reasoning { text } => self.events.push(ChatEvent::Reasoning(text)),
            Event::Notice { text } => self.events.push(ChatEvent::Notice(text)),
            Event::ToolCallStarted { id, name } => {
                let is_first = self.open.iter().all(|call| call.key.subagent.is_some());
                let index = self.add(CallKey { subagent: None, provider_id: id }, name);
                // The frontend's own calls run last, so they must not be shown before an approval.
                if is_first
                    && !(self.may_ask && self.is_run_without_approval(&self.open[index].name))
                {
                    self.announce(index);
                }
            }
            Event::ToolCallArgsDelta { id, delta } => {
                let streams = |call: &&Call| {
                    call.is_shown && call.state == State::Streaming && call.key.provider_id == id
                };
                if let Some(call) = self.open.iter().find(streams) {
                    self.events.push(ChatEvent::CallArgs { id: call.id.clone(), delta });
                }
            }
            Event::Subagent { run_id, event, .. } => self.call_event(Some(run_id), *event),
            Event::SubagentEnd { run_id, .. } => {
                let subagent = Some(run_id);
                while let Some(index) =
                    self.open.iter().position(|call| call.key.subagent == subagent)
                {
                    self.settle(index, CallStatus::Interrupted, "the subagent has ended".into());
                }
            }
            event => self.call_event(None, event),
        }
        self.pause_if_waiting();
    }

    fn call_event(&mut self, subagent: Option<String>, event: Event) {
        match event {
            Event::ToolCall { id, name, args } => {
                let key = CallKey { subagent, provider_id: id };
                let streamed = self
                    .open
                    .iter()
                    .position(|call| call.key == key && call.state == State::Streaming);
                let index = streamed.unwrap_or_else(|| self.add(key, name));
                (self.open[index].args, self.open[index].state) = (args, State::Queued);
                if self.open[index].is_shown {
                    self.show(
                        index,
                        self.is_run_without_approval(&self.open[index].name)
                            && self.open[index].args.is_object(),
                    );
                }
            }
            Event::PermissionRequest(PermissionRequest {
                request_id,
                tool_name,
                tool_call_id,
                command,
                path,
                diff,
                ..
            }) => {
                let Some(index) =
                    self.queued(subagent.as_deref(), tool_call_id.as_deref(), &tool_name)
                else {
                    return self.replies.push(Reply::permission(request_id, false, None));
                };
                // A frontend looks only at the last step to decide whether to post, so an approval
                // gets a step of its own.
                let step_has_other_calls =
                    self.step_has_handover || self.open.iter().any(|call| call.is_shown);
                if step_has_other_calls && !self.open[index].is_shown {
                    self.begin_step();
                }
                self.show_if_hidden(index, false);
                let approval = Approval {
                    id: new_id("approval"),
                    call_id: self.open[index].id.clone(),
                    about: command.or(path),
                    diff,
                };
                self.events.push(ChatEvent::Approval(approval.clone()));
                self.open[index].state = State::AwaitsApproval(approval, request_id);
            }
            Event::ToolRequest(ToolRequest {
                request_id, tool_name, run_id, tool_call_id, ..
            }) => {
                let found = self.queued(
                    run_id.as_deref(),
                    tool_call_id.as_deref(),
                    &advertised_name(&tool_name),
                );
                let Some(index) = found else {
                    return self.replies.push(Reply::Tool(ToolRespondParams::error(
                        &request_id,
                        "the call was never announced",
                    )));
                };
                self.show_if_hidden(index, true);
                if !self.open[index].is_handed_over {
                    self.show(index, true);
                }
                self.open[index].state = State::AwaitsResult(request_id);
                self.respond_if_answered(index);
            }
            Event::ToolResult { id, content, is_error, status, .. } => {
                let key = CallKey { subagent, provider_id: id };
                let Some(index) = self.open.iter().position(|call| call.key == key) else { return };
                if key.subagent.is_none() {
                    self.show_if_hidden(index, false);
                }
                // Only the embedded runtime gives a status.
                let status = status.unwrap_or(match self.open[index].state {
                    State::Denied => CallStatus::Denied,
                    _ if is_error => CallStatus::Error,
                    _ => CallStatus::Ok,
                });
                self.settle(index, status, result_text(content, is_error));
            }
            _ => {}
        }
    }

    /// Takes posted answers. A post repeats earlier ones too, so it is enough that one is used.
    pub(super) fn answer(&mut self, answers: Vec<Answer>) -> Result<(), AnswerError> {
        let (replies_before, mut is_used) = (self.replies.len(), false);
        for answer in answers {
            match answer {
                Answer::Approval { id, is_approved, mut reason } => {
                    for call in &mut self.open {
                        let State::AwaitsApproval(approval, request_id) = &call.state else {
                            continue;
                        };
                        if approval.id == id {
                            self.replies.push(Reply::permission(
                                request_id.clone(),
                                is_approved,
                                reason.take(),
                            ));
                            self.events.push(ChatEvent::Decided { id: id.clone(), is_approved });
                            call.state = if is_approved { State::Queued } else { State::Denied };
                            is_used = true;
                        }
                    }
                }
                Answer::Result { call_id, result, reads_as_decision } => {
                    let Some(index) = self.open.iter().position(|call| call.id == call_id) else {
                        continue;
                    };
                    let call = &mut self.open[index];
                    // A real result can read the same, but cannot come before the call is handed over.
                    call.has_decision_record |= reads_as_decision && !call.is_handed_over;
                    let is_record = reads_as_decision && call.has_decision_record;
                    if call.is_handed_over && !call.is_answered && !is_record {
                        is_used = true;
                        (call.early_result, call.is_answered) = (Some(result), true);
                        self.respond_if_answered(index);
                    }
                }
            }
        }
        self.is_paused &= self.replies.len() == replies_before;
        let outcome = match (self.is_paused, is_used) {
            (true, _) => Err(AnswerError::StillWaiting),
            (false, false) => Err(AnswerError::NotWaiting),
            (false, true) => Ok(()),
        };
        self.pause_if_waiting();
        outcome
    }

    /// Ends every open call, so that the frontend shows none as still running.
    pub(super) fn interrupt_all(&mut self) {
        while let Some(call) = self.open.first() {
            if call.is_shown && call.state == State::Streaming {
                self.show(0, false);
            }
            self.settle(0, CallStatus::Interrupted, UNFINISHED.into());
        }
    }

    fn begin_step(&mut self) {
        self.step_has_handover = false;
        self.events.push(ChatEvent::Step);
    }

    fn add(&mut self, key: CallKey, name: String) -> usize {
        let (id, state) = (new_id("call"), State::Streaming);
        self.open.push(Call {
            key,
            id,
            name,
            args: Value::Null,
            state,
            is_shown: false,
            is_handed_over: false,
            has_decision_record: false,
            early_result: None,
            is_answered: false,
        });
        self.open.len() - 1
    }

    /// Finds the call that a request is about. Jan's requests have no `id`, and mean the oldest call.
    fn queued(&self, subagent: Option<&str>, id: Option<&str>, name: &str) -> Option<usize> {
        self.open.iter().position(|call| {
            call.state == State::Queued
                && call.key.subagent.as_deref() == subagent
                && id
                    .map_or(call.name == name && !call.is_answered, |id| call.key.provider_id == id)
        })
    }

    /// Whether it is one of the frontend's tools, and needs no approval.
    fn is_run_without_approval(&self, name: &str) -> bool {
        self.frontend_tools.get(name).is_some_and(|(_, capability)| *capability == Capability::Read)
    }

    fn shown_name(&self, index: usize) -> String {
        let advertised = &self.open[index].name;
        self.frontend_tools.get(advertised).map_or(shown_name(advertised), |(name, _)| name).into()
    }

    fn announce(&mut self, index: usize) {
        self.open[index].is_shown = true;
        self.events.push(ChatEvent::CallStarted {
            id: self.open[index].id.clone(),
            name: self.shown_name(index),
        });
    }

    fn show(&mut self, index: usize, is_for_frontend: bool) {
        let name = self.shown_name(index);
        let Call { id, args, is_handed_over, .. } = &mut self.open[index];
        *is_handed_over = is_for_frontend;
        self.step_has_handover |= is_for_frontend;
        self.events.push(ChatEvent::Call {
            id: id.clone(),
            name,
            args: args.to_string(),
            is_for_frontend,
        });
    }

    fn show_if_hidden(&mut self, index: usize, is_for_frontend: bool) {
        if !self.open[index].is_shown {
            self.announce(index);
            self.show(index, is_for_frontend);
        }
    }

    fn respond_if_answered(&mut self, index: usize) {
        let call = &mut self.open[index];
        if let State::AwaitsResult(request_id) = &call.state
            && let Some(result) = call.early_result.take()
        {
            let (is_error, content) = (result.is_err(), result.unwrap_or_else(Content::Text));
            let request_id = request_id.clone();
            self.replies.push(Reply::Tool(ToolRespondParams {
                request_id,
                content,
                is_error,
                details: None,
            }));
            call.state = State::Queued;
        }
    }

    fn settle(&mut self, index: usize, status: CallStatus, text: String) {
        let Call { id, is_shown, is_answered, .. } = self.open.remove(index);
        if is_shown {
            self.events.push(ChatEvent::Result { id, status, text, is_from_frontend: is_answered });
        }
    }

    fn pause_if_waiting(&mut self) {
        let approval = |call: &Call| {
            if let State::AwaitsApproval(it, _) = &call.state { Some(it.clone()) } else { None }
        };
        let awaits_result = |call: &&Call| matches!(call.state, State::AwaitsResult(_));
        let approvals: Vec<Approval> = self.open.iter().filter_map(approval).collect();
        let calls: Vec<String> =
            self.open.iter().filter(awaits_result).map(|call| call.id.clone()).collect();
        // Calls that need no approval run together. Pause only when the frontend has all that remain.
        let blocks_its_agent = |asked: &Call| {
            !self.is_run_without_approval(&asked.name)
                || self
                    .open
                    .iter()
                    .filter(|it| it.key.subagent == asked.key.subagent)
                    .all(|it| awaits_result(&it))
        };
        let is_waiting =
            !approvals.is_empty() || self.open.iter().filter(awaits_result).any(blocks_its_agent);
        let is_mid_call =
            self.open.iter().any(|call| call.is_shown && call.state == State::Streaming);
        if is_waiting && !is_mid_call && !self.is_paused {
            self.events.push(ChatEvent::Pause { approvals, calls });
        }
        self.is_paused = is_waiting && (self.is_paused || !is_mid_call);
    }
}
