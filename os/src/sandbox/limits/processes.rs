//! Finding a job's processes. The supervisor adopts its orphans, so all are its descendants.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

/// The folder in `/proc` of each thread of one process.
pub(super) type Threads = Vec<PathBuf>;

fn threads_of(process: &str) -> Threads {
    let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten();
    entries.flatten().map(|entry| entry.path()).collect()
}

fn children_of(threads: &Threads) -> Vec<String> {
    let lists = threads.iter().map(|thread| read(thread, "children"));
    lists.flat_map(|list| Vec::from_iter(list.split_whitespace().map(String::from))).collect()
}

/// Empty if the thread has ended. A process chooses its name, which need not be UTF-8.
pub(super) fn read(thread: &Path, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(thread.join(file)).unwrap_or_default()).into()
}

pub(in crate::sandbox) fn own_children() -> impl Iterator<Item = Pid> {
    children_of(&threads_of("self")).into_iter().filter_map(|it| Pid::from_raw(it.parse().ok()?))
}

/// Lazily, since a job may fork faster than this can follow.
pub(super) fn descendants() -> impl Iterator<Item = Threads> {
    let mut unvisited = children_of(&threads_of("self"));
    std::iter::from_fn(move || {
        let threads = threads_of(&unvisited.pop()?);
        unvisited.extend(children_of(&threads));
        Some(threads)
    })
}
