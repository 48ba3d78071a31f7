//! The rules for paths and names that clients send. No I/O.

use std::fmt;
use std::path::Path;

use super::error::{FileError, quoted};

const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4095;
/// Each new folder takes room, and is made before the next upload's count.
const MAX_NEW_DEPTH: usize = 64;
const MAX_EXTENSION_BYTES: usize = 32;

/// A path from a project's top. It has no `..`, no `.` and no empty name.
#[derive(Clone)]
pub(super) struct FilePath(String);

impl FilePath {
    /// It may be the top itself.
    pub(super) fn of_folder(text: &str) -> Result<Self, FileError> {
        let names: Vec<_> = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        if text.starts_with('/') {
            Err(invalid(text, "is absolute; give it from the project's top"))
        } else if names.contains(&"..") {
            Err(invalid(text, "goes through `..`"))
        } else if text.contains('\0') {
            Err(invalid(text, "has a NUL character"))
        } else if text.len() > MAX_PATH_BYTES || names.iter().any(|it| it.len() > MAX_NAME_BYTES) {
            let limits = format!("{MAX_PATH_BYTES} bytes, and {MAX_NAME_BYTES} bytes a name");
            Err(invalid(text, &format!("is too long: the limits are {limits}")))
        } else {
            Ok(Self(names.join("/")))
        }
    }

    pub(super) fn of_entry(text: &str) -> Result<Self, FileError> {
        let path = Self::of_folder(text)?;
        if path.is_top() { Err(invalid(text, "is the project itself")) } else { Ok(path) }
    }

    /// Stricter than [`Self::of_entry`], since what an agent has made must stay readable and deletable.
    pub(super) fn of_new_file(text: &str) -> Result<Self, FileError> {
        let path = Self::of_entry(text)?;
        if text.ends_with('/') {
            Err(invalid(text, "ends in a slash; add the file's name"))
        } else if text.contains(char::is_control) {
            Err(invalid(text, "has control characters"))
        } else if path.0.split('/').count() > MAX_NEW_DEPTH {
            Err(invalid(text, &format!("has more than {MAX_NEW_DEPTH} names")))
        } else if format!("/{path}/").to_ascii_lowercase().contains("/.jan/agent/") {
            Err(invalid(text, "would make .jan/agent, and no session starts in a folder with that"))
        } else {
            Ok(path)
        }
    }

    pub(super) fn is_top(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub(super) fn parent(&self) -> Self {
        Self(self.0.rsplit_once('/').unwrap_or_default().0.into())
    }

    pub(super) fn child(&self, name: &str) -> Self {
        Self(if self.is_top() { name.into() } else { format!("{self}/{name}") })
    }
}

fn invalid(path: &str, problem: &str) -> FileError {
    FileError::Invalid(format!("the path {} {problem}", quoted(path)))
}

impl AsRef<Path> for FilePath {
    fn as_ref(&self) -> &Path {
        Path::new(if self.is_top() { "." } else { &self.0 })
    }
}

impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Any text as one file's name: `notes.txt` for number 1, and then `notes (2).txt` and so on.
pub(super) fn safe_name(wanted: &str, number: u32) -> String {
    // Those that set the direction of writing can make a name show a false extension.
    let is_unsafe = |it: char| {
        it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let last = wanted.rsplit(['/', '\\']).find(|it| !it.trim().is_empty()).unwrap_or_default();
    let name = last.trim().replace(is_unsafe, "_");
    let name = if name.trim_matches('.').is_empty() { "file" } else { &name };
    let dot = name.rfind('.').filter(|at| *at > 0 && name.len() - at <= MAX_EXTENSION_BYTES);
    let (stem, extension) = name.split_at(dot.unwrap_or(name.len()));
    let end = if number == 1 { extension.into() } else { format!(" ({number}){extension}") };
    format!("{}{end}", &stem[..stem.floor_char_boundary(MAX_NAME_BYTES - end.len())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_safe_name_keeps_what_it_can() {
        for (wanted, first, second) in [
            ("résumé 1.tar.gz", "résumé 1.tar.gz", "résumé 1.tar (2).gz"),
            ("../../etc/passwd", "passwd", "passwd (2)"),
            (r"C:\Users\a\b.csv", "b.csv", "b (2).csv"),
            (".env", ".env", ".env (2)"),
            ("a\nb\u{202e}.txt", "a_b_.txt", "a_b_ (2).txt"),
            ("..", "file", "file (2)"),
            ("", "file", "file (2)"),
        ] {
            assert_eq!([1, 2].map(|number| safe_name(wanted, number)), [first, second]);
        }
        let long = safe_name(&format!("{}.csv", "表".repeat(200)), 10);
        assert!(long.len() <= MAX_NAME_BYTES && long.ends_with("表 (10).csv"), "{long}");
    }

    proptest::proptest! {
        #[test]
        fn any_text_becomes_one_name_that_may_be_written(wanted in r"(?s)[./\\ \x00]{0,4}.{0,300}") {
            let name = safe_name(&wanted, 1);
            assert_eq!(FilePath::of_new_file(&name).unwrap().name(), name);
        }
    }
}
