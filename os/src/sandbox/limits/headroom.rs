//! How much more memory this process's container or machine can give out.

use std::fs;
use std::path::{Path, PathBuf};

use super::field;

/// The names of one version of cgroups.
struct Version {
    /// As in `/proc/self/cgroup`.
    controller: &'static str,
    root: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// Cached files count as used, but the kernel drops them before it kills.
    cache: [&'static str; 2],
}

const VERSIONS: [Version; 2] = [
    Version {
        controller: "",
        root: "/sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
    Version {
        controller: "memory",
        root: "/sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];
/// Version 1 writes no limit as a huge number.
const NO_LIMIT: u64 = 1 << 60;

/// The cgroups above this process that limit memory.
pub(super) struct Headroom(Vec<(PathBuf, &'static Version, u64)>);

fn number(folder: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()
}

impl Headroom {
    pub(super) fn find() -> Self {
        let mut limited = Vec::new();
        for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            let is_named = |it: &&Version| controllers.split(',').any(|name| name == it.controller);
            for version in VERSIONS.iter().filter(is_named) {
                let above = Path::new(path.trim_start_matches('/')).ancestors();
                limited.extend(above.filter_map(|group| {
                    let folder = Path::new(version.root).join(group);
                    let limit = number(&folder, version.limit).filter(|it| *it < NO_LIMIT)?;
                    Some((folder, version, limit))
                }));
            }
        }
        Self(limited)
    }

    pub(super) fn bytes(&self) -> u64 {
        let of_groups = self.0.iter().filter_map(|(folder, version, limit)| {
            let statistics = fs::read_to_string(folder.join("memory.stat")).ok()?;
            let cache: u64 = version.cache.iter().filter_map(|it| field(&statistics, it)).sum();
            Some((limit + cache).saturating_sub(number(folder, version.usage)?))
        });
        let machine = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        of_groups.chain(field(&machine, "MemAvailable")).min().unwrap_or(NO_LIMIT)
    }
}
