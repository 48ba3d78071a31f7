//! When a run ends with calls of its caller's functions. No I/O.
//!
//! The runtime asks for those together, after the step's other calls. So the run ends once every call
//! that has no result has been asked for.

use std::time::Instant;

use jangate_adapters::run::{HandedCall, Handover, Opened};
use jangate_protocol::event::{Event, ToolRequest};
use jangate_protocol::tools::advertised_name;

pub(super) struct OpenCalls {
    handover: Handover,
    /// Its other calls may themselves wait for the caller's, so the first request ends the run.
    is_outside_agent: bool,
    /// As they were declared.
    functions: Vec<String>,
    /// The id and name of each call that has neither a result nor a request.
    unasked: Vec<(String, String)>,
    asked: Vec<HandedCall>,
    /// When the first of those was asked for.
    pub(super) since: Option<Instant>,
}

impl OpenCalls {
    /// `None` for a run whose client answers its calls.
    pub(super) fn of(opened: &Opened) -> Option<Self> {
        Some(Self {
            handover: opened.handover?,
            is_outside_agent: opened.is_outside_agent,
            functions: opened.client_tools.iter().map(|it| it.name.trim().into()).collect(),
            unasked: Vec::new(),
            asked: Vec::new(),
            since: None,
        })
    }

    pub(super) fn is_for_caller(&self, request: &ToolRequest) -> bool {
        self.functions.contains(&request.tool_name)
    }

    pub(super) fn see(&mut self, event: &Event) {
        match event {
            Event::Step { .. } | Event::StepRestarted { .. } => self.unasked.clear(),
            Event::ToolCall { id, name, .. } => self.unasked.push((id.clone(), name.clone())),
            Event::ToolResult { id, .. } => drop(self.take_unasked(|it| it.0 == *id)),
            _ => {}
        }
    }

    fn take_unasked(&mut self, is_it: impl Fn(&(String, String)) -> bool) -> Option<String> {
        self.unasked.iter().position(is_it).map(|index| self.unasked.remove(index).0)
    }

    /// Jan's requests have no call's id, and mean the oldest call of that name.
    pub(super) fn ask(
        &mut self,
        ToolRequest { tool_name, args, tool_call_id, .. }: &ToolRequest,
        now: Instant,
    ) {
        let name = advertised_name(tool_name);
        let found =
            self.take_unasked(|it| tool_call_id.as_ref().map_or(it.1 == name, |id| it.0 == *id));
        let id = found.or(tool_call_id.clone()).unwrap_or_default();
        self.asked.push(HandedCall { id, name: tool_name.clone(), arguments: args.to_string() });
        self.since.get_or_insert(now);
    }

    pub(super) fn are_ready(&self) -> bool {
        !self.asked.is_empty() && (self.unasked.is_empty() || self.is_outside_agent)
    }

    pub(super) fn take(&mut self) -> Vec<HandedCall> {
        self.since = None;
        if !self.handover.is_parallel {
            self.asked.truncate(1);
        }
        std::mem::take(&mut self.asked)
    }
}
