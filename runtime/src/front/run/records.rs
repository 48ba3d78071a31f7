//! The stream-json records that a client writes to stdin.

use jangate_protocol::content::{Content, ContentError, MAX_ECHO_BYTES};
use jangate_protocol::stream_json::{Input, Record};
use jangate_protocol::{MAX_LINE_BYTES, excerpt, json};

use crate::agent::{NotPending, SteerError};

/// Why a line of input was not used.
#[derive(Debug, thiserror::Error)]
pub(super) enum InputError {
    #[error("the line is over the limit of {MAX_LINE_BYTES} bytes")]
    TooLong,
    #[error(transparent)]
    NotUtf8(#[from] std::str::Utf8Error),
    #[error(transparent)]
    TooManyValues(#[from] json::TooManyValues),
    #[error(transparent)]
    NotARecord(#[from] serde_json::Error),
    #[error("a user record needs exactly one of text and content")]
    TextOrContent,
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error("too many messages wait for the next step")]
    QueueFull,
    #[error("the run ended before it reached this message")]
    TooLate,
    #[error(transparent)]
    NotPending(#[from] NotPending),
}

impl From<SteerError> for InputError {
    fn from(error: SteerError) -> Self {
        match error {
            SteerError::QueueFull => Self::QueueFull,
            SteerError::TurnHasEnded | SteerError::Unsupported => Self::TooLate,
        }
    }
}

impl InputError {
    /// The record that reports this, with the start of the `line`.
    pub(super) fn record(&self, line: &[u8]) -> Record {
        // Three bytes more, so that a character which the limit would split is still decoded whole.
        let mut head =
            String::from_utf8_lossy(&line[..line.len().min(MAX_ECHO_BYTES + 3)]).into_owned();
        head.truncate(head.floor_char_boundary(MAX_ECHO_BYTES));
        Record::InputError {
            message: excerpt(&self.to_string(), MAX_ECHO_BYTES),
            line: head,
            line_truncated: matches!(self, Self::TooLong) || line.len() > MAX_ECHO_BYTES,
        }
    }
}

/// `None` for a blank line.
pub(super) fn parse(line: &[u8]) -> Result<Option<Input>, InputError> {
    if line.trim_ascii().is_empty() {
        return Ok(None);
    }
    let line = json::repaired(str::from_utf8(line)?.into());
    json::check_values(&line)?;
    Ok(Some(serde_json::from_str(&line)?))
}

/// The line that would send `message`.
pub(super) fn user_line(message: &Content) -> String {
    let key = if matches!(message, Content::Text(_)) { "text" } else { "content" };
    serde_json::json!({"type": "user", key: message}).to_string()
}
