//! Vercel's AI SDK: the messages that `useChat` posts, and its UI message stream.

mod chunks;
mod export;
mod post;
#[cfg(test)]
mod tests;

pub use self::chunks::Chunks;
pub(crate) use self::export::MESSAGE_WRITER;
pub use self::post::read;

/// Provider metadata that gives a result's status, which a frontend posts back with the part.
fn status_metadata(status: jangate_protocol::threads::CallStatus) -> serde_json::Value {
    serde_json::json!({"jangate": {"status": status}})
}
