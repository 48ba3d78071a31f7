//! Why a request to a provider failed. No I/O.
//!
//! A failure that we detect gets its kind where it is detected. Only a provider's own report is
//! classified, and that is done here for every API.

mod broker;
mod classify;
mod explain;
mod failure;
mod report;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jangate_config::ModelSettings;
use jangate_protocol::json;

pub(super) use self::broker::NO_RESPONSE;
pub(crate) use self::classify::Blamed;
pub(super) use self::explain::explain;
pub(super) use self::report::Report;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ProviderError {
    pub(crate) kind: ErrorKind,
    /// Safe to show to a client: it holds neither the provider's address nor its keys.
    pub(crate) message: String,
    /// How long the provider asked us to wait.
    pub(crate) retry_after: Option<Duration>,
    /// No response came at all, as opposed to one that broke off.
    pub(crate) unreachable: bool,
    /// The refusal has shown what the model takes, so the request is worth making again.
    pub(crate) has_taught: bool,
    /// The broker has said not to send the request again.
    pub(super) is_final: bool,
    /// What the provider itself said. It is not masked, so it is never shown.
    pub(super) report: Option<Box<Report>>,
}

impl ProviderError {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            retry_after: None,
            unreachable: false,
            has_taught: false,
            is_final: false,
            report: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    KeyRefused,
    /// The account's credit, or its quota for the day, is spent.
    OutOfCredit,
    /// The account may not make this request for another reason, such as its region.
    Account,
    /// The model does not exist, is retired, or is not open to this account.
    UnknownModel,
    /// The model works only on OpenAI's Responses API.
    NeedsResponses,
    /// The provider refused a part of the request that is neither the conversation nor the tools.
    SettingRefused(Blamed),
    ToolsRefused,
    /// Any other reply that is of no use, such as a 404 or a web page.
    Unusable,
    /// The provider refused something in the conversation, or did not say what it refused.
    ContentRefused,
    ImagesRefused,
    /// The conversation is too long for the model.
    ContextOverflow,
    /// The broker refuses, since a budget of the user's is spent.
    BudgetSpent,
    /// The broker refuses this process's credential.
    NotLeased,
}

impl ErrorKind {
    /// Whether the same request may well work a little later.
    pub(crate) fn is_transient(self) -> bool {
        matches!(self, Self::Unreachable | Self::RateLimited | Self::Unavailable)
    }

    /// Whether the server broke down. That may be chance, or this request may break it every time.
    pub(crate) fn is_crash(self) -> bool {
        matches!(self, Self::ServerError | Self::BrokenStream)
    }
}

/// Why a stream's events do not make a reply.
#[derive(Debug, thiserror::Error)]
pub(super) enum StreamError {
    /// The provider sent an error.
    #[error("{}", .0.message)]
    Reported(Box<Report>),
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
        Self::Reported(Box::new(Report::read(data)))
    }

    pub(super) fn kind(&self) -> ErrorKind {
        match self {
            Self::Reported(report) => report.kind(None, &ModelSettings::default()),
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
