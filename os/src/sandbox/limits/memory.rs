//! The poll of a job's memory and processes.

use std::cell::LazyCell;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::fstatfs;

use super::headroom::Headroom;
use super::processes::{descendants, read};
use super::{Limit, field};
use crate::sandbox::{Confinement, JobKind, Mechanism};

/// The next poll comes before a job that allocates this many bytes a second could pass a limit.
const FASTEST_GROWTH: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
/// A job may hold this many times what its machine has left. So when that runs short the largest
/// job goes first, and before the kernel would kill the whole container.
const TIMES_HEADROOM: u64 = 4;
const BYTES_PER_INODE: u64 = 1024;

pub(in crate::sandbox) struct MemoryWatch {
    memory: u64,
    tasks: usize,
    longest_pause: Duration,
    /// Most commands end before their first poll.
    headroom: LazyCell<Headroom>,
}

/// What one process holds.
#[derive(Clone, Copy)]
struct Held {
    private: u64,
    shared: u64,
}

impl Held {
    /// Quick, but a page that a fork has left in two processes counts in both.
    fn at_most(thread: &Path) -> Option<Self> {
        Self::of(&read(thread, "status"), ["RssAnon", "VmSwap"], "RssShmem")
    }

    fn exactly(thread: &Path) -> Option<Self> {
        Self::of(&read(thread, "smaps_rollup"), ["Pss_Anon", "SwapPss"], "Pss_Shmem")
    }

    fn of(text: &str, [resident, swapped]: [&str; 2], shared: &str) -> Option<Self> {
        let private = field(text, resident)? + field(text, swapped).unwrap_or(0);
        Some(Self { private, shared: field(text, shared)? })
    }

    /// A file in memory that is also mapped is in both `shared` and `in_files`.
    fn total(all: impl Iterator<Item = Self>, in_files: u64) -> u64 {
        let (private, shared) = all.fold((0, 0), |sum, it| (sum.0 + it.private, sum.1 + it.shared));
        private + shared.max(in_files)
    }
}

impl MemoryWatch {
    pub(in crate::sandbox) fn new(confinement: &Confinement, kind: JobKind) -> Self {
        // bubblewrap and the entry are not the job's doing.
        let own = if confinement.mechanism == Mechanism::Landlock { 0 } else { 2 };
        Self {
            memory: confinement.limits.memory,
            tasks: confinement.limits.processes as usize + own,
            // Agents wait for long, and many at a time.
            longest_pause: Duration::from_millis(if kind == JobKind::Shell { 25 } else { 200 }),
            headroom: LazyCell::new(Headroom::find),
        }
    }

    /// Returns the time until the next check, or the limit that is passed.
    pub(in crate::sandbox) fn check(&mut self, in_memory: &[OwnedFd]) -> Result<Duration, Limit> {
        let began = Instant::now();
        let (mut tasks, mut processes) = (0, Vec::new());
        for threads in descendants() {
            tasks += threads.len();
            if tasks > self.tasks {
                return Err(Limit::Processes);
            }
            // A first thread that has ended shows no memory, though the others go on.
            processes.extend(threads.into_iter().find_map(|it| Some((Held::at_most(&it)?, it))));
        }
        let (in_files, headroom) = (bytes_in(in_memory), self.headroom.bytes());
        let allowed = self.memory.min(headroom * TIMES_HEADROOM);
        let mut used = Held::total(processes.iter().map(|(held, _)| *held), in_files);
        if used >= allowed {
            let exact = processes
                .iter()
                .filter_map(|(_, thread)| Held::exactly(thread).or_else(|| Held::at_most(thread)));
            used = Held::total(exact, in_files);
        }
        if used >= allowed {
            return Err(if used >= self.memory { Limit::Memory } else { Limit::MachineMemory });
        }
        // What the job takes, the machine loses.
        let until_short = (headroom * TIMES_HEADROOM - used) / (TIMES_HEADROOM + 1);
        let pause =
            Duration::from_secs_f64(until_short.min(allowed - used) as f64 / FASTEST_GROWTH);
        Ok(pause
            .clamp(SHORTEST_PAUSE, self.longest_pause)
            .max(began.elapsed().min(self.longest_pause)))
    }

    /// A job that has filled `/tmp` fails by itself, often before the next poll.
    pub(in crate::sandbox) fn finish(&self, in_memory: &[OwnedFd]) -> Option<Limit> {
        (bytes_in(in_memory) >= self.memory).then_some(Limit::Memory)
    }
}

fn bytes_in(folders: &[OwnedFd]) -> u64 {
    let systems = folders.iter().filter_map(|folder| fstatfs(folder).ok());
    // A project can lie over one of them, and is on the disk.
    let systems = systems.filter(|it| it.f_type == libc::TMPFS_MAGIC);
    let used = systems.map(|it| {
        (it.f_blocks - it.f_bfree) * it.f_bsize as u64 + (it.f_files - it.f_ffree) * BYTES_PER_INODE
    });
    used.sum()
}
