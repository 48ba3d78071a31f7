//! AG-UI: a run's input, and its events.

mod events;
mod export;
mod post;
#[cfg(test)]
mod tests;

use jangate_protocol::shared_files::SharedFile;
use serde_json::{Value, json};

pub use self::events::Events;
pub(crate) use self::export::MESSAGE_WRITER;
pub use self::post::read;

/// In an assistant message's id, before the id of the saved reply that it is to replace. Some
/// frontends drop a message's metadata, but all post its id back.
const REPLACES: &str = "_replaces_";

/// In an assistant message's id, before the [`first_part`] of the id of a message that is void, because
/// its reply was asked for again. The thread lacks that message.
const RESTARTS: &str = "_restarts_";

const FILE_ACTIVITY: &str = "file";

/// The id and the content of the activity message that shows a shared file. An assistant's message
/// can hold only text.
fn shared_file(file: &SharedFile) -> (String, Value) {
    let SharedFile { file_id, name, media_type, size, url, .. } = file;
    let content = json!({"fileId": file_id, "filename": name, "mimeType": media_type, "size": size, "url": url});
    (format!("file_{file_id}"), content)
}

/// A message's id without what it says of other messages.
fn first_part(id: &str) -> &str {
    [REPLACES, RESTARTS].iter().fold(id, |id, mark| id.split_once(mark).map_or(id, |it| it.0))
}
