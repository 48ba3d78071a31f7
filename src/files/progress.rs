//! How far a transfer has come: shown on a terminal, and watched for a stall.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::bail;
use bytesize::ByteSize;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);
const ERASE_LINE: &str = "\r\x1b[K";

#[derive(Clone, Default)]
pub(super) struct Progress(Arc<AtomicU64>);

impl Progress {
    pub(super) fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    /// Runs `work`, and fails if nothing moves for too long. `total` is its size, if that is known.
    pub(super) async fn watch<T>(
        &self,
        total: Option<u64>,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let mut line = Line::default();
        let watching = async {
            let (mut seen, mut moved_at) = (0, Instant::now());
            while moved_at.elapsed() < SILENCE_TIMEOUT {
                tokio::time::sleep(REDRAW_INTERVAL).await;
                let done = self.0.load(Ordering::Relaxed);
                if done > seen {
                    (seen, moved_at) = (done, Instant::now());
                    line.draw(done, total);
                }
            }
        };
        tokio::select! {
            outcome = work => outcome,
            () = watching => bail!("nothing has moved for {SILENCE_TIMEOUT:?}"),
        }
    }
}

/// For a request that moves no file.
pub(super) async fn in_time<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    Progress::default().watch(None, work).await
}

/// A line of the terminal, which is erased when this is dropped.
#[derive(Default)]
struct Line {
    is_drawn: bool,
}

impl Line {
    fn draw(&mut self, done: u64, total: Option<u64>) {
        if io::stderr().is_terminal() {
            let share = |total: u64| {
                format!(" of {} ({}%)", ByteSize(total), done.saturating_mul(100) / total.max(1))
            };
            let share = total.map(share).unwrap_or_default();
            let _ = write!(io::stderr(), "{ERASE_LINE}{}{share}", ByteSize(done));
            self.is_drawn = true;
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        if self.is_drawn {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}
