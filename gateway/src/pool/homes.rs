//! Children's private homes, under `data_dir/run`. Everything here blocks.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jangate_config::{Profile, jan_file};
use jangate_os::{check_writable, real_path, remove_tree};
use tempfile::{Builder, TempDir};

use super::users::{SANDBOXED, STATE, WORKSPACE, create_private_dir};

pub(super) const TEMP_FOLDER: &str = "tmp";

/// The folders of a home that must outlast the lease, each with its name in the owner's state.
const STATE_FOLDERS: [(&str, &str); 4] = [
    (".jan/projects", "projects"),
    (".jan/worktrees", "worktrees"),
    (".local/share", "share"),
    (".cache", "cache"),
];

/// Homes go here, into memory, while the disk is full.
pub(super) const FALLBACK_ROOT: &str = "/dev/shm";
const FALLBACK_TIME: Duration = Duration::from_secs(300);
const LOCK_TRIES: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(10);
const PREFIX: &str = "jangate-homes-";

/// A folder of homes. It stays locked while this process lives, which tells other gateways that
/// it is not abandoned.
struct Root {
    folder: TempDir,
    _lock: File,
}

impl Root {
    /// Also removes the homes that a killed gateway left behind.
    fn open(parent: &Path) -> io::Result<Self> {
        // The parent stays locked until the new folder is. Otherwise a gateway that starts at the
        // same time could remove the new folder as abandoned.
        let starting = File::open(parent)?;
        // Anyone can lock a shared folder, so the wait has a bound.
        for _ in 0..LOCK_TRIES {
            if starting.try_lock().is_ok() {
                remove_abandoned(parent)?;
                break;
            }
            std::thread::sleep(LOCK_PAUSE);
        }
        let private = Permissions::from_mode(0o700);
        let folder = Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        Ok(Self { folder, _lock: lock })
    }

    fn create_home(&self, child: u64, config: &str) -> io::Result<PathBuf> {
        let home = self.folder.path().join(child.to_string());
        populate(&home, config).inspect_err(|_| remove(&home)).map(|()| home)
    }
}

fn remove_abandoned(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = remove_tree(&entry.path());
        }
    }
    Ok(())
}

pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), StorageFull | QuotaExceeded)
}

pub(crate) struct Homes {
    /// `None` if the disk was full at the start.
    on_disk: Option<Root>,
    fallback: Mutex<Fallback>,
}

#[derive(Default)]
struct Fallback {
    root: Option<Root>,
    used_until: Option<Instant>,
}

impl Homes {
    pub(crate) fn open(data_dir: &Path) -> io::Result<Self> {
        if let Ok(fallback) = File::open(FALLBACK_ROOT)
            && fallback.try_lock().is_ok()
        {
            let _ = remove_abandoned(Path::new(FALLBACK_ROOT));
        }
        // A sandbox takes no folder by a path with a link in it.
        let run = real_path(&data_dir.join("run"));
        let on_disk = match create_private_dir(&run).and_then(|()| Root::open(&run)) {
            Err(error) if is_full(&error) => None,
            opened => Some(opened?),
        };
        Ok(Self { on_disk, fallback: Mutex::default() })
    }

    pub(super) fn create(&self, child: u64, config: &str) -> io::Result<PathBuf> {
        let is_avoided = self.fallback().used_until.is_some_and(|until| until > Instant::now());
        if let Some(root) = self.on_disk.as_ref().filter(|_| !is_avoided) {
            match root.create_home(child, config) {
                Err(error) if is_full(&error) => self.avoid_disk(),
                outcome => return outcome,
            }
        }
        let root = &mut self.fallback().root;
        match root {
            Some(root) => root,
            None => root.insert(Root::open(Path::new(FALLBACK_ROOT))?),
        }
        .create_home(child, config)
    }

    /// A full disk passes, since homes then go elsewhere.
    pub(super) fn check(&self) -> io::Result<()> {
        self.on_disk.as_ref().map_or(Ok(()), |root| check_writable(root.folder.path()))
    }

    pub(super) fn is_on_disk(&self, home: &Path) -> bool {
        self.on_disk.as_ref().is_some_and(|root| home.starts_with(&root.folder))
    }

    /// Sends new homes to memory for some minutes. Trying the disk each time would loop: removing
    /// a home frees just enough room for the next home, but not for its links.
    pub(super) fn avoid_disk(&self) {
        let now = Instant::now();
        if self.fallback().used_until.replace(now + FALLBACK_TIME).is_none_or(|until| until < now) {
            tracing::warn!("server.data_dir is full; new homes go to {FALLBACK_ROOT} meanwhile");
        }
    }

    fn fallback(&self) -> MutexGuard<'_, Fallback> {
        self.fallback.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn populate(home: &Path, config: &str) -> io::Result<()> {
    for folder in [".jan", ".local", TEMP_FOLDER] {
        create_private_dir(&home.join(folder))?;
    }
    let mut file =
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(jan_file::path(home))?;
    file.write_all(config.as_bytes())
}

pub(super) fn state_folders(state: &Path) -> impl Iterator<Item = PathBuf> {
    STATE_FOLDERS.iter().map(|(_, in_state)| state.join(in_state))
}

/// Turns the state folders in `home` into links to the owner's. A running child cannot be given
/// another `HOME`, but it opens its files by path when it needs them.
pub(super) fn link_user(home: &Path, user: &Path, profile: &Profile) -> io::Result<()> {
    let state = user.join(if profile.sandboxes_command { SANDBOXED } else { STATE });
    if profile.sandboxes_command {
        create_private_dir(&user.join(WORKSPACE))?;
        count_for_user(home, user)?;
    } else {
        symlink(user, jan_file::user_link(home))?;
    }
    if profile.confines_shell() || profile.acp().is_some() {
        count_for_user(home, user)?;
        symlink(of_same_user(home, user), jan_file::homes_link(home))?;
    }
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

/// The folder of links to the homes that work for this user, whose files count towards one limit.
pub(super) fn of_same_user(home: &Path, user: &Path) -> PathBuf {
    home.with_file_name("users").join(user.file_name().unwrap_or_default())
}

fn count_for_user(home: &Path, user: &Path) -> io::Result<()> {
    let links = of_same_user(home, user);
    create_private_dir(&links)?;
    for gone in fs::read_dir(&links)?.flatten().map(|it| it.path()).filter(|it| !it.exists()) {
        let _ = fs::remove_file(gone);
    }
    symlink(home, links.join(home.file_name().unwrap_or_default()))
}

/// Removes a home. It does not follow the links into the owner's state.
pub(super) fn remove(home: &Path) {
    if let Err(error) = remove_tree(home)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(%error, ?home, "cannot remove a child's home");
    }
}
