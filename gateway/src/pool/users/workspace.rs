//! Makes a project's folder in a user's workspace.

use std::io;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, DirBuilder, DirBuilderExt};
use jangate_lease::policy::Project;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::jsonrpc::RpcError;

use super::create_private_dir;

/// Makes the folder, without following a link that a tool may have left. Blocks.
pub(crate) fn prepare_project(project: &Project) -> Result<(), RpcError> {
    let failed = |error: io::Error| {
        tracing::error!(%error, path = ?project.path(), "cannot make a project folder");
        RpcError::from(ErrorKind::NoCapacity.because("the project's folder cannot be made"))
    };
    create_private_dir(project.workspace()).map_err(failed)?;
    let mut folder =
        Dir::open_ambient_dir(project.workspace(), ambient_authority()).map_err(failed)?;
    for name in project.names() {
        match folder.create_dir_with(name, DirBuilder::new().mode(0o700)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(failed(error)),
            _ if folder.symlink_metadata(name).map_err(failed)?.is_dir() => Ok(()),
            _ => Err(RpcError::invalid_params(format!("`{name}` in cwd is not a directory"))),
        }?;
        // A link that is swapped in just now leads nowhere outside the open folder.
        folder = folder.open_dir(name).map_err(failed)?;
    }
    if std::fs::symlink_metadata(project.path().join(".jan/agent")).is_ok() {
        let why = "this project holds .jan/agent, which the runtime would take config from";
        return Err(RpcError::invalid_params(why));
    }
    Ok(())
}
