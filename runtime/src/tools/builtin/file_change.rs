//! Replaces a file's content, for `write` and `edit`: first a diff to approve, then the write.

use std::io::{self, Write};
use std::sync::Arc;

use cap_std::fs::OpenOptions;
use jangate_protocol::excerpt;
use similar::TextDiff;

use super::blocking_plan;
use super::project::{Place, Project, read_file};
use super::text_file::{DIFF_TIME, TextFile};
use crate::tools::{Plan, ToolError, ToolOutput};

const MAX_DIFF_BYTES: usize = 256 * 1024;

/// `old` is `None` for a new file.
pub(crate) fn unified_diff(path: &str, old: Option<&str>, new: &str) -> String {
    let old_name = old.map_or_else(|| "/dev/null".into(), |_| format!("a/{path}"));
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old.unwrap_or_default(), new);
    excerpt(
        &diff.unified_diff().header(&old_name, &format!("b/{path}")).to_string(),
        MAX_DIFF_BYTES,
    )
}

/// A file as it was when a change to it was planned.
pub(super) struct OldFile {
    pub(super) place: Place,
    /// `None` if there is no such file yet.
    pub(super) bytes: Option<Vec<u8>>,
}

pub(super) struct FileChange {
    new_bytes: Vec<u8>,
    diff: String,
}

impl OldFile {
    pub(super) fn read(mut place: Place) -> Result<Self, ToolError> {
        // A link's target is what gets replaced, and what the user is shown.
        if let Ok(target) = place.base.canonicalize(&place.path) {
            place.path = target;
        }
        let bytes = current_bytes(&place)?;
        if bytes.is_none() && place.base.symlink_metadata(&place.path).is_ok() {
            return Err(place.refusal("is a link to nothing"));
        }
        Ok(Self { place, bytes })
    }

    /// The change from `old`, which is this file decoded, to `new` in the same encoding.
    pub(super) fn change(&self, old: &TextFile<'_>, new: &str) -> FileChange {
        let old_text = self.bytes.as_ref().map(|_| &*old.text);
        FileChange {
            new_bytes: old.encode(new),
            diff: unified_diff(&self.place.to_string(), old_text, new),
        }
    }

    pub(super) fn plan(self, change: FileChange, project: Arc<Project>) -> Plan {
        let target = self.place.target(Some(change.diff.clone()));
        let apply = move || {
            // Even an empty new file takes room.
            let growth = self.bytes.as_ref().map_or(change.new_bytes.len().max(1), |old| {
                change.new_bytes.len().saturating_sub(old.len())
            });
            project.check_room(growth as u64)?;
            self.apply(change)
        };
        blocking_plan(apply).with_target(target)
    }

    fn apply(self, FileChange { new_bytes, diff }: FileChange) -> Result<ToolOutput, ToolError> {
        let Self { place, bytes } = self;
        if current_bytes(&place)? != bytes {
            return Err(
                place.refusal("changed while the call waited for permission; read it again")
            );
        }
        replace(&place, &new_bytes).map_err(|error| ToolError::io(&place, error))?;
        let text = format!("Wrote {} bytes to {place}.", new_bytes.len());
        Ok(ToolOutput { diff: Some(diff), ..ToolOutput::text(text) })
    }
}

fn current_bytes(place: &Place) -> Result<Option<Vec<u8>>, ToolError> {
    match read_file(&place.base, &place.path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| ToolError::io(place, error)),
    }
}

/// Writes a new file and renames it, so that a crash or a full disk leaves the old one whole.
fn replace(Place { base, path, .. }: &Place, content: &[u8]) -> io::Result<()> {
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        base.create_dir_all(folder)?;
    }
    let permissions = base.metadata(path).ok().map(|old| old.permissions());
    if permissions.as_ref().is_some_and(|it| it.readonly()) {
        return Err(io::Error::other("it is read-only"));
    }
    let draft = path.with_file_name(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
    let mut file = base.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
    let mut finish = || {
        permissions.clone().map_or(Ok(()), |it| file.set_permissions(it))?;
        file.write_all(content)?;
        file.sync_data()?;
        base.rename(&draft, base, path)
    };
    finish().inspect_err(|_| drop(base.remove_file(&draft)))
}
