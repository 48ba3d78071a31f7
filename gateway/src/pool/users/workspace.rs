//! Makes a project's folder in a user's workspace.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;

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
    let mut path = project.workspace().to_owned();
    for name in project.names() {
        path.push(name);
        match DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(failed(error)),
            _ if fs::symlink_metadata(&path).map_err(failed)?.is_dir() => Ok(()),
            _ => Err(RpcError::invalid_params(format!("`{name}` in cwd is not a directory"))),
        }?;
    }
    if fs::symlink_metadata(path.join(".jan/agent")).is_ok() {
        let why = "this project holds .jan/agent, which the runtime would take config from";
        return Err(RpcError::invalid_params(why));
    }
    Ok(())
}
