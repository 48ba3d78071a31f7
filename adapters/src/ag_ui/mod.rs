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

/// In an assistant message's id, before the [`first_part`] of the id of a message that is void, because
/// its reply was asked for again. The thread lacks that message.
const RESTARTS: &str = "_restarts_";

/// A message's id without what it says of other messages.
fn first_part(id: &str) -> &str {
    [REPLACES, RESTARTS].iter().fold(id, |id, mark| id.split_once(mark).map_or(id, |it| it.0))
}
