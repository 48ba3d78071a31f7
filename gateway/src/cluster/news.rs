//! What nodes tell each other directly. News can be lost, so it only ever makes a poll's finding sooner.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use bytes::Bytes;
use futures_util::future::join_all;
use jangate_protocol::gateway::Owner;
use jangate_store::StoredRevocation;
use jangate_store::shares::AllShares;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::peer::Peer;
use super::{Cluster, ClusterEvent, Node};
use crate::tasks;

pub(crate) const NEWS_ROUTE: &str = "/v1/cluster/news";
/// For one piece of news. A larger one is not sent.
const MAX_BYTES: usize = 64 * 1024;
const MAX_AT_ONCE: usize = 128;
pub(crate) const MAX_NEWS_POST_BYTES: usize = MAX_BYTES * MAX_AT_ONCE;
/// For each other node. More is dropped.
const MAX_QUEUED: usize = 1024;
const SEND_TIMEOUT: Duration = Duration::from_secs(3);
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum News {
    /// One has joined or left.
    Nodes,
    /// It comes whole, so that it holds everywhere even while Postgres is down.
    Revocation(StoredRevocation),
    User(Owner, AllShares),
    /// The store has a change to this run.
    Run(String),
    /// The sender has no room for the runs that are ready.
    ReadyRuns,
}

pub(super) type Outbox = mpsc::Sender<Bytes>;

fn line_of(news: &News) -> Option<Bytes> {
    let line = serde_json::to_string(news).ok()? + "\n";
    (line.len() <= MAX_BYTES).then(|| line.into())
}

impl Cluster {
    pub(crate) fn tell<'a>(&self, nodes: impl IntoIterator<Item = &'a str>, news: &News) {
        let mut outboxes =
            nodes.into_iter().filter_map(|id| Some(self.outboxes.get(id)?.clone())).peekable();
        if let Some(line) = outboxes.peek().and_then(|_| line_of(news)) {
            outboxes.for_each(|outbox| drop(outbox.try_send(line.clone())));
        }
    }

    pub(crate) fn tell_all(&self, news: &News) {
        self.tell(self.nodes.borrow().keys().map(String::as_str), news);
    }

    /// For a node that is about to exit.
    pub(super) async fn tell_all_and_wait(&self, news: &News) {
        let line = &line_of(news).unwrap_or_default();
        let post = async |node: Node| self.post(&node, &mut None, line.clone()).await;
        let _ = timeout(FAREWELL_TIMEOUT, join_all(self.peers().into_iter().map(post))).await;
    }

    /// Takes a post from another node. A later release may have news that this one does not know.
    pub(crate) fn hear(&self, lines: &[u8]) {
        for line in lines.split(|byte| *byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(News::Nodes) => self.nodes_changed.notify_one(),
                Ok(news) => self.tell_layers(ClusterEvent::News(&news)),
                Err(_) => {}
            }
        }
    }

    /// Each node has a task of its own, so that one which hangs holds up no other's news.
    pub(super) fn keep_outboxes_for(self: &Arc<Self>, peers: &BTreeMap<String, Node>) {
        self.outboxes.retain(|id, _| peers.contains_key(id));
        for node in peers.values().filter(|node| !self.outboxes.contains_key(&node.id)) {
            let (outbox, queued) = mpsc::channel(MAX_QUEUED);
            self.outboxes.insert(node.id.clone(), outbox);
            tasks::spawn(self.clone().deliver(node.clone(), queued));
        }
    }

    async fn deliver(self: Arc<Self>, node: Node, mut queued: mpsc::Receiver<Bytes>) {
        let (mut peer, mut lines) = (None, Vec::new());
        while queued.recv_many(&mut lines, MAX_AT_ONCE).await > 0 && !queued.is_closed() {
            let body = Bytes::from(std::mem::take(&mut lines).concat());
            // The other node closes a connection that has been idle, so that one gets a second try.
            for _ in 0..1 + usize::from(peer.is_some()) {
                if timeout(SEND_TIMEOUT, self.post(&node, &mut peer, body.clone())).await
                    == Ok(true)
                {
                    break;
                }
            }
        }
    }

    /// It leaves a connection in `kept` only if that has worked.
    async fn post(&self, node: &Node, kept: &mut Option<Peer>, lines: Bytes) -> bool {
        let send = async {
            let mut peer = match kept.take() {
                Some(peer) => peer,
                None => self.connect(node).await.ok()?,
            };
            let request = Request::post(NEWS_ROUTE).body(Body::from(lines)).ok()?;
            peer.send(request).await.ok()?.status().is_success().then_some(peer)
        };
        *kept = send.await;
        kept.is_some()
    }
}
