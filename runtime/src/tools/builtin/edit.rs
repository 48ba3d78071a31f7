//! The `edit` tool.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::file_change::OldFile;
use super::project::{MAX_FILE_BYTES, Place, Project};
use super::text_file::TextFile;
use super::{WRITES_FILES, off_thread};
use crate::tools::{Definition, Plan, Tool, ToolError};

pub(super) struct Edit(pub(super) Arc<Project>);

#[derive(Deserialize)]
pub(super) struct Args {
    path: String,
    old_text: String,
    new_text: String,
    #[serde(default)]
    replace_all: bool,
}

impl Tool for Edit {
    type Args = Args;

    fn definition(&self) -> Definition {
        Definition::new(
            "edit",
            "Replace exact text in a file. `old_text` must occur once, unless `replace_all` is set.",
            json!({
                "path": {"type": "string", "minLength": 1},
                "old_text": {"type": "string", "minLength": 1},
                "new_text": {"type": "string"},
                "replace_all": {"type": "boolean"},
            }),
            &["path", "old_text", "new_text"],
            WRITES_FILES,
        )
    }

    async fn plan(&self, args: Args) -> Result<Plan, ToolError> {
        let project = self.0.clone();
        off_thread(move || plan_edit(project.locate(&args.path)?, &args, project)).await
    }
}

fn plan_edit(place: Place, args: &Args, project: Arc<Project>) -> Result<Plan, ToolError> {
    let file = OldFile::read(place)?;
    let place = &file.place;
    let bytes = file.bytes.as_deref().ok_or_else(|| place.refusal("does not exist"))?;
    let old = TextFile::decode(bytes).map_err(|what| place.refusal(format!("is {what}")))?;
    if old.is_lossy {
        return Err(place.refusal(format!("is not {} text", old.encoding())));
    }
    let change = file.change(&old, &edited(&old, args)?);
    Ok(file.plan(change, project))
}

/// `read` hides line ends, so the model's LF also matches a file's CRLF.
fn edited(file: &TextFile<'_>, args: &Args) -> Result<String, ToolError> {
    let (old, new) = (&*args.old_text, &*args.new_text);
    if !file.text.contains("\r\n") || old.contains('\r') && file.text.contains(old) {
        return replaced(&file.text, old, new, args.replace_all);
    }
    let [content, old, new] = [&file.text, old, new].map(|text| text.replace("\r\n", "\n"));
    replaced(&content, &old, &new, args.replace_all).map(|content| file.with_line_ends(&content))
}

fn replaced(content: &str, old: &str, new: &str, replace_all: bool) -> Result<String, ToolError> {
    let refusal = match content.matches(old).count() {
        0 => "old_text is not in the file".into(),
        count if count > 1 && !replace_all => {
            format!("old_text is in the file {count} times; give more of it, or set replace_all")
        }
        count if count.saturating_mul(new.len()) as u64 > MAX_FILE_BYTES => {
            format!("the file would be over {MAX_FILE_BYTES} bytes")
        }
        _ => return Ok(content.replace(old, new)),
    };
    Err(ToolError::Refused(refusal))
}
