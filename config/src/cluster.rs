//! The `[cluster]` table.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::values::duration;
use crate::{HttpUrl, Secret};

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Cluster {
    /// Valkey or Redis, as `redis://` or `rediss://`. Without it, the gateway is one node.
    pub url: Option<Secret>,
    /// The host and port at which other nodes reach this one's `server.listen`.
    pub advertise: String,
    /// A file with at least 32 bytes that all nodes share, and nobody else knows.
    pub secret_file: Option<PathBuf>,
    /// How often a node reports that it is alive. After five missed heartbeats it counts as gone.
    #[serde(deserialize_with = "duration")]
    pub heartbeat: Duration,
    /// The start of each key in Valkey, so that clusters can share one.
    pub prefix: String,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            url: None,
            advertise: String::new(),
            secret_file: None,
            heartbeat: Duration::from_secs(2),
            prefix: "jangate".into(),
        }
    }
}

impl Cluster {
    /// `advertise`, without the scheme and slash that people add.
    pub fn address(&self) -> &str {
        self.advertise.trim().trim_start_matches("http://").trim_end_matches('/')
    }

    /// The key that is wrong, and why.
    pub(crate) fn contradiction(&self) -> Option<(&'static str, &'static str)> {
        let has_port =
            self.address().rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if self.url.is_none() {
            let has_other_keys = !self.advertise.is_empty() || self.secret_file.is_some();
            has_other_keys.then_some((
                "cluster.url",
                "missing; give Valkey's address, like \"redis://valkey:6379\"",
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
