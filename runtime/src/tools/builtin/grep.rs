//! The `grep` tool.

use std::io::ErrorKind;
use std::sync::Arc;

use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::json;

use super::listing::Listing;
use super::project::{Place, Project, read_file};
use super::text_file::TextFile;
use super::walk::{NARROW_THE_SEARCH, walk};
use super::{READS_FILES, plan_read};
use crate::tools::{Definition, Plan, Tool, ToolError, ToolOutput};

/// A longer line is shown in pieces, each around a match.
const MAX_LINE_BYTES: usize = 2000;
const MAX_PIECES: usize = 4;
const BYTES_BEFORE_MATCH: usize = 200;

pub(super) struct Grep(pub(super) Arc<Project>);

#[derive(Deserialize)]
pub(super) struct Args {
    pattern: String,
    #[serde(default)]
    path: String,
    #[serde(default)]
    glob: String,
    #[serde(default)]
    ignore_case: bool,
}

impl Tool for Grep {
    type Args = Args;

    fn definition(&self) -> Definition {
        Definition::new(
            "grep",
            "Search files for a regular expression. `glob` limits the files. Skips what git ignores.",
            json!({
                "pattern": {"type": "string", "minLength": 1},
                "path": {"type": "string"},
                "glob": {"type": "string"},
                "ignore_case": {"type": "boolean"},
            }),
            &["pattern"],
            READS_FILES,
        )
    }

    async fn plan(&self, args: Args) -> Result<Plan, ToolError> {
        plan_read(&self.0, args.path.clone(), move |place| grep(place, &args)).await
    }
}

fn grep(place: &Place, args: &Args) -> Result<ToolOutput, ToolError> {
    let pattern = RegexBuilder::new(&args.pattern).case_insensitive(args.ignore_case).build();
    let pattern = pattern
        .map_err(|error| ToolError::Refused(format!("the pattern cannot be used: {error}")))?;
    let (mut listing, mut not_text) = (Listing::default(), 0);
    walk(place, &args.glob, &mut |path| {
        let (name, is_asked_for) = (place.show(path), path == place.path);
        let bytes = match read_file(&place.base, path) {
            Ok(bytes) => bytes,
            Err(error) if is_asked_for || error.kind() == ErrorKind::FileTooLarge => {
                return listing.add(&format!("({name} was not searched: {error})"));
            }
            Err(_) => return true,
        };
        let file = match TextFile::decode(&bytes) {
            Ok(file) => file,
            Err(what) if is_asked_for => {
                return listing.add(&format!("({name} was not searched: it is {what})"));
            }
            Err(_) => {
                not_text += 1;
                return true;
            }
        };
        let mut found = (1..).zip(file.text.lines()).filter(|(_, line)| pattern.is_match(line));
        found.all(|(number, line)| {
            listing.add(&format!("{name}:{number}:{}", around_matches(line, &pattern)))
        })
    })?;
    let nothing = match not_text {
        0 => "(nothing matches)".into(),
        count => format!("(nothing matches; files skipped because they are not text: {count})"),
    };
    Ok(listing.finish(&nothing, NARROW_THE_SEARCH))
}

fn around_matches(line: &str, pattern: &Regex) -> String {
    if line.len() <= MAX_LINE_BYTES {
        return line.into();
    }
    let (mut shown, mut end) = (String::new(), 0);
    let gap = |is_there: bool| if is_there { "…" } else { "" };
    for _ in 0..MAX_PIECES {
        let Some(found) = pattern.find_at(line, end) else { break };
        let start =
            line.ceil_char_boundary(found.start().saturating_sub(BYTES_BEFORE_MATCH)).max(end);
        shown += gap(start > end);
        end = line.floor_char_boundary(start + MAX_LINE_BYTES / MAX_PIECES);
        shown += &line[start..end];
    }
    let has_more = end < line.len() && pattern.is_match_at(line, end);
    shown + gap(end < line.len()) + if has_more { " (the line has more matches)" } else { "" }
}
