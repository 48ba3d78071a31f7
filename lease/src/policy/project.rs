//! Maps a client's `cwd` to a folder in its owner's workspace.

use std::path::{Path, PathBuf};

const DEFAULT_PROJECT: &str = "default";
const MAX_CWD_BYTES: usize = 1024;
const MAX_CWD_DEPTH: usize = 32;
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, Clone)]
pub struct Workspace(pub PathBuf);

impl Workspace {
    /// Maps a client's `cwd`, absolute or not, to a folder beneath this one.
    pub fn project(&self, cwd: Option<&str>) -> Result<Project, String> {
        let names = folder_names(cwd.unwrap_or_default())?;
        Ok(Project { workspace: self.0.clone(), names })
    }
}

pub(super) fn folder_names(cwd: &str) -> Result<Vec<String>, String> {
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
    Ok(names)
}

#[derive(Debug, Clone, PartialEq)]
pub struct Project {
    workspace: PathBuf,
    names: Vec<String>,
}

impl Project {
    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// The folders that lead from the workspace to the project. None is `..` or holds a slash.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn path(&self) -> PathBuf {
        self.workspace.join(self.names.join("/"))
    }
}
