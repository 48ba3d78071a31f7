//! What the broker tells a runtime: which errors are its own, and how an agent's requests have fared.

use serde::{Deserialize, Serialize};

use crate::event::Usage;

/// For the ACP bridge, which does not see its agent's requests. A `POST`, with the most requests
/// that the turn may make as its query, begins a turn. A `GET` gives its [`TurnReport`].
pub const TURN_PATH: &str = "/.turn";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TurnReport {
    /// Requests that a model is still answering.
    pub open: u32,
    pub usage: Usage,
    /// Set unless a later request has been accepted.
    pub failure: Option<RequestFailure>,
    /// How many requests have failed in a row.
    pub failures: u32,
    /// A request was refused for passing the turn's limit.
    pub is_over_limit: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RequestFailure {
    /// `None` within a stream.
    pub status: Option<u16>,
    /// The [`Kind`] of an error that is the broker's own.
    pub kind: Option<String>,
    /// With the provider's keys masked.
    pub body: String,
}

/// Its value is a [`Kind`].
pub const ERROR_HEADER: &str = "jangate-error";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The credential is unknown, or its child does not work for a user just now.
    Credential,
    /// The profile does not allow the model, or it lacks the price that a budget needs.
    Model,
    /// A sandboxed agent may not use this path or feature.
    Forbidden,
    NotFound,
    Invalid,
    TooLarge,
    Budget,
    /// There is no room for the request just now.
    Busy,
    /// The provider keeps failing, and was not asked.
    Failing,
    Unreachable,
    TimedOut,
}

impl Kind {
    const ALL: [Self; 11] = [
        Self::Credential,
        Self::Model,
        Self::Forbidden,
        Self::NotFound,
        Self::Invalid,
        Self::TooLarge,
        Self::Budget,
        Self::Busy,
        Self::Failing,
        Self::Unreachable,
        Self::TimedOut,
    ];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Credential => "credential",
            Self::Model => "model",
            Self::Forbidden => "forbidden",
            Self::NotFound => "not_found",
            Self::Invalid => "invalid",
            Self::TooLarge => "too_large",
            Self::Budget => "budget",
            Self::Busy => "busy",
            Self::Failing => "failing",
            Self::Unreachable => "unreachable",
            Self::TimedOut => "timed_out",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name)
    }
}
