//! Staying in the cluster: heartbeats, news from other nodes, and catching up after an outage.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisResult, Script};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{Cluster, Node};

/// Short, because an admission waits for its answer.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(1);
/// The news that a node has joined or left.
const NODES_CHANGED: &str = "\"nodes\"";

static BEAT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("beat.lua")));

#[derive(Clone, Copy)]
pub(crate) enum ClusterEvent<'a> {
    /// This node has joined, or joined again. Valkey may have lost all that it held.
    Joined,
    /// Another node has stopped sending heartbeats.
    NodeLost,
    Disconnected,
    /// A message on [`Cluster::news_channel`], which may be for another layer.
    News(&'a [u8]),
}

/// A layer that keeps part of its state in Valkey.
pub(crate) trait SharedState: Send + Sync {
    /// It must not wait, since the heartbeat's task calls it.
    fn on_event(&self, event: ClusterEvent<'_>);

    /// What has to be exchanged with Valkey before this node counts as joined. A repeat must do no harm.
    fn catch_up<'a>(
        &'a self,
        _cluster: &'a Cluster,
        _valkey: &'a mut MultiplexedConnection,
    ) -> BoxFuture<'a, RedisResult<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Sends what is still unsent. It is called before this node leaves.
    fn flush(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

type Layers = [Arc<dyn SharedState>];

fn tell(layers: &Layers, event: ClusterEvent<'_>) {
    layers.iter().for_each(|layer| layer.on_event(event));
}

impl Cluster {
    /// Connects again after each failure, and leaves once `stopping` is cancelled.
    pub(crate) async fn stay_joined(
        self: Arc<Self>,
        layers: Vec<Arc<dyn SharedState>>,
        stopping: CancellationToken,
    ) {
        let mut has_warned = false;
        while let Some(Err(error)) = stopping.run_until_cancelled(self.follow(&layers)).await {
            if self.connection.send_replace(None).is_some() || !has_warned {
                warn!(%error, "Valkey cannot be used; limits are per node until it is back");
                tell(&layers, ClusterEvent::Disconnected);
                has_warned = true;
            }
            sleep(self.heartbeat.min(LONGEST_RETRY_WAIT)).await;
        }
        self.leave(&layers).await;
    }

    /// Returns only when the connection has failed.
    async fn follow(&self, layers: &Layers) -> RedisResult<()> {
        let settings = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        let mut valkey =
            self.client.get_multiplexed_async_connection_with_config(&settings).await?;
        let subscribe = async {
            let mut channel = self.client.get_async_pubsub().await?;
            channel.subscribe(self.news_channel()).await.map(|()| channel.split())
        };
        let (mut subscription, mut news) =
            timeout(CONNECT_TIMEOUT, subscribe).await.map_err(std::io::Error::from)??;

        // Valkey may have come back empty. Nodes that it does not list get one lapse to write again.
        let mut rejoined: Option<Instant> = None;
        loop {
            // A proxy or a firewall may have dropped the idle subscription silently.
            timeout(RESPONSE_TIMEOUT, subscription.ping::<redis::Value>())
                .await
                .map_err(std::io::Error::from)??;
            let (was_missing, mut nodes) = self.beat(&mut valkey).await?;
            let is_rejoining = was_missing || rejoined.is_none();
            let since =
                *rejoined.insert(rejoined.filter(|_| !is_rejoining).unwrap_or_else(Instant::now));
            if since.elapsed() < self.lapse() {
                nodes.extend(self.nodes.borrow().clone());
            }
            let has_lost_one = self.nodes.borrow().keys().any(|id| !nodes.contains_key(id));
            self.nodes.send_replace(nodes);
            self.outages.clear();
            if is_rejoining {
                self.join(layers, &mut valkey).await?;
            } else if has_lost_one {
                tell(layers, ClusterEvent::NodeLost);
            }

            let next_beat = tokio::time::Instant::now() + self.heartbeat;
            while let Ok(message) = tokio::time::timeout_at(next_beat, news.next()).await {
                let message =
                    message.ok_or_else(|| std::io::Error::other("it closed the connection"))?;
                match message.get_payload_bytes() {
                    payload if payload == NODES_CHANGED.as_bytes() => break,
                    payload => tell(layers, ClusterEvent::News(payload)),
                }
                // A steady stream of news must not hold off the heartbeat.
                if next_beat <= tokio::time::Instant::now() {
                    break;
                }
            }
            if !self.is_connected() {
                return Err(std::io::Error::other("a request failed").into());
            }
        }
    }

    /// Whether Valkey did not know of this node, and the other nodes that it does know of.
    async fn beat(
        &self,
        valkey: &mut MultiplexedConnection,
    ) -> RedisResult<(bool, BTreeMap<String, Node>)> {
        let mut script = BEAT.key(self.nodes_key());
        script
            .arg(&self.own.id)
            .arg(json!(self.own).to_string())
            .arg(self.lapse().as_millis() as u64)
            .arg(self.news_channel());
        let (was_missing, records): (bool, Vec<String>) = script.invoke_async(valkey).await?;
        let nodes = records.iter().filter_map(|record| serde_json::from_str::<Node>(record).ok());
        let is_peer = |node: &Node| {
            node.id != self.own.id
                && self.key.accepts(&["node", &node.id, &node.address], &node.proof)
        };
        Ok((was_missing, nodes.filter(is_peer).map(|node| (node.id.clone(), node)).collect()))
    }

    async fn join(&self, layers: &Layers, valkey: &mut MultiplexedConnection) -> RedisResult<()> {
        // The second round sends the changes that found no connection during the first.
        for connection in [None, Some(valkey.clone())] {
            self.connection.send_replace(connection);
            for layer in layers {
                layer.catch_up(self, valkey).await?;
            }
        }
        info!(node = self.own.id, "joined the cluster");
        tell(layers, ClusterEvent::Joined);
        Ok(())
    }

    /// Every request's outcome goes through this. After a failure, nothing waits for Valkey until
    /// this node has joined again.
    pub(crate) fn check<T>(&self, outcome: RedisResult<T>) -> Option<T> {
        outcome
            .inspect_err(|error| {
                if self.connection.send_replace(None).is_some() {
                    warn!(%error, "a request to Valkey failed");
                }
            })
            .ok()
    }

    async fn leave(&self, layers: &Layers) {
        for layer in layers {
            layer.flush().await;
        }
        if let Some(mut valkey) = self.connection() {
            let mut farewell = redis::pipe();
            farewell
                .hdel(self.nodes_key(), &self.own.id)
                .publish(self.news_channel(), NODES_CHANGED);
            self.check(farewell.exec_async(&mut valkey).await);
        }
    }
}
