//! Asking a client's user whether a call may run, as an elicitation.

use std::collections::VecDeque;

use jangate_protocol::event::{Event, PermissionRequest};
use jangate_protocol::excerpt;
use jangate_protocol::rpc::{Decision, PermissionRespondParams};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::json;
use crate::run::{Entry, Record, Reply};
use crate::tool_names::shown_name;

pub(super) const ELICIT: &str = "elicitation/create";
const MAX_REASON_BYTES: usize = 16 * 1024;
const MAX_OPEN_CALLS: usize = 1024;

/// The JSON-RPC id of a question. Its response can then go to any node.
pub(super) fn question_id(run_id: &str, request_id: &str) -> String {
    format!("{run_id}:{request_id}")
}

/// The run's id and the request's.
pub(super) fn read_question_id(id: &str) -> Option<(&str, &str)> {
    id.split_once(':')
}

/// The calls that have no result yet. A request for permission does not repeat its call's arguments.
#[derive(Default)]
pub(super) struct OpenCalls {
    calls: VecDeque<OpenCall>,
    steps: u64,
}

struct OpenCall {
    subagent: Option<String>,
    id: String,
    name: String,
    step: u64,
    /// `None` once the call has been asked about.
    record: Option<Record>,
}

impl OpenCalls {
    /// `event` is the one in `record`, or the subagent's within that.
    pub(super) fn note(&mut self, subagent: Option<&str>, event: &Event, record: &Record) {
        let is = |call: &OpenCall, id: &str| call.subagent.as_deref() == subagent && call.id == id;
        match event {
            Event::Step { .. } | Event::StepRestarted { .. } => self.steps += 1,
            Event::ToolCall { id, name, .. } => {
                // Providers use an id again, and a crash can leave its earlier call without a result.
                self.calls.retain(|call| call.step == self.steps || !is(call, id));
                if self.calls.len() == MAX_OPEN_CALLS {
                    self.calls.pop_front();
                }
                let (subagent, id, name) = (subagent.map(String::from), id.clone(), name.clone());
                let (step, record) = (self.steps, Some(record.clone()));
                self.calls.push_back(OpenCall { subagent, id, name, step, record });
            }
            Event::ToolResult { id, .. } => {
                let index = self.calls.iter().position(|call| is(call, id));
                index.and_then(|index| self.calls.remove(index));
            }
            _ => {}
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.calls.iter().filter_map(|call| call.record.as_ref()).map(Record::bytes).sum()
    }

    /// The arguments of the request's call. Each call is asked about once.
    pub(super) fn take(
        &mut self,
        subagent: Option<&str>,
        asked: &PermissionRequest,
    ) -> Option<Value> {
        // Jan's requests name no call, and mean the oldest of their tool.
        let is_of_tool = |call: &OpenCall| call.name == asked.tool_name;
        let candidates = self.calls.iter_mut().filter(|call| {
            let fits = asked.tool_call_id.as_ref().map_or(is_of_tool(call), |id| call.id == *id);
            fits && call.subagent.as_deref() == subagent && call.record.is_some()
        });
        let call = candidates.min_by_key(|call| !is_of_tool(call))?;
        let Entry::Event(event) = call.record.take()?.entry() else { return None };
        let event = if let Event::Subagent { event, .. } = *event { event } else { event };
        if let Event::ToolCall { args, .. } = *event { Some(args) } else { None }
    }
}

/// A terminal would act on these, and a page would reorder its text or show nothing. Each can hide a command.
fn with_controls_spelled_out(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for it in text.chars() {
        let is_unseen = matches!(it, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}');
        match is_unseen || it.is_control() && !matches!(it, '\n' | '\t') {
            true => shown.extend(it.escape_default()),
            false => shown.push(it),
        }
    }
    shown
}

/// The params of an elicitation. Nothing in it is cut, since the user has to see all that they allow.
pub(super) fn question(agent: &str, asked: &PermissionRequest, arguments: Option<Value>) -> Value {
    let PermissionRequest { tool_name, command, path, diff, .. } = asked;
    let mut parts = vec![format!("Allow the agent `{agent}` to call `{}`?", shown_name(tool_name))];
    let mut decisions = vec![Decision::AllowOnce, Decision::Deny];
    if asked.offers_always {
        let covered =
            asked.always_covers.as_deref().unwrap_or("such calls, for the rest of this turn");
        parts.push(format!("allow_always allows {covered}."));
        decisions.insert(1, Decision::AllowAlways);
    }
    parts.extend(path.iter().map(|path| format!("Path: {path}")));
    parts.extend(command.iter().map(|command| format!("Command:\n{command}")));
    parts.extend(diff.iter().map(|diff| format!("Change:\n{diff}")));
    // A runtime ends a text that it has cut with this mark.
    let is_cut = command.iter().chain(diff).any(|it| it.ends_with('…'));
    parts.extend(is_cut.then(|| "That is too long to be whole.".into()));
    if is_cut || command.is_none() && diff.is_none() {
        parts.push(match arguments.filter(|it| !it.is_null()) {
            Some(arguments) => format!("Arguments:\n{arguments}"),
            None => "The agent has not shown the call's arguments.".into(),
        });
    }
    let properties = json!({
        "decision": {"type": "string", "title": "Decision", "enum": decisions},
        "reason": {"type": "string", "title": "Reason", "description": "With deny, what to tell the agent"},
    });
    json!({
        "message": with_controls_spelled_out(&parts.join("\n\n")),
        "requestedSchema": {"type": "object", "properties": properties, "required": ["decision"]},
    })
}

/// Only an accepted form that says so allows the call. `result` is `None` for an error.
pub(super) fn read_reply(request_id: String, result: Option<&str>) -> Reply {
    #[derive(Deserialize)]
    struct Elicited {
        action: String,
        content: Form,
    }
    #[derive(Deserialize)]
    struct Form {
        decision: Decision,
        reason: Option<String>,
    }
    let elicited = result.and_then(|it| json::parse::<Elicited>(it.as_bytes()).ok());
    let form = elicited.filter(|it| it.action == "accept").map(|it| it.content);
    let Form { decision, reason } = form.unwrap_or(Form { decision: Decision::Deny, reason: None });
    let reason = reason.filter(|it| decision == Decision::Deny && !it.trim().is_empty());
    let reason = reason.map(|it| excerpt(&it, MAX_REASON_BYTES));
    Reply::Permission(PermissionRespondParams { request_id, decision, reason })
}
