//! A confined job's limits on memory, processes and disk.
//!
//! A poll enforces them, since containers give no control of cgroups, and a poll can say which one
//! was passed. The kernel's own limits bound what can happen between two polls.

mod ceilings;
mod disk;
mod headroom;
mod memory;
mod processes;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

pub(super) use self::ceilings::Ceilings;
pub(super) use self::disk::DiskWatch;
pub(super) use self::memory::MemoryWatch;
pub(super) use self::processes::{check_children_are_listed, own_children};
use crate::DiskLimit;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Limits {
    pub memory: u64,
    /// Threads count too.
    pub processes: u32,
    pub disk: Option<DiskLimit>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit {
    Memory,
    Processes,
    Disk,
    /// The job was within its own limit, but its container or machine was running out.
    MachineMemory,
}

impl Limits {
    /// Why a job was stopped, for its user.
    pub fn explain(&self, passed: Limit) -> String {
        match passed {
            Limit::Memory => {
                format!("it used more memory than resources.memory ({})", ByteSize(self.memory))
            }
            Limit::Processes => format!(
                "it had more processes and threads than resources.processes ({})",
                self.processes
            ),
            Limit::Disk => self.disk.iter().map(DiskLimit::explain).collect(),
            Limit::MachineMemory => {
                "the machine is short of memory, and it was using much of that".into()
            }
        }
    }
}

/// How many more bytes this process's container, or else its machine, has room for.
pub fn free_memory() -> u64 {
    headroom::Headroom::find().bytes()
}

/// The number after `name` in a file of lines such as `RssAnon:  120 kB` or `anon 4096`.
fn field(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([':', ' ']))?;
    let number: u64 = rest.split_whitespace().next()?.parse().ok()?;
    Some(if rest.ends_with("kB") { number * 1024 } else { number })
}
