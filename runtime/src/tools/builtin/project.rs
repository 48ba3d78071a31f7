//! The project folder, and what a path from the model means in it.

use std::fmt;
use std::fs::Permissions;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use jangate_config::{AgentSettings, jan_file};
use jangate_os::{DiskLimit, Mechanism, real_path, without_dots};

use super::lookalike::real_spelling;
use crate::sandbox;
use crate::tools::ToolError;
use crate::tools::approval::Target;

pub(super) const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;
/// A folder's further entries are not looked at.
pub(super) const MAX_FOLDER_ENTRIES: usize = 50_000;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProjectError {
    #[error("cwd `{cwd}`: {error}")]
    NoFolder { cwd: String, error: io::Error },
    #[error(
        "a confined project cannot hold this runtime's config or threads; choose a folder of its own"
    )]
    OverlapsRuntimeFiles,
    #[error("the shell cannot be confined: {0}")]
    CannotConfine(String),
}

pub(crate) struct Project {
    pub(super) root: PathBuf,
    pub(super) is_confined: bool,
    /// `None` if the shell is not confined.
    pub(super) mechanism: Option<Mechanism>,
    pub(super) disk: Option<DiskLimit>,
    scratch: OnceLock<PathBuf>,
}

impl Project {
    /// `home` is the folder under which this runtime keeps its config and threads.
    pub(crate) fn new(
        cwd: &str,
        settings: &AgentSettings,
        is_confined: bool,
        home: Option<&Path>,
    ) -> Result<Self, ProjectError> {
        let root = if settings.hosted { Ok(cwd.into()) } else { Path::new(cwd).canonicalize() };
        let root = root.map_err(|error| ProjectError::NoFolder { cwd: cwd.into(), error })?;
        // A gateway makes this check once, when it starts.
        if is_confined && !settings.hosted {
            let runtime_files = home
                .into_iter()
                .flat_map(|home| [jan_file::path(home), home.join(".local/share/jangate")]);
            if runtime_files
                .map(|path| real_path(&path))
                .any(|path| path.starts_with(&root) || root.starts_with(&path))
            {
                return Err(ProjectError::OverlapsRuntimeFiles);
            }
        }
        let mechanism =
            (is_confined && !settings.denies("shell")).then(|| sandbox::mechanism(settings));
        let mechanism = mechanism.transpose().map_err(ProjectError::CannotConfine)?;
        let disk = sandbox::disk_limit(settings, home);
        Ok(Self { root, is_confined, mechanism, disk, scratch: OnceLock::new() })
    }

    /// Refuses a write that would take the user over `limits.disk`. Blocks.
    pub(crate) fn check_room(&self, more_bytes: u64) -> Result<(), ToolError> {
        let Some(disk) = self.disk.as_ref().filter(|_| more_bytes > 0) else { return Ok(()) };
        match disk.room().map_err(|error| ToolError::io("your files cannot be measured", error))? {
            room if room < more_bytes => Err(ToolError::Refused(disk.explain())),
            _ => Ok(()),
        }
    }

    /// The key under which the project's threads and memory are stored.
    pub(crate) fn name(&self) -> String {
        self.root.to_string_lossy().into_owned()
    }

    /// A confined shell's home and temporary folder, for as long as the session lasts.
    pub(super) fn scratch(&self) -> io::Result<&Path> {
        if let Some(scratch) = self.scratch.get() {
            return Ok(scratch);
        }
        let made = tempfile::Builder::new()
            .prefix("scratch-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(real_path(&std::env::temp_dir()))?;
        Ok(self.scratch.get_or_init(|| made.keep()))
    }

    pub(super) fn locate(&self, path: &str) -> Result<Place, ToolError> {
        // A confined project's links are not resolved here, since one could change before its use.
        // Instead `Dir` refuses to follow a link that leads out.
        let full = if self.is_confined {
            without_dots(&self.root.join(path))
        } else {
            real_path(&self.root.join(path))
        };
        let (base, is_outside) = match full.starts_with(&self.root) {
            true => (&*self.root, false),
            false if self.is_confined => {
                return Err(ToolError::Refused(format!("{path} is outside the project")));
            }
            false => (Path::new("/"), true),
        };
        let folder = jangate_os::open_folder_without_links(base);
        let folder = folder
            .map_err(|error| ToolError::io("the project's folder cannot be opened", error))?;
        let path = full.strip_prefix(base).ok().filter(|path| !path.as_os_str().is_empty());
        let (base, typed) = (Dir::from_std_file(folder.into()), path.unwrap_or(".".as_ref()));
        let path = real_spelling(&base, typed)?;
        Ok(Place { base, is_lookalike: path.file_name() != typed.file_name(), path, is_outside })
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if let Some(scratch) = self.scratch.get() {
            let _ = jangate_os::remove_tree(scratch);
        }
    }
}

/// A path beneath an open folder. No use of it can leave that folder.
pub(super) struct Place {
    pub(super) base: Dir,
    pub(super) path: PathBuf,
    /// It is outside the project, and `base` is the root of the file system.
    pub(super) is_outside: bool,
    /// Its last name only looks like the one that was asked for.
    pub(super) is_lookalike: bool,
}

impl Place {
    pub(super) fn show(&self, path: &Path) -> String {
        let path =
            path.strip_prefix(".").ok().filter(|it| !it.as_os_str().is_empty()).unwrap_or(path);
        format!("{}{}", if self.is_outside { "/" } else { "" }, path.display())
    }

    /// An error that is this path followed by `problem`, such as "does not exist".
    pub(super) fn refusal(&self, problem: impl fmt::Display) -> ToolError {
        ToolError::Refused(format!("{self} {problem}"))
    }

    pub(super) fn target(&self, diff: Option<String>) -> Target {
        Target::File { path: self.to_string(), is_outside: self.is_outside, diff }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.show(&self.path))
    }
}

/// Reads a regular file. A pipe or a device could block for ever.
pub(super) fn read_file(base: &Dir, path: &Path) -> io::Result<Vec<u8>> {
    let file = base.open_with(
        path,
        OpenOptions::new().read(true).custom_flags(jangate_os::OPEN_WITHOUT_WAITING),
    )?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over {MAX_FILE_BYTES} bytes"),
        ));
    }
    Ok(bytes)
}
