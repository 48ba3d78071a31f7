//! Decodes a text file, and encodes new text with the same encoding and line ends.

use std::borrow::Cow;
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use jangate_protocol::content::image_type;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

/// How much of a file's start is looked at to tell text from other data.
const SAMPLE_CHARS: usize = 8192;
/// How long to look for the shortest diff. After that, a longer one is used.
pub(super) const DIFF_TIME: Duration = Duration::from_secs(1);

/// What a file is, if it is not text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum NotText {
    #[error("a PDF, not a text file")]
    Pdf,
    #[error("an image, not a text file")]
    Image,
    #[error("not a text file")]
    Binary,
}

#[derive(Default)]
pub(super) struct TextFile<'a> {
    pub(super) text: Cow<'a, str>,
    /// Some bytes could not be decoded, so saving `text` would lose them.
    pub(super) is_lossy: bool,
    /// The encoding that its byte order mark names. A file with no mark is UTF-8.
    marked_as: Option<&'static Encoding>,
}

impl<'a> TextFile<'a> {
    pub(super) fn decode(bytes: &'a [u8]) -> Result<Self, NotText> {
        if bytes.starts_with(b"%PDF-") {
            return Err(NotText::Pdf);
        }
        if image_type(bytes).is_some() {
            return Err(NotText::Image);
        }
        let (text, _, is_lossy) = UTF_8.decode(bytes);
        let is_data = |c| c == '\0' || is_lossy && matches!(c, '\x01'..='\x06' | '\x0e'..='\x19');
        if text.chars().take(SAMPLE_CHARS).any(is_data) {
            return Err(NotText::Binary);
        }
        Ok(Self { text, is_lossy, marked_as: Encoding::for_bom(bytes).map(|(it, _)| it) })
    }

    /// Stands for a file that is not text, so that a diff shows that something is replaced.
    pub(super) fn placeholder(what: NotText) -> Self {
        Self { text: format!("({what})\n").into(), ..Self::default() }
    }

    pub(super) fn encoding(&self) -> &'static str {
        self.marked_as.unwrap_or(UTF_8).name()
    }

    /// `text` in this file's encoding, with its byte order mark if it had one.
    pub(super) fn encode(&self, text: &str) -> Vec<u8> {
        let Some(encoding) = self.marked_as else { return text.into() };
        let text = format!("\u{feff}{}", text.strip_prefix('\u{feff}').unwrap_or(text));
        // encoding_rs decodes UTF-16, but cannot encode it.
        match encoding {
            it if it == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            it if it == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => text.into(),
        }
    }

    /// Gives `text`, whose lines end in LF, this file's line ends. Where the file has both kinds,
    /// a line that stays keeps its own, and a new one gets the more common kind.
    pub(super) fn with_line_ends(&self, text: &str) -> String {
        let (crlf, all) = (self.text.matches("\r\n").count(), self.text.matches('\n').count());
        if crlf == 0 {
            return text.into();
        }
        if crlf == all {
            return text.replace('\n', "\r\n");
        }
        let old: Vec<&str> = self.text.lines().collect();
        let had_crlf: Vec<bool> =
            self.text.split_inclusive('\n').map(|line| line.ends_with("\r\n")).collect();
        let new: Vec<&str> = text.split_terminator('\n').collect();
        let mut gets_crlf = vec![2 * crlf > all; new.len()];
        let deadline = Some(std::time::Instant::now() + DIFF_TIME);
        for step in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline) {
            if let DiffOp::Equal { old_index, new_index, len }
            | DiffOp::Replace { old_index, new_index, old_len: len, .. } = step
            {
                // The old last line may have had no line end to keep.
                let len = len.min(step.new_range().len()).min(all.saturating_sub(old_index));
                gets_crlf[new_index..][..len].copy_from_slice(&had_crlf[old_index..][..len]);
            }
        }
        let lines = text.split_inclusive('\n').zip(gets_crlf);
        lines
            .map(|(line, crlf)| if crlf { line.replace('\n', "\r\n") } else { line.into() })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_ends_and_new_ones_get_the_commoner() {
        for (file, text, saved) in [
            ("a\nb\n", "a\nc\n", "a\nc\n"),
            ("a\r\nb", "a\n\nb\nc", "a\r\n\r\nb\r\nc"),
            ("a\r\nb\nc\r\n", "a\nb\nc\n", "a\r\nb\nc\r\n"),
            ("a\r\nb\nc\r\n", "new\na\nchanged\nc\n", "new\r\na\r\nchanged\nc\r\n"),
            ("a\nb\r\nc\n", "b\nc\nnew\n", "b\r\nc\nnew\n"),
            ("a\r\nb\nc\r\nd", "a\nb\nc\nd\ne", "a\r\nb\nc\r\nd\r\ne"),
            ("a\r\nb\n", "", ""),
        ] {
            let file = TextFile::decode(file.as_bytes()).unwrap();
            assert_eq!(file.with_line_ends(text), saved, "{:?} to {text:?}", file.text);
        }
    }
}
