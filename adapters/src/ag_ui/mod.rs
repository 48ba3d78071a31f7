//! AG-UI: a run's input, and its events.

mod events;
mod messages;

pub use self::events::Events;
pub(crate) use self::messages::export;
pub use self::messages::read;
