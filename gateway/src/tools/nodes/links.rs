//! A connected tool host's links to the other nodes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::http::Request;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use jangate_lease::frame::Spliced;
use jangate_lease::toolsets::ToolAnswer;
use tokio::sync::mpsc;

use super::call_queue::CallQueue;
use super::{DRAINED, LinkMessage, PROTOCOL, ROUTE, exchange};
use crate::cluster::{Cluster, Node};
use crate::tasks;
use crate::tools::{HostHandle, ToHost};

const QUEUED: usize = 4096;
const RELINK_WAIT: Duration = Duration::from_millis(250);

/// A link's number, with its message, or `None` at its end.
type Incoming = (u64, Option<Bytes>);

struct Link {
    node: String,
    outgoing: mpsc::Sender<Spliced>,
    is_drained: bool,
}

pub(in crate::tools) struct NodeLinks {
    cluster: Arc<Cluster>,
    node_changes: BoxStream<'static, ()>,
    links: HashMap<u64, Link>,
    links_made: u64,
    incoming: (mpsc::Sender<Incoming>, mpsc::Receiver<Incoming>),
    /// Each toolset's registration, to be sent again on links that are made later.
    registrations: BTreeMap<String, Spliced>,
    queue: CallQueue,
    is_draining: bool,
    /// This node has finished a drain that the host has not been told of.
    is_drained_here: bool,
}

impl NodeLinks {
    pub(in crate::tools) fn new(cluster: Arc<Cluster>) -> Box<Self> {
        let changes = stream::unfold(cluster.watch_nodes(), async |mut nodes| {
            nodes.changed().await.ok().map(|()| ((), nodes))
        });
        Box::new(Self {
            cluster,
            node_changes: changes.boxed(),
            links: HashMap::new(),
            links_made: 0,
            incoming: mpsc::channel(QUEUED),
            registrations: BTreeMap::new(),
            queue: CallQueue::default(),
            is_draining: false,
            is_drained_here: false,
        })
    }

    pub(in crate::tools) fn register(
        &mut self,
        toolset: String,
        max_concurrent: usize,
        message: &LinkMessage,
    ) {
        let message = Spliced::of(message);
        self.queue.limits.insert(toolset.clone(), max_concurrent);
        self.tell_all(&message);
        self.registrations.insert(toolset, message);
        self.link_to_new_nodes();
    }

    /// [`ToHost::Drained`] comes once every node is done with the host.
    pub(in crate::tools) fn drain(&mut self, message: &LinkMessage) {
        self.is_draining = true;
        self.tell_all(&Spliced::of(message));
    }

    /// Sends an answer to the node whose call it is, or returns it if that is this node.
    pub(in crate::tools) fn answer(&mut self, answer: ToolAnswer) -> Option<ToolAnswer> {
        let Some(Some(number)) = self.queue.answered(&answer.request_id) else {
            return Some(answer);
        };
        self.tell(number, Spliced::object([("Respond", answer.params_for(&answer.request_id))]));
        None
    }

    pub(in crate::tools) fn is_idle(&self) -> bool {
        self.queue.is_idle()
    }

    /// Tells every node when the host is full, so that they prefer another. `own` is this node's replica.
    pub(in crate::tools) fn report_room(&mut self, own: &HostHandle) {
        for (toolset, is_full) in std::mem::take(&mut self.queue.changes) {
            own.set_full(&toolset, is_full);
            self.tell_all(&Spliced::of(LinkMessage::Full { toolset, is_full }));
        }
    }

    pub(in crate::tools) fn take_local(&mut self, message: ToHost) {
        match message {
            ToHost::Frame(frame) => self.queue.frame(None, frame),
            ToHost::Drained => self.is_drained_here = true,
        }
    }

    pub(in crate::tools) fn poll_next(&mut self, cx: &mut Context<'_>) -> Option<ToHost> {
        while let Poll::Ready(Some(())) = self.node_changes.poll_next_unpin(cx) {
            self.link_to_new_nodes();
        }
        while self.queue.to_host.is_empty()
            && let Poll::Ready(Some((number, message))) = self.incoming.1.poll_recv(cx)
        {
            match (message, self.links.get_mut(&number)) {
                (Some(message), Some(link)) if message == DRAINED => link.is_drained = true,
                (Some(frame), Some(_)) => self.queue.frame(Some(number), frame),
                (Some(_), None) => {}
                (None, _) => {
                    self.cut(number);
                    self.link_to_new_nodes();
                }
            }
        }
        self.queue.to_host.pop_front().map(ToHost::Frame).or_else(|| {
            let is_drained = self.links.values().all(|link| link.is_drained)
                && std::mem::take(&mut self.is_drained_here);
            is_drained.then_some(ToHost::Drained)
        })
    }

    fn tell_all(&mut self, message: &Spliced) {
        self.links
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|number| self.tell(number, message.clone()));
    }

    fn tell(&mut self, number: u64, message: Spliced) {
        if self.links.get(&number).is_some_and(|link| link.outgoing.try_send(message).is_err()) {
            self.cut(number);
        }
    }

    fn cut(&mut self, number: u64) {
        self.links.remove(&number);
        self.queue.lost(Some(number));
    }

    fn link_to_new_nodes(&mut self) {
        if self.is_draining || self.registrations.is_empty() {
            return;
        }
        let nodes = self.cluster.watch_nodes().borrow().clone();
        for node in nodes.into_values() {
            if self.links.values().all(|link| link.node != node.id) {
                let (outgoing, queue) = mpsc::channel(QUEUED);
                self.registrations
                    .values()
                    .for_each(|message| drop(outgoing.try_send(message.clone())));
                self.links_made += 1;
                self.links.insert(
                    self.links_made,
                    Link { node: node.id.clone(), outgoing, is_drained: false },
                );
                tasks::spawn(run_link(
                    self.cluster.clone(),
                    node,
                    self.links_made,
                    queue,
                    self.incoming.0.clone(),
                ));
            }
        }
    }
}

async fn run_link(
    cluster: Arc<Cluster>,
    node: Node,
    number: u64,
    mut outgoing: mpsc::Receiver<Spliced>,
    incoming: mpsc::Sender<Incoming>,
) {
    let linked =
        async { cluster.connect(&node).await?.upgrade(Request::get(ROUTE), PROTOCOL).await };
    match linked.await {
        Ok(link) => {
            let _ = exchange(
                link,
                cluster.lapse(),
                &mut outgoing,
                |message| message,
                |message| incoming.try_send((number, Some(message))).is_ok(),
            )
            .await;
        }
        Err(refusal) => {
            tracing::debug!(cause = refusal.cause, "cannot offer a tool host to another node")
        }
    }
    tokio::time::sleep(RELINK_WAIT).await;
    let _ = incoming.send((number, None)).await;
}
