//! Where the gateway's log and spans go.

use std::io::{self, IsTerminal};
use std::time::Duration;

use jangate_config::{Environment, LogFormat};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::traces;

/// More are dropped: a log that nobody reads must not stop the relay.
const QUEUED_LINES: usize = 8192;
/// A collector that is down must not hold up the exit.
const LAST_EXPORT_WAIT: Duration = Duration::from_millis(400);

/// Dropping it sends what is queued.
pub(crate) struct Output {
    traces: Option<SdkTracerProvider>,
    _log: WorkerGuard,
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(traces) = &self.traces {
            let _ = traces.shutdown_with_timeout(LAST_EXPORT_WAIT);
        }
    }
}

pub(crate) fn start(format: LogFormat, env: &Environment) -> anyhow::Result<Output> {
    let traces = traces::provider(env)?;
    let spans = traces.as_ref().map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("jangate"));
        let layer = layer
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false);
        layer.with_filter(filter_fn(|it| it.is_span() && it.target().starts_with("jangate")))
    });

    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).finish(io::stderr());
    let lines = fmt::layer().with_writer(writer).with_target(false);
    let lines = match format {
        LogFormat::Text => {
            lines.with_ansi(io::stderr().is_terminal() && env.get("NO_COLOR").is_none()).boxed()
        }
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let wanted =
        EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // Libraries print headers and payloads at their finer levels.
    let safe = filter_fn(|it| {
        it.is_event() && (it.target().starts_with("jangate") || *it.level() <= LevelFilter::INFO)
    });
    tracing_subscriber::registry()
        .with(lines.with_filter(wanted).with_filter(safe))
        .with(spans)
        .init();
    Ok(Output { traces, _log: guard })
}
