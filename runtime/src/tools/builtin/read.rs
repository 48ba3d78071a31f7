//! The `read` tool.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jangate_protocol::content::{Content, ImageUrl, Part, image_type};
use serde::Deserialize;
use serde_json::json;

use super::listing::Listing;
use super::project::{Place, Project, read_file};
use super::text_file::TextFile;
use super::{READS_FILES, plan_read};
use crate::tools::{Definition, Plan, Tool, ToolError, ToolOutput};

pub(super) struct Read(pub(super) Arc<Project>);

/// The numbers are floats because JSON Schema counts `2.0` and `1e30` as integers.
#[derive(Deserialize)]
pub(super) struct Args {
    path: String,
    offset: Option<f64>,
    limit: Option<f64>,
}

impl Tool for Read {
    type Args = Args;

    fn definition(&self) -> Definition {
        Definition::new(
            "read",
            "Read a text file or an image. Paths are relative to the project. `offset` is the first line, from 1.",
            json!({
                "path": {"type": "string", "minLength": 1},
                "offset": {"type": "integer", "minimum": 1},
                "limit": {"type": "integer", "minimum": 1},
            }),
            &["path"],
            READS_FILES,
        )
    }

    async fn plan(&self, Args { path, offset, limit }: Args) -> Result<Plan, ToolError> {
        let offset = offset.map_or(1, |number| number as usize);
        let limit = limit.map_or(usize::MAX, |number| number as usize);
        plan_read(&self.0, path, move |place| read(place, offset, limit)).await
    }
}

fn read(place: &Place, offset: usize, limit: usize) -> Result<ToolOutput, ToolError> {
    let bytes = read_file(&place.base, &place.path).map_err(|error| ToolError::io(place, error))?;
    if let Some(kind) = image_type(&bytes) {
        let image_url = ImageUrl::new(kind, &STANDARD.encode(&bytes));
        let content = Content::Parts(vec![Part::ImageUrl { image_url }]);
        content.check_parts()?;
        return Ok(ToolOutput::new(content, false));
    }
    let file = TextFile::decode(&bytes).map_err(|what| place.refusal(format!("is {what}")))?;
    let (skipped, lines) = (offset.saturating_sub(1), file.text.lines().count());
    let mut listing = Listing::default();
    let wanted = file.text.lines().skip(skipped).take(limit);
    let shown = wanted.take_while(|line| listing.add(line)).count();
    if shown > 0 && file.is_lossy {
        let encoding = file.encoding();
        listing.text +=
            &format!("(not all of this file is {encoding}; \u{fffd} stands for the rest)\n");
    } else if shown > 0 && skipped + shown == lines && !file.text.ends_with('\n') {
        // Otherwise a file that is read and written back would gain a final line end.
        listing.text.pop();
    }
    let if_empty = format!("(the file has {lines} lines)");
    Ok(listing.finish(&if_empty, &format!("read on with offset {}", offset.saturating_add(shown))))
}
