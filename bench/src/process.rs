//! Processes that the benchmark starts, and what `/proc` says of them.

use std::fs;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const PATIENCE: Duration = Duration::from_secs(60);

/// Killed when dropped.
pub(crate) struct Running(pub(crate) Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) fn raise_descriptor_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !holds()? {
        ensure!(started.elapsed() < PATIENCE, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn of_each_thread(pid: u32, file: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join(file)).ok()).collect()
}

/// Of its own threads that are still running, without its children.
pub(crate) fn cpu_seconds(pid: u32) -> f64 {
    let nanoseconds = |stat: &String| stat.split(' ').next()?.parse::<f64>().ok();
    of_each_thread(pid, "schedstat").iter().filter_map(nanoseconds).sum::<f64>() / 1e9
}

/// Of the process and all its descendants, ended ones included. Each one's time is cut to 10 ms, but
/// for the ended ones, which are added up first.
pub(crate) fn tree_cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    // `utime`, `stime`, `cutime` and `cstime`, in ticks of 10 ms.
    let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(4);
    let own = ticks.filter_map(|it| it.parse::<f64>().ok()).sum::<f64>() / 100.0;
    own + children(pid).into_iter().map(tree_cpu_seconds).sum::<f64>()
}

/// Zombies included.
pub(crate) fn children(parent: u32) -> Vec<u32> {
    jangate_harness::process::children(parent as i32).into_iter().map(|pid| pid as u32).collect()
}

/// What each open descriptor points to.
pub(crate) fn open_files(pid: u32) -> Vec<std::path::PathBuf> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten();
    entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect()
}

fn kibibytes(pid: u32, file: &str, field: &str) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(value
        .and_then(|it| it.split_whitespace().next())
        .with_context(|| format!("no {field}"))?
        .parse()?)
}

/// Heap, stacks and relocated data. Mapped files are shared, and can be dropped.
pub(crate) fn private_kib(pid: u32) -> Result<f64> {
    kibibytes(pid, "smaps_rollup", "Anonymous")
}

/// With its share of mapped files, and its page tables.
pub(crate) fn whole_kib(pid: u32) -> Result<f64> {
    Ok(kibibytes(pid, "smaps_rollup", "Pss")? + kibibytes(pid, "status", "VmPTE")?)
}

pub(crate) fn peak_private_kib(pid: u32) -> Result<f64> {
    Ok(kibibytes(pid, "status", "VmHWM")? - kibibytes(pid, "status", "RssFile")?)
}

/// Has the peak count from now, and returns it.
pub(crate) fn restart_peak(pid: u32) -> Result<f64> {
    fs::write(format!("/proc/{pid}/clear_refs"), "5")?;
    peak_private_kib(pid)
}
