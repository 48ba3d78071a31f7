//! Runs and their open requests, as text for a person.

use jangate_protocol::event::{Event, PermissionRequest, PlanEntry, ToolRequest};
use jangate_protocol::runs::{Run, RunStatus};
use jangate_protocol::{excerpt, printable};
use serde_json::{Value, json};

use crate::output::{cell, describe_plan, table, time};

const MAX_CELL_BYTES: usize = 80;

pub(super) fn describe(run: &Run, plan: Option<&[PlanEntry]>) -> String {
    let fields = [
        ("run", json!(run.run_id)),
        ("status", json!(run.status)),
        ("thread", json!(run.thread_id)),
        ("profile", json!(run.profile)),
        ("schedule", json!(run.schedule_id)),
        ("created", json!(time(run.created_at))),
        ("updated", json!(time(run.updated_at))),
        ("tokens", json!(run.usage.total_tokens)),
        ("cost", json!(run.cost.map(crate::output::dollars))),
        ("cost", json!(run.cost.map(|dollars| format!("${dollars}")))),
        ("metadata", json!(run.metadata)),
        ("error", json!(run.error.as_ref().map(|it| format!("{}: {}", it.kind, it.message)))),
    ];
    let fields = fields.iter().filter(|(_, value)| !value.is_null());
    let mut text: String =
        fields.map(|(name, value)| format!("{name:10}{}\n", cell(value))).collect();
    let requests = requests(run).filter_map(|it| describe_request(&it, &run.run_id));
    let answer = run.output.as_ref().map(|it| it.get().to_owned()).or(run.result.clone());
    for paragraph in plan
        .map(describe_plan)
        .into_iter()
        .chain(requests)
        .chain(answer.filter(|it| !it.is_empty()))
    {
        text += &format!("\n{}\n", printable(paragraph.trim_end()));
    }
    text
}

/// All that is asked, and the command that answers it. `None` for any other event.
pub(super) fn describe_request(event: &Event, run_id: &str) -> Option<String> {
    let (id, what, details, flags) = match event {
        Event::PermissionRequest(request) => {
            let PermissionRequest { request_id, tool_name, command, path, diff, .. } = request;
            let details = [command, path, diff].into_iter().flatten().cloned().collect();
            let flags = if request.offers_always { "--allow, --always" } else { "--allow" };
            (
                request_id,
                format!("asks to allow {tool_name}"),
                details,
                format!("{flags} or --deny"),
            )
        }
        Event::ToolRequest(ToolRequest { request_id, tool_name, args, .. }) => {
            let what = format!("asks for the result of {tool_name}");
            (request_id, what, vec![args.to_string()], "--content TEXT".into())
        }
        _ => return None,
    };
    // Each line is set off, so that a command or a diff cannot pass for a line of ours.
    let lines = details.iter().flat_map(|it: &String| it.lines());
    let details: String = lines.map(|line| format!("  | {}\n", without_disguise(line))).collect();
    Some(format!("{id} {what}\n{details}  jangate runs answer {run_id} {id} {flags}"))
}

/// What a person approves must read as it runs, so characters that hide or reorder text are escaped.
fn without_disguise(line: &str) -> String {
    let shown = |character: char| match character {
        '\t' | '\\' | '"' | '\'' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    line.chars().map(shown).collect()
}

fn requests(run: &Run) -> impl Iterator<Item = Event> {
    run.pending.iter().filter_map(|event| match serde_json::from_str(event.get()).ok()? {
        Event::Subagent { event, .. } => Some(*event),
        event => Some(event),
    })
}

pub(super) fn list(runs: &[Run]) -> String {
    let row = |run: &Run| {
        json!({
            "runId": run.run_id,
            "status": run.status,
            "createdAt": time(run.created_at),
            "profile": run.profile,
            "threadId": run.thread_id,
            "error": run.error.as_ref().map(|it| &it.kind),
        })
    };
    let rows: Vec<Value> = runs.iter().map(row).collect();
    table(rows.iter(), &["runId", "status", "createdAt", "profile", "threadId", "error"])
}

/// A row for each open request.
pub(super) fn inbox(runs: &[Run]) -> String {
    let row = |run: &Run, request| {
        let (id, needs, tool, about) = match request {
            Event::PermissionRequest(it) => {
                (it.request_id, "approval", it.tool_name, it.command.or(it.path))
            }
            Event::ToolRequest(it) => {
                (it.request_id, "result", it.tool_name, Some(it.args.to_string()))
            }
            _ => return None,
        };
        let about = about.map(|text| excerpt(&text, MAX_CELL_BYTES));
        Some(
            json!({"runId": run.run_id, "requestId": id, "needs": needs, "tool": tool, "about": about}),
        )
    };
    let rows = runs.iter().flat_map(|run| requests(run).filter_map(move |it| row(run, it)));
    let rows: Vec<Value> = rows.collect();
    table(rows.iter(), &["runId", "requestId", "needs", "tool", "about"])
}

/// Why a run that was followed did not complete.
pub(super) fn ending(run: &Run) -> Option<String> {
    let how = if run.status == RunStatus::Cancelled { "was cancelled" } else { "failed" };
    run.error.as_ref().map(|error| format!("the run {how} ({}): {}", error.kind, error.message))
}
