//! A container with less memory than its sandboxes may use. Kubernetes kills all of it if the
//! kernel has to kill one process, so a sandbox has to be stopped before that.

use std::fs;
use std::path::{Path, PathBuf};

use super::stage::*;
use crate::support::*;

under_each_mechanism! {
    the_largest_sandbox_is_stopped_before_the_kernel_acts if "needs the right to make a memory cgroup",
}

/// One beneath the test's own, so that every limit above it still holds.
struct MemoryCgroup {
    folder: PathBuf,
    /// The file that counts the kernel's kills.
    events: &'static str,
}

impl MemoryCgroup {
    fn new(bytes: u64) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let find = |mark: &str| own.lines().find_map(|line| Some(line.split_once(mark)?.1));
        let (parent, limit, events) = match find(":memory:/") {
            Some(path) => (format!("memory/{path}"), "memory.limit_in_bytes", "memory.oom_control"),
            None => (find("0::/")?.into(), "memory.max", "memory.events"),
        };
        let name = format!("jangate-test-{}", fastrand::u64(..));
        let folder = Path::new("/sys/fs/cgroup").join(parent).join(name);
        fs::create_dir(&folder).ok()?;
        let group = Self { folder, events };
        fs::write(group.folder.join(limit), bytes.to_string()).ok()?;
        Some(group)
    }

    fn add(&self, pid: i32) {
        fs::write(self.folder.join("cgroup.procs"), pid.to_string()).unwrap();
    }

    fn kills(&self) -> u32 {
        let events = fs::read_to_string(self.folder.join(self.events)).unwrap();
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap()
    }
}

impl Drop for MemoryCgroup {
    /// It can be removed only once the gateway's children have noticed its end.
    fn drop(&mut self) {
        for _ in 0..500 {
            if fs::remove_dir(&self.folder).is_ok() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
}

/// Takes memory in steps of 5 MiB, prints `full`, and then runs `then`.
fn grow_to(mib: u32, then: &str) -> String {
    format!(
        r#"perl -e 'for (1..{mib} / 5) {{ vec($x[$_], 5 << 20, 8) = 1; select(undef, undef, undef, 0.01) }} $| = 1; print "full\n"; {then}'"#
    )
}

async fn the_largest_sandbox_is_stopped_before_the_kernel_acts(mechanism: Mechanism) {
    let Some(container) = MemoryCgroup::new(500 << 20) else {
        return eprintln!("not run: this machine lets the test make no memory cgroup");
    };
    let gateway = mechanism.setup().set("pool.warm", "0").start().await;
    let mut outside = gateway.workbench("carol").await;
    assert_eq!(outside.shell(&grow_to(600, "")).await, "full\n");

    container.add(gateway.pid);
    let (mut alice, mut bob) = (gateway.workbench("alice").await, gateway.workbench("bob").await);
    let project = bob.folder().await;
    bob.begin(&grow_to(40, r#"select(undef, undef, undef, 0.02) until -e "done""#)).await;
    assert_has(alice.shell(&grow_to(600, "")).await, "short of memory");
    fs::write(project.join("done"), "").unwrap();
    assert_eq!(bob.finish().await, "full\n");
    assert_eq!(alice.shell(&grow_to(100, "")).await, "full\n");
    assert_eq!(container.kills(), 0);
}
