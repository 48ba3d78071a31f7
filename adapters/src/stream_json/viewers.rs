//! A journal's records as lines, or as server-sent events.

use std::io::Write;
use std::ops::ControlFlow;
use std::time::Duration;

use serde_json::json;

use crate::run::{BodyWriter, Failure, Outcome, Record, Recorder, Viewer};

pub struct LineViewer {
    shows_every_line: bool,
    /// Knows the thread and the model, for the `result` of a response that is cut off.
    names: Recorder,
}

impl LineViewer {
    pub fn every_line() -> Self {
        Self { shows_every_line: true, names: Recorder::default() }
    }

    pub fn only_result() -> Self {
        Self { shows_every_line: false, ..Self::every_line() }
    }
}

fn until_result(record: &Record) -> ControlFlow<()> {
    if record.is_result() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

impl Viewer for LineViewer {
    fn view(&mut self, _: u64, record: &Record, body: &mut BodyWriter) -> ControlFlow<()> {
        if record.is_note() {
            self.names.restore(&record.entry());
        } else if self.shows_every_line || record.is_result() {
            body.push_shared(record.line());
        }
        until_result(record)
    }

    fn cut_off(&mut self, failure: Failure, body: &mut BodyWriter) {
        for record in self.names.end(Outcome::Failed(failure), Duration::ZERO).records {
            let _ = self.view(0, &record, body);
        }
    }
}

/// Each event's id is its record's position.
pub struct EventViewer;

impl Viewer for EventViewer {
    fn view(&mut self, position: u64, record: &Record, body: &mut BodyWriter) -> ControlFlow<()> {
        if !record.is_note() {
            let _ = write!(body.buffer(), "id: {position}\ndata: ");
            body.push_shared(record.line());
            body.buffer().push(b'\n');
        }
        until_result(record)
    }

    /// This is no `result` and has no id, since the run goes on and its reader can come back.
    fn cut_off(&mut self, Failure { kind, message, .. }: Failure, body: &mut BodyWriter) {
        let kind = kind.as_deref().unwrap_or("error");
        let error = json!({"type": "error", "code": kind, "kind": kind, "message": message});
        let _ = write!(body.buffer(), "event: error\ndata: {error}\n\n");
    }
}
