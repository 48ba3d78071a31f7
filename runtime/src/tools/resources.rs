//! What the tools of all of a process's sessions share.

use std::ffi::OsString;
use std::sync::Arc;

use super::mcp::Servers;

/// The variables that shell commands and MCP servers inherit. Any other might hold a secret.
const INHERITED: [&str; 6] = ["PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "TZ"];

pub(super) type Environment = Arc<[(OsString, OsString)]>;

#[derive(Default)]
pub(crate) struct ToolResources {
    pub(super) environment: Environment,
    pub(super) mcp_servers: Servers,
}

impl ToolResources {
    /// Reads the environment. Nothing is started or connected until a session needs it.
    pub(crate) fn of_this_process() -> Self {
        let variable = |name: &str| Some((name.into(), std::env::var_os(name)?));
        let environment = INHERITED.into_iter().filter_map(variable).collect();
        Self { environment, mcp_servers: Servers::default() }
    }
}
