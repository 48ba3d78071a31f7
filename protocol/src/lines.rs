//! Splits a byte stream into lines without ever holding more than a set number of bytes.

use bytes::{Buf, Bytes};

use crate::content::MAX_ECHO_BYTES;

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    /// A line without its LF or CRLF.
    Complete(Bytes),
    /// Reported once, as soon as a line passes the limit. The rest of that line is dropped.
    TooLong,
}

#[derive(Debug)]
pub struct LineSplitter {
    max_len: usize,
    partial: Vec<u8>,
    skipping: bool,
    overlong_head: Vec<u8>,
}

impl LineSplitter {
    /// `max_len` does not count the line feed.
    pub fn new(max_len: usize) -> Self {
        Self { max_len, partial: Vec::new(), skipping: false, overlong_head: Vec::new() }
    }

    /// Takes the next line off the front of `input`; `None` once `input` is used up.
    /// A line that lies within `input` shares its memory.
    pub fn next(&mut self, input: &mut Bytes) -> Option<Line> {
        while !input.is_empty() {
            let end = memchr::memchr(b'\n', input);
            let piece = input.split_to(end.unwrap_or(input.len()));
            if end.is_some() {
                input.advance(1);
            }
            if self.skipping {
                self.skipping = end.is_none();
            } else if self.partial.len() + piece.len() > self.max_len {
                self.overlong_head =
                    self.partial.iter().chain(&piece).take(MAX_ECHO_BYTES).copied().collect();
                self.partial = Vec::new();
                self.skipping = end.is_none();
                return Some(Line::TooLong);
            } else if end.is_some() && self.partial.is_empty() {
                return Some(Line::Complete(without_carriage_return(piece)));
            } else {
                self.partial.extend_from_slice(&piece);
                if end.is_some() {
                    return self.finish().map(Line::Complete);
                }
            }
        }
        None
    }

    /// The start of the last line that was too long.
    pub fn overlong_head(&self) -> &[u8] {
        &self.overlong_head
    }

    /// At the end of the stream: the last line, if it had no line feed.
    pub fn finish(&mut self) -> Option<Bytes> {
        let line = std::mem::take(&mut self.partial).into_boxed_slice();
        (!line.is_empty()).then(|| without_carriage_return(line.into()))
    }
}

fn without_carriage_return(mut line: Bytes) -> Bytes {
    if line.last() == Some(&b'\r') {
        line.truncate(line.len() - 1);
    }
    line
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn lines_do_not_depend_on_where_reads_end(
            lines in prop::collection::vec("[a-c]{0,12}", 0..20),
            read_size in 1..40_usize,
        ) {
            let stream: String = lines.iter().map(|line| format!("{line}\n")).collect();
            let mut splitter = LineSplitter::new(8);
            let mut seen = Vec::new();
            for read in stream.as_bytes().chunks(read_size) {
                let mut read = Bytes::copy_from_slice(read);
                seen.extend(std::iter::from_fn(|| splitter.next(&mut read)));
                prop_assert!(splitter.partial.len() <= 8);
            }
            let expected: Vec<Line> = lines
                .into_iter()
                .map(|line| if line.len() > 8 { Line::TooLong } else { Line::Complete(line.into()) })
                .collect();
            prop_assert_eq!(seen, expected);
        }
    }

    #[test]
    fn strips_crlf_and_keeps_an_unterminated_last_line() {
        let mut splitter = LineSplitter::new(8);
        let mut input = Bytes::from("one\r\ntwo");
        assert_eq!(splitter.next(&mut input), Some(Line::Complete("one".into())));
        assert_eq!(splitter.next(&mut input), None);
        assert_eq!(splitter.finish(), Some("two".into()));
    }
}
