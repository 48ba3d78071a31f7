//! Children's private homes, under `data_dir/run`. Everything here blocks.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use jangate_config::JanConfig;
use tempfile::TempDir;

use crate::users::create_private_dir;

pub(super) const TEMP_FOLDER: &str = "tmp";

/// Where in a home a runtime keeps what should last, and the owner's folder for each.
const STATE_FOLDERS: [(&str, &str); 4] = [
    (".jan/projects", "projects"),
    (".jan/worktrees", "worktrees"),
    (".local/share", "share"),
    (".cache", "cache"),
];

/// This process's folder of homes. It stays locked while the process lives.
pub(crate) struct Homes {
    folder: TempDir,
    _lock: File,
}

impl Homes {
    /// Also removes the homes that a killed gateway left, since they hold provider keys.
    pub(crate) fn open(data_dir: &Path) -> io::Result<Self> {
        let run = data_dir.join("run");
        create_private_dir(&run)?;
        // Held until the new folder is locked, so that a gateway starting alongside leaves it be.
        let starting = File::open(&run)?;
        starting.lock()?;
        for entry in fs::read_dir(&run)? {
            let path = entry?.path();
            if File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(path);
            }
        }
        let folder = TempDir::with_prefix_in("gateway-", &run)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        Ok(Self { folder, _lock: lock })
    }

    pub(super) fn path(&self, child: u64) -> PathBuf {
        self.folder.path().join(child.to_string())
    }
}

pub(super) fn create(home: &Path, config: &JanConfig) -> io::Result<()> {
    for folder in [".jan", ".local", TEMP_FOLDER] {
        create_private_dir(&home.join(folder))?;
    }
    let mut file =
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(JanConfig::path(home))?;
    file.write_all(config.to_toml().as_bytes())
}

/// A started child cannot be given another home, but it opens its files by path, on demand.
pub(super) fn link_state(home: &Path, state: &Path) -> io::Result<()> {
    for (in_home, in_state) in STATE_FOLDERS {
        let (link, target) = (home.join(in_home), state.join(in_state));
        create_private_dir(&target)?;
        // A runtime may have made the folder at start, for its log.
        if fs::symlink_metadata(&link).is_ok() {
            fs::remove_dir_all(&link)?;
        }
        symlink(target, link)?;
    }
    Ok(())
}

/// Removes the links, not what they point to.
pub(super) fn remove(home: &Path) {
    // First, since it holds keys, and a tool can leave a folder that cannot be removed.
    let _ = fs::remove_file(JanConfig::path(home));
    if let Err(error) = fs::remove_dir_all(home)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(%error, ?home, "cannot remove a child's home");
    }
}
