//! A user's workspace, and the projects in it.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::jsonrpc::RpcError;

use super::create_private_dir;

const DEFAULT_PROJECT: &str = "default";
const MAX_CWD_BYTES: usize = 1024;
const MAX_CWD_DEPTH: usize = 32;
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, Clone)]
pub(crate) struct Workspace(pub(crate) PathBuf);

impl Workspace {
    /// Maps a client's `cwd`, absolute or not, to a folder beneath this one. No I/O.
    pub(crate) fn project(&self, cwd: Option<&str>) -> Result<Project, String> {
        let cwd = cwd.unwrap_or_default();
        let mut names: Vec<String> = cwd
            .split(['/', '\\'])
            .filter(|name| !matches!(*name, "" | "."))
            .map(String::from)
            .collect();
        if cwd.len() > MAX_CWD_BYTES
            || names.len() > MAX_CWD_DEPTH
            || names.iter().any(|name| name.len() > MAX_NAME_BYTES)
        {
            return Err(format!(
                "cwd is too long: the limits are {MAX_CWD_BYTES} bytes, {MAX_CWD_DEPTH} folders \
                 and {MAX_NAME_BYTES} bytes a name"
            ));
        }
        if cwd.chars().any(char::is_control) {
            return Err("cwd must not have control characters".into());
        }
        if let Some(name) = names.iter().find(|it| *it == ".." || it.eq_ignore_ascii_case(".jan")) {
            return Err(format!("cwd must not go through `{name}`"));
        }
        if names.is_empty() {
            names.push(DEFAULT_PROJECT.into());
        }
        Ok(Project { workspace: self.0.clone(), names })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Project {
    workspace: PathBuf,
    names: Vec<String>,
}

impl Project {
    pub(crate) fn path(&self) -> PathBuf {
        self.workspace.join(self.names.join("/"))
    }

    /// Makes the folder, without following a link that a tool may have left. Blocks.
    pub(crate) fn prepare(&self) -> Result<(), RpcError> {
        let failed = |error: io::Error| {
            tracing::error!(%error, path = ?self.path(), "cannot make a project folder");
            RpcError::from(ErrorKind::NoCapacity.because("the project's folder cannot be made"))
        };
        create_private_dir(&self.workspace).map_err(failed)?;
        let mut path = self.workspace.clone();
        for name in &self.names {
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
}
