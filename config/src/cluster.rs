//! The `[cluster]` table.

use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::values::duration;
use crate::{HttpUrl, Store};

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Cluster {
    /// The host and port at which other nodes reach this one's `server.listen`.
    pub advertise: String,
    /// A file with at least 32 bytes that all nodes share, and nobody else knows.
    pub secret_file: Option<PathBuf>,
    /// How often a node reports to Postgres that it is alive. After five missed heartbeats it counts as gone.
    #[serde(deserialize_with = "duration")]
    pub heartbeat: Duration,
    #[serde(rename = "url", deserialize_with = "refuse_url")]
    #[cfg_attr(test, schemars(skip))]
    _url: (),
    #[serde(rename = "prefix", deserialize_with = "refuse_prefix")]
    #[cfg_attr(test, schemars(skip))]
    _prefix: (),
}

fn refuse_url<'de, D: Deserializer<'de>>(_: D) -> Result<(), D::Error> {
    Err(Error::custom(
        "Postgres has replaced Valkey. Stop every node, remove this key, and set store.url to \
         \"postgres://USER:PASSWORD@HOST/DATABASE\". Keep each node's data_dir: its usage and \
         revocations are imported from there",
    ))
}

fn refuse_prefix<'de, D: Deserializer<'de>>(_: D) -> Result<(), D::Error> {
    Err(Error::custom(
        "Postgres has replaced Valkey. Remove this key; clusters that share a database each set \
         store.schema",
    ))
}

impl Default for Cluster {
    fn default() -> Self {
        let heartbeat = Duration::from_secs(2);
        Self { advertise: String::new(), secret_file: None, heartbeat, _url: (), _prefix: () }
    }
}

impl Cluster {
    pub fn is_on(&self) -> bool {
        !self.advertise.is_empty() || self.secret_file.is_some()
    }

    /// `advertise`, without the scheme and slash that people add.
    pub fn address(&self) -> &str {
        self.advertise.trim().trim_start_matches("http://").trim_end_matches('/')
    }

    /// The key that is wrong, and why.
    pub(crate) fn contradiction(&self, store: &Store) -> Option<(&'static str, &'static str)> {
        let has_port =
            self.address().rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if !self.is_on() {
            None
        } else if !store.is_postgres() {
            Some((
                "store.url",
                "missing; a cluster needs Postgres, like \"postgres://USER:PASSWORD@HOST/DATABASE\"",
            ))
        } else if !has_port || HttpUrl::parse(&format!("http://{}", self.address())).is_err() {
            Some(("cluster.advertise", "give this node's host and port, like \"10.0.0.7:8787\""))
        } else {
            self.secret_file.is_none().then_some((
                "cluster.secret_file",
                "missing; nodes need a secret to know each other by",
            ))
        }
    }
}
