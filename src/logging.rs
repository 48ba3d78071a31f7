//! The gateway's log, on stderr.

use std::io::{self, IsTerminal};

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

/// More are dropped: a log that nobody reads must not stop the relay.
const QUEUED_LINES: usize = 8192;

/// Dropping the guard writes out what is queued.
pub(crate) fn start() -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).finish(io::stderr());
    let wanted =
        EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // Libraries print headers and payloads at their finer levels.
    let safe =
        filter_fn(|it| it.target().starts_with("jangate") || *it.level() <= LevelFilter::INFO);
    let lines =
        fmt::layer().with_writer(writer).with_target(false).with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry().with(lines.with_filter(wanted).with_filter(safe)).init();
    guard
}
