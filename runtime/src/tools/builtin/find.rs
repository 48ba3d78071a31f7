//! The `find` tool.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::listing::Listing;
use super::walk::{NARROW_THE_SEARCH, walk};
use super::{Project, READS_FILES, plan_read};
use crate::tools::{Definition, Plan, Tool, ToolError};

pub(super) struct Find(pub(super) Arc<Project>);

#[derive(Deserialize)]
pub(super) struct Args {
    pattern: String,
    #[serde(default)]
    path: String,
}

impl Tool for Find {
    type Args = Args;

    fn definition(&self) -> Definition {
        Definition::new(
            "find",
            "Find files by a glob such as `*.rs` or `src/**/test_*`. Skips what git ignores.",
            json!({"pattern": {"type": "string", "minLength": 1}, "path": {"type": "string"}}),
            &["pattern"],
            READS_FILES,
        )
    }

    async fn plan(&self, Args { pattern, path }: Args) -> Result<Plan, ToolError> {
        plan_read(&self.0, path, move |place| {
            let mut listing = Listing::default();
            walk(place, &pattern, &mut |path| listing.add(&place.show(path)))?;
            Ok(listing.finish("(no files match)", NARROW_THE_SEARCH))
        })
        .await
    }
}
