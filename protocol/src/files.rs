//! A project's files and a shared file's link, as the HTTP routes show them.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct FileEntry {
    /// From the project's top, with `/` between names.
    pub path: String,
    pub kind: FileKind,
    /// In bytes. It is 0 for anything but a file.
    pub size: u64,
    /// Milliseconds since the Unix epoch.
    pub modified_at: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Directory,
    Link,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct FileList {
    /// One folder's entries, by name.
    pub files: Vec<FileEntry>,
    pub next_cursor: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct FileLink {
    /// Downloads the shared file, with no token.
    pub url: String,
    /// Milliseconds since the Unix epoch.
    pub expires_at: u64,
}
