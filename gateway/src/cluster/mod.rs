//! More than one node.
//!
//! Valkey holds only what the nodes can say again: who is alive, what each user holds and has used,
//! and the revocations. Frames go from node to node, and never through it.

mod claims;
pub(crate) mod forward;
pub(crate) mod peer;
mod shares;
pub(crate) mod tools;
mod valkey;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use jangate_auth::ClusterKey;
use jangate_config::{Config, ConfigError};
use jangate_protocol::gateway::{ErrorKind, Refusal};
use redis::aio::MultiplexedConnection;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub(crate) use self::claims::Claim;
pub(crate) use self::shares::{HeldLease, Holding};
pub(crate) use self::valkey::keep_connected;

const NODE_ID_CHARS: usize = 12;
const MISSED_BEATS: u32 = 5;

/// New at each start, since leases do not outlive the process. Each lease's id begins with it.
pub(crate) static NODE_ID: LazyLock<String> =
    LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string()[..NODE_ID_CHARS].into());

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) id: String,
    address: String,
    /// Of the two, so that not even a writer to Valkey can choose where requests are sent.
    proof: String,
}

pub(crate) struct Cluster {
    client: redis::Client,
    key: ClusterKey,
    prefix: String,
    heartbeat: Duration,
    own: Node,
    /// `None` while Valkey cannot be reached.
    connection: watch::Sender<Option<MultiplexedConnection>>,
    /// The other live nodes, as last known.
    nodes: watch::Sender<BTreeMap<String, Node>>,
    /// The first and last failure to reach a node. With Valkey down, that stands in for its heartbeat.
    outages: DashMap<String, (Instant, Instant)>,
}

impl Cluster {
    /// `None` for a lone node. It connects to nothing yet.
    pub(crate) fn new(config: &Config) -> Result<Option<Self>, ConfigError> {
        let settings = &config.cluster;
        let (Some(url), Some(secret_file)) = (&settings.url, &settings.secret_file) else {
            return Ok(None);
        };
        // The library's own error could repeat a password.
        let client = redis::Client::open(url.expose().trim_end_matches('/'));
        let client = client.map_err(|_| {
            config.origins.error("cluster.url", "expected a URL like \"redis://valkey:6379\"")
        })?;
        let key = ClusterKey::open(secret_file)
            .map_err(|why| config.origins.error("cluster.secret_file", why))?;
        let proof = key.prove(&["node", &NODE_ID, settings.address()]);
        Ok(Some(Self {
            client,
            key,
            prefix: settings.prefix.clone(),
            heartbeat: settings.heartbeat,
            own: Node { id: NODE_ID.clone(), address: settings.address().into(), proof },
            connection: watch::Sender::new(None),
            nodes: watch::Sender::default(),
            outages: DashMap::new(),
        }))
    }

    fn key(&self, name: &str) -> String {
        format!("{}:v1:{name}", self.prefix)
    }

    fn lapse(&self) -> Duration {
        self.heartbeat * MISSED_BEATS
    }

    fn connection(&self) -> Option<MultiplexedConnection> {
        self.connection.borrow().clone()
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.connection.borrow().is_some()
    }

    /// So that a new node knows the revocations before it serves, unless Valkey is down.
    pub(crate) async fn wait_for_valkey(&self) {
        const PATIENCE: Duration = Duration::from_secs(3);
        let _ =
            tokio::time::timeout(PATIENCE, self.connection.subscribe().wait_for(Option::is_some))
                .await
                .map(drop);
    }

    pub(crate) fn other_nodes(&self) -> usize {
        self.nodes.borrow().len()
    }

    /// The other live node that this node's or lease's id names. Its address is never the client's choice.
    pub(crate) fn node_of(&self, id: &str) -> Result<Option<Node>, Refusal> {
        let Some(id) = id.get(..NODE_ID_CHARS).filter(|id| *id != self.own.id) else {
            return Ok(None);
        };
        match self.nodes.borrow().get(id) {
            None if !self.is_connected() => {
                Err(unreachable_node("Valkey is down, so the node is not known".into()))
            }
            found => Ok(found.filter(|node| !self.has_lapsed(node)).cloned()),
        }
    }

    /// As last known.
    pub(crate) fn peers(&self) -> Vec<Node> {
        self.nodes.borrow().values().filter(|node| !self.has_lapsed(node)).cloned().collect()
    }

    fn has_lapsed(&self, node: &Node) -> bool {
        !self.is_connected()
            && self.outages.get(&node.id).is_some_and(|it| it.1 - it.0 >= self.lapse())
    }
}

/// Retryable, since only its heartbeat can tell whether it is gone for good.
fn unreachable_node(cause: String) -> Refusal {
    Refusal {
        cause: Some(cause),
        ..ErrorKind::NoCapacity.because("the node that has this cannot be reached just now")
    }
}
