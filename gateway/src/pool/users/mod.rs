//! Users' folders: a workspace that tools may write, and state that only the runtime may.
//!
//! A user has one in each storage. One storage lies in `users_dir/v1`, and each other in
//! `users_dir/storages/<name>/v1`. `users_dir/storages.json` says which is where.
//!
//! ```text
//! v1/<owner digest>/workspace/<project>/
//! v1/<owner digest>/state/
//! v1/<owner digest>/sandboxed/
//! ```

mod holds;
mod merge;
mod record;
mod storages;
mod workspace;

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jangate_config::Aliases;
use jangate_lease::policy::Workspace;
use jangate_protocol::gateway::Owner;

pub(crate) use self::record::{StoragePlan, check_storages};
pub(crate) use self::workspace::prepare_project;

pub(super) const STATE: &str = "state";
/// The state of sandboxed commands. Their users can change it, so the gateway reads nothing in it.
pub(super) const SANDBOXED: &str = "sandboxed";
pub(super) const WORKSPACE: &str = "workspace";
const LOCK_WAIT: Duration = Duration::from_secs(10);
const LOCK_PAUSE: Duration = Duration::from_millis(10);

pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Locks `path` against other nodes until the file is dropped. It is opened for writing, which NFS
/// requires for a lock.
fn lock(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    wait_for_lock(file, path)
}

fn wait_for_lock(file: File, path: &Path) -> io::Result<File> {
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(LOCK_PAUSE);
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other(format!("{} stays locked", path.display())));
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

/// The users' folders in one storage.
#[derive(Clone)]
pub(crate) struct UserFolders {
    storage: Arc<Path>,
    aliases: Arc<Aliases>,
}

impl UserFolders {
    pub(super) fn new(storage: &Path, aliases: Arc<Aliases>) -> Self {
        Self { storage: storage.into(), aliases }
    }

    pub(super) fn storage(&self) -> Arc<Path> {
        self.storage.clone()
    }

    /// All that the user has in this storage, which `limits.disk` caps.
    pub(crate) fn folder(&self, owner: &Owner) -> PathBuf {
        self.storage.join(owner.digest())
    }

    fn old_names(&self, owner: &Owner) -> impl Iterator<Item = Owner> {
        let issuers = self.aliases.of(&owner.issuer, owner.tenant.as_deref());
        issuers.map(|issuer| Owner { issuer, ..owner.clone() })
    }

    /// Returns the user's state folder, after [`Self::join_old_names`].
    pub(crate) async fn state(&self, owner: &Owner, has_lease: impl Fn(&Owner) -> bool) -> PathBuf {
        self.join_old_names(owner, has_lease).await.join(STATE)
    }

    /// Returns the user's folder, after moving in what they stored under their issuer's other names.
    ///
    /// A lease from before the reload that added `same_as` still uses the old name's folder. While
    /// `has_lease` says so, the move is left to a later lease.
    pub(crate) async fn join_old_names(
        &self,
        owner: &Owner,
        has_lease: impl Fn(&Owner) -> bool,
    ) -> PathBuf {
        let own = self.folder(owner);
        for alias in self.old_names(owner) {
            if has_lease(&alias) {
                continue;
            }
            let (from, to) = (self.folder(&alias), own.clone());
            let _ = tokio::task::spawn_blocking(move || {
                // After an error, the user's next lease goes on from where this merge stopped.
                if let Err(error) = merge::users_folders(&from, &to) {
                    tracing::error!(%error, ?from, ?to, "cannot join a user's two folders");
                }
            })
            .await;
        }
        own
    }

    pub(crate) fn workspace(&self, owner: &Owner) -> Workspace {
        Workspace(self.folder(owner).join(WORKSPACE))
    }
}
