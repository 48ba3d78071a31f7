//! A run's events as stream-json lines.

use std::time::Duration;

use bytes::Bytes;
use jangate_protocol::PROTOCOL_VERSION;
use jangate_protocol::event::Event;
use jangate_protocol::json::encoded_len;
use jangate_protocol::rpc::ToolRespondParams;
use jangate_protocol::stream_json::{self, RunError, RunResult};
use serde::Serialize;

use crate::json;
use crate::run::{
    Answer, AnswerError, Failure, INVALID_OUTPUT, MAX_STEPS, Opened, Outcome, Output, Record,
    Recorder, Reply, RunEvent, SessionNames, decision,
};

/// Answers the child's requests by itself, since the client of such a run cannot be asked.
pub struct LineRecorder {
    approve: bool,
    result: RunResult,
}

fn line(record: &impl Serialize) -> Bytes {
    let mut line = Vec::with_capacity(encoded_len(record) + 1);
    json::write(&mut line, record);
    line.push(b'\n');
    line.into()
}

impl LineRecorder {
    /// `approve` is the answer to every permission request.
    pub fn new(approve: bool) -> Self {
        Self { approve, result: RunResult::new() }
    }

    /// The last records of a response that ends before its run does. They have no text and no counts.
    pub(super) fn cut_off(session: SessionNames, failure: Failure) -> Vec<Record> {
        let (mut recorder, mut output) = (Self::new(false), Output::default());
        (recorder.result.session_id, recorder.result.model) = (session.thread_id, session.model);
        recorder.end(Outcome::Failed(failure), Duration::ZERO, &mut output);
        output.records
    }

    fn open(&mut self, opened: Opened, output: &mut Output) {
        let Opened { session_id, model, tools, is_saved, .. } = opened;
        self.result.model.clone_from(&model);
        self.result.session_id = is_saved.then(|| session_id.clone());
        let thread_id = self.result.session_id.clone();
        output
            .records
            .push(Record::Session(SessionNames { thread_id, model: model.clone() }.into()));
        output.records.push(Record::Line(line(&stream_json::Record::Init {
            protocol_version: PROTOCOL_VERSION,
            session_id,
            model,
            cwd: None,
            tools: tools.tools,
            tool_specs: tools.tool_specs,
            input_kinds: Vec::new(),
            input_content_parts: None,
        })));
    }

    fn event(&mut self, event: &Event, output: &mut Output) {
        self.result.count(event);
        let inner = if let Event::Subagent { event, .. } = event { event } else { event };
        // The turn's error is written by `end`, so that it comes just before the result.
        if matches!(event, Event::Error { .. })
            || matches!(inner, Event::MessagesUpdated { .. } | Event::Unknown)
        {
            return;
        }
        output.records.push(Record::Line(line(event)));
        match inner {
            Event::PermissionRequest(request) => {
                let request_id = request.request_id.clone();
                output.replies.push(Reply::permission(request_id.clone(), self.approve, None));
                let decision = decision(self.approve);
                let decided = stream_json::Record::PermissionDecision { request_id, decision };
                output.records.push(Record::Line(line(&decided)));
            }
            // A thread keeps the tools of the client that last used it.
            Event::ToolRequest(request) => {
                let why = "the app that runs this tool is not connected";
                output
                    .replies
                    .push(Reply::Tool(ToolRespondParams::error(&request.request_id, why)));
            }
            _ => {}
        }
    }

    fn end(&mut self, outcome: Outcome, took: Duration, output: &mut Output) {
        let kind =
            if let Outcome::Failed(failure) = &outcome { failure.kind.clone() } else { None };
        let failed = |code: &str, message| {
            ("error".into(), Some(RunError { code: code.into(), kind, message }))
        };
        let (stop_reason, error): (String, _) = match outcome {
            Outcome::Completed { finish_reason, output, .. } => {
                self.result.output = output;
                (finish_reason, None)
            }
            Outcome::Stopped => failed("error", "the turn was interrupted".into()),
            Outcome::Failed(it) if it.kind.as_deref() == Some(MAX_STEPS) => {
                failed(MAX_STEPS, it.message)
            }
            Outcome::Failed(it) if it.kind.as_deref() == Some(INVALID_OUTPUT) => {
                failed(INVALID_OUTPUT, it.message)
            }
            Outcome::Failed(it) if it.is_upstream => failed("upstream_error", it.message),
            Outcome::Failed(it) => failed("error", it.message),
        };
        if let Some(error) = &error {
            output.records.push(Record::Line(line(&Event::error(&error.message))));
        }
        let result = std::mem::take(&mut self.result).finish(&stop_reason, error, took);
        output.records.push(Record::ResultLine(line(&result)));
    }
}

impl Recorder for LineRecorder {
    fn record(&mut self, event: RunEvent, output: &mut Output) {
        match event {
            RunEvent::Opened(opened) => self.open(opened, output),
            RunEvent::Agent(event) => self.event(&event, output),
            RunEvent::Notice(notice) => self.event(&Event::Notice { text: notice.message }, output),
            RunEvent::Ended { outcome, took } => self.end(outcome, took, output),
        }
    }

    fn answer(&mut self, _: Vec<Answer>, _: &mut Output) -> Result<usize, AnswerError> {
        Err(AnswerError::NotWaiting)
    }
}
