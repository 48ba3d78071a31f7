//! Why a request to a provider failed. No I/O.
//!
//! A failure that we detect gets its kind where it is detected. Only a provider's own status and
//! message are classified, and that is done here for every API.

use std::time::Duration;

use jangate_protocol::json;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ProviderError {
    pub(crate) kind: ErrorKind,
    /// Safe to show to a client: it holds neither the provider's address nor its keys.
    pub(crate) message: String,
    /// How long the provider asked us to wait.
    pub(crate) retry_after: Option<Duration>,
    /// No response came at all, as opposed to one that broke off.
    pub(crate) unreachable: bool,
}

impl ProviderError {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None, unreachable: false }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ErrorKind {
    /// The connection could not be made, or was lost.
    Unreachable,
    RateLimited,
    /// The provider is overloaded or down.
    Unavailable,
    /// Status 500, or an error that the provider reported within its stream.
    ServerError,
    /// The stream could not be read, or ended before the reply did.
    BrokenStream,
    /// Our config cannot make this request.
    Misconfigured,
    /// The provider was silent for the whole stall timeout. A retry would only multiply the wait.
    TimedOut,
    /// The provider refused the key, or the account has no credit.
    Account,
    /// Any other reply that is of no use, such as a 404 or a web page.
    Unusable,
    /// The provider refused something in the request.
    ContentRefused,
    ImagesRefused,
    /// The conversation is too long for the model.
    ContextOverflow,
}

// Providers share no error codes, so these are phrases from their messages, in lower case.
const OVERFLOW: [&str; 8] = [
    "context size",
    "context length",
    "context window",
    "context_length",
    "context limit",
    "maximum number of tokens",
    "reduce the length of the messages",
    "maximum prompt length",
];
const SIZE: [&str; 2] = ["too large", "too long"];
/// Parts of a request that can be too large, and that a summary of the history would not shrink.
const NOT_HISTORY: [&str; 4] = ["tools", "functions", "max_tokens", "max_completion_tokens"];
const MODERATION: [&str; 6] = [
    "flagged",
    "moderation",
    "content filter",
    "content_filter",
    "content policy",
    "management policy",
];
/// A refused PDF is handled as a refused image is.
const IMAGES: [&str; 10] = [
    "image",
    "multimodal",
    "multi-modal",
    "mmproj",
    "pdf",
    "input_file",
    "file_data",
    "content[].type",
    "part type: file",
    "variant `file`",
];
/// Anthropic and Google report these with status 400, though nothing is wrong with the request.
const ACCOUNT: [&str; 6] = ["credit", "balance", "billing", "quota", "usage limit", "api key"];

impl ErrorKind {
    /// Whether the same request may well work a little later.
    pub(crate) fn is_transient(self) -> bool {
        matches!(self, Self::Unreachable | Self::RateLimited | Self::Unavailable)
    }

    /// Whether the server broke down. That may be chance, or this request may break it every time.
    pub(crate) fn is_crash(self) -> bool {
        matches!(self, Self::ServerError | Self::BrokenStream)
    }

    /// For a response that is not an event stream. `message` is the provider's own.
    pub(super) fn of_response(status: u16, message: &str, has_retry_after: bool) -> Self {
        let message = message.to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|it| message.contains(it));
        match status {
            413 => Self::ContextOverflow,
            400 | 422 | 500 if mentions(&OVERFLOW) => Self::ContextOverflow,
            // llama-server refuses an image with 500, and OpenRouter with 404.
            400 | 404 | 415 | 422 | 500 if mentions(&IMAGES) => Self::ImagesRefused,
            400 | 422 if mentions(&SIZE) && !mentions(&NOT_HISTORY) => Self::ContextOverflow,
            400 | 403 | 422 | 451 | 500 if mentions(&MODERATION) => Self::ContentRefused,
            400 | 422 if !mentions(&ACCOUNT) => Self::ContentRefused,
            400..=403 | 422 => Self::Account,
            429 => Self::RateLimited,
            500 if !has_retry_after => Self::ServerError,
            408 | 500 | 502.. => Self::Unavailable,
            _ => Self::Unusable,
        }
    }

    /// An error within a stream has no status, so it is judged as a 500 that may be about size.
    fn of_reported(message: &str) -> Self {
        let as_status = |status| Self::of_response(status, message, false);
        match as_status(500) {
            Self::ServerError if as_status(400) == Self::ContextOverflow => Self::ContextOverflow,
            kind => kind,
        }
    }
}

