//! The `share_file` tool.

use std::io::Read;
use std::sync::Arc;

use cap_std::fs::{OpenOptions, OpenOptionsExt};
use jangate_protocol::shared_files::SharedFile;
use serde::Deserialize;
use serde_json::json;

use super::project::{Place, Project};
use super::{READS_FILES, off_thread};
use crate::tools::{Context, Definition, Plan, Tool, ToolError, ToolOutput};

#[derive(Clone)]
pub(super) struct ShareFile {
    pub(super) project: Arc<Project>,
    pub(super) max_bytes: usize,
}

#[derive(Deserialize)]
pub(super) struct Args {
    path: String,
}

impl Tool for ShareFile {
    type Args = Args;

    fn definition(&self) -> Definition {
        Definition::new(
            "share_file",
            "Give the user a file from the project, such as a report or a chart that you made. \
             They get a copy of it as it is now, so share it again after a change.",
            json!({"path": {"type": "string", "minLength": 1}}),
            &["path"],
            READS_FILES,
        )
    }

    async fn plan(&self, Args { path }: Args) -> Result<Plan, ToolError> {
        let (tool, project) = (self.clone(), self.project.clone());
        let place = off_thread(move || project.locate(&path)).await?;
        if place.is_outside {
            return Err(place.refusal("is outside the project"));
        }
        Ok(Plan::new(|context| off_thread(move || tool.share(&place, context).map(Into::into))))
    }
}

impl ShareFile {
    fn share(&self, place: &Place, context: Context) -> Result<ToolOutput, ToolError> {
        let no_home = || ToolError::Refused("there is no HOME to keep the copy in".into());
        let snapshots = context.snapshots.ok_or_else(no_home)?;
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(jangate_os::OPEN_WITHOUT_WAITING);
        let failed = |error| ToolError::io(place, error);
        let file = place.base.open_with(&place.path, &options).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let (size, limit) = (metadata.len(), self.max_bytes);
        if !metadata.is_file() {
            return Err(place.refusal("is not a regular file; pack a folder into an archive first"));
        }
        if size > limit as u64 {
            let why = format!("has {size} bytes, over the {limit} of limits.max_file");
            return Err(place.refusal(why));
        }
        // This only makes room, so a failure need not stop the call.
        let _ = snapshots.remove_expired();
        self.project.check_room(size)?;

        let name = place.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let media_type = mime_guess::from_path(&name).first_or_octet_stream().to_string();
        // A file that is still growing must not outgrow the checks.
        let copied = snapshots.add(&name, &media_type, file.into_std().take(size));
        let (file_id, size) =
            copied.map_err(|error| ToolError::io(format!("{place} cannot be copied"), error))?;
        let text = format!("The user now has {name} ({size} bytes). They need no link to it.");
        let tool_call_id = context.call_id;
        let file = SharedFile { file_id, name, media_type, size, tool_call_id, url: None };
        Ok(ToolOutput { files: vec![file], ..ToolOutput::text(text) })
    }
}
