//! `users_dir/storages.json`, through which all nodes agree on the storages. Everything here blocks.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind::{NotFound, QuotaExceeded, StorageFull};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use jangate_config::{Config, ConfigError, read_text};
use serde::{Deserialize, Serialize};

use super::storages::{LAYOUT, Storages, Undecided, Wanted};
use super::{create_private_dir, lock};

const FILE_NAME: &str = "storages.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// Finds what would stop a start, and writes nothing. Whoever asks may not be able to read the folder.
pub(crate) fn check(config: &Config) -> Result<(), ConfigError> {
    let root = &config.server.users_dir;
    if fs::read_dir(root).is_err() {
        return Ok(());
    }
    decide(config, root, &read(config, root)?).map(drop)
}

/// Gives each profile its storage's folder, and records that.
pub(super) fn settle(config: &Config) -> Result<HashMap<String, PathBuf>, ConfigError> {
    let users_dir = &config.server.users_dir;
    let unusable = |error: io::Error| {
        let why = format!("cannot use {}: {error}; choose a writable folder", users_dir.display());
        config.origins.error("server.users_dir", why)
    };
    let root = create_private_dir(users_dir).and_then(|()| users_dir.canonicalize());
    let root = root.map_err(unusable)?;
    root.to_str().ok_or_else(|| unusable(io::Error::other("its path is not valid UTF-8")))?;
    // A gateway has to start on a full disk, so that its users can make room. The next start
    // decides the same, and records it.
    let is_full = |error: &io::Error| matches!(error.kind(), StorageFull | QuotaExceeded);
    let locked = match lock(&root.join("storages.lock")) {
        Err(error) if !is_full(&error) => return Err(unusable(error)),
        locked => locked,
    };
    let before = read(config, &root)?;
    let storages = decide(config, &root, &before)?;
    if storages != before {
        match locked.and_then(|_held| write(&root, &storages)) {
            Err(error) if is_full(&error) => tracing::warn!(%error, "cannot write {FILE_NAME}"),
            written => written.map_err(unusable)?,
        }
    }

    for (name, folder) in &storages.folders {
        let is_used = config.profiles.values().any(|profile| profile.storage.name == *name);
        if !is_used && has_data(&root.join(folder)) {
            tracing::warn!(
                folder = ?root.join(folder),
                "no profile uses this storage; reach its data with storage = {name:?}"
            );
        }
    }
    let folders = config.profiles.iter().map(|(name, profile)| {
        let folder = root.join(&storages.folders[&profile.storage.name]);
        match create_private_dir(&folder) {
            Err(error) if !is_full(&error) => return Err(unusable(error)),
            _ => {}
        }
        // It may be a link to another disk, and confined tools follow none.
        Ok((name.clone(), folder.canonicalize().unwrap_or(folder)))
    });
    folders.collect()
}

/// A folder that cannot be listed may hold some.
fn has_data(folder: &Path) -> bool {
    fs::read_dir(folder).map_or_else(|it| it.kind() != NotFound, |mut all| all.next().is_some())
}

fn decide(config: &Config, root: &Path, before: &Storages) -> Result<Storages, ConfigError> {
    let Config { profiles, server, origins, .. } = config;
    let wanted: Wanted = profiles.iter().map(|(name, it)| (&**name, &it.storage)).collect();
    let heir = server.old_data_profile.as_deref();
    let storages = before.for_profiles(&wanted, heir, |folder| has_data(&root.join(folder)));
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

/// Whole or not at all. The lock is held, so one name does for the draft.
fn write(root: &Path, storages: &Storages) -> io::Result<()> {
    let text = serde_json::to_string_pretty(&Versioned { version: VERSION, content: storages })?;
    let draft = root.join("storages.json.new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{text}")?;
    file.sync_all()?;
    fs::rename(draft, root.join(FILE_NAME))?;
    File::open(root)?.sync_all()
}
