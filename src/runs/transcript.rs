//! A run's records as text: the answer on stdout, and remarks on stderr.
//!
//! After a crash a step's reply is asked for again, and what it had said is void. A terminal is told
//! so. A file or a pipe gets a step's text only once that can no longer happen.

use std::io::{self, IsTerminal};

use jangate_protocol::event::Event;
use serde_json::Value;

use super::show::describe_request;
use crate::output::{AnswerText, describe_file, describe_plan, note};

pub(super) struct Transcript {
    answer: AnswerText,
    is_live: bool,
    /// The steps whose text is held back, oldest first. The first has no index if a cursor lies in it.
    held: Vec<(Option<u32>, String)>,
}

impl Transcript {
    pub(super) fn new() -> Self {
        let is_live = io::stdout().is_terminal();
        Self { answer: AnswerText::default(), is_live, held: Vec::new() }
    }

    pub(super) fn add(&mut self, record: Value, run_id: &str) -> io::Result<()> {
        if record["type"] == "result" {
            return self.release(0);
        }
        match serde_json::from_value(record).unwrap_or(Event::Unknown) {
            Event::Token { text } if self.is_live => self.answer.stream(&text)?,
            Event::Token { text } => {
                // A step's request goes out only once the steps before it are stored.
                self.release(1)?;
                match self.held.last_mut() {
                    Some((_, held)) => *held += &text,
                    None => self.held.push((None, text)),
                }
            }
            Event::Step { .. } if self.is_live => self.answer.end_line()?,
            Event::Step { index, .. } => self.held.push((Some(index), String::new())),
            Event::StepRestarted { index } => {
                let void = self.held.iter().rposition(|(step, _)| *step == Some(index));
                self.held.truncate(void.unwrap_or(0));
                self.held.push((Some(index), String::new()));
                self.remark("the last reply was cut short, and begins again")?;
            }
            event => {
                // A request is shown only once its step is stored. A subagent's says nothing of that.
                let is_own_call = matches!(&event, Event::ToolRequest(it) if it.run_id.is_none());
                if is_own_call || matches!(event, Event::PermissionRequest(_)) {
                    self.release(0)?;
                }
                remark_on(&event, run_id).map_or(Ok(()), |remark| self.remark(&remark))?;
            }
        }
        Ok(())
    }

    /// Text that is still held stays unprinted, since it may be void.
    pub(super) fn finish(mut self) -> io::Result<()> {
        self.answer.end_line()
    }

    /// Prints the text of all but the last `kept` steps.
    fn release(&mut self, kept: usize) -> io::Result<()> {
        for (_, text) in self.held.drain(..self.held.len().saturating_sub(kept)) {
            self.answer.stream(&text)?;
            self.answer.end_line()?;
        }
        Ok(())
    }

    fn remark(&mut self, text: &str) -> io::Result<()> {
        self.answer.end_line().map(|()| note(text))
    }
}

fn remark_on(event: &Event, run_id: &str) -> Option<String> {
    match event {
        Event::Subagent { event, .. } => remark_on(event, run_id),
        Event::ToolCall { name, .. } => Some(format!("calling {name}")),
        Event::Plan { entries } => Some(describe_plan(entries)),
        Event::File(file) => Some(describe_file(file)),
        Event::Notice { text } => Some(text.clone()),
        other => describe_request(other, run_id),
    }
}
