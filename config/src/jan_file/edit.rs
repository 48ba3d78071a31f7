//! Changing one provider in Jan's file, and nothing else in it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use toml_edit::{Array, DocumentMut, Item, Table, value};

use super::ProviderTable;
use crate::text::{read_toml, typed};
use crate::{ConfigError, read_text};

/// A field that is absent or empty leaves its key unchanged.
pub struct ProviderEdit {
    pub name: String,
    pub api_key: Option<String>,
    pub base_url: Option<String>,
    pub api_type: Option<String>,
    pub models: Vec<String>,
}

impl ProviderEdit {
    /// Returns the file's path. On an error the file is untouched.
    pub fn apply(self, home: &Path) -> Result<PathBuf, ConfigError> {
        let path = super::path(home);
        let failed = |why: &dyn std::fmt::Display| ConfigError::at(path.display(), why);
        let mut document = DocumentMut::new();
        if path.exists() {
            // This reports bad syntax without quoting a line that may hold a key.
            read_toml(&path)?;
            document = read_text(&path)
                .map_err(|it| failed(&it))?
                .parse()
                .map_err(|_| failed(&"not TOML"))?;
        }
        let mut changes = Table::new();
        for (key, text) in
            [("base_url", self.base_url), ("api_key", self.api_key), ("api_type", self.api_type)]
        {
            changes.extend(
                text.filter(|text| !text.trim().is_empty()).map(|text| (key, value(text.trim()))),
            );
        }
        if !self.models.is_empty() {
            changes["models"] = value(Array::from_iter(self.models));
        }
        let checked = changes
            .to_string()
            .parse()
            .map_err(|_| "not TOML".to_owned())
            .and_then(typed::<ProviderTable>);
        checked.map_err(|why| ConfigError::at("config set", why))?;

        let mut implicit = Table::new();
        implicit.set_implicit(true);
        let providers = document.entry("providers").or_insert(implicit.into()).as_table_like_mut();
        let provider = providers.and_then(|all| {
            all.entry(&self.name).or_insert(Item::Table(Table::new())).as_table_like_mut()
        });
        let provider =
            provider.ok_or_else(|| failed(&format!("providers.{} must be a table", self.name)))?;
        for (key, mut changed) in changes {
            // The value is replaced in place, so that the comments around it stay.
            let slot = provider.entry(&key).or_insert(Item::None);
            if let (Some(old), Some(new)) = (slot.as_value(), changed.as_value_mut()) {
                *new.decor_mut() = old.decor().clone();
            }
            *slot = changed;
        }
        replace(&path, &document.to_string()).map_err(|it| failed(&it))?;
        Ok(path)
    }
}

/// Replaces the file atomically, with one that only its owner can read. A symbolic link is followed.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(&path).map(drop).map_err(|failed| failed.error)
}
