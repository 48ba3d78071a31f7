//! Running programs as a user other than root: the tests' own, or `nobody` if that is root.

use std::ffi::OsStr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};
use std::{env, fs};

use tempfile::TempDir;

/// The user `nobody`, and its group.
const NOBODY: u32 = 65534;

/// The user and group to change to, which there is only when the tests run as root.
pub(crate) fn other_user() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(NOBODY)
}

/// Gives a file or folder to the user that an unprivileged gateway runs as.
pub fn hand_over(path: impl AsRef<Path>) {
    chown(path, other_user(), other_user()).unwrap();
}

/// A program at a path that any user can reach. The original may lie in root's home.
pub(crate) struct PublicProgram {
    original: PathBuf,
    folder: TempDir,
}

impl PublicProgram {
    /// Those who ask at the same time share one, since it may take a large copy.
    pub(crate) fn of(original: &Path) -> Arc<Self> {
        static LAST: Mutex<Weak<PublicProgram>> = Mutex::new(Weak::new());
        let mut last = LAST.lock().unwrap();
        if let Some(program) = last.upgrade().filter(|it| it.original == original) {
            return program;
        }
        let program = Arc::new(Self { original: original.into(), folder: TempDir::new().unwrap() });
        fs::set_permissions(&program.folder, fs::Permissions::from_mode(0o755)).unwrap();
        let is_public = original.metadata().unwrap().permissions().mode() & 0o005 == 0o005;
        if !is_public || fs::hard_link(original.canonicalize().unwrap(), program.path()).is_err() {
            // Were it written here, another thread's fork could hold it open, and it could not be run.
            let mut install = Command::new("install");
            assert!(install.arg(original).arg(program.path()).status().unwrap().success());
        }
        *last = Arc::downgrade(&program);
        program
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder.path().join(self.original.file_name().unwrap())
    }
}

/// A scratch folder for a server that refuses to run as root.
pub(crate) struct Unprivileged {
    folder: TempDir,
}

impl Unprivileged {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        hand_over(&folder);
        Self { folder }
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file that only the server's user can read.
    pub(crate) fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::write(&path, content).unwrap();
        Self::make_private(&path, 0o600);
    }

    pub(crate) fn make_folder(&self, name: &Path) {
        let path = self.path().join(name);
        fs::create_dir(&path).unwrap();
        Self::make_private(&path, 0o700);
    }

    fn make_private(path: &Path, mode: u32) {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        hand_over(path);
    }

    /// A program that runs in the folder as its owner, and inherits no variable but `PATH`.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", env::var_os("PATH").unwrap()).current_dir(self.path());
        if let Some(owner) = other_user() {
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
