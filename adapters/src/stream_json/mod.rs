//! `/v1/runs`: one prompt in, and stream-json records out.

mod recorder;
mod request;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow;

pub use self::recorder::LineRecorder;
pub use self::request::{Prompt, Request, read};
use crate::run::{BodyWriter, Record, Viewer};

pub enum LineViewer {
    EveryLine,
    OnlyResult,
}

impl Viewer for LineViewer {
    fn view(&mut self, _: usize, record: &Record, body: &mut BodyWriter) -> ControlFlow<()> {
        match (record, self) {
            (Record::ResultLine(line), _) => {
                body.push_shared(line);
                return ControlFlow::Break(());
            }
            (Record::Line(line), Self::EveryLine) => body.push_shared(line),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
