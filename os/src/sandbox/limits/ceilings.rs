//! The limits that the kernel holds a job to.

use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit};
use serde::{Deserialize, Serialize};

use super::disk::DiskCeiling;
use crate::sandbox::{Confinement, Mechanism};

const NICENESS: i32 = 10;
/// So that the poll sees a job over its limit, and can name that, before its forks fail.
const SPARE_TASKS: u64 = 256;
/// Under Landlock the kernel counts all of the gateway's tasks with the job's, and those can grow.
const SPARE_FOR_OTHERS: u64 = 2048;

#[derive(Serialize, Deserialize)]
pub(in crate::sandbox) struct Ceilings {
    tasks: Option<u64>,
    disk: Option<DiskCeiling>,
}

impl Ceilings {
    pub(in crate::sandbox) fn new(confinement: &Confinement, disk: Option<DiskCeiling>) -> Self {
        let others = match confinement.mechanism {
            Mechanism::Bubblewrap(_) => Some(0),
            Mechanism::Landlock => tasks_on_this_machine().map(|it| it + SPARE_FOR_OTHERS),
        };
        let tasks = others.map(|it| it + u64::from(confinement.limits.processes) + SPARE_TASKS);
        Self { tasks, disk }
    }

    pub(in crate::sandbox) fn may_add_entries(&self) -> bool {
        self.disk.is_none_or(|it| it.may_add_entries)
    }

    /// To this process, and all that it starts.
    pub(in crate::sandbox) fn apply(&self) -> io::Result<()> {
        // These fail only if the process already gives way more, or `/proc` is read-only.
        let _ = setpriority_process(None, NICENESS);
        let _ = fs::write("/proc/self/oom_score_adj", "1000");
        let all = [
            (Resource::Core, Some(0)),
            (Resource::Nproc, self.tasks),
            (Resource::Fsize, self.disk.map(|it| it.file_length)),
        ];
        for (resource, wanted) in all.into_iter().filter(|(_, wanted)| wanted.is_some()) {
            let limit = getrlimit(resource).maximum.into_iter().chain(wanted).min();
            setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
        }
        Ok(())
    }
}

fn tasks_on_this_machine() -> Option<u64> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split_once('/')?.1.split(' ').next()?.parse().ok()
}
