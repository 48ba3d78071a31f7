//! The little of a run's journal that OpenAI's clients are shown.

use jangate_protocol::event::{Event, Usage};
use jangate_protocol::json::{Object, Unparsed};
use jangate_protocol::shared_files::SharedFile;
use jangate_protocol::tools::{advertised_name, page_name};
use serde::Deserialize;

use super::ids;
use crate::run::{Entry, Failure, HandedCall, Note, Opened, Outcome, Record};

pub enum Piece {
    /// With [`Opened::request`].
    Opened(Option<Object>),
    /// The model is asked again.
    Step,
    /// What the step has said so far is void.
    Restart,
    Text(String),
    Reasoning(String),
    Call(Call),
    End(End, Usage),
}

/// One that the caller has to answer.
#[derive(Clone)]
pub struct Call {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) arguments: String,
}

#[derive(Clone)]
pub enum End {
    Whole,
    /// At the model's limit of tokens.
    Cut,
    Filtered,
    Cancelled(Failure),
    Failed(Failure),
}

#[derive(Default)]
pub struct Pieces {
    run_id: String,
    client_tools: Vec<String>,
    /// Only the checked output is shown then, since the text can be an attempt that is corrected later.
    has_output_schema: bool,
    /// The agent has called a tool of its own.
    pub has_acted: bool,
    outcome: Option<Outcome>,
}

#[derive(Default, Deserialize)]
struct RunResult {
    #[serde(default, deserialize_with = "Unparsed::present")]
    output: Option<Unparsed>,
    usage: Usage,
}

/// The caller's functions, by the names that the model sees.
pub(super) fn client_tools(opened: &Opened) -> Vec<String> {
    opened.client_tools.iter().map(|it| advertised_name(it.name.trim())).collect()
}

impl Pieces {
    pub fn read(&mut self, record: &Record, mut take: impl FnMut(Piece)) {
        if let Some(text) = record.token() {
            return self.text(text, take);
        } else if record.is_result() {
            return self.end(serde_json::from_slice(record.line()).unwrap_or_default(), take);
        }
        match record.entry() {
            Entry::Note(Note::Opened(opened)) => {
                self.client_tools = client_tools(&opened);
                (self.run_id, self.has_output_schema) = (opened.run_id, opened.has_output_schema);
                take(Piece::Opened(opened.request));
            }
            Entry::Note(Note::Ended(outcome)) => self.outcome = Some(outcome),
            Entry::Event(event) => match *event {
                Event::Step { .. } => take(Piece::Step),
                Event::StepRestarted { .. } => take(Piece::Restart),
                Event::Reasoning { text } if !text.is_empty() => take(Piece::Reasoning(text)),
                Event::Subagent { event, .. } => self.of_any_agent(*event, take),
                event => self.of_any_agent(event, take),
            },
            Entry::Note(_) | Entry::Other => {}
        }
    }

    fn of_any_agent(&mut self, event: Event, take: impl FnMut(Piece)) {
        match event {
            Event::ToolCall { name, .. } => self.has_acted |= !self.client_tools.contains(&name),
            Event::File(file) => self.text(link(&file), take),
            _ => {}
        }
    }

    fn text(&self, text: String, mut take: impl FnMut(Piece)) {
        if !self.has_output_schema && !text.is_empty() {
            take(Piece::Text(text));
        }
    }

    fn end(&mut self, RunResult { output, usage }: RunResult, mut take: impl FnMut(Piece)) {
        let end = match self.outcome.take() {
            Some(Outcome::Completed { finish_reason, calls, .. }) => {
                output.into_iter().for_each(|it| take(Piece::Text(it.get().into())));
                for (index, HandedCall { name, arguments, .. }) in calls.into_iter().enumerate() {
                    let (id, name) = (ids::of_call(&self.run_id, index), page_name(&name).into());
                    take(Piece::Call(Call { id, name, arguments }));
                }
                match &*finish_reason {
                    "length" | "model_length" | "model_context_window_exceeded" => End::Cut,
                    "content_filter" | "refusal" => End::Filtered,
                    _ => End::Whole,
                }
            }
            Some(Outcome::Stopped(why)) => End::Cancelled(why),
            Some(Outcome::Failed(why)) => End::Failed(why),
            None => End::Failed(Failure::new("the run's records do not say how it ended")),
        };
        take(Piece::End(end, usage));
    }
}

/// In Markdown, which is what chat apps show. The name stays text.
fn link(SharedFile { name, url, .. }: &SharedFile) -> String {
    let escape = |c: char| "\\[]<>`*_&!".contains(c).then_some('\\').into_iter().chain([c]);
    let name: String = name.chars().filter(|c| !c.is_control()).flat_map(escape).collect();
    format!("\n\n[{name}]({})", url.as_deref().unwrap_or_default())
}
