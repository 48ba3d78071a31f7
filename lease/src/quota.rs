//! What a lease needs of its owner's limits, which all of that owner's leases share.

use std::fmt::Debug;
use std::time::Instant;

use jangate_config::Tokens;
use jangate_protocol::event::Cost;
use jangate_protocol::gateway::Refusal;

/// A live session's place under `limits.sessions_per_user`. Dropping it frees the place.
pub type SessionPermit = Box<dyn Debug + Send + Sync>;

/// What one request costs. Dropping it makes that final.
pub trait Charge: Send + Sync {
    /// Replaces what was charged before. `cost` is the provider's own figure.
    fn set(&mut self, tokens: Tokens, cost: Option<Cost>);
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Spent {
    pub tokens: u64,
    /// `None` if no model that was used has a price.
    pub cost: Option<Cost>,
}

pub trait Quota: Send + Sync {
    /// Counts a client's frame against the frame rate.
    fn spend_frame(&self, bytes: usize, now: Instant) -> Result<(), Refusal>;

    /// Until when to read no more from the connection that sent such a frame.
    fn pause_after(&self, bytes: usize, was_refused: bool, now: Instant) -> Option<Instant>;

    /// Checks the budget, and counts a `turn/start` against the turn rate.
    fn admit_turn(&self, now: Instant) -> Result<(), Refusal>;

    /// Records a turn that the child has accepted.
    fn record_turn(&self);

    /// An error says which budget is spent.
    fn check_budget(&self) -> Result<(), Refusal>;

    /// Whether the child has called the broker in this turn, which is then the only meter.
    fn has_used_broker(&self) -> bool;

    /// A charge of nothing yet, for a request that went around the broker.
    fn open_charge(&self, provider: &str, model: &str) -> Box<dyn Charge>;

    /// What was charged since the last call, by the broker too.
    fn end_turn(&self) -> Spent;

    fn admit_session(&self) -> Result<SessionPermit, Refusal>;

    /// Lets other nodes know of a change of sessions.
    fn publish(&self);
}
