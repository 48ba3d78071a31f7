//! AG-UI: a run's input, and its events.

mod events;
mod export;
mod post;
#[cfg(test)]
mod tests;

pub use self::events::Events;
pub(crate) use self::export::MESSAGE_WRITER;
pub use self::post::read;

// Some frontends drop a message's metadata, but all post its id back. So these two go in ids.

/// In an assistant message's id, before the id of the saved reply that it is to replace.
const REPLACES: &str = "_replaces_";
/// At the end of a tool message's id, if the turn ended before the call had a result.
const INTERRUPTED: &str = "_interrupted";
