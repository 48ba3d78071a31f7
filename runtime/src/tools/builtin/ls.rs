//! The `ls` tool.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::listing::Listing;
use super::project::{MAX_FOLDER_ENTRIES, Place, Project};
use super::{READS_FILES, plan_read};
use crate::tools::{Definition, Plan, Tool, ToolError, ToolOutput};

pub(super) struct Ls(pub(super) Arc<Project>);

#[derive(Deserialize)]
pub(super) struct Args {
    #[serde(default)]
    path: String,
}

impl Tool for Ls {
    type Args = Args;

    fn definition(&self) -> Definition {
        Definition::new(
            "ls",
            "List a folder, by default the project's.",
            json!({"path": {"type": "string"}}),
            &[],
            READS_FILES,
        )
    }

    async fn plan(&self, Args { path }: Args) -> Result<Plan, ToolError> {
        plan_read(&self.0, path, list).await
    }
}

fn list(place: &Place) -> Result<ToolOutput, ToolError> {
    let entries = place.base.read_dir(&place.path).map_err(|error| ToolError::io(place, error))?;
    let name = |entry: cap_std::fs::DirEntry| {
        let mark = if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
        format!("{}{mark}", entry.file_name().display())
    };
    let mut names: Vec<String> = entries.flatten().take(MAX_FOLDER_ENTRIES).map(name).collect();
    names.sort_unstable();
    let mut listing = Listing::default();
    names.iter().all(|name| listing.add(name));
    Ok(listing.finish("(the folder is empty)", "use find"))
}
