//! Writes a run in its output format, and keeps the totals for its `result`.

use std::io::{self, Write};
use std::time::Instant;

use jangate_protocol::event::Event;
use jangate_protocol::printable;
use jangate_protocol::stream_json::{Output, Record, RunError, RunResult};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// The answer, as it streams.
    Text,
    /// Only the `result`.
    Json,
    StreamJson,
}

pub(super) struct Printer {
    format: Format,
    stdout: BufWriter<Box<dyn AsyncWrite + Send + Unpin>>,
    started: Instant,
    pub(super) tally: RunResult,
}

impl Printer {
    pub(super) fn new(format: Format) -> Self {
        Self {
            format,
            stdout: BufWriter::new(jangate_os::stdout()),
            started: Instant::now(),
            tally: RunResult::new(),
        }
    }

    pub(super) async fn record(&mut self, record: Record) -> io::Result<()> {
        self.line(Output::Record(record)).await
    }

    pub(super) async fn event(&mut self, event: Event) -> io::Result<()> {
        match &event {
            Event::Step { .. } => self.end_text().await?,
            Event::Token { text } => self.text(text).await?,
            Event::Notice { text } if self.format != Format::StreamJson => {
                let _ = writeln!(io::stderr(), "{}", printable(text));
            }
            _ => {}
        }
        self.tally.count(&event);
        self.line(Output::Event(event)).await
    }

    pub(super) async fn finish(
        mut self,
        stop_reason: &str,
        error: Option<RunError>,
    ) -> io::Result<()> {
        self.end_text().await?;
        if let (Format::Text, Some(error)) = (self.format, &error) {
            let _ = writeln!(io::stderr(), "error: {}", printable(&error.message));
        }
        let result =
            std::mem::take(&mut self.tally).finish(stop_reason, error, self.started.elapsed());
        if self.format == Format::Json {
            self.stdout
                .write_all((serde_json::to_string_pretty(&result)? + "\n").as_bytes())
                .await?;
        }
        self.record(result).await?;
        self.flush().await
    }

    pub(super) async fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush().await
    }

    async fn end_text(&mut self) -> io::Result<()> {
        if self.tally.result.is_empty() { Ok(()) } else { self.text("\n").await }
    }

    async fn text(&mut self, text: &str) -> io::Result<()> {
        if self.format != Format::Text {
            return Ok(());
        }
        self.stdout.write_all(printable(text).as_bytes()).await
    }

    async fn line(&mut self, output: Output) -> io::Result<()> {
        if self.format != Format::StreamJson {
            return Ok(());
        }
        self.stdout.write_all((serde_json::to_string(&output)? + "\n").as_bytes()).await
    }
}
