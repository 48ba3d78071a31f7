//! AG-UI: a run's input, and its events.

mod events;
mod export;
mod post;
#[cfg(test)]
mod tests;

pub use self::events::Events;
pub(crate) use self::export::MESSAGE_WRITER;
pub use self::post::read;

/// In an assistant message's id, before the id of the saved reply that it is to replace. Some
/// frontends drop a message's metadata, but all post its id back.
const REPLACES: &str = "_replaces_";
