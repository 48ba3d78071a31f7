//! What a lease needs of its owner's limits, which all of that owner's leases share.

use std::fmt::Debug;
use std::time::Instant;

use jangate_protocol::gateway::Refusal;

/// A live session's place under `limits.sessions_per_user`. Dropping it frees the place.
pub type SessionPermit = Box<dyn Debug + Send + Sync>;

pub trait Quota: Send + Sync {
    /// Counts a client's frame against the frame rate.
    fn spend_frame(&self, bytes: usize, now: Instant) -> Result<(), Refusal>;

    /// Until when to read no more from the connection that sent such a frame.
    fn pause_after(&self, bytes: usize, was_refused: bool, now: Instant) -> Option<Instant>;

    /// Checks the budget, and counts a `turn/start` against the turn rate.
    fn admit_turn(&self, now: Instant) -> Result<(), Refusal>;

    /// Records a turn that the child has accepted.
    fn record_turn(&self);

    /// Charges model tokens, or refunds them if an estimate was too high. An error says that the
    /// budget is now spent; the charge stands either way.
    fn charge_tokens(&self, tokens: i64) -> Result<(), Refusal>;

    fn admit_session(&self) -> Result<SessionPermit, Refusal>;

    /// Lets other nodes know the owner's usage, after a turn or a change of sessions.
    fn publish(&self);
}
