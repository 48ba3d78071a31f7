//! Parses server-sent events. It keeps only their data and ids, and bounds their size.

use bytes::Bytes;

use crate::MAX_LINE_BYTES;
use crate::lines::{Line, LineSplitter};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EventTooLong;

impl std::fmt::Display for EventTooLong {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "an event of over {MAX_LINE_BYTES} bytes")
    }
}

impl std::error::Error for EventTooLong {}

pub struct SseParser {
    lines: LineSplitter,
    data: Vec<u8>,
    id: Option<String>,
}

impl Default for SseParser {
    fn default() -> Self {
        Self { lines: LineSplitter::new(MAX_LINE_BYTES), data: Vec::new(), id: None }
    }
}

impl SseParser {
    /// The data of the next whole event in `input`; `None` once `input` is used up.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Vec<u8>>, EventTooLong> {
        while let Some(line) = self.lines.next(input) {
            match line {
                Line::Complete(line) if line.is_empty() => {
                    if let Some(data) = self.take_data() {
                        return Ok(Some(data));
                    }
                }
                Line::Complete(line) if self.data.len() + line.len() <= MAX_LINE_BYTES => {
                    self.add_field(&line);
                }
                _ => return Err(EventTooLong),
            }
        }
        Ok(None)
    }

    /// The last `id` field since the previous call. Call it after each event, to learn that event's.
    pub fn take_id(&mut self) -> Option<String> {
        self.id.take()
    }

    /// Call at the end of the stream. Returns the last event if no blank line followed it.
    pub fn finish(&mut self) -> Option<Vec<u8>> {
        if let Some(line) = self.lines.finish() {
            self.add_field(&line);
        }
        self.take_data()
    }

    fn add_field(&mut self, line: &[u8]) {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        // Some versions of llama.cpp report a failure in a non-standard `error` field.
        if let Some(error) = line.strip_prefix(b"error:") {
            self.data = [b"{\"error\":", error, b"}"].concat();
        } else if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if let Some(id) = line.strip_prefix(b"id:") {
            self.id = Some(String::from_utf8_lossy(id.trim_ascii()).into());
        }
    }

    fn take_data(&mut self) -> Option<Vec<u8>> {
        Some(std::mem::take(&mut self.data)).filter(|data| !data.trim_ascii().is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_survive_any_split_comments_and_crlf() {
        let stream = "\u{feff}data: é1\r\n\r\n: ping\n\nevent: x\ndata:2\ndata: 3\n\ndata: last";
        for size in 1..stream.len() {
            let mut parser = SseParser::default();
            let mut events = Vec::new();
            for read in stream.as_bytes().chunks(size) {
                let mut read = Bytes::copy_from_slice(read);
                events.extend(std::iter::from_fn(|| parser.next(&mut read).unwrap()));
            }
            events.extend(parser.finish());
            let events: Vec<_> = events.iter().map(|e| str::from_utf8(e).unwrap().trim()).collect();
            assert_eq!(events, ["é1", "2\n 3", "last"]);
        }
    }

    #[test]
    fn an_event_is_bounded_even_if_each_of_its_lines_is_short() {
        let (mut parser, line) = (SseParser::default(), format!("data:{}\n", "x".repeat(1 << 20)));
        let outcomes = (0..17).map(|_| parser.next(&mut line.clone().into()));
        assert_eq!(outcomes.take_while(|it| *it == Ok(None)).count(), 15);
    }

    #[test]
    fn an_error_field_becomes_data() {
        let data = SseParser::default().next(&mut "error: {\"code\":1}\n\n".into());
        assert_eq!(data, Ok(Some(br#"{"error": {"code":1}}"#.into())));
    }
}
