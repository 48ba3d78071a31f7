//! The `[store]` table.

use std::path::PathBuf;

use serde::Deserialize;

use crate::Secret;

/// Postgres cuts a longer name short.
const MAX_SCHEMA_BYTES: usize = 63;

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Store {
    /// A Postgres database, as `postgres://USER:PASSWORD@HOST/DATABASE`. Without one, the store is
    /// SQLite in `server.data_dir`.
    pub url: Option<Secret>,
    /// A file that has that URL.
    pub url_file: Option<PathBuf>,
    /// The Postgres schema that has the gateway's tables, so that a database can be shared.
    pub schema: String,
    /// The most connections that this node has to Postgres. One is kept for its heartbeat.
    pub max_connections: usize,
}

impl Default for Store {
    fn default() -> Self {
        Self { url: None, url_file: None, schema: "jangate".into(), max_connections: 8 }
    }
}

impl Store {
    pub fn is_postgres(&self) -> bool {
        self.url.is_some() || self.url_file.is_some()
    }

    /// The key that gives the URL.
    pub fn url_key(&self) -> &'static str {
        if self.url_file.is_some() { "store.url_file" } else { "store.url" }
    }

    /// The key that is wrong, and why.
    pub(crate) fn contradiction(&self) -> Option<(&'static str, &'static str)> {
        let is_plain =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        if self.url.is_some() && self.url_file.is_some() {
            Some(("store.url_file", "keep only one of url and url_file"))
        } else if !(1..=MAX_SCHEMA_BYTES).contains(&self.schema.len())
            || !self.schema.bytes().all(is_plain)
        {
            Some(("store.schema", "use 1 to 63 lower-case letters, digits and underscores"))
        } else {
            (!(2..=1000).contains(&self.max_connections))
                .then_some(("store.max_connections", "set it to between 2 and 1000"))
        }
    }
}
