//! Why a call failed. The model reads the message as the call's result.

use std::io;

use jangate_protocol::content::ContentError;

use super::mcp::McpError;
use super::validate::ArgumentError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ToolError {
    #[error("there is no tool named `{0}`")]
    UnknownTool(String),
    #[error("the arguments are not valid JSON: {0}")]
    NotJson(serde_json::Error),
    #[error(transparent)]
    Arguments(#[from] ArgumentError),
    /// The tool cannot do what the call asks. The text tells the model what to change.
    #[error("{0}")]
    Refused(String),
    /// `context` is the path, or says what was being done.
    #[error("{context}: {error}")]
    Io { context: String, error: io::Error },
    /// The result is over the caps on content, or has an image that cannot be read.
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error(transparent)]
    Mcp(#[from] McpError),
    #[error("the tool crashed")]
    Crashed,
}

impl ToolError {
    pub(super) fn io(context: impl ToString, error: io::Error) -> Self {
        Self::Io { context: context.to_string(), error }
    }
}
