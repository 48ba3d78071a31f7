//! A PDF in a message.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::{ContentError, split_data_url};

pub const PDF_TYPE: &str = "application/pdf";
const DEFAULT_NAME: &str = "document.pdf";
pub(super) const MAX_NAME_BYTES: usize = 255;
/// PDF readers look this far for the header.
const HEADER_WITHIN_BYTES: usize = 1024;
/// Providers give the model both the text and a picture of each page.
const TOKENS_PER_PAGE: usize = 2000;
const USUAL_BYTES_PER_PAGE: usize = 64 * 1024;

/// A PDF. In the input of a run whose profile has `files`, a file of any type.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct File {
    #[serde(default = "default_name")]
    pub filename: String,
    /// A base64 `data:` URL.
    pub file_data: String,
}

/// OpenAI refuses a file that has no name.
fn default_name() -> String {
    DEFAULT_NAME.into()
}

impl File {
    pub fn new(filename: Option<String>, file_data: String) -> Self {
        let filename = filename.filter(|name| !name.trim().is_empty());
        Self { filename: filename.unwrap_or_else(default_name), file_data }
    }

    /// Its name, unless that is the one that a file without a name gets.
    pub fn given_name(&self) -> Option<&str> {
        Some(&*self.filename).filter(|name| *name != DEFAULT_NAME)
    }

    /// Its base64, without a copy, if its first bytes are a PDF's. The type that the URL names is
    /// often wrong, and is ignored.
    pub fn base64(&self) -> Result<&str, ContentError> {
        let (_, data) = split_data_url(&self.file_data).ok_or(ContentError::FileNotDataUrl)?;
        check_header(data).map(|()| data)
    }

    /// The same file, with a URL that names its true type.
    pub fn labelled(&self) -> Result<Self, ContentError> {
        let file_data = format!("data:{PDF_TYPE};base64,{}", self.base64()?);
        Ok(Self { filename: self.filename.clone(), file_data })
    }

    pub fn decode(&self) -> Result<Vec<u8>, ContentError> {
        if self.filename.trim().is_empty() || self.filename.len() > MAX_NAME_BYTES {
            return Err(ContentError::BadFilename);
        }
        STANDARD.decode(self.base64()?).map_err(ContentError::FileNotBase64)
    }

    /// Roughly the model tokens that it takes, which follow its pages and not its size.
    pub fn estimated_tokens(&self) -> usize {
        self.base64().map_or(0, |pdf| estimated_pdf_tokens(pdf.as_bytes()))
    }
}

pub(super) fn check_header(base64: &str) -> Result<(), ContentError> {
    let start = base64.get(..HEADER_WITHIN_BYTES.div_ceil(3) * 4).unwrap_or(base64);
    let start = STANDARD.decode(start).map_err(ContentError::FileNotBase64)?;
    memmem::find(&start, b"%PDF-").map(drop).ok_or(ContentError::NotPdf)
}

/// Counts the objects of the type `Page`. A PDF that compresses its objects is judged by its size.
pub fn estimated_pdf_tokens(base64: &[u8]) -> usize {
    // Decoded in overlapping pieces, so that a large file is never held twice.
    const PIECE: usize = 64 * 1024;
    const OVERLAP: usize = 256;
    let pages_from = |start: usize| {
        let piece = &base64[start..base64.len().min(start + PIECE + OVERLAP)];
        let pdf = STANDARD.decode(piece).unwrap_or_default();
        let is_page = |at: &usize| {
            let rest = pdf[at + "/Type".len()..].trim_ascii_start().strip_prefix(b"/Page");
            rest.and_then(<[u8]>::first).is_some_and(|next| !next.is_ascii_alphanumeric())
        };
        memmem::find_iter(&pdf, "/Type").filter(|at| *at < PIECE / 4 * 3).filter(is_page).count()
    };
    let pages = match (0..base64.len()).step_by(PIECE).map(pages_from).sum() {
        0 => ((base64.len() / 4 * 3).saturating_sub(2)).div_ceil(USUAL_BYTES_PER_PAGE),
        pages => pages,
    };
    pages * TOKENS_PER_PAGE
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::content::{Content, MAX_IMAGES, MAX_MESSAGE_IMAGE_BYTES, Part};

    fn pdf(text: &str, bytes: usize) -> File {
        let mut data = format!("%PDF-1.7\n{text}").into_bytes();
        data.resize(bytes.max(data.len()), b' ');
        File::new(None, format!("data:application/octet-stream;base64,{}", STANDARD.encode(data)))
    }

    fn check(files: Vec<File>) -> Result<(), ContentError> {
        Content::Parts(files.into_iter().map(|file| Part::File { file }).collect()).check_as_input()
    }

    #[test]
    fn each_cap_admits_its_limit_and_refuses_one_more() {
        let (count, bytes) = (MAX_IMAGES + 1, MAX_MESSAGE_IMAGE_BYTES + 1);
        assert_eq!(check(vec![pdf("", 0); count - 1]), Ok(()));
        assert_eq!(check(vec![pdf("", 0); count]), Err(ContentError::TooManyImages { count }));
        assert_eq!(check(vec![pdf("", bytes - 1)]), Ok(()));
        let two = vec![pdf("", 100), pdf("", bytes - 100)];
        assert_eq!(check(two), Err(ContentError::ImagesTooLarge { bytes }));
        let named = |length| vec![File { filename: "a".repeat(length), ..pdf("", 0) }];
        assert_eq!(check(named(MAX_NAME_BYTES)), Ok(()));
        assert_eq!(check(named(MAX_NAME_BYTES + 1)), Err(ContentError::BadFilename));
    }

    #[test]
    fn only_a_pdf_in_a_base64_data_url_is_a_file() {
        let broken_at_its_end = pdf("", 3000).file_data + "é!";
        for (url, cause) in [
            ("https://example.com/a.pdf", "data: URL"),
            ("data:application/pdf;base64,", "must be a PDF"),
            ("data:application/pdf;base64,AAAA", "must be a PDF"),
            ("data:application/pdf;base64,!!", "not base64"),
            (&broken_at_its_end, "not base64"),
        ] {
            let error = check(vec![File::new(None, url.into())]).unwrap_err().to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }

    #[test]
    fn the_estimate_follows_the_pages_where_they_can_be_seen() {
        let two_pages = "<</Type /Pages>> <</Type /Page>> <</Type/Page/Parent 1 0 R>> /Type";
        assert_eq!(pdf(two_pages, 1 << 20).estimated_tokens(), 2 * TOKENS_PER_PAGE);
        assert_eq!(pdf("/Type /ObjStm", 1 << 20).estimated_tokens(), 16 * TOKENS_PER_PAGE);
    }
}
