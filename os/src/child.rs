//! A running child, and the staged end of its process group.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, setpriority_pgrp, test_kill_process_group};
use tokio::process::Child;
use tokio::time::{sleep, timeout};

/// There is no event for "this group is empty", so its last members are polled.
const GROUP_POLL: Duration = Duration::from_millis(20);

/// A child that leads a process group of its own. Dropping it kills the group.
#[derive(Debug)]
pub struct Process {
    child: Child,
    group: Pid,
    ended: bool,
}

impl Process {
    pub(crate) fn new(child: Child) -> io::Result<Self> {
        let group = child
            .id()
            .and_then(|id| Pid::from_raw(i32::try_from(id).ok()?))
            .ok_or_else(|| io::Error::other("the child has no process id"))?;
        Ok(Self { child, group, ended: false })
    }

    pub fn id(&self) -> i32 {
        self.group.as_raw_nonzero().get()
    }

    /// Waits for the child itself to exit, even if a grandchild still holds its pipes. Cancel safe.
    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Sends SIGTERM to whatever is left of the group, SIGKILL after `grace`, and reaps the child.
    pub async fn end_group(&mut self, grace: Duration) {
        // A group's id is not reused while it has members, so this cannot signal an unrelated process.
        if kill_process_group(self.group, Signal::TERM).is_ok()
            && timeout(grace, self.group_is_empty()).await.is_err()
        {
            let _ = kill_process_group(self.group, Signal::KILL);
        }
        self.ended = true;
        // The child may have moved itself to another group.
        let _ = self.child.kill().await;
    }

    async fn group_is_empty(&mut self) {
        let _ = self.child.wait().await;
        while test_kill_process_group(self.group).is_ok() {
            sleep(GROUP_POLL).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.ended {
            let _ = kill_process_group(self.group, Signal::KILL);
        }
    }
}

/// Finds an executable as a shell would: on `PATH`, unless `program` has a slash in it.
pub fn find_program(program: &Path) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let found = if program.components().count() > 1 {
        Some(program.to_owned()).filter(is_executable)
    } else {
        let path = std::env::var_os("PATH")?;
        std::env::split_paths(&path).map(|folder| folder.join(program)).find(is_executable)
    };
    std::path::absolute(found?).ok()
}

/// Permanently lowers the CPU priority of a child's process group. The group still gets about a
/// tenth of the time of a normal process, so a busy machine does not starve it.
pub fn lower_priority(child: i32) {
    const NICENESS: i32 = 10;
    if let Some(group) = Pid::from_raw(child) {
        // This fails only if the processes have exited, or already have a lower priority.
        let _ = setpriority_pgrp(Some(group), NICENESS);
    }
}
