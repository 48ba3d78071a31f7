//! The thread that holds a job to its user's limit on disk.
//!
//! A walk of the folders is slow. So it watches how much their file systems fill up, and walks
//! only when that alone could have taken the user over the limit.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::fs::statvfs;
use rustix::process::Signal;

use super::Limit;
use super::processes::{descendants, while_paused};
use crate::DiskLimit;
use crate::disk::{BYTES_PER_ENTRY, DiskUse};
use crate::sandbox::JobKind;

/// An agent has to write its own records even to start, and its user needs it to delete files.
const SPARE_FOR_AN_AGENT: u64 = 16 << 20;
/// Beyond this much over the limit it gets none, or each start could take some more.
const MAX_EXCESS: u64 = 1 << 30;
/// Others' deletions can hide a job's writes from the file system's count.
const WALK_INTERVAL: Duration = Duration::from_secs(5);
/// Such walks take at most one part in this many of the time.
const WALK_SHARE: u32 = 100;
const FASTEST_GROWTH: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// Of walks in one pause, since a process first ends its system call; and of pauses, since that can start a process.
const PAUSED_TRIES: usize = 4;
const MAX_PROCESSES: usize = 4096;
const FILE_TOO_LONG: u8 = 128 + Signal::XFSZ.as_raw() as u8;

/// How far a job may fill the folders. No I/O.
struct Allowance {
    limit: u64,
    spare: u64,
    /// The least that they have held since the job began. A user who is over the limit may shrink.
    least: u64,
}

impl Allowance {
    fn ceiling(&self) -> u64 {
        self.limit.max((self.least + self.spare).min(self.limit + MAX_EXCESS)).max(self.least)
    }

    fn room(&self, used: u64) -> u64 {
        self.ceiling().saturating_sub(used)
    }

    fn is_passed_at(&mut self, used: u64) -> bool {
        self.least = self.least.min(used);
        used > self.least && self.room(used) == 0
    }
}

/// What the kernel is to allow a job, by what its user's folders held at its start.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(in crate::sandbox) struct DiskCeiling {
    pub(super) file_length: u64,
    /// A job can make some empty files before a poll stops it, and so could each later job.
    pub(super) may_add_entries: bool,
}

pub(in crate::sandbox) struct DiskWatch {
    first_walk: Receiver<io::Result<DiskCeiling>>,
    has_no_room: bool,
    /// Dropping it asks for the last check.
    running: Sender<()>,
    is_passed: JoinHandle<bool>,
}

impl DiskWatch {
    pub(in crate::sandbox) fn start(
        limit: DiskLimit,
        kind: JobKind,
        stop: Sender<Option<Limit>>,
    ) -> io::Result<Self> {
        let ((report, first_walk), (running, ended)) = (mpsc::channel(), mpsc::channel());
        let spare = if kind == JobKind::Shell { 0 } else { SPARE_FOR_AN_AGENT };
        let is_passed = thread::Builder::new().spawn(move || {
            let growth = Growth::from_now(&limit);
            let DiskUse { bytes, longest, .. } = match limit.measure() {
                Ok(measured) => measured,
                Err(error) => return report.send(Err(error)).is_err(),
            };
            let allowance = Allowance { limit: limit.bytes, spare, least: bytes };
            let room = allowance.room(bytes);
            // With any room, every file that exists can grow by all of it.
            let file_length = if room == 0 { 0 } else { room + longest };
            let may_add_entries = bytes <= limit.bytes.saturating_add(MAX_EXCESS);
            let _ = report.send(Ok(DiskCeiling { file_length, may_add_entries }));
            let is_passed = watch(&limit, allowance, growth, &ended);
            let _ = is_passed.then(|| stop.send(Some(Limit::Disk)));
            is_passed
        })?;
        Ok(Self { first_walk, has_no_room: false, running, is_passed })
    }

