//! How the broker marks its own errors, so that a runtime can tell them from a provider's.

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
