//! How an editor is shown a call. Tools are known by the names that ours and the usual agents' have.

use agent_client_protocol::v1::schema::{
    Diff, ToolCallContent, ToolCallLocation, ToolCallStatus, ToolCallUpdateFields, ToolKind,
};
use jangate_protocol::excerpt;
use serde_json::Value;

use super::Session;
use super::diff::{Hunk, hunks};
use crate::tool_names::shown_name;

const MAX_TITLE_BYTES: usize = 200;
const MAX_RESULT_BYTES: usize = 256 * 1024;
const MAX_HUNKS: usize = 100;
const PATH_KEYS: [&str; 4] = ["path", "file_path", "filePath", "absolute_path"];

pub(super) fn kind_of(name: &str) -> ToolKind {
    match name {
        "read" | "read_file" | "ls" | "list" | "list_directory" => ToolKind::Read,
        "write" | "write_file" | "edit" | "apply_patch" | "patch" => ToolKind::Edit,
        "delete" => ToolKind::Delete,
        "move" => ToolKind::Move,
        "find" | "glob" | "grep" | "grep_search" | "search" => ToolKind::Search,
        "shell" | "bash" | "execute" | "run_shell_command" | "exec_command" => ToolKind::Execute,
        "fetch" | "webfetch" | "web_fetch" | "websearch" | "web_search" => ToolKind::Fetch,
        "think" | "task" | "todowrite" | "todo_write" => ToolKind::Think,
        _ => ToolKind::Other,
    }
}

pub(super) fn one_line(text: &str) -> String {
    excerpt(text, MAX_TITLE_BYTES).replace(char::is_control, " ")
}

/// `about` is its command, pattern or path.
pub(super) fn title(name: &str, kind: ToolKind, about: Option<&str>) -> String {
    match (kind, about) {
        (ToolKind::Execute, Some(command)) => one_line(command),
        (_, Some(about)) => format!("{} {}", one_line(shown_name(name)), one_line(about)),
        (_, None) => one_line(shown_name(name)),
    }
}

/// Editors read content as Markdown, which would garble a program's output.
pub(super) fn fenced(language: &str, text: &str) -> ToolCallContent {
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end_matches('\n')).into()
}

impl Session {
    pub(super) fn locations(&self, path: Option<&str>) -> Option<Vec<ToolCallLocation>> {
        Some(vec![ToolCallLocation::new(self.locate(path?)?)])
    }

    pub(super) fn describe(&self, name: &str, args: Value) -> ToolCallUpdateFields {
        let (kind, text) = (kind_of(name), |key: &str| args.get(key)?.as_str());
        // The arguments of any other tool can mean anything.
        let is_known = kind != ToolKind::Other || name == "share_file";
        let path = PATH_KEYS.into_iter().find_map(text).filter(|_| is_known);
        let about = ["command", "pattern", "url", "query"].into_iter().find_map(text);
        let about = about.or(path.map(|path| self.in_project(path).unwrap_or(path)));
        // The bridge gives this in place of arguments that its agent did not show.
        let given = text("title").filter(|_| is_known).map(one_line);
        let title = given.unwrap_or_else(|| title(name, kind, about.filter(|_| is_known)));
        let fields = ToolCallUpdateFields::new().kind(kind).title(title);
        fields.locations(self.locations(path)).raw_input(Some(args).filter(|it| !it.is_null()))
    }

    pub(super) fn show_diff(&self, diff: &str) -> Vec<ToolCallContent> {
        let show = |Hunk { path, old, new }: Hunk<'_>| {
            Some(ToolCallContent::from(Diff::new(self.locate(path)?, new).old_text(old)))
        };
        let hunks = hunks(diff).filter(|it| it.len() <= MAX_HUNKS);
        let shown = hunks.and_then(|hunks| hunks.into_iter().map(show).collect());
        shown.unwrap_or_else(|| vec![fenced("diff", diff)])
    }

    pub(super) fn show_result(
        &self,
        text: &str,
        diff: Option<&str>,
        is_error: bool,
    ) -> ToolCallUpdateFields {
        let content = match diff {
            Some(diff) if !is_error => self.show_diff(diff),
            _ => vec![fenced("", &excerpt(text, MAX_RESULT_BYTES))],
        };
        let status = if is_error { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
        ToolCallUpdateFields::new().status(status).content(content)
    }
}
