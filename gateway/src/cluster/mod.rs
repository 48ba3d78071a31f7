//! Membership of a cluster, and what goes between its nodes.
//!
//! Postgres says who is a member. Frames and news go from node to node, never through it. What a layer
//! shares with other nodes is that layer's own business: see [`SharedState`].

mod forward;
mod membership;
mod news;
mod peer;
mod standing;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use jangate_auth::{ClusterKey, LocalKey};
use jangate_config::{Config, ConfigError};
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_store::Store;
pub(crate) use jangate_store::nodes::Node;
use tokio::sync::{Notify, watch};

pub(crate) use self::forward::Resumed;
pub(crate) use self::membership::{ClusterEvent, SharedState};
use self::news::Outbox;
pub(crate) use self::news::{MAX_NEWS_POST_BYTES, NEWS_ROUTE, News};
pub(crate) use self::peer::{HELLO_ROUTE, PROOF_HEADER};
use self::standing::Standing;

const NODE_ID_CHARS: usize = 12;
const MISSED_BEATS: u32 = 5;

/// New at each start, since leases do not outlive the process. Each lease's id begins with it.
pub(crate) static NODE_ID: LazyLock<String> =
    LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string()[..NODE_ID_CHARS].into());

/// Every node on Postgres has one. A single node does too, since it may overlap with its replacement.
pub(crate) struct Cluster {
    store: Store,
    key: ClusterKey,
    heartbeat: Duration,
    /// Its proof signs its id and address, so that someone who can write to Postgres cannot redirect requests.
    own: Node,
    standing: watch::Sender<Standing>,
    /// The ids of all other members. `None` before the first heartbeat.
    members: Mutex<Option<Vec<String>>>,
    /// Those of them that know the secret, as last known.
    nodes: watch::Sender<BTreeMap<String, Node>>,
    nodes_changed: Notify,
    outboxes: DashMap<String, Outbox>,
    /// The first and the latest failure to reach each node. While Postgres is down there are no
    /// heartbeats, so a long outage is how a node is found to be gone.
    outages: DashMap<String, (Instant, Instant)>,
    layers: OnceLock<Vec<Arc<dyn SharedState>>>,
}

impl Cluster {
    /// It connects to nothing yet.
    pub(crate) fn new(config: &Config, store: Store) -> Result<Self, ConfigError> {
        let settings = &config.cluster;
        let key = settings
            .secret_file
            .as_deref()
            .map_or_else(ClusterKey::of_nobody_else, ClusterKey::open);
        let key = key.map_err(|why| config.origins.error("cluster.secret_file", why))?;
        let proof = key.prove(&["node", &NODE_ID, settings.address()]);
        let (members, nodes, nodes_changed, outboxes, outages, layers) = Default::default();
        Ok(Self {
            store,
            key,
            heartbeat: settings.heartbeat,
            own: Node { id: NODE_ID.clone(), address: settings.address().into(), proof },
            standing: watch::Sender::new(Standing::new(settings.heartbeat * MISSED_BEATS)),
            members,
            nodes,
            nodes_changed,
            outboxes,
            outages,
            layers,
        })
    }

    /// The key of the local tokens that every node accepts.
    pub(crate) fn local_key(&self) -> LocalKey {
        LocalKey::of_cluster(&self.key)
    }

    pub(crate) fn has_secret_of(&self, other: &Self) -> bool {
        self.key.accepts(&["same secret"], &other.key.prove(&["same secret"]))
    }

    /// How long a node may be silent before it counts as gone.
    pub(crate) fn lapse(&self) -> Duration {
        self.heartbeat * MISSED_BEATS
    }

    /// Why the last heartbeat did not reach Postgres.
    pub(crate) fn failure(&self) -> Option<String> {
        self.standing.borrow().failure.clone()
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.standing.borrow().failure.is_none()
    }

    /// Whether it is certain that no other node has taken over from this one since `time`.
    pub(crate) fn has_been_member_since(&self, time: Instant) -> bool {
        self.standing.borrow().has_been_member_since(time, Instant::now())
    }

    /// Returns at once, unless this node has been paused or cut off.
    pub(crate) async fn until_member(&self) {
        let is_member = |it: &Standing| it.has_been_member_since(Instant::now(), Instant::now());
        let _ = self.standing.subscribe().wait_for(is_member).await.map(drop);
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
                Err(unreachable_node("Postgres is down, so the node is not known".into()))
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
