//! An error that the gateway's broker gave in a provider's place. Its header says what it is, so
//! neither its status nor its words are judged.

use jangate_protocol::broker::Kind;

use super::{ErrorKind, ProviderError};

/// The words for a provider that does not respond, whether we or the broker stop waiting first.
pub(in crate::provider) const NO_RESPONSE: &str = "cannot be reached: it timed out";

impl ProviderError {
    /// `said` is the broker's sentence. `kind` is `None` if it is newer than this build.
    pub(in crate::provider) fn of_broker(kind: Option<Kind>, provider: &str, said: &str) -> Self {
        let kind = match kind {
            Some(Kind::Unreachable) => ErrorKind::Unreachable,
            Some(Kind::TimedOut) => ErrorKind::TimedOut,
            Some(Kind::Busy | Kind::Failing) | None => ErrorKind::Unavailable,
            Some(Kind::TooLarge) => ErrorKind::ContextOverflow,
            Some(Kind::Budget) => ErrorKind::BudgetSpent,
            Some(Kind::Credential) => ErrorKind::NotLeased,
            Some(Kind::Model | Kind::Forbidden | Kind::NotFound | Kind::Invalid) => {
                ErrorKind::Misconfigured
            }
        };
        let (message, unreachable) = match kind {
            ErrorKind::TimedOut => (format!("provider `{provider}`: {NO_RESPONSE}"), true),
            ErrorKind::Unreachable | ErrorKind::Unavailable => {
                (format!("provider `{provider}`: {said}"), true)
            }
            _ => (format!("the gateway refused a request to provider `{provider}`: {said}"), false),
        };
        Self { unreachable, ..Self::new(kind, message) }
    }
}
