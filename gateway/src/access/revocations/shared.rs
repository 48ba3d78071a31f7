//! Revocations across a cluster.
//!
//! Valkey keeps every version of each one in a set, so the order in which nodes write does not matter.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, RedisResult};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::table::Revocation;
use super::{Revocations, stored};
use crate::cluster::{Cluster, ClusterEvent, SharedState};

const SET: &str = "revocations";
const PER_WRITE: usize = 500;

#[derive(Serialize, Deserialize)]
struct News {
    revocation: Revocation,
}

impl Revocations {
    /// False if there are other nodes, and Valkey cannot be told just now.
    pub(super) async fn publish(&self, revocation: Revocation) -> bool {
        let Some(cluster) = &self.cluster else { return true };
        let Some(mut valkey) = cluster.connection() else { return false };
        cluster.check(write(cluster, &mut valkey, &[revocation]).await).is_some()
    }

    fn accept(&self, revocations: impl IntoIterator<Item = Revocation>) {
        let news = self.merge(revocations);
        if !news.is_empty() {
            self.store_later(news, false);
        }
    }

    /// The caller is the heartbeat's task, which must not wait for the disk.
    fn store_later(&self, revocations: Vec<Revocation>, has_joined: bool) {
        let store = self.store.clone();
        self.shutdown.connections.spawn(async move {
            let mut outcome = stored::add(&store, revocations).await;
            if has_joined && outcome.is_ok() {
                outcome = store.note_joined_cluster().await;
            }
            if let Err(error) = outcome {
                tracing::error!(%error, "cannot store revocations");
            }
        });
    }
}

impl SharedState for Revocations {
    fn catch_up<'a>(
        &'a self,
        cluster: &'a Cluster,
        valkey: &'a mut MultiplexedConnection,
    ) -> BoxFuture<'a, RedisResult<()>> {
        Box::pin(async move {
            let shared: HashSet<String> = valkey.smembers(cluster.key(SET)).await?;
            self.accept(shared.iter().filter_map(|json| serde_json::from_str(json).ok()));
            let mut missing = self.table.borrow().all();
            missing.retain(|revocation| !shared.contains(&json!(revocation).to_string()));
            for batch in missing.chunks(PER_WRITE) {
                write(cluster, valkey, batch).await?;
            }
            Ok(())
        })
    }

    fn on_event(&self, event: ClusterEvent<'_>) {
        match event {
            ClusterEvent::News(message) => {
                self.accept(serde_json::from_slice(message).map(|News { revocation }| revocation));
            }
            ClusterEvent::Joined if !self.has_joined.swap(true, Ordering::Relaxed) => {
                let known = self.table.borrow().all();
                self.store_later(known, true);
            }
            ClusterEvent::Joined | ClusterEvent::NodeLost | ClusterEvent::Disconnected => {}
        }
    }
}

async fn write(
    cluster: &Cluster,
    valkey: &mut MultiplexedConnection,
    revocations: &[Revocation],
) -> RedisResult<()> {
    let mut batch = redis::pipe();
    for revocation in revocations {
        batch.sadd(cluster.key(SET), json!(revocation).to_string());
        let news = News { revocation: revocation.clone() };
        batch.publish(cluster.news_channel(), json!(news).to_string());
    }
    batch.exec_async(valkey).await
}
