//! Finds a file by a name that only looks like its own.
//!
//! For example, a model types a plain space where macOS put U+202F in a screenshot's name.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use unicode_normalization::UnicodeNormalization;

use super::project::MAX_FOLDER_ENTRIES;
use crate::tools::ToolError;

/// A name as one would type it after seeing it.
pub(super) fn as_typed(name: &OsStr) -> String {
    let plain = |c: char| match c {
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' => None,
        '\u{2060}' | '\u{2066}'..='\u{2069}' | '\u{fe0f}' | '\u{feff}' => None,
        '\u{2018}' | '\u{2019}' | '\u{2bc}' => Some('\''),
        '\u{201c}' | '\u{201d}' => Some('"'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        c if c.is_whitespace() => Some(' '),
        c => Some(c),
    };
    name.to_string_lossy().chars().filter_map(plain).nfc().collect()
}

/// The name in quotes, with JSON escapes for all but ASCII, so that the model can copy it into a call.
pub(super) fn spelled_out(name: &OsStr) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    format!("\"{}\"", name.to_string_lossy().encode_utf16().map(spell).collect::<String>())
}

/// Replaces each name in `path` that does not exist with the one name that looks like it.
pub(super) fn real_spelling(base: &Dir, path: &Path) -> Result<PathBuf, ToolError> {
    let is_missing =
        |path: &Path| base.symlink_metadata(path).is_err_and(|it| it.kind() == ErrorKind::NotFound);
    if !is_missing(path) {
        return Ok(path.into());
    }
    let (mut real, mut names) = (PathBuf::new(), path.iter());
    while let Some(name) = names.next() {
        if !is_missing(&real.join(name)) {
            real.push(name);
            continue;
        }
        let typed = as_typed(name);
        let entries = base.read_dir(Path::new(".").join(&real)).into_iter().flatten().flatten();
        let others = entries.take(MAX_FOLDER_ENTRIES).map(|entry| entry.file_name());
        let mut alike: Vec<OsString> = others.filter(|it| as_typed(it) == typed).take(5).collect();
        alike.sort_unstable();
        match &alike[..] {
            [] => {
                return Ok([&*real, name.as_ref()]
                    .into_iter()
                    .chain(names.map(Path::new))
                    .collect());
            }
            [only] => real.push(only),
            _ => {
                let choices: Vec<String> = alike.iter().map(|it| spelled_out(it)).collect();
                return Err(ToolError::Refused(format!(
                    "{} does not exist, but these names look like it: {}",
                    name.display(),
                    choices.join(", ")
                )));
            }
        }
    }
    Ok(real)
}
