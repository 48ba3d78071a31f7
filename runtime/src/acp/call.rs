//! One of an agent's own calls, as its updates have described it so far. No I/O.

use std::path::Path;

use agent_client_protocol::v1::schema::{
    Content, ContentBlock, ToolCallContent, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields,
    ToolKind,
};
use jangate_protocol::excerpt;
use jangate_protocol::threads::CallStatus;
use serde_json::{Value, json};

use super::tool_server::SERVER_NAME;
use crate::tools::{Approval, Change, Effects, Reach, Target, ToolOutput, unified_diff};

const MAX_NAME_BYTES: usize = 64;
const MAX_OUTPUT_BYTES: usize = 256 * 1024;
const MAX_PATH_BYTES: usize = 4096;
const MAX_DIFFS: usize = 64;

#[derive(Default)]
pub(super) struct AgentCall {
    name: Option<String>,
    title: String,
    kind: ToolKind,
    status: ToolCallStatus,
    /// As text, since a tree can be fifty times as large.
    input: String,
    /// Any of its files is outside the project.
    is_outside: bool,
    /// From the project's top, if it is in there.
    path: Option<String>,
    diff: Option<String>,
    /// What it has printed while it ran.
    streamed: String,
    /// The text of its latest content, or else of its raw output.
    output: String,
    has_failed_command: bool,
    /// Codex gives a call of an MCP tool the kind `execute`.
    is_mcp: bool,
}

fn is_tool_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
}

