//! Printing what models and other people wrote, which must not drive the terminal.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use jangate_protocol::event::{PlanEntry, PlanStatus};
use jangate_protocol::printable;
use jangate_protocol::shared_files::SharedFile;
use serde_json::Value;

/// The last second of the year 9999, after which a time cannot be written.
const LATEST_SECOND: u64 = 253_402_300_799;

/// A remark that is not part of the answer.
pub(crate) fn note(text: &str) {
    let _ = writeln!(io::stderr(), "[{}]", printable(text));
}

/// An answer that goes to stdout in pieces.
#[derive(Default)]
pub(crate) struct AnswerText {
    mid_line: bool,
}

impl AnswerText {
    pub(crate) fn stream(&mut self, text: &str) -> io::Result<()> {
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
        }
        let mut out = io::stdout();
        out.write_all(printable(text).as_bytes())?;
        out.flush()
    }

    pub(crate) fn end_line(&mut self) -> io::Result<()> {
        if self.mid_line { self.stream("\n") } else { Ok(()) }
    }
}

/// Prints JSON text and a line feed. It escapes the control characters that JSON allows in a string.
pub(crate) fn print_json(json: &str) -> io::Result<()> {
    let mut line = String::with_capacity(json.len() + 1);
    for character in json.chars().chain(['\n']) {
        match character {
            '\u{7f}'..='\u{9f}' => line += &format!("\\u{:04x}", u32::from(character)),
            _ => line.push(character),
        }
    }
    io::stdout().write_all(line.as_bytes())
}

/// As in `2026-01-31T12:00:00Z`.
pub(crate) fn time(epoch_milliseconds: u64) -> String {
    let since_epoch = Duration::from_secs(LATEST_SECOND.min(epoch_milliseconds / 1000));
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_epoch).to_string()
}

/// With no exponent, which JSON gives a small number.
pub(crate) fn dollars(cost: f64) -> String {
    cost.to_string()
}

pub(crate) fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A value on one line, with every invisible character escaped.
pub(crate) fn cell(value: &Value) -> String {
    let visible = |text: &str| {
        let escaped = |piece: &str| match piece.strip_suffix(['"', '\'']) {
            Some(before) => format!("{}{}", before.escape_debug(), &piece[before.len()..]),
            None => piece.escape_debug().to_string(),
        };
        text.split_inclusive(['"', '\'']).map(escaped).collect()
    };
    match value {
        Value::Null => "-".into(),
        Value::String(text) => visible(text),
        other => visible(&other.to_string()),
    }
}

pub(crate) fn table<'a>(rows: impl Iterator<Item = &'a Value>, columns: &[&str]) -> String {
    let mut lines = vec![columns.iter().map(ToString::to_string).collect::<Vec<_>>()];
    lines.extend(rows.map(|row| columns.iter().map(|column| cell(&row[column])).collect()));
    let width =
        |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns.len()).map(width).collect();
    let line = |cells: &Vec<String>| {
        let pad = |(cell, width): (&String, &usize)| {
            format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count()))
        };
        format!("{}\n", cells.iter().zip(&widths).map(pad).collect::<String>().trim_end())
    };
    lines.iter().map(line).collect()
}

/// Says where a shared file can be had. Without a link, its route needs a token.
pub(crate) fn describe_file(SharedFile { file_id, name, size, url, .. }: &SharedFile) -> String {
    let place = url.clone().unwrap_or_else(|| format!("/v1/shared-files/{file_id}"));
    format!("shared {name} ({size} bytes): {place}")
}

/// A checklist, with one line for each entry.
pub(crate) fn describe_plan(entries: &[PlanEntry]) -> String {
    let line = |entry: &PlanEntry| {
        let mark = match entry.status {
            PlanStatus::Pending => ' ',
            PlanStatus::InProgress => '>',
            PlanStatus::Completed => 'x',
        };
        format!("\n  ({mark}) {}", cell(&entry.content.as_str().into()))
    };
    let done = entries.iter().filter(|it| it.status == PlanStatus::Completed).count();
    format!("plan: {done} of {} done{}", entries.len(), String::from_iter(entries.iter().map(line)))
}
