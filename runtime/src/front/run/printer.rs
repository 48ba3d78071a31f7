//! Writes a run in its output format, and keeps the tally for its `result`.

use std::io::{self, Write};
use std::time::Instant;

use jangate_protocol::event::{Event, Usage};
use jangate_protocol::stream_json::{Output, Record, RunError, RunResult};
use jangate_protocol::{PROTOCOL_VERSION, printable};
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
        let zero = Some(0);
        let usage = Usage {
            prompt_tokens: zero,
            completion_tokens: zero,
            total_tokens: zero,
            ..Usage::default()
        };
        let tally = RunResult { protocol_version: PROTOCOL_VERSION, usage, ..RunResult::default() };
        Self {
            format,
            stdout: BufWriter::new(jangate_os::stdout()),
            started: Instant::now(),
            tally,
        }
    }

    pub(super) async fn record(&mut self, record: Record) -> io::Result<()> {
        self.line(Output::Record(record)).await
    }

    pub(super) async fn event(&mut self, event: Event) -> io::Result<()> {
        match &event {
            Event::Step { index, .. } => {
                self.end_text().await?;
                (self.tally.num_turns, self.tally.result) = (*index, String::new());
            }
            Event::Token { text } => {
                self.tally.result += text;
                self.text(text).await?;
            }
            Event::Notice { text } if self.format != Format::StreamJson => {
                let _ = writeln!(io::stderr(), "{}", printable(text));
            }
            Event::TurnUsage { usage } => self.count(usage),
            Event::Subagent { event, .. } => {
                if let Event::TurnUsage { usage } = &**event {
                    self.count(usage);
                }
            }
            _ => {}
        }
        self.line(Output::Event(event)).await
    }

    fn count(&mut self, usage: &Usage) {
        let total = &mut self.tally.usage;
        for (sum, count) in [
            (&mut total.prompt_tokens, usage.prompt_tokens),
            (&mut total.completion_tokens, usage.completion_tokens),
            (&mut total.total_tokens, usage.total_tokens),
            (&mut total.cached_tokens, usage.cached_tokens),
            (&mut total.cache_write_tokens, usage.cache_write_tokens),
        ] {
            *sum = count.map(|count| count.saturating_add(sum.unwrap_or(0))).or(*sum);
        }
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
        let result = Record::Result(RunResult {
            result: without_reasoning(&self.tally.result).to_owned(),
            is_error: error.is_some(),
            stop_reason: stop_reason.into(),
            error,
            duration_ms: self.started.elapsed().as_millis() as u64,
            ..std::mem::take(&mut self.tally)
        });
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

/// Some servers leave a model's reasoning at the start of its text.
fn without_reasoning(text: &str) -> &str {
    match text.trim_start().strip_prefix("<think>") {
        Some(thought) => {
            thought.split_once("</think>").map_or("", |(_, answer)| answer.trim_start())
        }
        None => text,
    }
}
