//! Users' folders: a workspace that tools may write, and state that only the runtime may.
//!
//! A user has one in each storage. One storage lies in `users_dir/v1`, and each other in
//! `users_dir/storages/<name>/v1`. `users_dir/storages.json` says which is where.
//!
//! ```text
//! v1/<owner digest>/workspace/<project>/
//! v1/<owner digest>/state/
//! ```

mod merge;
mod record;
mod storages;
mod workspace;

use std::collections::HashMap;
use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jangate_auth::Owner;
use jangate_config::{Aliases, Config, ConfigError, Profile};

pub(crate) use self::record::check;
pub(crate) use self::workspace::{Project, Workspace};

const STATE: &str = "state";
const WORKSPACE: &str = "workspace";
const LOCK_WAIT: Duration = Duration::from_secs(10);
const LOCK_PAUSE: Duration = Duration::from_millis(10);

pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Keeps other nodes out until it is dropped. NFS locks only a file that is open for writing.
fn lock(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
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

pub(crate) struct Users {
    /// The folder of each profile's storage, by the profile's name.
    storages: HashMap<String, PathBuf>,
    aliases: Aliases,
}

impl Users {
    /// Blocks.
    pub(crate) fn open(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self { storages: record::settle(config)?, aliases: Aliases::new(&config.auth.issuers) })
    }

    /// Where the folders of that profile's users lie.
    pub(crate) fn storage(&self, profile: &str) -> PathBuf {
        self.storages[profile].clone()
    }

    fn folder(&self, owner: &Owner, profile: &Profile) -> PathBuf {
        self.storages[&profile.name].join(owner.digest())
    }

    /// Also brings in what the user stored under their issuer's other names.
    pub(crate) async fn state(&self, owner: &Owner, profile: &Profile) -> PathBuf {
        let own = self.folder(owner, profile);
        for issuer in self.aliases.of(&owner.issuer, owner.tenant.as_deref()) {
            let (from, to) =
                (self.folder(&Owner { issuer, ..owner.clone() }, profile), own.clone());
            let _ = tokio::task::spawn_blocking(move || {
                // The next lease goes on from where this stopped.
                if let Err(error) = merge::users_folders(&from, &to) {
                    tracing::error!(%error, ?from, ?to, "cannot join a user's two folders");
                }
            })
            .await;
        }
        own.join(STATE)
    }

    pub(crate) fn workspace(&self, owner: &Owner, profile: &Profile) -> Workspace {
        Workspace(self.folder(owner, profile).join(WORKSPACE))
    }
}
