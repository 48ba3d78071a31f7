//! Counts one request's model tokens as its reply passes. No I/O.
//!
//! A provider reports usage last, so a request that is cut off would be free. Each is therefore
//! charged an estimate from its size and its output, which the report then replaces.

mod report;
mod scan;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use jangate_config::Tokens;
use jangate_protocol::content::estimated_pdf_tokens;
use jangate_protocol::event::Cost;
use jangate_protocol::sse::SseParser;
use serde_json::value::RawValue;

use self::report::Report;
use self::scan::{Found, members};
use crate::api::Api;

const BYTES_PER_TOKEN: u64 = 4;
const MAX_UNPARSED_BYTES: usize = 1 << 20;
const TOKENS_PER_IMAGE: u64 = 1000;
/// Shorter data is counted as text.
const MIN_MEDIA_BYTES: usize = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Usage {
    pub tokens: Tokens,
    /// Where the provider reports it.
    pub cost: Option<Cost>,
}

/// The model tokens in a body of `bytes`. The images and PDFs of its `conversation` do not cost by their size.
pub(crate) fn estimate_prompt(bytes: usize, conversation: &[u8]) -> u64 {
    let (mut text_bytes, mut tokens) = (bytes, 0);
    for (key, value) in members(conversation) {
        let (b"url" | b"image_url" | b"file_data" | b"data", Found::Text(text)) = (key, value)
        else {
            continue;
        };
        let start = text.strip_prefix(b"data:").and_then(|_| memchr::memchr(b',', text));
        let data = &text[start.map_or(0, |comma| comma + 1)..];
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
        if data.len() >= MIN_MEDIA_BYTES && data.iter().all(is_base64) {
            let is_pdf = data.starts_with(b"JVBERi");
            tokens += if is_pdf { estimated_pdf_tokens(data) as u64 } else { TOKENS_PER_IMAGE };
            text_bytes -= data.len();
        }
    }
    tokens + (text_bytes as u64).div_ceil(BYTES_PER_TOKEN)
}

pub(crate) struct Meter {
    api: Api,
    parser: SseParser,
    /// The estimate of the prompt, until a report replaces it.
    counted: Usage,
    has_report: bool,
    /// The estimate of the output that no report covers.
    unreported: u64,
    /// The last report counted output. Anthropic's first one has a placeholder there.
    covers_output: bool,
    has_finished: bool,
    has_error: bool,
    /// The start of a stream, until that turns out to have events.
    unparsed: Option<Vec<u8>>,
}

