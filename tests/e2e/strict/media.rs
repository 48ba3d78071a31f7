//! Images and PDFs: small ones to send, and what a vendor reads from one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::support::*;

const PNG_START: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";

/// The header of a square PNG, which is all that the rules read.
pub fn png(side: u32) -> Vec<u8> {
    [PNG_START, &side.to_be_bytes(), &side.to_be_bytes(), b"\x08\x02\0\0\0\0\0\0\0"].concat()
}

/// A PDF as a `data:` URL.
pub(super) fn pdf() -> String {
    format!("data:application/pdf;base64,{}", STANDARD.encode("%PDF-1.4\n%%EOF\n"))
}

pub fn pdf_part() -> Value {
    json!({"type": "file", "file": {"filename": "a.pdf", "file_data": pdf()}})
}

/// Whether `data` is base64 for a file of this type.
pub(super) fn is_of_type(media_type: &str, data: &str) -> bool {
    let start: &[u8] = match media_type {
        "image/png" => PNG_START,
        "image/jpeg" => b"\xff\xd8\xff",
        "image/gif" => b"GIF8",
        "image/webp" => b"RIFF",
        "application/pdf" => b"%PDF-",
        _ => return false,
    };
    STANDARD.decode(data).is_ok_and(|bytes| bytes.starts_with(start))
}

/// Whether `url` is a `data:` URL that holds what it says, of a type that starts with `family`.
pub(super) fn is_data_url(url: &str, family: &str) -> bool {
    let parts = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    parts.is_some_and(|(kind, data)| kind.starts_with(family) && is_of_type(kind, data))
}

/// In pixels, or 0 if `data` is no PNG.
pub(super) fn longest_side(data: &str) -> u32 {
    let bytes = STANDARD.decode(data).unwrap_or_default();
    let sides = bytes.strip_prefix(PNG_START).unwrap_or_default().as_chunks().0;
    sides.iter().take(2).map(|side| u32::from_be_bytes(*side)).max().unwrap_or(0)
}
