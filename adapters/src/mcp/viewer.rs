//! A run's records, as the response to `tools/call`.

use std::collections::HashSet;
use std::ops::ControlFlow;

use jangate_protocol::event::{Event, PermissionRequest};
use jangate_protocol::jsonrpc;
use serde_json::{Map, Value, json};

use super::Client;
use super::approval::{ELICIT, OpenCalls, question, question_id};
use super::progress::Progress;
use super::result::Findings;
use crate::Links;
use crate::run::{BodyWriter, Entry, Failure, Note, Record, Viewer};

/// The others are asked once these have their answers.
const MAX_QUESTIONS_PER_RESPONSE: usize = 16;

/// The part of a run that came before this response. It is read again, for what the result needs of it.
#[derive(Default)]
pub struct Earlier {
    /// The position of its last record.
    pub end: u64,
    /// The ids of the requests that still wait for an answer.
    pub open_requests: HashSet<String>,
}

pub struct CallViewer {
    agent: String,
    client: Client,
    earlier: Earlier,
    progress: Option<Progress>,
    calls: OpenCalls,
    findings: Findings,
    /// With sessions: the requests that the client has been asked about, and that are open.
    asked: HashSet<String>,
    /// Without sessions: the questions that this response will end with, by their requests' ids.
    questions: Map<String, Value>,
}

impl CallViewer {
    pub fn new(
        agent: String,
        client: Client,
        run_id: String,
        earlier: Earlier,
        links: Links,
    ) -> Self {
        let progress = client.progress_token.clone().map(Progress::new);
        let (findings, (calls, asked, questions)) =
            (Findings::new(run_id, links), Default::default());
        Self { agent, client, earlier, progress, calls, findings, asked, questions }
    }

    fn send(&self, message: String, body: &mut BodyWriter) {
        let (before, after) =
            if self.client.gets_events() { ("event: message\ndata: ", "\n\n") } else { ("", "\n") };
        body.buffer().extend(before.as_bytes());
        body.push_shared(&message.into());
        body.buffer().extend(after.as_bytes());
    }

    fn event(&mut self, event: Event, record: &Record, is_new: bool, body: &mut BodyWriter) {
        let (subagent, name, event) = match event {
            Event::Subagent { run_id, name, event } => (Some(run_id), Some(name), *event),
            event => (None, None, event),
        };
        // Earlier reports are counted too, so that the number grows from one response to the next.
        let report = self.progress.as_mut().and_then(|it| it.report(name.as_deref(), &event));
        if let Some(report) = report.filter(|_| is_new) {
            self.send(report, body);
        }
        if self.client.can_be_asked {
            self.calls.note(subagent.as_deref(), &event, record);
        }
        match event {
            Event::File(file) => self.findings.add_file(file),
            Event::PermissionRequest(asked) if !self.client.can_be_asked => {
                self.findings.add_denied_tool(&asked.tool_name);
            }
            Event::PermissionRequest(asked) => self.ask(subagent.as_deref(), asked, is_new, body),
            Event::ToolRequestCancelled { request_id, .. } => self.withdraw(&request_id, body),
            _ => {}
        }
    }

    fn ask(
        &mut self,
        subagent: Option<&str>,
        asked: PermissionRequest,
        is_new: bool,
        body: &mut BodyWriter,
    ) {
        let arguments = self.calls.take(subagent, &asked);
        let is_open = self.earlier.open_requests.remove(&asked.request_id) || is_new;
        if !is_open {
            return;
        }
        let (params, request_id) = (question(&self.agent, &asked, arguments), asked.request_id);
        if self.client.responder.revision.has_sessions() {
            let id = question_id(&self.findings.run_id, &request_id);
            self.send(jsonrpc::request(id, ELICIT, params), body);
            self.asked.insert(request_id);
        } else {
            self.questions.insert(request_id, json!({"method": ELICIT, "params": params}));
        }
    }

    /// The journal does not say who answered. A client ignores this for a question that it has answered itself.
    fn withdraw(&mut self, request_id: &str, body: &mut BodyWriter) {
        self.questions.shift_remove(request_id);
        if self.asked.remove(request_id) {
            let id = question_id(&self.findings.run_id, request_id);
            let params =
                json!({"requestId": id, "reason": "the question needs no answer any more"});
            self.send(jsonrpc::notification("notifications/cancelled", params), body);
        }
    }

    fn finish(&mut self, response: String, body: &mut BodyWriter) {
        for request_id in self.asked.clone() {
            self.withdraw(&request_id, body);
        }
        self.send(response, body);
    }

    /// Clients allow a call few rounds, so the questions that are known to be open go together.
    fn has_its_questions(&self) -> bool {
        self.questions.len() >= MAX_QUESTIONS_PER_RESPONSE
            || !self.questions.is_empty() && self.earlier.open_requests.is_empty()
    }
}

impl Viewer for CallViewer {
    fn held_bytes(&self) -> usize {
        self.calls.bytes()
    }

    fn view(&mut self, position: u64, record: &Record, body: &mut BodyWriter) -> ControlFlow<()> {
        match record.entry() {
            Entry::Event(event) => self.event(*event, record, position > self.earlier.end, body),
            Entry::Note(Note::Opened(opened)) => self.findings.thread_id = opened.thread_id,
            Entry::Note(Note::Answered(answered)) => {
                answered.requests.iter().for_each(|it| self.withdraw(&it.request_id, body));
            }
            Entry::Note(Note::Ended(outcome)) => self.findings.outcome = Some(outcome),
            Entry::Note(Note::Steered) | Entry::Other => {}
        }
        let response = if record.is_result() {
            self.findings.ended(&self.client.responder, record)
        } else if self.has_its_questions() {
            let (questions, run_id) = (std::mem::take(&mut self.questions), &self.findings.run_id);
            let result = json!({"inputRequests": questions, "requestState": run_id});
            self.client.responder.input_required(result)
        } else {
            return ControlFlow::Continue(());
        };
        self.finish(response, body);
        ControlFlow::Break(())
    }

    fn cut_off(&mut self, failure: Failure, body: &mut BodyWriter) {
        let response = self.findings.cut_off(&self.client.responder, failure);
        self.finish(response, body);
    }
}
