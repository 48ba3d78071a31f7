//! The built-in tools, one to a file, and what they share.

mod edit;
mod file_change;
mod find;
mod grep;
mod listing;
mod lookalike;
mod ls;
mod project;
mod read;
mod share_file;
mod shell;
mod text_file;
mod walk;
mod write;

use std::sync::Arc;

use jangate_config::AgentSettings;

pub(crate) use self::file_change::unified_diff;
use self::project::Place;
pub(crate) use self::project::{Project, ProjectError};
use super::resources::Environment;
use super::{AnyTool, Change, Effects, Outcome, Plan, Reach, ToolError, ToolOutput};

const READS_FILES: Effects = Effects::new(Reach::Project, Change::Nothing);
const WRITES_FILES: Effects = Effects::new(Reach::Project, Change::Something);

/// In the order in which the model is shown them.
pub(super) fn all(
    project: &Arc<Project>,
    settings: &Arc<AgentSettings>,
    environment: &Environment,
) -> Vec<AnyTool> {
    let mut tools = vec![
        AnyTool::new(read::Read(project.clone())),
        AnyTool::new(ls::Ls(project.clone())),
        AnyTool::new(find::Find(project.clone())),
        AnyTool::new(grep::Grep(project.clone())),
        AnyTool::new(write::Write(project.clone())),
        AnyTool::new(edit::Edit(project.clone())),
    ];
    tools.extend(shell::Shell::new(project, settings, environment).map(AnyTool::new));
    if settings.files {
        let (project, max_bytes) = (project.clone(), settings.max_file);
        tools.push(AnyTool::new(share_file::ShareFile { project, max_bytes }));
    }
    tools
}

/// Plans a call that reads at `path`. `read` is not called until the call runs.
async fn plan_read(
    project: &Arc<Project>,
    path: String,
    read: impl FnOnce(&Place) -> Result<ToolOutput, ToolError> + Send + 'static,
) -> Result<Plan, ToolError> {
    let project = project.clone();
    let place = off_thread(move || project.locate(&path)).await?;
    let target = place.target(None);
    Ok(blocking_plan(move || read(&place)).with_target(target))
}

fn blocking_plan(work: impl FnOnce() -> Result<ToolOutput, ToolError> + Send + 'static) -> Plan {
    Plan::new(|_| async { off_thread(work).await.map(Outcome::Done) })
}

/// File work blocks, and the runtime's one thread has to stay free to notice an interrupt.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    tokio::task::spawn_blocking(work).await.unwrap_or(Err(ToolError::Crashed))
}