impl Meter {
    pub(crate) fn new(api: Api, estimate: Tokens) -> Self {
        let (parser, has_report, unreported, covers_output, has_finished, has_error) =
            Default::default();
        let counted = Usage { tokens: estimate, cost: None };
        Self {
            api,
            parser,
            counted,
            has_report,
            unreported,
            covers_output,
            has_finished,
            has_error,
            unparsed: Some(Vec::new()),
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        let mut usage = self.counted;
        usage.tokens.output += self.unreported;
        usage
    }

    /// Whether the model has said why it stopped.
    pub(crate) fn has_finished(&self) -> bool {
        self.has_finished
    }

    /// Takes more of a stream. Returns whether the model has written more, and has not finished.
    pub(crate) fn events(&mut self, mut lines: Bytes) -> bool {
        let (mut has_written, batch) = (false, lines.clone());
        while !lines.is_empty() {
            // An event that is too long to read only goes uncounted.
            if let Ok(Some(data)) = self.parser.next(&mut lines) {
                has_written |= self.read(&data, true);
                self.unparsed = None;
            }
        }
        if let Some(unparsed) = self.unparsed.as_mut().filter(|it| it.len() < MAX_UNPARSED_BYTES) {
            unparsed.extend_from_slice(&batch);
        }
        has_written && !self.has_finished
    }

    /// `is_whole` is false for a stream that was cut.
    pub(crate) fn end_of_events(&mut self, is_whole: bool) {
        if let Some(data) = self.parser.finish() {
            self.read(&data, true);
        } else if let Some(body) =
            self.unparsed.take().filter(|it| matches!(it.first(), Some(b'{' | b'[')))
        {
            // It was JSON under another type.
            return self.document(&body);
        }
        self.end(is_whole);
    }

    /// Takes a reply that was not streamed. Google's is a list, if it was asked to stream without `alt=sse`.
    pub(crate) fn document(&mut self, body: &[u8]) {
        match body.trim_ascii_start().first() {
            Some(b'[') => {
                let parts: Vec<&RawValue> = serde_json::from_slice(body).unwrap_or_default();
                parts.iter().for_each(|part| _ = self.read(part.get().as_bytes(), false));
            }
            Some(b'{') => _ = self.read(body, false),
            // A web page answered, and no model.
            Some(_) => self.has_error = true,
            None => {}
        }
        self.end(true);
    }

    fn end(&mut self, is_whole: bool) {
        if self.has_error && !self.has_report && self.unreported == 0 {
            self.counted = Usage::default();
        } else if is_whole && self.covers_output && !self.has_error {
            self.unreported = 0;
        }
    }

    /// Returns whether it holds output. Only what may hold usage is parsed.
    fn read(&mut self, json: &[u8], is_streamed: bool) -> bool {
        let (mut text_bytes, mut may_have_usage) = (0, false);
        for (key, value) in members(json) {
            match (key, value) {
                (b"usage" | b"usageMetadata", Found::Object) => may_have_usage = true,
                (b"error", Found::Object | Found::Text(_)) | (b"type", Found::Text(b"error")) => {
                    self.has_error = true
                }
                // Responses repeats the client's own JSON, which could hold these. Its report marks its end.
                (b"finish_reason" | b"finishReason" | b"stop_reason", Found::Text([_, ..])) => {
                    self.has_finished |= self.api != Api::Responses
                }
                (_, Found::Text(text)) if self.is_output(key, is_streamed) => {
                    text_bytes += text.len() as u64
                }
                _ => {}
            }
        }
        if text_bytes > 0 {
            self.unreported += (text_bytes / BYTES_PER_TOKEN).max(1);
        }
        if let Some(report) = may_have_usage.then(|| Report::find(json, self.api)).flatten() {
            self.has_finished |= self.api == Api::Responses;
            self.take(report);
        }
        text_bytes > 0
    }

    fn is_output(&self, key: &[u8], is_streamed: bool) -> bool {
        match self.api {
            // Its other events repeat what the deltas had.
            Api::Responses if is_streamed => key == b"delta",
            _ => matches!(
                key,
                b"content"
                    | b"text"
                    | b"arguments"
                    | b"partial_json"
                    | b"reasoning"
                    | b"reasoning_content"
                    | b"thinking"
            ),
        }
    }

    /// Each report is a running total. What it leaves out, or gives as 0, stays as it was.
    fn take(&mut self, Report { prompt, output, total, cost, is_opening }: Report) {
        let tokens = &mut self.counted.tokens;
        if prompt.prompt() > 0 {
            let knows_cache =
                !self.has_report || prompt.input != prompt.prompt() || self.api != Api::Messages;
            let is_split = prompt.cache_write_1h > 0 || tokens.cache_write_1h == 0;
            *tokens = match knows_cache {
                false => Tokens { input: prompt.input, ..*tokens },
                true if is_split => Tokens { output: tokens.output, ..prompt },
                // Only Anthropic's first report says how long the cache keeps what was written.
                true => {
                    let cache_write_1h = tokens.cache_write_1h.min(prompt.cache_write);
                    let cache_write = prompt.cache_write - cache_write_1h;
                    Tokens { cache_write, cache_write_1h, output: tokens.output, ..prompt }
                }
            };
        } else if total > 0 {
            let input = tokens.prompt().min(total.saturating_sub(output));
            *tokens = Tokens { input, ..Tokens::default() };
        }
        // Some servers count reasoning only in the total.
        let output = output.max(total.saturating_sub(tokens.prompt()));
        if !is_opening && (output > 0 || total > 0 && (self.has_finished || prompt.prompt() == 0)) {
            (tokens.output, self.unreported, self.covers_output) = (output, 0, true);
        }
        self.has_report |= prompt.prompt() > 0 || output > 0;
        // A cost of 0 beside counts of 0 is a placeholder too.
        self.counted.cost = cost.filter(|it| it.0 > 0 || self.has_report).or(self.counted.cost);
    }
}
