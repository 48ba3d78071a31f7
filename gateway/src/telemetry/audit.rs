//! The audit log: who did what and when, a JSON line each. No prompts, arguments or tokens.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

use jangate_config::Audit;
use jangate_protocol::gateway::Owner;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::rate::Rate;

const STDOUT: &str = "-";
const QUEUED_LINES: usize = 8192;
const OLDER_FILES: u32 = 5;
const REFUSALS_PER_MINUTE: u32 = 600;
/// Users share this many rate limits. The hash is keyed at random, so nobody can choose whose limit they share.
const SLOTS: usize = 4096;
const LOSS_REPORT_INTERVAL: Duration = Duration::from_secs(1);

enum Job {
    Line(String),
    Flush(oneshot::Sender<()>),
}

static WRITER: RwLock<Writer> = RwLock::new(Writer(None));
/// How many lines were dropped since the log last reported that.
static LOST: AtomicU64 = AtomicU64::new(0);

/// The queue of the thread that writes one audit file, or `None` while the log is off. Once this is
/// dropped, the thread writes what is queued and ends.
pub(crate) struct Writer(Option<SyncSender<Job>>);

impl Writer {
    /// Checks that the file can be written, without making it. Blocks.
    pub(crate) fn new(settings: &Audit) -> io::Result<Self> {
        if !settings.enabled {
            return Ok(Self(None));
        }
        let path = &settings.file;
        let file =
            match (path != Path::new(STDOUT)).then(|| File::options().append(true).open(path)) {
                Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                    // A file without a name shows that the folder can be written, and leaves no trace.
                    tempfile::tempfile_in(path.parent().ok_or(error)?)?;
                    None
                }
                opened => opened.transpose()?,
            };
        Self::spawn(Log::new(settings, file))
    }

    fn spawn(mut log: Log) -> io::Result<Self> {
        let (jobs, queue) = sync_channel(QUEUED_LINES);
        std::thread::Builder::new().name("audit".into()).spawn(move || log.run(&queue))?;
        Ok(Self(Some(jobs)))
    }

    /// Sends all later lines to this writer.
    pub(crate) fn install(self) {
        let mut installed = WRITER.write().unwrap_or_else(PoisonError::into_inner);
        if installed.0.is_none() {
            // Nothing is lost from a log that is off.
            LOST.store(0, Ordering::Relaxed);
        }
        *installed = self;
    }
}

/// Makes the file, and starts to write to it. Blocks.
pub(crate) fn start(settings: &Audit) -> io::Result<()> {
    if settings.enabled {
        let mut log = Log::new(settings, None);
        log.write("")?;
        Writer::spawn(log)?.install();
    }
    Ok(())
}

/// Whether the job was queued. `None` while the log is off.
fn try_send(job: impl FnOnce() -> Job) -> Option<bool> {
    let writer = WRITER.read().unwrap_or_else(PoisonError::into_inner);
    writer.0.as_ref().map(|jobs| jobs.try_send(job()).is_ok())
}

/// Never waits: a slow disk loses lines, and the log says how many.
pub(crate) fn record(event: &str, user: Option<&Owner>, details: Value) {
    if try_send(|| Job::Line(line(event, user, details))) == Some(false) {
        LOST.fetch_add(1, Ordering::Relaxed);
    }
}

/// Whether there is room for one more of this user's refusals, here and in the operator's log.
/// Refusals cost a client nothing, so a flood of them could otherwise rotate the rest away.
pub(super) fn admits_refusal(user: Option<&Owner>) -> bool {
    static RATES: Mutex<[Rate; SLOTS]> = Mutex::new([Rate::UNTOUCHED; SLOTS]);
    static HASHER: OnceLock<RandomState> = OnceLock::new();
    let slot = user.map_or(0, |user| {
        1 + HASHER.get_or_init(RandomState::new).hash_one(user) as usize % (SLOTS - 1)
    });
    let has_room = RATES.lock().unwrap_or_else(PoisonError::into_inner)[slot].take(
        1,
        REFUSALS_PER_MINUTE,
        Instant::now(),
    );
    LOST.fetch_add(u64::from(!has_room), Ordering::Relaxed);
    has_room
}

/// Waits until what has been recorded is written.
pub(crate) async fn flush() {
    let (done, flushed) = oneshot::channel();
    if try_send(|| Job::Flush(done)) == Some(true) {
        let _ = flushed.await;
    }
}

fn line(event: &str, user: Option<&Owner>, details: Value) -> String {
    #[derive(Serialize)]
    struct Line<'a> {
        time: String,
        event: &'a str,
        #[serde(flatten)]
        user: Option<&'a Owner>,
        #[serde(flatten)]
        details: Value,
    }
    let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    serde_json::to_string(&Line { time, event, user, details }).unwrap_or_default() + "\n"
}

struct Log {
    path: PathBuf,
    max_size: u64,
    file: Option<File>,
}

impl Log {
    fn new(settings: &Audit, file: Option<File>) -> Self {
        Self { path: settings.file.clone(), max_size: settings.max_size as u64, file }
    }

    fn run(&mut self, queue: &Receiver<Job>) {
        let (mut is_failing, mut last_report) = (false, Instant::now());
        loop {
            let first = match queue.recv_timeout(LOSS_REPORT_INTERVAL) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let (mut batch, mut lines, mut waiters) = (String::new(), 0, Vec::new());
            for job in first.into_iter().chain(queue.try_iter().take(QUEUED_LINES)) {
                match job {
                    Job::Line(line) => (batch, lines) = (batch + &line, lines + 1),
                    Job::Flush(waiter) => waiters.push(waiter),
                }
            }
            if (last_report.elapsed() >= LOSS_REPORT_INTERVAL || !waiters.is_empty())
                && let lost @ 1.. = LOST.swap(0, Ordering::Relaxed)
            {
                batch += &line("lines_lost", None, json!({"count": lost}));
                (lines, last_report) = (lines + lost, Instant::now());
            }
            if lines > 0 {
                let written = self.write(&batch);
                if let Err(error) = &written {
                    LOST.fetch_add(lines, Ordering::Relaxed);
                    if !is_failing {
                        tracing::error!(%error, "cannot write the audit log");
                    }
                }
                is_failing = written.is_err();
            }
        }
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        if self.path == Path::new(STDOUT) {
            return io::stdout().write_all(text.as_bytes());
        }
        let mut file = match self.file.take().filter(|_| self.path.exists()) {
            Some(file) => file,
            None => File::options().append(true).create(true).mode(0o600).open(&self.path)?,
        };
        let before = file.metadata()?.len();
        // Half a line would spoil the next one too.
        file.write_all(text.as_bytes()).inspect_err(|_| drop(file.set_len(before)))?;
        if before + (text.len() as u64) < self.max_size {
            self.file = Some(file);
            return Ok(());
        }
        let older = |age: u32| self.path.with_added_extension(age.to_string());
        (1..OLDER_FILES).rev().for_each(|age| drop(fs::rename(older(age), older(age + 1))));
        fs::rename(&self.path, older(1))
    }
}
