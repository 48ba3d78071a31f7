//! A scratch folder for servers that refuse to run as root.

use std::ffi::OsStr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

/// The user `nobody`, and its group.
const NOBODY: u32 = 65534;

pub(crate) struct Unprivileged {
    folder: TempDir,
    /// Set only when the tests run as root.
    owner: Option<u32>,
}

impl Unprivileged {
    pub(crate) fn new() -> Self {
        let owner = rustix::process::geteuid().is_root().then_some(NOBODY);
        let folder = TempDir::new().unwrap();
        chown(folder.path(), owner, owner).unwrap();
        Self { folder, owner }
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file that only the server's user can read.
    pub(crate) fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::write(&path, content).unwrap();
        self.hand_over(&path, 0o600);
    }

    pub(crate) fn make_folder(&self, name: &Path) {
        let path = self.path().join(name);
        fs::create_dir(&path).unwrap();
        self.hand_over(&path, 0o700);
    }

    fn hand_over(&self, path: &Path, mode: u32) {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        chown(path, self.owner, self.owner).unwrap();
    }

    /// A program that runs in the folder as its owner, and inherits no variable but `PATH`.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", env::var_os("PATH").unwrap()).current_dir(self.path());
        if let Some(owner) = self.owner {
            command.uid(owner).gid(owner);
        }
        command
    }
}

/// The first folder that has `program`, of those on the `PATH` and then `others`.
pub(crate) fn find_program(program: &str, others: impl IntoIterator<Item = PathBuf>) -> PathBuf {
    let path = env::var_os("PATH").unwrap();
    let mut candidates = env::split_paths(&path).chain(others).map(|folder| folder.join(program));
    candidates.find(|it| it.is_file()).unwrap_or_else(|| panic!("{program} is not installed"))
}
