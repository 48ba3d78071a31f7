//! `write` and `edit`.

use std::io::{self, Write};
use std::time::Duration;

use cap_std::fs::OpenOptions;
use jangate_protocol::excerpt;
use serde_json::Value;
use similar::TextDiff;

use super::project::{MAX_FILE_BYTES, Place, read_file};
use super::{Builtin, text};
use crate::tools::{Consent, ToolOutput};

const MAX_DIFF_BYTES: usize = 256 * 1024;
/// After this, the diff is still right but may be longer than it has to be.
const DIFF_TIME: Duration = Duration::from_secs(1);

pub(in crate::tools) struct Change {
    place: Place,
    /// `None` if there is no such file yet.
    before: Option<Vec<u8>>,
    after: String,
    diff: String,
}

impl Change {
    pub(super) fn plan(tool: Builtin, mut place: Place, args: &Value) -> Result<Self, String> {
        // Write through a link, instead of replacing it, and show where that leads.
        if let Ok(target) = place.base.canonicalize(&place.path) {
            place.path = target;
        }
        let before = current(&place)?;
        let after = match (tool, &before) {
            (_, None) if place.base.symlink_metadata(&place.path).is_ok() => {
                return Err(format!("{place} is a link to nothing"));
            }
            (Builtin::Write, _) => text(args, "content").to_owned(),
            (_, None) => return Err(format!("{place} does not exist")),
            (_, Some(bytes)) => edited(
                str::from_utf8(bytes).map_err(|_| format!("{place} is not UTF-8 text"))?,
                args,
            )?,
        };
        let old = String::from_utf8_lossy(before.as_deref().unwrap_or_default());
        let old_name = if before.is_some() { format!("a/{place}") } else { "/dev/null".into() };
        let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&*old, &after);
        let diff = excerpt(
            &diff.unified_diff().header(&old_name, &format!("b/{place}")).to_string(),
            MAX_DIFF_BYTES,
        );
        Ok(Self { place, before, after, diff })
    }

    pub(super) fn consent(&self, tool: Builtin) -> Consent {
        let mut consent = tool.consent_at(&self.place, "write");
        consent.prompt.diff = Some(self.diff.clone());
        consent
    }

    pub(super) fn apply(self) -> Result<ToolOutput, String> {
        let Self { place, before, after, diff } = self;
        if current(&place)? != before {
            return Err(format!(
                "{place} changed while the call waited for permission; read it again"
            ));
        }
        replace(&place, after.as_bytes()).map_err(|error| place.failed(error))?;
        Ok(ToolOutput {
            diff: Some(diff),
            ..Ok(format!("Wrote {} bytes to {place}.", after.len())).into()
        })
    }
}

fn current(place: &Place) -> Result<Option<Vec<u8>>, String> {
    match read_file(&place.base, &place.path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| place.failed(error)),
    }
}

fn edited(content: &str, args: &Value) -> Result<String, String> {
    let (mut old, mut new) = (text(args, "old_text").to_owned(), text(args, "new_text").to_owned());
    // `read` shows lines without their ends, so the model cannot know which kind the file has.
    if content.contains("\r\n") && (!content.contains(&old) || !old.contains('\n')) {
        [old, new] = [old, new].map(|text| text.replace("\r\n", "\n").replace('\n', "\r\n"));
    }
    match content.matches(&old).count() {
        0 => Err("old_text is not in the file".into()),
        count if count > 1 && args["replace_all"] != true => Err(format!(
            "old_text is in the file {count} times; give more of it, or set replace_all"
        )),
        count if count.saturating_mul(new.len()) as u64 > MAX_FILE_BYTES => {
            Err(format!("the file would be over {MAX_FILE_BYTES} bytes"))
        }
        _ => Ok(content.replace(&old, &new)),
    }
}

/// Through a new file, so that a crash or a full disk leaves the old one whole.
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
