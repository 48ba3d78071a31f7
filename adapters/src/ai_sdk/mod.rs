//! Vercel's AI SDK: the messages that `useChat` posts, and its UI message stream.

mod chunks;
mod export;
mod post;
#[cfg(test)]
mod tests;

pub use self::chunks::Chunks;
pub(crate) use self::export::MESSAGE_WRITER;
pub use self::post::read;

/// The type of the part that ends a step whose reply was asked for again. The thread lacks that step.
const VOID_STEP: &str = "data-step-restarted";