impl AgentCall {
    /// Returns any new output of a call that is still running.
    pub(super) fn update(&mut self, update: ToolCallUpdate, project: &Path) -> Option<String> {
        let ToolCallUpdateFields {
            kind,
            status,
            title,
            name,
            content,
            locations,
            raw_input,
            raw_output,
            ..
        } = update.fields;
        // ACP has only lately had a place for these, so agents put them in `_meta`.
        let meta = Value::Object(update.meta.unwrap_or_default());
        // A title names the tool only until the arguments are known.
        let first_title = title
            .as_deref()
            .filter(|_| self.title.is_empty() && status == Some(ToolCallStatus::Pending));
        let names = [name.as_deref(), meta["toolName"].as_str(), first_title];
        self.name = self.name.take().or(names
            .into_iter()
            .flatten()
            .find(|it| is_tool_name(it))
            .map(Into::into));
        self.is_mcp |= meta["is_mcp_tool_call"] == true;
        self.has_failed_command |=
            meta["terminal_exit"]["exit_code"].as_i64().is_some_and(|code| code != 0);
        (self.kind, self.status) = (kind.unwrap_or(self.kind), status.unwrap_or(self.status));
        self.title = title
            .map_or_else(|| std::mem::take(&mut self.title), |it| excerpt(&it, MAX_OUTPUT_BYTES));
        self.input = raw_input.map_or_else(|| std::mem::take(&mut self.input), |it| it.to_string());
        let relative = |path: &Path| {
            excerpt(&path.strip_prefix(project).unwrap_or(path).to_string_lossy(), MAX_PATH_BYTES)
        };
        let is_outside =
            |path: &Path| !jangate_os::without_dots(&project.join(path)).starts_with(project);
        let is_diff_outside =
            |it: &ToolCallContent| matches!(it, ToolCallContent::Diff(it) if is_outside(&it.path));
        self.is_outside |= locations.iter().flatten().any(|it| is_outside(&it.path))
            || content.iter().flatten().any(is_diff_outside);
        self.path =
            locations.iter().flatten().next().map(|it| relative(&it.path)).or(self.path.take());

        let (mut texts, mut diffs) = (Vec::new(), Vec::new());
        for item in content.into_iter().flatten() {
            match item {
                ToolCallContent::Content(Content { content: ContentBlock::Text(it), .. }) => {
                    texts.push(it.text)
                }
                ToolCallContent::Diff(it) if diffs.len() < MAX_DIFFS => diffs.push(it),
                _ => {}
            }
        }
        // The first is the one that was approved, and a later one may lack the lines around the change.
        if let (Some(first), None) = (diffs.first(), &self.diff) {
            self.path = Some(relative(&first.path));
            let all = diffs
                .iter()
                .map(|it| unified_diff(&relative(&it.path), it.old_text.as_deref(), &it.new_text));
            self.diff = Some(excerpt(&String::from_iter(all), MAX_OUTPUT_BYTES));
        }
        let printed = meta["terminal_output_delta"]["data"]
            .as_str()
            .or(meta["terminal_output"]["data"].as_str());
        let raw_output = raw_output
            .filter(|_| self.output.is_empty() && self.streamed.is_empty() && printed.is_none());
        let raw_output =
            raw_output.map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into));
        if let Some(text) = (!texts.is_empty()).then(|| texts.join("\n")).or(raw_output) {
            self.output = excerpt(&text, MAX_OUTPUT_BYTES);
        }
        let so_far = self
            .output
            .strip_prefix(&self.streamed)
            .filter(|_| self.kind == ToolKind::Execute && self.is_running());
        let delta = printed.or(so_far).unwrap_or_default();
        let delta = delta
            [..delta.floor_char_boundary(MAX_OUTPUT_BYTES.saturating_sub(self.streamed.len()))]
            .to_owned();
        self.streamed += &delta;
        Some(delta).filter(|it| !it.is_empty())
    }

    /// Whether it is the agent's own account of a call that our tool server gets.
    ///
    /// Such a call is not asked about, so it is known only by what no model can choose.
    pub(super) fn is_of_served_tool(&self, served: &[String]) -> bool {
        if self.is_mcp {
            return self.input()["server"] == SERVER_NAME;
        }
        let name =
            self.name.as_deref().filter(|_| self.kind == ToolKind::Other).unwrap_or_default();
        let tool = name
            .trim_start_matches("mcp__")
            .strip_prefix(SERVER_NAME)
            .filter(|it| it.starts_with('_'));
        tool.is_some_and(|tool| served.iter().any(|it| it == tool.trim_start_matches('_')))
    }

    fn input(&self) -> Value {
        serde_json::from_str(&self.input).unwrap_or_default()
    }

    /// Roughly the memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        [&self.title, &self.input, &self.streamed, &self.output]
            .into_iter()
            .chain(&self.diff)
            .map(String::len)
            .sum()
    }

    pub(super) fn is_pending(&self) -> bool {
        self.status == ToolCallStatus::Pending
    }

    fn is_running(&self) -> bool {
        self.status == ToolCallStatus::InProgress
    }

    pub(super) fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| json!(self.kind).as_str().unwrap_or("other").into())
    }

    pub(super) fn args(&self) -> Value {
        match (self.input(), &self.path) {
            (Value::Object(fields), _) if !fields.is_empty() => fields.into(),
            (_, Some(path)) => json!({"title": self.title, "path": path}),
            (_, None) => json!({"title": self.title}),
        }
    }

    pub(super) fn approval(&self) -> Approval {
        let command = match &self.input()["command"] {
            Value::String(command) => command.clone(),
            Value::Null => self.title.clone(),
            words => words.to_string(),
        };
        let file = |path: &String| Target::File {
            path: path.clone(),
            is_outside: self.is_outside,
            diff: self.diff.clone(),
        };
        let (change, target) = match (self.kind, &self.path) {
            (ToolKind::Execute, _) if !self.is_mcp => (Change::Unknown, Target::Command(command)),
            (ToolKind::Read | ToolKind::Search, Some(path)) => (Change::Nothing, file(path)),
            (ToolKind::Edit | ToolKind::Delete | ToolKind::Move, Some(path)) => {
                (Change::Something, file(path))
            }
            _ => (Change::Unknown, Target::Unknown),
        };
        Approval::new(&self.name(), Effects::new(Reach::Project, change), &target)
    }

    /// `None` while it runs.
    pub(super) fn result(&self) -> Option<ToolOutput> {
        let text = if self.output.is_empty() { &self.streamed } else { &self.output };
        let status = match self.status {
            ToolCallStatus::Completed if !self.has_failed_command => CallStatus::Ok,
            ToolCallStatus::Completed | ToolCallStatus::Failed => CallStatus::Error,
            _ => return None,
        };
        let diff = self.diff.clone().filter(|_| status == CallStatus::Ok);
        Some(ToolOutput {
            status,
            diff,
            ..ToolOutput::text(if text.is_empty() { "(no output)" } else { text })
        })
    }
}
