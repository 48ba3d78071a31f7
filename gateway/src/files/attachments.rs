//! Saving a chat's attachment in the project, under a name that replaces nothing.

use std::io::{self, ErrorKind, Read, Write};

use bytes::Bytes;
use cap_std::fs::Dir;
use jangate_auth::Identity;
use jangate_protocol::gateway::Refusal;

use super::path::{FilePath, safe_name};
use super::project::open_regular;
use super::upload::growth;
use super::{FileError, Files, UserFiles};
use crate::telemetry::files::FileAction;

const FOLDER: &str = "uploads";
const MAX_NAMESAKES: u32 = 10_000;
const COMPARED_BYTES: usize = 64 * 1024;

pub(crate) struct Saved {
    /// From the project's top.
    pub(crate) path: String,
    pub(crate) is_new: bool,
}

impl Files {
    /// The same bytes under the same name are one file, since a chat sends its attachments again.
    pub(crate) async fn save_attachment(
        &self,
        caller: &Identity,
        profile: &str,
        cwd: Option<&str>,
        name: &str,
        bytes: Bytes,
    ) -> Result<Saved, Refusal> {
        let user = self.admit(caller, Some(profile)).await?;
        let (cwd, name) = (cwd.map(String::from), name.to_owned());
        let saved = user.run(move |user| user.save(cwd.as_deref(), &name, &bytes)).await;
        saved.map_err(|it| caller.attribute(it.into()))
    }
}

impl UserFiles {
    /// Blocks.
    fn save(&self, cwd: Option<&str>, wanted: &str, bytes: &[u8]) -> Result<Saved, FileError> {
        let (size, uploads) = (bytes.len() as u64, FilePath::of_folder(FOLDER)?);
        self.check_size(size)?;
        let numbered = |number| self.place(cwd, uploads.child(&safe_name(wanted, number)));
        let folder = numbered(1)?.make_parent()?;
        for number in 1..=MAX_NAMESAKES {
            let place = numbered(number)?;
            let name = place.path.name();
            if folder.symlink_metadata(name).is_err() {
                let _claim = self.claim(growth(size, None))?;
                let draft = self.new_draft()?;
                draft.file().write_all(bytes)?;
                let _lock = self.slot.lock_folder();
                match draft.publish_new(&folder, name.as_ref()) {
                    // Another request took the name first, perhaps with these very bytes.
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    Err(error) => return Err(place.error(error)),
                    Ok(()) => {
                        self.audit(&place.name_in_audit(), FileAction::Uploaded { bytes: size });
                        return Ok(Saved { path: place.path.to_string(), is_new: true });
                    }
                }
            }
            if holds(&folder, name, bytes).unwrap_or(false) {
                return Ok(Saved { path: place.path.to_string(), is_new: false });
            }
        }
        Err(FileError::conflict(numbered(1)?.path, "has too many namesakes; delete some"))
    }
}

fn holds(folder: &Dir, name: &str, bytes: &[u8]) -> io::Result<bool> {
    let Some(mut file) = open_regular(folder, name.as_ref())? else { return Ok(false) };
    if file.metadata()?.len() != bytes.len() as u64 {
        return Ok(false);
    }
    let mut buffer = vec![0; COMPARED_BYTES];
    for part in bytes.chunks(COMPARED_BYTES) {
        let stored = &mut buffer[..part.len()];
        file.read_exact(stored)?;
        if stored != part {
            return Ok(false);
        }
    }
    Ok(true)
}
