//! Listing a folder of any size, a page at a time.

use std::collections::BinaryHeap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cap_std::fs::{Dir, Metadata};
use jangate_protocol::files::{FileEntry, FileKind, FileList};

use super::path::FilePath;
use super::{FileError, UserFiles};

const DEFAULT_LIMIT: usize = 200;
const MAX_LIMIT: usize = 1000;

impl UserFiles {
    pub(crate) async fn list(
        self: &Arc<Self>,
        cwd: Option<&str>,
        path: &str,
        limit: Option<usize>,
        cursor: Option<&str>,
    ) -> Result<FileList, FileError> {
        let place = self.place(cwd, FilePath::of_folder(path)?)?;
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(FileError::Invalid(format!("limit must be from 1 to {MAX_LIMIT}")));
        }
        let after = URL_SAFE_NO_PAD.decode(cursor.unwrap_or_default()).map(OsString::from_vec);
        let after =
            after.map_err(|_| FileError::Invalid("cursor is not a list's nextCursor".into()))?;
        self.run(move |_| {
            let project = match place.open_project() {
                Err(FileError::Missing(_)) if place.path.is_top() => return Ok(FileList::default()),
                opened => opened?,
            };
            let folder = project.open_dir(&place.path);
            folder
                .and_then(|it| page(&it, &place.path, &after, limit))
                .map_err(|it| place.error(it))
        })
        .await
    }
}

/// It reads the whole folder, and holds only the page.
fn page(folder: &Dir, path: &FilePath, after: &OsString, limit: usize) -> io::Result<FileList> {
    let (mut first_names, mut has_more) = (BinaryHeap::new(), false);
    for entry in folder.entries()? {
        first_names.extend(Some(entry?.file_name()).filter(|name| name > after));
        if first_names.len() > limit {
            first_names.pop();
            has_more = true;
        }
    }
    let last = first_names.peek().filter(|_| has_more);
    let next_cursor = last.map(|name| URL_SAFE_NO_PAD.encode(name.as_encoded_bytes()));
    let mut files = Vec::new();
    for name in first_names.into_sorted_vec() {
        match folder.symlink_metadata(&name) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            metadata => files.push(entry(&path.child(&name.to_string_lossy()), &metadata?)),
        }
    }
    Ok(FileList { files, next_cursor })
}

pub(super) fn entry(path: &FilePath, metadata: &Metadata) -> FileEntry {
    let (kind, size) = match metadata.file_type() {
        kind if kind.is_file() => (FileKind::File, metadata.len()),
        kind if kind.is_dir() => (FileKind::Directory, 0),
        kind if kind.is_symlink() => (FileKind::Link, 0),
        _ => (FileKind::Other, 0),
    };
    let modified = metadata.modified().ok();
    let age = modified.and_then(|it| it.into_std().duration_since(std::time::UNIX_EPOCH).ok());
    let modified_at = age.unwrap_or_default().as_millis() as u64;
    FileEntry { path: path.to_string(), kind, size, modified_at }
}
