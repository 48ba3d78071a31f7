//! The `write` tool.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::file_change::OldFile;
use super::lookalike::spelled_out;
use super::project::{Place, Project};
use super::text_file::TextFile;
use super::{WRITES_FILES, off_thread};
use crate::tools::{Definition, Plan, Tool, ToolError};

pub(super) struct Write(pub(super) Arc<Project>);

#[derive(Deserialize)]
pub(super) struct Args {
    path: String,
    content: String,
}

impl Tool for Write {
    type Args = Args;

    fn definition(&self) -> Definition {
        Definition::new(
            "write",
            "Create or replace a file, and any folders on its path. A file keeps its line ends and encoding.",
            json!({"path": {"type": "string", "minLength": 1}, "content": {"type": "string"}}),
            &["path", "content"],
            WRITES_FILES,
        )
    }

    async fn plan(&self, Args { path, content }: Args) -> Result<Plan, ToolError> {
        let project = self.0.clone();
        off_thread(move || plan_write(project.locate(&path)?, content, project)).await
    }
}

fn plan_write(place: Place, content: String, project: Arc<Project>) -> Result<Plan, ToolError> {
    // The model may mean a new file or the existing one, and a wrong guess would do harm either way.
    if place.is_lookalike {
        let real = spelled_out(place.to_string().as_ref());
        return Err(ToolError::Refused(format!(
            "a file with a name that looks the same exists; to replace it, write to {real}"
        )));
    }
    let file = OldFile::read(place)?;
    let change = match TextFile::decode(file.bytes.as_deref().unwrap_or_default()) {
        Err(what) => file.change(&TextFile::placeholder(what), &content),
        Ok(old) if old.is_lossy && content.contains('\u{fffd}') => {
            return Err(file.place.refusal(format!(
                "is not {} text, and writing \u{fffd} would lose the bytes that it stands for",
                old.encoding()
            )));
        }
        // `read` hides line ends, so the model has chosen them only if its text has a CRLF.
        Ok(old) if content.contains("\r\n") => file.change(&old, &content),
        Ok(old) => file.change(&old, &old.with_line_ends(&content)),
    };
    Ok(file.plan(change, project))
}
