//! What users do with files, as audit lines. A line names the file, and holds none of its content.

use jangate_auth::Identity;
use jangate_protocol::excerpt;
use serde_json::json;

use super::{audit, with_actor};

const MAX_PATH_BYTES: usize = 1024;

pub(crate) enum FileAction {
    Uploaded {
        bytes: u64,
    },
    /// It has begun, and may yet be cut short.
    Downloaded {
        bytes: u64,
        by_link: bool,
    },
    Deleted,
}

#[derive(Clone)]
pub(crate) enum FileName {
    InProject { cwd: String, path: String },
    Shared { id: String },
}

pub(crate) fn note(caller: &Identity, profile: &str, file: &FileName, action: FileAction) {
    let (event, mut details) = match action {
        FileAction::Uploaded { bytes } => ("file_uploaded", json!({"bytes": bytes})),
        FileAction::Downloaded { bytes, by_link } => {
            let via = if by_link { "link" } else { "token" };
            ("file_downloaded", json!({"bytes": bytes, "via": via}))
        }
        FileAction::Deleted => ("file_deleted", json!({})),
    };
    match file {
        FileName::InProject { cwd, path } => {
            details["cwd"] = json!(cwd);
            details["path"] = json!(excerpt(path, MAX_PATH_BYTES));
        }
        FileName::Shared { id } => details["sharedFile"] = json!(id),
    }
    details["profile"] = json!(profile);
    details["tokenId"] = json!(caller.token_id);
    audit::record(event, Some(&caller.owner), with_actor(details, caller.acted_by()));
}
