//! Membership of a cluster, and forwarding between its nodes.
//!
//! Valkey holds only what the nodes can write again, and frames go from node to node, never through
//! it. What a layer shares with other nodes is that layer's own business: see [`SharedState`].

mod claims;
mod forward;
mod membership;
mod peer;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use jangate_auth::{ClusterKey, LocalKey};
use jangate_config::{Config, ConfigError};
use jangate_protocol::gateway::{ErrorKind, Refusal};
use redis::aio::MultiplexedConnection;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub(crate) use self::claims::Claim;
pub(crate) use self::forward::Resumed;
pub(crate) use self::membership::{ClusterEvent, SharedState};
pub(crate) use self::peer::{HELLO_ROUTE, PROOF_HEADER};

const NODE_ID_CHARS: usize = 12;
const MISSED_BEATS: u32 = 5;

/// New at each start, since leases do not outlive the process. Each lease's id begins with it.
pub(crate) static NODE_ID: LazyLock<String> =
    LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string()[..NODE_ID_CHARS].into());

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) id: String,
    address: String,
    /// Signs the id and the address, so that someone who can write to Valkey cannot redirect requests.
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
    /// The first and the latest failure to reach each node. While Valkey is down there are no
    /// heartbeats, so a long outage is how a node is found to be gone.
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

    /// The key of the local tokens that every node accepts.
    pub(crate) fn local_key(&self) -> LocalKey {
        LocalKey::of_cluster(&self.key)
    }

    pub(crate) fn has_secret_of(&self, other: &Self) -> bool {
        self.key.accepts(&["same secret"], &other.key.prove(&["same secret"]))
    }

    /// The full name of a key in Valkey.
    pub(crate) fn key(&self, name: &str) -> String {
        format!("{}:v1:{name}", self.prefix)
    }

    /// The hash that holds the live nodes.
    pub(crate) fn nodes_key(&self) -> String {
        self.key("nodes")
    }

    /// What is published here reaches every node's [`SharedState`] as [`ClusterEvent::News`].
    pub(crate) fn news_channel(&self) -> String {
        self.key("news")
    }

    /// How long a node may be silent before it counts as gone.
    pub(crate) fn lapse(&self) -> Duration {
        self.heartbeat * MISSED_BEATS
    }

    /// `None` while Valkey cannot be reached.
    pub(crate) fn connection(&self) -> Option<MultiplexedConnection> {
        self.connection.borrow().clone()
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.connection.borrow().is_some()
    }

    /// Waits a moment for the first connection, so that a node knows the revocations before it serves.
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

    /// The other live nodes by id, and each change to them.
    pub(crate) fn watch_nodes(&self) -> watch::Receiver<BTreeMap<String, Node>> {
        self.nodes.subscribe()
    }

    /// The other live node that a node's or a lease's id names. A client cannot choose its address.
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

    /// The other live nodes, as last known.
    pub(crate) fn peers(&self) -> Vec<Node> {
        self.nodes.borrow().values().filter(|node| !self.has_lapsed(node)).cloned().collect()
    }

    fn has_lapsed(&self, node: &Node) -> bool {
        !self.is_connected()
            && self.outages.get(&node.id).is_some_and(|it| it.1 - it.0 >= self.lapse())
    }
}

/// The client may retry: only the node's missing heartbeats can show that it is gone for good.
fn unreachable_node(cause: String) -> Refusal {
    Refusal {
        cause: Some(cause),
        ..ErrorKind::NoCapacity.because("the node that has this cannot be reached just now")
    }
}
