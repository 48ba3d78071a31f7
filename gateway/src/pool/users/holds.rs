//! Writing and removing threads' holds in a user's state. Everything here blocks.
//!
//! Nothing is synced. If a power cut loses a hold, its run still saves only to an unchanged thread.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use jangate_protocol::gateway::Owner;
use jangate_protocol::holds::{Hold, MAX_HOLD_BYTES};

use super::{STATE, UserFolders, create_private_dir, wait_for_lock};
use crate::clock::since_epoch;

/// Where in a user's state the embedded runtime keeps its files.
const RUNTIME_ROOT: &str = "share/jangate";
const OPENING_TRIES: u32 = 8;

impl UserFolders {
    /// Leaves another run's hold that is in force, since this run may have ended on another node.
    pub(crate) fn place_hold(&self, owner: &Owner, thread_id: &str, hold: &Hold) -> io::Result<()> {
        // A run from before the reload that added `same_as` has the old name, whose folder may have moved.
        let current = self.with_current_name(owner);
        let has_moved = current != *owner && !self.folder(owner).exists();
        let path = self.hold_path(if has_moved { &current } else { owner }, thread_id);
        let file = open_locked(&path, true)?;
        let is_in_force = |it: &Hold| u128::from(it.expires_at) > since_epoch().as_millis();
        match read(&file)?.filter(is_in_force) {
            Some(other) if other.run_id != hold.run_id => {
                Err(io::Error::other("another run holds it"))
            }
            _ => file.write_all_at(hold.to_line().as_bytes(), 0),
        }
    }

    /// Removes that run's hold, or with `None` any run's, under each name that the user has had.
    pub(crate) fn remove_hold(
        &self,
        owner: &Owner,
        thread_id: &str,
        run_id: Option<&str>,
    ) -> io::Result<()> {
        let current = self.with_current_name(owner);
        // The old names come first, so that a hold which a merge moves meanwhile is still found.
        let mut names = self.old_names(&current).chain([current.clone()]);
        names.try_for_each(|name| match remove(&self.hold_path(&name, thread_id), run_id) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
    }

    fn with_current_name(&self, owner: &Owner) -> Owner {
        Owner { issuer: self.aliases.resolve(&owner.issuer), ..owner.clone() }
    }

    fn hold_path(&self, owner: &Owner, thread_id: &str) -> PathBuf {
        Hold::path(&self.folder(owner).join(STATE).join(RUNTIME_ROOT), thread_id)
    }
}

fn read(file: &File) -> io::Result<Option<Hold>> {
    let mut text = Vec::new();
    file.take(MAX_HOLD_BYTES).read_to_end(&mut text).map(|_| Hold::parse(&text))
}

fn remove(path: &Path, run_id: Option<&str>) -> io::Result<()> {
    let file = open_locked(path, false)?;
    match read(&file)?.zip(run_id) {
        Some((hold, run_id)) if hold.run_id != run_id => Ok(()),
        _ => fs::remove_file(path),
    }
}

/// The lock keeps a run that has ended from removing the hold that the next one is placing.
fn open_locked(path: &Path, may_create: bool) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(may_create).mode(0o600);
    for _ in 0..OPENING_TRIES {
        let file = match options.open(path) {
            Err(error) if may_create && error.kind() == ErrorKind::NotFound => {
                create_private_dir(path.parent().ok_or(error)?)?;
                continue;
            }
            opened => wait_for_lock(opened?, path)?,
        };
        // It may have been removed between the opening and the locking.
        let inode = file.metadata()?.ino();
        if path.metadata().is_ok_and(|it| it.ino() == inode) {
            return Ok(file);
        }
    }
    Err(io::Error::other(format!("{} is removed again and again", path.display())))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_run_that_ends_never_removes_the_next_runs_hold() {
        let storage = tempfile::tempdir().unwrap();
        let users = UserFolders::new(storage.path(), Arc::default());
        let owner = Owner { issuer: "local".into(), tenant: None, subject: "ann".into() };
        let place = |run: &str| users.place_hold(&owner, "t", &Hold::new(run, 1)).unwrap();
        let holder = || Some(Hold::parse(&fs::read(users.hold_path(&owner, "t")).ok()?)?.run_id);
        for _ in 0..200 {
            place("the earlier run");
            std::thread::scope(|scope| {
                scope.spawn(|| users.remove_hold(&owner, "t", Some("the earlier run")).unwrap());
                scope.spawn(|| place("next"));
            });
            assert_eq!(holder().as_deref(), Some("next"));
        }
        for run in [Some("next"), None] {
            place("next");
            users.remove_hold(&owner, "t", run).unwrap();
            assert!(!users.hold_path(&owner, "t").exists());
        }
        users.remove_hold(&owner, "never held", None).unwrap();

        users.place_hold(&owner, "t", &Hold::new("next", u64::MAX)).unwrap();
        assert!(users.place_hold(&owner, "t", &Hold::new("ended elsewhere", u64::MAX)).is_err());
        assert_eq!(holder().as_deref(), Some("next"));
    }
}
