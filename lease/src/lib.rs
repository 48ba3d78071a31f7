//! The rules of a lease: one child process, one owner, and one ordered stream of frames to the client.
//!
//! Nothing here does I/O or reads a clock. A driver gives a [`Lease`] frames and the time, and takes
//! from it frames, [`Effect`]s and its next deadline. What leases share is behind two traits,
//! [`Quota`] and [`toolsets::Toolsets`].
//!
//! A lease is made of small state machines, each with private fields:
//!
//! ```text
//! Lease              passes each input to the machines, and ends them all together
//! ├─ Inbox           client frames that wait, in order, until `Intake` can take them to the child
//! ├─ Conversation    what frames mean
//! │  ├─ Policy       what the profile allows, and rewrites
//! │  ├─ Sessions     the live sessions, with their toolsets
//! │  ├─ TurnSlot     the one turn, its step limit and its deadlines
//! │  ├─ Calls        tool calls and prompts, each of which ends once, a continued turn's too
//! │  └─ Spending     model tokens and the frame rate, charged to the owner's quota
//! ├─ Outgoing        all that leaves the lease
//! │  ├─ Requests     ids in flight, each of which is answered once
//! │  ├─ ChildInput   bytes for the child's stdin
//! │  └─ Outbox       numbered frames for the client, kept for replay
//! ├─ Resumption      lets a new connection go on with the stream
//! └─ Lifetime        ends a lease that is idle, unattended or drained
//! ```

mod conversation;
mod effect;
pub mod frame;
mod inbox;
mod intake;
mod lease;
mod lifetime;
mod outgoing;
pub mod policy;
mod queue;
mod quota;
mod resumption;
mod sessions;
mod settings;
mod stopwatch;
#[cfg(test)]
mod tests;
pub mod toolsets;

pub use self::effect::{Effect, LeaseEvent};
pub use self::lease::Lease;
pub use self::outgoing::outbox::{Frame, Outbox};
pub use self::outgoing::requests::ReplyTo;
pub use self::quota::{Charge, Quota, SessionPermit, Spent};
pub use self::resumption::resume_reply;
pub use self::settings::{Offload, Settings};
pub use self::stopwatch::Stopwatch;
