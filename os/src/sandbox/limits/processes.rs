//! Finding a job's processes. The supervisor adopts its orphans, so all are its descendants.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

const MAX_PAUSED: usize = 4096;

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

/// Without those lists a poll would see no process, and no limit would hold.
pub(in crate::sandbox) fn check_children_are_listed() -> Result<(), String> {
    let why = |_| "this kernel lists no process's children; it needs CONFIG_PROC_CHILDREN".into();
    fs::metadata("/proc/thread-self/children").map(drop).map_err(why)
}

/// Stops the job's processes for the time of `work`.
pub(super) fn while_paused<T>(work: impl FnOnce() -> T) -> T {
    let process_of = |threads: Threads| {
        let id = threads.first()?.parent()?.parent()?.file_name()?.to_str()?.parse().ok()?;
        pidfd_open(Pid::from_raw(id)?, PidfdFlags::empty()).ok()
    };
    let processes = descendants().take(MAX_PAUSED).filter_map(process_of);
    let paused: Vec<_> =
        processes.filter(|it| pidfd_send_signal(it, Signal::STOP).is_ok()).collect();
    let result = work();
    paused.iter().for_each(|it| _ = pidfd_send_signal(it, Signal::CONT));
    result
}
