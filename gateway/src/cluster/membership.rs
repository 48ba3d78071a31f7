//! Staying in the cluster: heartbeats, and telling the layers what they show.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use jangate_store::nodes::{Heartbeat, Roll};
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{Cluster, News, Node};
use crate::clock::{set_shared_time, shared_time};

const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(1);
/// A slower answer says too little about the database's clock.
const PROMPT_ANSWER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum ClusterEvent<'a> {
    /// This node has joined, or is back after an outage.
    Joined,
    /// Another node has left, or has been removed.
    NodeLost,
    /// The time to poll. It follows the other events of the same heartbeat.
    Beat {
        last_revocation: u64,
    },
    Disconnected,
    /// From another node. It may be for another layer.
    News(&'a News),
}

/// A layer whose state other nodes can change.
pub(crate) trait SharedState: Send + Sync {
    /// It must not wait, since the heartbeat's task calls it.
    fn on_event(&self, event: ClusterEvent<'_>);
}

impl Cluster {
    /// Sends the first heartbeat.
    pub(crate) async fn join(self: &Arc<Self>, layers: Vec<Arc<dyn SharedState>>) {
        let _ = self.layers.set(layers);
        self.beat().await;
    }

    /// Sends the others, and leaves once `stopping` is cancelled.
    pub(crate) async fn stay_joined(self: Arc<Self>, stopping: CancellationToken) {
        let mut last = Instant::now();
        loop {
            let retry_wait = if self.is_connected() { Duration::MAX } else { LONGEST_RETRY_WAIT };
            tokio::select! {
                biased;
                () = stopping.cancelled() => break,
                () = sleep_until((last + self.heartbeat.min(retry_wait)).into()) => {}
                () = self.nodes_changed.notified() => {}
            }
            last = Instant::now();
            self.beat().await;
        }
        if self.store.remove_node(&self.own.id).await.is_ok() {
            self.tell_all_and_wait(&News::Nodes).await;
        }
    }

    pub(super) fn tell_layers(&self, event: ClusterEvent<'_>) {
        self.layers.get().into_iter().flatten().for_each(|layer| layer.on_event(event));
    }

    async fn beat(self: &Arc<Self>) {
        let (sent, is_first) = (Instant::now(), self.members().is_none());
        let removes_lapsed_by = self.standing.borrow().may_remove_others(sent).then(shared_time);
        let heartbeat =
            Heartbeat { node: self.own.clone(), life: self.lapse(), removes_lapsed_by, is_first };
        match self.store.beat(heartbeat).await {
            Ok(roll) => self.take_roll(roll, sent, is_first),
            Err(error) => {
                let was_connected = self.is_connected();
                self.standing.send_modify(|it| it.failure = Some(error.to_string()));
                if was_connected {
                    warn!(%error, "Postgres cannot be used; until it is back, runs wait and limits are per node");
                    self.tell_layers(ClusterEvent::Disconnected);
                }
            }
        }
    }

    fn take_roll(self: &Arc<Self>, roll: Roll, sent: Instant, is_first: bool) {
        let (Roll { now, was_missing, others, last_revocation }, answered) = (roll, Instant::now());
        if is_first || answered - sent < PROMPT_ANSWER {
            set_shared_time(now);
        }
        let members: Vec<_> = others.iter().map(|node| node.id.clone()).collect();
        let earlier = self.members().replace(members.clone()).unwrap_or_default();
        let is_peer = |it: &Node| self.key.accepts(&["node", &it.id, &it.address], &it.proof);
        let peers: BTreeMap<_, _> =
            others.into_iter().filter(is_peer).map(|it| (it.id.clone(), it)).collect();
        self.outages.clear();
        self.keep_outboxes_for(&peers);
        self.nodes.send_replace(peers);

        let mut has_joined = false;
        self.standing.send_modify(|it| has_joined = it.beat(sent, answered, was_missing));
        if was_missing && !is_first {
            warn!("this node was silent for so long that the others have taken over its runs");
        }
        if has_joined {
            info!(node = self.own.id, "joined the cluster");
            self.tell_all(&News::Nodes);
            self.tell_layers(ClusterEvent::Joined);
        } else if earlier.iter().any(|id| !members.contains(id)) {
            self.tell_layers(ClusterEvent::NodeLost);
        }
        self.tell_layers(ClusterEvent::Beat { last_revocation });
    }

    fn members(&self) -> std::sync::MutexGuard<'_, Option<Vec<String>>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
