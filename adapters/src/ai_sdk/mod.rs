//! Vercel's AI SDK: the messages that `useChat` posts, and its UI message stream.

mod chunks;
mod messages;

pub use self::chunks::Chunks;
pub(crate) use self::messages::export;
pub use self::messages::read;