    /// Waits for the first walk.
    pub(in crate::sandbox) fn ceiling(&mut self) -> io::Result<DiskCeiling> {
        let ceiling = self.first_walk.recv().map_err(io::Error::other)?;
        let ceiling = ceiling
            .map_err(|it| io::Error::other(format!("your files cannot be measured: {it}")))?;
        self.has_no_room = ceiling.file_length == 0;
        Ok(ceiling)
    }

    /// For a job that has ended with `code`.
    pub(in crate::sandbox) fn finish(self, code: u8) -> Option<Limit> {
        drop(self.running);
        let was_refused = code == FILE_TOO_LONG || self.has_no_room && code != 0;
        (was_refused || self.is_passed.join().unwrap_or(false)).then_some(Limit::Disk)
    }
}

/// Returns whether the limit was passed: as soon as it is, or after the job has ended.
fn watch(
    limit: &DiskLimit,
    mut allowance: Allowance,
    mut growth: Growth,
    ended: &Receiver<()>,
) -> bool {
    let (mut used, mut grown) = (allowance.least, 0);
    let (mut next_walk, mut shortest) = (Instant::now() + WALK_INTERVAL, SHORTEST_PAUSE);
    loop {
        let pause = Duration::from_secs_f64(allowance.room(used + grown) as f64 / FASTEST_GROWTH);
        let is_over = ended.recv_timeout(pause.max(shortest)) != Err(RecvTimeoutError::Timeout);
        grown += growth.since_last_time(limit);
        let may_be_passed = grown > 0 && grown >= allowance.room(used);
        if may_be_passed || !is_over && Instant::now() > next_walk {
            let began = Instant::now();
            let hidden = deleted_but_open(limit);
            let at_rest = limit.measure_at_rest().or_else(|| {
                let settled = || (0..PAUSED_TRIES).find_map(|_| limit.measure_at_rest());
                let paused = |_| while_paused(settled);
                may_be_passed.then(|| (0..PAUSED_TRIES).find_map(paused)).flatten()
            });
            match at_rest {
                Some(bytes) => (used, grown) = (bytes + hidden, 0),
                // A job could spoil each walk on purpose, so then all growth counts as its own.
                None if may_be_passed => (used, grown) = (used + grown, 0),
                None => used = limit.measure().map_or(used, |it| used.max(it.bytes + hidden)),
            }
            if allowance.is_passed_at(used) {
                return true;
            }
            shortest = SHORTEST_PAUSE.max(began.elapsed());
            next_walk = Instant::now() + WALK_INTERVAL.max(began.elapsed() * WALK_SHARE);
        }
        if is_over {
            return false;
        }
    }
}

/// What is in use on each folder's file system, by anybody.
struct Growth(Vec<u64>);

impl Growth {
    fn from_now(limit: &DiskLimit) -> Self {
        let in_use = limit.places().map(|folder| {
            statvfs(folder).map_or(0, |it| {
                let files = it.f_files.saturating_sub(it.f_ffree).saturating_mul(BYTES_PER_ENTRY);
                files.saturating_add(it.f_blocks.saturating_sub(it.f_bfree) * it.f_frsize)
            })
        });
        Self(in_use.collect())
    }

    fn since_last_time(&mut self, limit: &DiskLimit) -> u64 {
        let before = std::mem::replace(self, Self::from_now(limit));
        self.0.iter().zip(before.0).map(|(now, before)| now.saturating_sub(before)).sum()
    }
}

/// Files that no walk finds.
fn deleted_but_open(limit: &DiskLimit) -> u64 {
    let disks: Vec<_> = limit.places().filter_map(|it| Some(it.metadata().ok()?.dev())).collect();
    let lists =
        descendants().take(MAX_PROCESSES).filter_map(|it| fs::read_dir(it.last()?.join("fd")).ok());
    let files = lists.flatten().flatten().filter_map(|entry| entry.path().metadata().ok());
    let files = files.filter(|it| it.is_file() && it.nlink() == 0 && disks.contains(&it.dev()));
    files.map(|it| (it.ino(), it.blocks() * 512)).collect::<HashMap<_, _>>().values().sum()
}
