//! Vercel's AI SDK: the messages that `useChat` posts, and its UI message stream.

mod chunks;
mod export;
mod post;
#[cfg(test)]
mod tests;

pub use self::chunks::Chunks;
pub(crate) use self::export::MESSAGE_WRITER;
pub use self::post::read;
