//! `read` and `ls`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jangate_protocol::content::{Content, ImageUrl, Part};
use jangate_protocol::excerpt;
use serde_json::Value;

use super::project::{Place, read_file};
use crate::tools::{MAX_OUTPUT_BYTES, ToolOutput};

pub(super) const MAX_ENTRIES: usize = 50_000;

/// Lines of output, up to the limit.
#[derive(Default)]
pub(super) struct Listing {
    text: String,
    is_full: bool,
}

impl Listing {
    /// False if there was no room.
    pub(super) fn add(&mut self, line: &str) -> bool {
        let line = excerpt(line, MAX_OUTPUT_BYTES - 8);
        self.is_full |= self.text.len() + line.len() >= MAX_OUTPUT_BYTES;
        if !self.is_full {
            self.text.extend([&line, "\n"]);
        }
        !self.is_full
    }

    /// `rest` says how to get what did not fit.
    pub(super) fn finish(mut self, if_empty: &str, rest: &str) -> ToolOutput {
        match (self.is_full, self.text.is_empty()) {
            (true, _) => self.text += &format!("(there is more; {rest})"),
            (false, true) => self.text = if_empty.into(),
            (false, false) => {}
        }
        Ok(self.text).into()
    }
}

pub(super) fn is_binary(bytes: &[u8]) -> bool {
    bytes.iter().take(8192).any(|byte| *byte == 0)
}

fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

pub(super) fn file(place: &Place, args: &Value) -> Result<ToolOutput, String> {
    let bytes = read_file(&place.base, &place.path).map_err(|error| place.failed(error))?;
    if let Some(kind) = image_type(&bytes) {
        let url = format!("data:{kind};base64,{}", STANDARD.encode(&bytes));
        let content =
            Content::Parts(vec![Part::ImageUrl { image_url: ImageUrl { url, detail: None } }]);
        return content.check_parts().map(|()| ToolOutput::new(content, false));
    }
    if is_binary(&bytes) {
        return Err(format!("{place} is not a text file"));
    }
    let number = |key: &str| args[key].as_f64().map(|number| number as usize);
    let (offset, limit) = (number("offset").unwrap_or(1), number("limit").unwrap_or(usize::MAX));
    let (text, mut listing) = (String::from_utf8_lossy(&bytes), Listing::default());
    let shown = text
        .lines()
        .skip(offset.saturating_sub(1))
        .take(limit)
        .take_while(|line| listing.add(line))
        .count();
    let if_empty = format!("(the file has {} lines)", text.lines().count());
    Ok(listing.finish(&if_empty, &format!("read on with offset {}", offset.saturating_add(shown))))
}

pub(super) fn folder(place: &Place, _: &Value) -> Result<ToolOutput, String> {
    let entries = place.base.read_dir(&place.path).map_err(|error| place.failed(error))?;
    let name = |entry: cap_std::fs::DirEntry| {
        let mark = if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
        format!("{}{mark}", entry.file_name().display())
    };
    let mut names: Vec<String> = entries.flatten().take(MAX_ENTRIES).map(name).collect();
    names.sort_unstable();
    let mut listing = Listing::default();
    names.iter().all(|name| listing.add(name));
    Ok(listing.finish("(the folder is empty)", "use find"))
}
