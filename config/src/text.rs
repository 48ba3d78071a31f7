//! Reading config and secret files, in the encodings that editors and shells save them in.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::{ConfigError, Secret};

/// Reads UTF-8, with or without a byte order mark, or UTF-16 with one.
pub fn read_text(path: &Path) -> io::Result<String> {
    read_text_up_to(path, 1)
}

pub(crate) fn read_text_up_to(path: &Path, mebibytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take((mebibytes << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > mebibytes << 20 {
        return Err(io::Error::other(format!(
            "the file is over {mebibytes} MiB; is it the right one?"
        )));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::other("the file is not valid text; save it as UTF-8")),
    }
}

/// Reads a file that holds one secret, without the white space around it.
pub fn read_secret(path: &Path) -> Result<Secret, String> {
    let text =
        read_text(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Secret::new(&text).ok_or_else(|| format!("{} is empty; put the secret in it", path.display()))
}

pub(crate) fn read_toml(path: &Path) -> Result<Table, ConfigError> {
    read_toml_with_text(path).map(|(table, _)| table)
}

pub(crate) fn read_toml_with_text(path: &Path) -> Result<(Table, String), ConfigError> {
    let text = read_text(path).map_err(|error| {
        ConfigError::at(path.display(), format_args!("cannot read it: {error}"))
    })?;
    // The parser's own report quotes the line, which may hold a key.
    let table = text.parse().map_err(|error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        ConfigError::at(format_args!("{}:{line}", path.display()), error.message())
    })?;
    Ok((table, text))
}

/// Deserializes a table. An error reads `key: problem`.
pub(crate) fn typed<T: DeserializeOwned>(table: Table) -> Result<T, String> {
    typed_by_key(table).map_err(|(key, problem)| format!("{key}: {problem}"))
}

/// Like [`typed`], with the key and the problem apart.
pub(crate) fn typed_by_key<T: DeserializeOwned>(table: Table) -> Result<T, (String, String)> {
    serde_path_to_error::deserialize(Value::Table(table)).map_err(|error| {
        let problem = error.inner().message();
        // serde quotes a value of the wrong type, and that value may be a key.
        let problem = match problem
            .strip_prefix("invalid type")
            .and_then(|it| it.rsplit_once(", expected"))
        {
            Some((_, expected)) => format!("expected{expected}"),
            None => problem.replace("unknown field", "unknown key"),
        };
        let problem = problem.replace("expected usize", "expected a whole number, without quotes");
        (error.path().to_string(), problem)
    })
}
