//! Config errors, each of which names where the value came from.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::lines::Lines;

/// One or more problems, a line each.
#[derive(Debug)]
pub struct ConfigError(Vec<String>);

impl ConfigError {
    pub(crate) fn at(source: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self(vec![format!("{source}: {problem}")])
    }

    /// Joins errors, so that one run reports them all.
    pub fn all(errors: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let lines: Vec<String> = errors.into_iter().flat_map(|error| error.0).collect();
        if lines.is_empty() { Ok(()) } else { Err(Self(lines)) }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}

impl std::error::Error for ConfigError {}

/// Which variable or flag set each key. Every other key comes from the file.
#[derive(Debug, Clone, Default)]
pub struct Origins {
    pub(crate) file: Option<PathBuf>,
    pub(crate) lines: Lines,
    pub(crate) overrides: BTreeMap<String, String>,
}

impl Origins {
    pub fn error(&self, key: &str, problem: impl fmt::Display) -> ConfigError {
        let source = match (self.overrides.get(key), &self.file) {
            (Some(name), _) => name.clone(),
            (None, Some(file)) => match self.lines.find(key) {
                Some(line) => format!("{}:{line}", file.display()),
                None => file.display().to_string(),
            },
            (None, None) => "config".into(),
        };
        ConfigError::at(source, format_args!("{key}: {problem}"))
    }

    /// Makes `path` absolute. A path from the config file is relative to the file's folder.
    pub(crate) fn anchor(&self, key: &str, path: &Path, home: Option<&Path>) -> PathBuf {
        let folder = self.file.as_deref().and_then(Path::parent);
        let path = match (path.strip_prefix("~"), home, folder) {
            (Ok(rest), Some(home), _) => home.join(rest),
            (_, _, Some(folder)) if !self.overrides.contains_key(key) => folder.join(path),
            _ => path.to_owned(),
        };
        std::path::absolute(&path).unwrap_or(path)
    }
}
