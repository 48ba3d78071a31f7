//! `users_dir/storages.json`, through which all nodes agree on the storages. Everything here blocks.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use jangate_config::{Config, ConfigError, Profile, read_text};
use jangate_os::check_writable;
use serde::{Deserialize, Serialize};

use super::storages::{LAYOUT, Storages, Undecided, Wanted};
use super::{create_private_dir, lock};
use crate::pool::homes::is_full;

const FILE_NAME: &str = "storages.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// Finds a choice of storage that would stop a start. It takes no lock and writes nothing.
///
/// It passes if `users_dir` cannot be read, since `config check` may run as another user.
pub(crate) fn check_storages(config: &Config) -> Result<(), ConfigError> {
    let root = &config.server.users_dir;
    if fs::read_dir(root).is_err() {
        return Ok(());
    }
    decide(config, root, &read(config, root)?).map(drop)
}

/// The storages that a config needs: decided and checked, but not recorded yet.
pub(crate) struct StoragePlan {
    root: PathBuf,
    /// Keeps other nodes from deciding meanwhile. It is an error only if the disk is full.
    lock: io::Result<File>,
    before: Storages,
    after: Storages,
}

impl StoragePlan {
    /// It writes nothing, except `users_dir` and its lock file at the first start.
    pub(crate) fn new(config: &Config) -> Result<Self, ConfigError> {
        let users_dir = &config.server.users_dir;
        let unusable = |error| unusable(config, users_dir, error);
        let root = create_private_dir(users_dir).and_then(|()| users_dir.canonicalize());
        let root = root.map_err(unusable)?;
        root.to_str().ok_or_else(|| unusable(io::Error::other("its path is not valid UTF-8")))?;
        // A gateway has to start on a full disk, so that its users can make room. The next start
        // makes the same decision, and records it.
        let lock = match lock(&root.join("storages.lock")) {
            Err(error) if !is_full(&error) => return Err(unusable(error)),
            lock => lock,
        };
        let before = read(config, &root)?;
        let after = decide(config, &root, &before)?;
        if after != before {
            check_writable(&root).map_err(unusable)?;
        }
        let plan = Self { root, lock, before, after };
        for profile in config.profiles.values() {
            let folder = plan.folder_of(profile);
            check_creatable(&folder).map_err(|error| self::unusable(config, &folder, error))?;
        }
        Ok(plan)
    }

    fn folder_of(&self, profile: &Profile) -> PathBuf {
        self.root.join(&self.after.folders[&profile.storage.name])
    }

    /// Writes the record, and returns each storage's folder by the storage's name.
    pub(in crate::pool) fn commit(
        self,
        config: &Config,
    ) -> Result<HashMap<String, PathBuf>, ConfigError> {
        let Self { root, lock, before, after } = self;
        if after != before {
            match lock.and_then(|_held| write(&root, &after)) {
                Err(error) if is_full(&error) => tracing::warn!(%error, "cannot write {FILE_NAME}"),
                written => written.map_err(|error| unusable(config, &root, error))?,
            }
        }
        let prepare = |(name, folder): (String, String)| {
            let folder = root.join(folder);
            if config.profiles.values().any(|profile| profile.storage.name == name) {
                // The record is written, so this must not fail. The first lease tries again.
                if let Err(error) = create_private_dir(&folder) {
                    tracing::warn!(%error, ?folder, "cannot make a storage's folder");
                }
            } else if has_data(&folder) {
                tracing::warn!(
                    ?folder,
                    "no profile uses this storage; reach its data with storage = {name:?}"
                );
            }
            // The folder may be a link to another disk, and confined tools follow no links.
            (name, folder.canonicalize().unwrap_or(folder))
        };
        Ok(after.folders.into_iter().map(prepare).collect())
    }
}

fn unusable(config: &Config, folder: &Path, error: io::Error) -> ConfigError {
    let why = format!("cannot use {}: {error}; choose a writable folder", folder.display());
    config.origins.error("server.users_dir", why)
}

/// Passes if `folder` exists, or could be made.
fn check_creatable(folder: &Path) -> io::Result<()> {
    let existing = folder.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(folder);
    // `metadata` follows links, and so fails for one that leads nowhere.
    match existing.metadata()?.is_dir() {
        false => Err(NotADirectory.into()),
        true if existing == folder => Ok(()),
        true => check_writable(existing),
    }
}

/// A folder that cannot be listed counts as holding data.
fn has_data(folder: &Path) -> bool {
    fs::read_dir(folder).map_or_else(|it| it.kind() != NotFound, |mut all| all.next().is_some())
}

fn decide(config: &Config, root: &Path, before: &Storages) -> Result<Storages, ConfigError> {
    let Config { profiles, server, origins, .. } = config;
    let wanted: Wanted = profiles.iter().map(|(name, it)| (&**name, &it.storage)).collect();
    let chosen = server.old_data_profile.as_deref();
    let storages = before.for_profiles(&wanted, chosen, |folder| has_data(&root.join(folder)));
    storages.map_err(|undecided| match undecided {
        Undecided::OldData => {
            let list = wanted.iter().map(|(name, storage)| format!("{name} in {:?}", storage.name));
            let why = format!(
                "{} holds threads, files and memory that all profiles shared, but storage follows \
                 each profile's scope: {}. Choose whose they are: set this key to one profile's \
                 name, and profiles in other storages start empty; or give every profile \
                 storage = \"shared\" to go on sharing. Nothing has been changed",
                root.join(LAYOUT).display(),
                list.collect::<Vec<_>>().join(", ")
            );
            origins.error("server.old_data_profile", why)
        }
        Undecided::Stranded { profile, left } => {
            let entered = &wanted[&*profile].name;
            let why = format!(
                "this profile's storage was {left:?} and would become {entered:?}, so nobody could \
                 reach its users' threads, files and memory. Write storage = {left:?} to keep \
                 them, or storage = {entered:?} to leave them behind"
            );
            origins.error(&format!("profiles.{profile}.storage"), why)
        }
    })
}

fn read(config: &Config, root: &Path) -> Result<Storages, ConfigError> {
    let path = root.join(FILE_NAME);
    let stored = match read_text(&path) {
        Err(error) if error.kind() == NotFound => Ok(Storages::default()),
        text => text.map_err(|error| error.to_string()).and_then(|text| parse(&text)),
    };
    stored.map_err(|why| {
        config.origins.error("server.users_dir", format!("{}: {why}", path.display()))
    })
}

fn parse(text: &str) -> Result<Storages, String> {
    #[derive(Deserialize)]
    struct Nothing {}
    let damaged = || "damaged; restore it, since it says which storage is in which folder".into();
    let is_inside = |folder: &String| {
        Path::new(folder).components().all(|part| matches!(part, Component::Normal(_)))
    };
    match serde_json::from_str::<Versioned<Nothing>>(text).map(|file| file.version) {
        Ok(VERSION) => serde_json::from_str::<Storages>(text)
            .ok()
            .filter(|storages| storages.folders.values().all(is_inside))
            .ok_or_else(damaged),
        Ok(version) => Err(format!("format version {version} needs a newer jangate")),
        Err(_) => Err(damaged()),
    }
}

/// Replaces the record in one rename. The caller holds the lock, so the draft can have a fixed name.
fn write(root: &Path, storages: &Storages) -> io::Result<()> {
    let text = serde_json::to_string_pretty(&Versioned { version: VERSION, content: storages })?;
    let draft = root.join("storages.json.new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{text}")
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, root.join(FILE_NAME)))
        .inspect_err(|_| drop(fs::remove_file(&draft)))?;
    File::open(root)?.sync_all()
}
