//! Files that an agent has handed to its user with `share_file`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How long an ephemeral session's shared file lasts.
pub const LIFE_WITHOUT_THREAD: Duration = Duration::from_secs(24 * 3600);

/// A snapshot of a file, which the user can download.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SharedFile {
    pub file_id: String,
    pub name: String,
    pub media_type: String,
    /// In bytes.
    pub size: u64,
    /// The `share_file` call that made it.
    pub tool_call_id: String,
    /// A link that needs no token, and lasts five minutes. Only on the HTTP routes for runs and threads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}
