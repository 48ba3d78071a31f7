//! Vercel's AI SDK: the messages that `useChat` posts, and its UI message stream.

mod chunks;
mod export;
mod post;
#[cfg(test)]
mod tests;

use jangate_protocol::shared_files::SharedFile;
use serde_json::{Value, json};

pub use self::chunks::Chunks;
pub(crate) use self::export::MESSAGE_WRITER;
pub use self::post::read;

/// The type of the part that ends a step whose reply was asked for again. The thread lacks that step.
const VOID_STEP: &str = "data-step-restarted";

/// A `file` chunk, which is also a message's part. A chunk has no key for a name.
fn shared_file(SharedFile { file_id, name, media_type, size, url, .. }: &SharedFile) -> Value {
    let own = json!({"fileId": file_id, "filename": name, "size": size});
    json!({"type": "file", "url": url, "mediaType": media_type, "providerMetadata": {"jangate": own}})
}
