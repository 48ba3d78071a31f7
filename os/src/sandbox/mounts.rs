//! What a job under bubblewrap finds in its file system.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Confinement, Network, system_paths};
use crate::real_path;

/// Folders whose files are memory.
pub(super) const IN_MEMORY: [&str; 2] = ["/tmp", "/dev/shm"];
/// A link to the home, whose own path leaves too little room for a Unix socket's name.
pub(super) const SHORT_HOME: &str = "/.home";
pub(super) const USER_ID: &str = "1000";
pub(super) const HOST_NAME: &str = "sandbox";

pub(super) enum Mount {
    Processes,
    Devices,
    Memory,
    /// The machine's file or folder of the same path.
    Readable,
    Writable,
    Link(PathBuf),
    Text(String),
}

/// In the order of their paths, which puts each folder before what lies in it.
pub(super) fn plan(confinement: &Confinement, writable: &[&Path]) -> BTreeMap<PathBuf, Mount> {
    let mut mounts = BTreeMap::new();
    for path in system_paths().filter(|it| !it.starts_with("/proc") && it.exists()) {
        // Programs find their libraries by their real path, so `/bin` must stay a link.
        let target = path.read_link().ok().filter(|_| path.parent() == Some("/".as_ref()));
        mounts.insert(path, target.map_or(Mount::Readable, Mount::Link));
    }
    let home = confinement.home.display();
    let mut texts = vec![
        ("/etc/passwd", format!("user:x:{USER_ID}:{USER_ID}::{home}:/bin/bash\n")),
        ("/etc/group", format!("user:x:{USER_ID}:\n")),
    ];
    if !matches!(confinement.network, Network::Host) {
        texts.push(("/etc/hosts", format!("127.0.0.1 localhost {HOST_NAME}\n::1 localhost\n")));
        texts.push(("/etc/resolv.conf", String::new()));
    }
    mounts.extend(texts.into_iter().map(|(path, text)| (path.into(), Mount::Text(text))));
    mounts.extend(
        confinement.texts.iter().map(|(path, text)| (path.clone(), Mount::Text(text.clone()))),
    );
    for path in confinement.readable.iter().filter(|it| it.exists()) {
        mounts.extend([(real_path(path), Mount::Readable), (path.clone(), Mount::Readable)]);
    }
    mounts.extend([("/proc".into(), Mount::Processes), ("/dev".into(), Mount::Devices)]);
    mounts.insert(SHORT_HOME.into(), Mount::Link(confinement.home.clone()));
    mounts.extend(IN_MEMORY.map(|path| (path.into(), Mount::Memory)));
    mounts.extend(writable.iter().map(|path| (path.into(), Mount::Writable)));
    without_covered(mounts)
}

/// Leaves out what a folder above it already shows. Before version 0.12, bubblewrap would also
/// follow a link that a job had left on the way to such a mount.
fn without_covered(all: BTreeMap<PathBuf, Mount>) -> BTreeMap<PathBuf, Mount> {
    let mut kept = BTreeMap::new();
    for (path, mount) in all {
        let is_covered = match (path.ancestors().find_map(|it| kept.get(it)), &mount) {
            (Some(Mount::Writable | Mount::Link(_)), _) => true,
            (Some(Mount::Readable), Mount::Readable | Mount::Link(_) | Mount::Text(_)) => true,
            (_, _) => false,
        };
        if !is_covered {
            kept.insert(path, mount);
        }
    }
    kept
}