/// Why a stream's events do not make a reply.
#[derive(Debug, thiserror::Error)]
pub(super) enum StreamError {
    /// The provider sent an error, with this message.
    #[error("{0}")]
    Reported(String),
    #[error("it ended the reply with an error")]
    Aborted,
    /// The API ended the reply with a code whose meaning is known.
    #[error("{1}")]
    Stopped(ErrorKind, String),
    #[error("it sent an event that cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("it sent an event where {0}")]
    TooManyValues(#[from] json::TooManyValues),
    #[error("it made over {} tool calls in one reply", super::api::MAX_TOOL_CALLS)]
    TooManyCalls,
    #[error("it sent over {0} items in one reply")]
    TooManyItems(usize),
    #[error("the stream ended before the reply did")]
    CutShort,
}

impl StreamError {
    /// For an event whose data is an error.
    pub(super) fn reported(data: &[u8]) -> Self {
        Self::Reported(message_in(data))
    }

    pub(super) fn kind(&self) -> ErrorKind {
        match self {
            Self::Reported(message) => ErrorKind::of_reported(message),
            Self::Aborted => ErrorKind::ServerError,
            Self::Stopped(kind, _) => *kind,
            Self::Unreadable(_)
            | Self::TooManyValues(_)
            | Self::TooManyCalls
            | Self::TooManyItems(_)
            | Self::CutShort => ErrorKind::BrokenStream,
        }
    }
}

/// The message in a provider's error body, or else the whole body.
pub(super) fn message_in(body: &[u8]) -> String {
    let text = json::repaired(String::from_utf8_lossy(body).into());
    let json = json::tree(&text).unwrap_or_default();
    ["/error/message", "/0/error/message", "/error", "/message", "/detail"]
        .into_iter()
        .find_map(|place| json.pointer(place)?.as_str())
        .map_or_else(|| text.trim().to_owned(), String::from)
}

#[cfg(test)]
mod tests {
    use super::ErrorKind::*;
    use super::*;

    #[test]
    fn the_message_decides_where_the_status_does_not() {
        for (status, message, kind) in [
            (500, "Context size has been exceeded.", ContextOverflow),
            (400, "prompt is too long: 210000 tokens > 200000 maximum", ContextOverflow),
            (413, "", ContextOverflow),
            (400, "Invalid 'tools': array too long", ContentRefused),
            (400, "max_tokens is too large", ContentRefused),
            (400, "image exceeds 5 MB maximum", ImagesRefused),
            (400, "Your credit balance is too low", Account),
            (401, "", Account),
            (402, "", Account),
            (403, "Your input was flagged", ContentRefused),
            (403, "Forbidden", Account),
            (404, "no such model", Unusable),
            (200, "<html>", Unusable),
            (429, "prompt is too long for your rate", RateLimited),
            (500, "", ServerError),
            (501, "", Unusable),
            (503, "image service is down", Unavailable),
        ] {
            assert_eq!(ErrorKind::of_response(status, message, false), kind, "{status} {message}");
        }
        assert_eq!(ErrorKind::of_response(500, "", true), Unavailable);
    }

    #[test]
    fn only_a_providers_own_message_is_classified() {
        let reported = |data: &str| StreamError::reported(data.as_bytes()).kind();
        assert_eq!(reported(r#"{"error":{"message":"prompt is too long"}}"#), ContextOverflow);
        assert_eq!(reported(r#"{"error":"no image support"}"#), ImagesRefused);
        assert_eq!(reported(r#"{"error":{"message":"oops","param":"image"}}"#), ServerError);

        // The parser's message quotes the event, which can say anything.
        let unreadable = StreamError::from(serde_json::from_str::<u8>("\"image\"").unwrap_err());
        assert!(unreadable.to_string().contains("image"));
        assert_eq!(unreadable.kind(), BrokenStream);
    }
}
