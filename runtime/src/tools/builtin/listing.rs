//! Collects lines of output, up to the limit on a tool's output.

use jangate_protocol::excerpt;

use crate::tools::{MAX_OUTPUT_BYTES, ToolOutput};

#[derive(Default)]
pub(super) struct Listing {
    pub(super) text: String,
    is_full: bool,
}

impl Listing {
    /// False if there was no room for the line.
    pub(super) fn add(&mut self, line: &str) -> bool {
        let line = excerpt(line, MAX_OUTPUT_BYTES - 8);
        self.is_full |= self.text.len() + line.len() >= MAX_OUTPUT_BYTES;
        if !self.is_full {
            self.text.extend([&line, "\n"]);
        }
        !self.is_full
    }

    /// `if_full` tells the model how to get the lines that did not fit.
    pub(super) fn finish(mut self, if_empty: &str, if_full: &str) -> ToolOutput {
        match (self.is_full, self.text.is_empty()) {
            (true, _) => self.text += &format!("(there is more; {if_full})"),
            (false, true) => self.text = if_empty.into(),
            (false, false) => {}
        }
        ToolOutput::text(self.text)
    }
}
