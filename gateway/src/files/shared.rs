//! The snapshots that `share_file` makes, and the links to them. Only a runtime writes one.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use jangate_auth::Identity;
use jangate_protocol::files::FileLink;
use jangate_protocol::shared_files::LIFE_WITHOUT_THREAD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::project::open_regular;
use super::{Download, FileError, Files, UserFiles};
use crate::access::Access;
use crate::telemetry::files::{FileAction, FileName};

/// In the user's state. It has a folder for each id.
const FOLDER: &str = "share/jangate/shared-files/v1";
const VERSION: u32 = 1;
const ID_DIGITS: usize = 32;
const MAX_DESCRIPTION_BYTES: u64 = 64 * 1024;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Description {
    version: u32,
    name: String,
    media_type: Option<String>,
    thread_id: Option<String>,
}

impl Files {
    /// The path and query that download a shared file as `reader`, for a few minutes. No I/O.
    pub(crate) fn link(&self, reader: &Identity, profile: &str, file_id: &str) -> String {
        sign(&self.access, reader, profile, file_id).url
    }
}

fn sign(access: &Access, reader: &Identity, profile: &str, id: &str) -> FileLink {
    let (signature, expires_at) = access.sign_file_link(reader, profile, id);
    // The id may come from an event of any runtime, so it could be any text.
    let id = utf8_percent_encode(id, NON_ALPHANUMERIC);
    FileLink { url: format!("/v1/shared-files/{id}?signature={signature}"), expires_at }
}

impl UserFiles {
    /// Like [`Files::link`], if there is such a file.
    pub(crate) async fn link_shared(self: &Arc<Self>, id: String) -> Result<FileLink, FileError> {
        self.open_shared(id.clone()).await?;
        Ok(sign(&self.access, &self.caller, &self.profile, &id))
    }

    pub(crate) async fn open_shared(self: &Arc<Self>, id: String) -> Result<Download, FileError> {
        self.run(move |user| {
            let folder = user.open_snapshots(&id)?;
            let open = |name| {
                let file = open_regular(&folder, &Path::new(&id).join(name));
                file.map_err(failure)?.ok_or_else(unknown)
            };
            let mut text = Vec::new();
            open("file.json")?.take(MAX_DESCRIPTION_BYTES).read_to_end(&mut text)?;
            let Ok(Description { version: VERSION, name, media_type, thread_id }) =
                serde_json::from_slice(&text)
            else {
                return Err(FileError::conflict(id, "is damaged, or needs a newer jangate"));
            };
            let content = open("content")?;
            let age = content.metadata()?.modified()?.elapsed().unwrap_or_default();
            if thread_id.is_none() && age > LIFE_WITHOUT_THREAD {
                return Err(unknown());
            }
            Ok(Download::new(user, content, FileName::Shared { id }, name, media_type)?)
        })
        .await
    }

    pub(crate) async fn delete_shared(self: &Arc<Self>, id: String) -> Result<(), FileError> {
        self.run(move |user| {
            jangate_os::remove_tree_in(user.open_snapshots(&id)?, id.as_ref()).map_err(failure)?;
            user.audit(&FileName::Shared { id }, FileAction::Deleted);
            Ok(())
        })
        .await
    }

    /// The folder in which `id` is safe to use as a name. Blocks.
    fn open_snapshots(&self, id: &str) -> Result<Dir, FileError> {
        if id.len() != ID_DIGITS || !id.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f')) {
            return Err(unknown());
        }
        let state = Dir::open_ambient_dir(&self.state, ambient_authority());
        state.and_then(|state| state.open_dir(FOLDER)).map_err(failure)
    }
}

/// The same whether it never was, is deleted, or is another user's.
fn unknown() -> FileError {
    FileError::Missing("you have no shared file with this id".into())
}

fn failure(error: io::Error) -> FileError {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied => unknown(),
        _ => error.into(),
    }
}
