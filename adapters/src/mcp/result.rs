//! The result of a tool's call: the agent's answer, or why there is none.

use std::collections::BTreeSet;

use jangate_protocol::excerpt;
use jangate_protocol::shared_files::SharedFile;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Responder;
use crate::Links;
use crate::run::{Failure, Outcome, Record};
use crate::tool_names::shown_name;

const MAX_FILES: usize = 256;
const MAX_DENIED_TOOLS: usize = 16;
const MAX_NAME_BYTES: usize = 128;

/// What a run has shown that belongs in its call's result.
pub(super) struct Findings {
    pub(super) run_id: String,
    pub(super) thread_id: Option<String>,
    pub(super) outcome: Option<Outcome>,
    links: Links,
    files: Vec<SharedFile>,
    unlisted_files: usize,
    /// Those that needed an approval for which the client could not be asked.
    denied_tools: BTreeSet<String>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum Block<'a> {
    Text { text: &'a str },
    ResourceLink { uri: &'a str, name: &'a str, mime_type: &'a str, size: u64 },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Structured<'a> {
    answer: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread_id: Option<&'a str>,
    run_id: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    content: Vec<Block<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<Structured<'a>>,
    is_error: bool,
}

impl Responder {
    /// For a call that started no run.
    pub fn refused(&self, Failure { kind, message, .. }: Failure) -> String {
        let text = format!("The agent did not take the call: {message}");
        let content = vec![Block::Text { text: &text }];
        let result = ToolResult { content, structured_content: None, is_error: true };
        self.complete(result, Some(json!({"kind": kind})))
    }
}

impl Findings {
    pub(super) fn new(run_id: String, links: Links) -> Self {
        let (thread_id, outcome, files, unlisted_files, denied_tools) = Default::default();
        Self { run_id, thread_id, outcome, links, files, unlisted_files, denied_tools }
    }

    pub(super) fn add_file(&mut self, file: SharedFile) {
        match self.files.len() {
            ..MAX_FILES => self.files.push(file),
            _ => self.unlisted_files += 1,
        }
    }

    pub(super) fn add_denied_tool(&mut self, name: &str) {
        if self.denied_tools.len() < MAX_DENIED_TOOLS {
            self.denied_tools.insert(excerpt(shown_name(name), MAX_NAME_BYTES));
        }
    }

    /// `record` is the run's `result`.
    pub(super) fn ended(&mut self, responder: &Responder, record: &Record) -> String {
        #[derive(Default, Deserialize)]
        struct Ending {
            result: String,
        }
        let (words, failure) = match self.outcome.take() {
            Some(Outcome::Completed { finish_reason, .. }) => {
                let Ending { result } = serde_json::from_slice(record.line()).unwrap_or_default();
                let remark = match &*finish_reason {
                    "length" => Some("The answer was cut off at the model's limit on length."),
                    "content_filter" | "refusal" => Some("The model's provider withheld the rest."),
                    _ => None,
                };
                return self.write(responder, &result, remark, None);
            }
            Some(Outcome::Stopped(why)) => ("The agent was stopped", why),
            Some(Outcome::Failed(why)) => ("The agent failed", why),
            None => ("The agent failed", Failure::new("its run ended without an outcome")),
        };
        self.write(responder, &format!("{words}: {}", failure.message), None, Some(failure))
    }

    /// For a response that cannot follow its run to the end.
    pub(super) fn cut_off(&mut self, responder: &Responder, failure: Failure) -> String {
        let text = format!("The call ended before the agent had answered: {}", failure.message);
        let remark = format!("It may still be at work: see /v1/runs/{}", self.run_id);
        self.write(responder, &text, Some(&remark), Some(failure))
    }

    fn write(
        &mut self,
        responder: &Responder,
        text: &str,
        remark: Option<&str>,
        failure: Option<Failure>,
    ) -> String {
        // A link lasts minutes, so one from when its file was shared may have run out.
        self.files.iter_mut().for_each(|file| self.links.add_to(file));
        let is_rich = responder.revision.has_rich_results();
        let remarks = self.remarks(remark, is_rich);
        // Some models' APIs refuse an empty text.
        let texts = [text, &remarks].into_iter().filter(|text| !text.is_empty());
        let links = self.files.iter().filter(|_| is_rich).map(|file| Block::ResourceLink {
            uri: file.url.as_deref().unwrap_or_default(),
            name: &file.name,
            mime_type: &file.media_type,
            size: file.size,
        });
        let (thread_id, run_id) = (self.thread_id.as_deref(), &*self.run_id);
        let result = ToolResult {
            content: texts.map(|text| Block::Text { text }).chain(links).collect(),
            structured_content: (is_rich && failure.is_none()).then_some(Structured {
                answer: text,
                thread_id,
                run_id,
            }),
            is_error: failure.is_some(),
        };
        let details =
            failure.map(|it| json!({"kind": it.kind, "threadId": thread_id, "runId": run_id}));
        responder.complete(result, details)
    }

    /// What the calling model should know beside the answer.
    fn remarks(&self, first: Option<&str>, has_links: bool) -> String {
        let mut lines: Vec<_> = first.map(String::from).into_iter().collect();
        if !self.denied_tools.is_empty() {
            let tools = Vec::from_iter(self.denied_tools.iter().map(String::as_str)).join(", ");
            lines.push(format!(
                "Denied, since this client cannot ask its user for approval: {tools}"
            ));
        }
        for file in self.files.iter().filter(|_| !has_links) {
            lines.push(format!("File {}: {}", file.name, file.url.as_deref().unwrap_or_default()));
        }
        if self.unlisted_files > 0 {
            lines.push(format!("{} more shared files are in the thread.", self.unlisted_files));
        }
        lines.extend(self.thread_id.iter().map(|id| format!("threadId: {id}")));
        lines.join("\n")
    }
}
