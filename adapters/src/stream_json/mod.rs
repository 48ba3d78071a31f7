//! `/v1/runs`: one prompt in, and stream-json records out.

mod recorder;
mod request;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow;

pub use self::recorder::LineRecorder;
pub use self::request::{Prompt, Request, read};
use crate::run::{BodyWriter, Failure, Record, SessionNames, Viewer};

pub struct LineViewer {
    shows_every_line: bool,
    session: SessionNames,
}

impl LineViewer {
    pub fn every_line() -> Self {
        Self { shows_every_line: true, session: SessionNames::default() }
    }

    pub fn only_result() -> Self {
        Self { shows_every_line: false, ..Self::every_line() }
    }
}

impl Viewer for LineViewer {
    fn view(&mut self, _: usize, record: &Record, body: &mut BodyWriter) -> ControlFlow<()> {
        match record {
            Record::ResultLine(line) => {
                body.push_shared(line);
                return ControlFlow::Break(());
            }
            Record::Line(line) if self.shows_every_line => body.push_shared(line),
            Record::Session(session) => self.session.clone_from(session),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn cut_off(&mut self, failure: Failure, body: &mut BodyWriter) {
        for record in LineRecorder::cut_off(std::mem::take(&mut self.session), failure) {
            let _ = self.view(0, &record, body);
        }
    }
}
