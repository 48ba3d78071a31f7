//! Staying connected to Valkey: heartbeats, news, and saying everything again after a gap.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig, RedisResult, Script};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::shares::View;
use super::{Cluster, Node};
use crate::app::App;
use crate::records::Records;
use crate::revocations::Revocation;

/// Short, because an admission waits for its answer.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(1);
const REVOCATIONS_PER_WRITE: usize = 500;

static BEAT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("beat.lua")));

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum News {
    Nodes,
    Revocation(Revocation),
    User(View),
}

/// Until the gateway stops.
pub(crate) async fn keep_connected(app: Arc<App>, cluster: Arc<Cluster>) {
    tokio::spawn(cluster.clone().keep_sharing(app.clone()));
    let mut has_warned = false;
    while let Some(Err(error)) = app.stopping.run_until_cancelled(cluster.follow(&app)).await {
        if cluster.connection.send_replace(None).is_some() || !has_warned {
            warn!(%error, "Valkey cannot be used; limits are per node until it is back");
            app.accounts.forget_other_nodes();
            has_warned = true;
        }
        sleep(cluster.heartbeat.min(LONGEST_RETRY_WAIT)).await;
    }
    cluster.leave(&app).await;
}

impl Cluster {
    /// Returns only when the connection has failed.
    async fn follow(&self, app: &Arc<App>) -> RedisResult<()> {
        let settings = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        let mut valkey =
            self.client.get_multiplexed_async_connection_with_config(&settings).await?;
        let subscribe = async {
            let mut channel = self.client.get_async_pubsub().await?;
            channel.subscribe(self.key("news")).await.map(|()| channel.split())
        };
        let (mut subscription, mut news) =
            timeout(CONNECT_TIMEOUT, subscribe).await.map_err(std::io::Error::from)??;

        // Valkey may have come back empty, and the others need time to say that they are alive.
        let mut rejoined: Option<Instant> = None;
        loop {
            // Something between here and Valkey may have dropped it without a word.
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
                self.connection.send_replace(None);
                self.exchange_revocations(app, &mut valkey).await?;
                self.connection.send_replace(Some(valkey.clone()));
                // One that was made meanwhile found no connection to be published on.
                self.exchange_revocations(app, &mut valkey).await?;
                info!(node = self.own.id, "joined the cluster");
                note_joined(app);
            }
            if is_rejoining || has_lost_one {
                app.accounts.share_all();
            }

            let next_beat = tokio::time::Instant::now() + self.heartbeat;
            while let Ok(message) = tokio::time::timeout_at(next_beat, news.next()).await {
                let message =
                    message.ok_or_else(|| std::io::Error::other("it closed the connection"))?;
                match serde_json::from_slice(message.get_payload_bytes()) {
                    Ok(News::Nodes) => break,
                    Ok(News::Revocation(revocation)) => accept(app, [revocation]),
                    Ok(News::User(view)) => view.apply(app),
                    Err(_) => {}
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
        let mut script = BEAT.key(self.key("nodes"));
        script
            .arg(&self.own.id)
            .arg(json!(self.own).to_string())
            .arg(self.lapse().as_millis() as u64)
            .arg(self.key("news"));
        let (was_missing, records): (bool, Vec<String>) = script.invoke_async(valkey).await?;
        let nodes = records.iter().filter_map(|record| serde_json::from_str::<Node>(record).ok());
        let is_peer = |node: &Node| {
            node.id != self.own.id
                && self.key.accepts(&["node", &node.id, &node.address], &node.proof)
        };
        Ok((was_missing, nodes.filter(is_peer).map(|node| (node.id.clone(), node)).collect()))
    }

    /// Valkey keeps every version of each, so the order in which nodes write them does not matter.
    async fn exchange_revocations(
        &self,
        app: &Arc<App>,
        valkey: &mut MultiplexedConnection,
    ) -> RedisResult<()> {
        let shared: std::collections::HashSet<String> =
            valkey.smembers(self.key("revocations")).await?;
        accept(app, shared.iter().filter_map(|json| serde_json::from_str(json).ok()));
        let mut missing = app.revocations.all();
        missing.retain(|revocation| !shared.contains(&json!(revocation).to_string()));
        for batch in missing.chunks(REVOCATIONS_PER_WRITE) {
            self.write_revocations(batch, valkey).await?;
        }
        Ok(())
    }

    async fn write_revocations(
        &self,
        revocations: &[Revocation],
        valkey: &mut MultiplexedConnection,
    ) -> RedisResult<()> {
        let mut batch = redis::pipe();
        for revocation in revocations {
            batch.sadd(self.key("revocations"), json!(revocation).to_string());
            batch
                .publish(self.key("news"), json!(News::Revocation(revocation.clone())).to_string());
        }
        batch.exec_async(valkey).await
    }

    /// False if the other nodes will hear of it only once Valkey is back.
    pub(crate) async fn publish_revocation(&self, revocation: Revocation) -> bool {
        let Some(mut valkey) = self.connection() else { return false };
        self.note(self.write_revocations(&[revocation], &mut valkey).await).is_some()
    }

    /// After a failure nothing waits for Valkey until this node has joined again.
    pub(super) fn note<T>(&self, outcome: RedisResult<T>) -> Option<T> {
        outcome
            .inspect_err(|error| {
                if self.connection.send_replace(None).is_some() {
                    warn!(%error, "a request to Valkey failed");
                }
            })
            .ok()
    }

    async fn leave(&self, app: &App) {
        self.share_changed(app).await;
        if let Some(mut valkey) = self.connection() {
            let mut farewell = redis::pipe();
            farewell
                .hdel(self.key("nodes"), &self.own.id)
                .publish(self.key("news"), json!(News::Nodes).to_string());
            self.note(farewell.exec_async(&mut valkey).await);
        }
    }
}

/// They hold at once. The heartbeat does not wait for the disk.
fn accept(app: &Arc<App>, revocations: impl IntoIterator<Item = Revocation>) {
    let news = app.enforce_revocations(revocations);
    if !news.is_empty() {
        store(app, move |records| records.store_revocations(&news));
    }
}

fn note_joined(app: &Arc<App>) {
    if !app.records.has_joined.swap(true, Ordering::Relaxed) {
        let known = app.revocations.all();
        store(app, move |records| {
            records.store_revocations(&known).and_then(|()| records.note_joined())
        });
    }
}

fn store(app: &Arc<App>, write: impl FnOnce(&Records) -> rusqlite::Result<()> + Send + 'static) {
    let app = app.clone();
    app.connections.clone().spawn_blocking(move || {
        write(&app.records)
            .unwrap_or_else(|error| tracing::error!(%error, "cannot store revocations"));
    });
}
