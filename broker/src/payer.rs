//! What the broker needs of the user that a child works for.

use futures_util::future::BoxFuture;
use jangate_config::ModelChoice;
use jangate_protocol::broker::Kind;
use jangate_protocol::gateway::Owner;

use crate::Usage;

pub trait Payer: Send + Sync {
    fn user(&self) -> &Owner;

    /// Told of each request for a model's text, before it is judged.
    fn note_request(&self);

    /// No memory yet, for one request's body or reply.
    fn room(&self) -> Box<dyn Room>;

    /// Checks the budgets, and opens a charge of nothing.
    fn admit<'a>(
        &'a self,
        model: ModelChoice<'a>,
    ) -> BoxFuture<'a, Result<Box<dyn Charge>, Denial>>;

    fn note_outcome(&self, provider: &str, outcome: Outcome);

    /// Told when a lease's sandbox first asks the proxy for this host with this outcome.
    fn note_egress(&self, host: &str, port: u16, outcome: Egress);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Egress {
    Allowed,
    Refused,
    Unreachable,
}

/// Memory that counts as the user's, until it is dropped.
pub trait Room: Send + Sync {
    /// False if there is not that much.
    fn grow_to(&mut self, bytes: usize) -> bool;
}

/// What one request costs. Dropping it makes that final.
pub trait Charge: Send + Sync {
    /// Replaces what was charged before. `is_writing` says that the model has written more, and has not finished.
    fn set(&mut self, usage: Usage, is_writing: bool);
}

/// Why a user may not ask a model.
#[derive(Debug)]
pub enum Denial {
    /// Says which one.
    BudgetSpent(String),
    /// A budget in money applies, and the model has no price.
    NoPrice,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Answered,
    /// The provider's status was not a success.
    ProviderError,
    /// The reply broke off, or stalled.
    Cut,
    /// The child hung up.
    Abandoned,
    Refused(Kind),
}

impl Outcome {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Answered => "ok",
            Self::ProviderError => "provider_error",
            Self::Cut => "cut",
            Self::Abandoned => "abandoned",
            Self::Refused(kind) => kind.as_str(),
        }
    }
}
