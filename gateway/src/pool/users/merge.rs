//! Joins the two folders that one person got under two names of an issuer. Everything here blocks.
//!
//! Each step is one rename that replaces nothing, so it can be stopped anywhere and run again.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::{fs, io};

use cap_std::ambient_authority;
use cap_std::fs::Dir;

use super::{SANDBOXED, STATE, WORKSPACE, create_private_dir, lock};

/// Deeper folders are moved whole.
const MAX_DEPTH: usize = 32;
/// Leaves room for a number, in a name of at most 255 bytes.
const MAX_PART_BYTES: usize = 120;
/// Where in a user's state the embedded runtime keeps its threads, each named by its file.
const THREADS: &str = "share/jangate/threads";
const THREAD_EXTENSION: &str = ".jsonl";
/// These must stay with their database: SQLite would apply them to any other of the same name.
const SIDE_FILES: [&str; 3] = ["-journal", "-wal", "-shm"];

/// What happens to a file whose name is taken.
#[derive(Clone, Copy, PartialEq)]
enum Clash {
    Renamed,
    /// It stays behind, unless it is a thread. A runtime would not find its other files by a new name.
    Left,
}

pub(super) fn users_folders(from: &Path, to: &Path) -> io::Result<()> {
    if !from.try_exists()? {
        return Ok(());
    }
    create_private_dir(to)?;
    let _lock = lock(&to.join("merge.lock"))?;
    if !from.try_exists()? {
        return Ok(());
    }
    for (part, clash) in
        [(STATE, Clash::Left), (SANDBOXED, Clash::Left), (WORKSPACE, Clash::Renamed)]
    {
        let (from, to) = (from.join(part), to.join(part));
        if !from.try_exists()? {
            continue;
        }
        if to.try_exists()? {
            // A `Dir` follows no link that leads out of it, even one that a tool makes meanwhile.
            let open = |path| Dir::open_ambient_dir(path, ambient_authority());
            move_entries(&open(&from)?, &open(&to)?, clash, Path::new(""))?;
            let _ = fs::remove_dir(from);
        } else {
            fs::rename(from, to)?;
        }
    }
    if fs::remove_dir(from).is_err() {
        let rest = to
            .join(free_name(&Dir::open_ambient_dir(to, ambient_authority())?, "unmerged".as_ref()));
        fs::rename(from, &rest)?;
        tracing::info!(?rest, "a user's two folders are joined, but for what could not be moved");
    }
    Ok(())
}

fn move_entries(from: &Dir, to: &Dir, clash: Clash, path: &Path) -> io::Result<()> {
    let names = from.entries()?.map(|entry| Ok(entry?.file_name()));
    for name in names.collect::<io::Result<Vec<_>>>()? {
        match move_entry(from, to, clash, path, &name) {
            // A folder that a tool made read-only stays behind, and ends up in `unmerged`.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            moved => moved?,
        }
    }
    Ok(())
}

/// `path` is where `from` and `to` both lie, relative to the tops of their trees.
fn move_entry(from: &Dir, to: &Dir, clash: Clash, path: &Path, name: &OsStr) -> io::Result<()> {
    let is_folder = |of: &Dir| of.symlink_metadata(name).is_ok_and(|it| it.is_dir());
    // Mixing the files of two git repositories would damage both.
    let may_join =
        path.components().count() < MAX_DEPTH && !has(from, Path::new(name).join(".git"));
    if is_folder(from) && is_folder(to) && may_join {
        move_entries(&from.open_dir(name)?, &to.open_dir(name)?, clash, &path.join(name))?;
        let _ = from.remove_dir(name);
        return Ok(());
    }
    let text = name.to_str().unwrap_or_default();
    let thread = text.strip_suffix(THREAD_EXTENSION).filter(|_| path == Path::new(THREADS));
    let base = SIDE_FILES.iter().find_map(|end| text.strip_suffix(end));
    let new_name = match (clash, thread) {
        (Clash::Renamed, _) => free_name(to, name),
        (Clash::Left, Some(id)) => {
            // A leading `~` marks the hash of a thread's id. The new name must be a plain id.
            let id = cut(id.trim_start_matches('~').as_ref());
            first_free(to, name, |number| format!("{id}-{number}{THREAD_EXTENSION}"))
        }
        _ if has(to, name) || base.is_some_and(|it| has(from, it) && has(to, it)) => return Ok(()),
        _ => name.into(),
    };
    from.rename(name, to, new_name)
}

fn has(folder: &Dir, name: impl AsRef<Path>) -> bool {
    folder.symlink_metadata(name).is_ok()
}

/// `notes.txt`, or else `notes (2).txt`, and so on.
fn free_name(folder: &Dir, name: &OsStr) -> OsString {
    let stem = cut(Path::new(name).file_stem().unwrap_or(name));
    let extension = Path::new(name).extension().map(|it| format!(".{}", cut(it)));
    let extension = extension.unwrap_or_default();
    first_free(folder, name, |number| format!("{stem} ({number}){extension}"))
}

fn first_free(folder: &Dir, name: &OsStr, numbered: impl Fn(u64) -> String) -> OsString {
    let (mut free, mut number) = (name.to_owned(), 1);
    while has(folder, &free) {
        number += 1;
        free = numbered(number).into();
    }
    free
}

fn cut(part: &OsStr) -> String {
    let part = part.to_string_lossy();
    part[..part.floor_char_boundary(MAX_PART_BYTES)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_both_survives_and_no_link_is_followed() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        let files = [
            ("own/workspace/p/notes.txt", "own/workspace/p/notes.txt"),
            ("old/workspace/p/notes.txt", "own/workspace/p/notes (2).txt"),
            ("old/workspace/p/deep/new.txt", "own/workspace/p/deep/new.txt"),
            ("own/workspace/repo/a", "own/workspace/repo/a"),
            ("old/workspace/repo/.git/HEAD", "own/workspace/repo (2)/.git/HEAD"),
            ("old/workspace/p/out/planted", "own/workspace/p/out (2)/planted"),
            ("stranger/secret", "stranger/secret"),
            ("own/state/db", "own/state/db"),
            ("old/state/db", "own/unmerged/state/db"),
            ("old/state/db-journal", "own/unmerged/state/db-journal"),
            ("old/state/other/t", "own/state/other/t"),
            (
                "own/state/share/jangate/threads/~ab.jsonl",
                "own/state/share/jangate/threads/~ab.jsonl",
            ),
            (
                "old/state/share/jangate/threads/~ab.jsonl",
                "own/state/share/jangate/threads/ab-2.jsonl",
            ),
        ];
        for (path, _) in files {
            fs::create_dir_all(at(path).parent().unwrap()).unwrap();
            fs::write(at(path), path).unwrap();
        }
        for link in ["own/workspace/p/out", "old/workspace/repo/out"] {
            std::os::unix::fs::symlink(at("stranger"), at(link)).unwrap();
        }
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| users_folders(&at("old"), &at("own")).unwrap());
            }
        });
        for (before, after) in files {
            assert_eq!(fs::read_to_string(at(after)).expect(after), before);
        }
        assert!(!at("old").exists() && !at("stranger/planted").exists());
    }
}
