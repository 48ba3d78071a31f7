//! A connected host's links to the other nodes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::http::Request;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;

use super::dispatch::Dispatch;
use super::{DRAINED, Order, PROTOCOL, ROUTE, carry};
use crate::cluster::{Cluster, Node};
use crate::frame::Spliced;
use crate::tools::{Answer, Host, ToHost};

const QUEUED: usize = 4096;
const RELINK_WAIT: Duration = Duration::from_millis(250);

/// A link's number, with its message, or `None` at its end.
type Heard = (u64, Option<Bytes>);

struct Link {
    node: String,
    orders: mpsc::Sender<Spliced>,
    is_drained: bool,
}

pub(crate) struct Relay {
    cluster: Arc<Cluster>,
    node_changes: BoxStream<'static, ()>,
    links: HashMap<u64, Link>,
    links_made: u64,
    heard: (mpsc::Sender<Heard>, mpsc::Receiver<Heard>),
    /// By toolset, for links that are made later.
    registrations: BTreeMap<String, Spliced>,
    dispatch: Dispatch,
    is_draining: bool,
    /// This node has finished a drain that the host has not been told of.
    is_drained_here: bool,
}

impl Relay {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Box<Self> {
        let changes = stream::unfold(cluster.watch_nodes(), async |mut nodes| {
            nodes.changed().await.ok().map(|()| ((), nodes))
        });
        Box::new(Self {
            cluster,
            node_changes: changes.boxed(),
            links: HashMap::new(),
            links_made: 0,
            heard: mpsc::channel(QUEUED),
            registrations: BTreeMap::new(),
            dispatch: Dispatch::default(),
            is_draining: false,
            is_drained_here: false,
        })
    }

    pub(crate) fn register(&mut self, toolset: String, max_concurrent: usize, order: &Order) {
        let order = Spliced::of(order);
        self.dispatch.limits.insert(toolset.clone(), max_concurrent);
        self.tell_all(&order);
        self.registrations.insert(toolset, order);
        self.link_to_new_nodes();
    }

    /// [`ToHost::Drained`] comes once every node is done with the host.
    pub(crate) fn drain(&mut self, order: &Order) {
        self.is_draining = true;
        self.tell_all(&Spliced::of(order));
    }

    /// Gives the answer back if its call is not another node's.
    pub(crate) fn answer(&mut self, answer: Answer) -> Option<Answer> {
        let Some(Some(number)) = self.dispatch.answered(&answer.request_id) else {
            return Some(answer);
        };
        self.tell(number, Spliced::object([("Respond", answer.params_for(&answer.request_id))]));
        None
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.dispatch.is_idle()
    }

    /// Tells every node when the host is full, so that they prefer another. `own` is this node's replica.
    pub(crate) fn report_room(&mut self, own: &Host) {
        for (toolset, is_full) in std::mem::take(&mut self.dispatch.news) {
            own.set_full(&toolset, is_full);
            self.tell_all(&Spliced::of(Order::Full { toolset, is_full }));
        }
    }

    pub(crate) fn take_local(&mut self, message: ToHost) {
        match message {
            ToHost::Frame(frame) => self.dispatch.frame(None, frame),
            ToHost::Drained => self.is_drained_here = true,
        }
    }

    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Option<ToHost> {
        while let Poll::Ready(Some(())) = self.node_changes.poll_next_unpin(cx) {
            self.link_to_new_nodes();
        }
        while self.dispatch.to_host.is_empty()
            && let Poll::Ready(Some((number, message))) = self.heard.1.poll_recv(cx)
        {
            match (message, self.links.get_mut(&number)) {
                (Some(message), Some(link)) if message == DRAINED => link.is_drained = true,
                (Some(frame), Some(_)) => self.dispatch.frame(Some(number), frame),
                (Some(_), None) => {}
                (None, _) => {
                    self.cut(number);
                    self.link_to_new_nodes();
                }
            }
        }
        self.dispatch.to_host.pop_front().map(ToHost::Frame).or_else(|| {
            let is_drained = self.links.values().all(|link| link.is_drained)
                && std::mem::take(&mut self.is_drained_here);
            is_drained.then_some(ToHost::Drained)
        })
    }

    fn tell_all(&mut self, order: &Spliced) {
        self.links
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|number| self.tell(number, order.clone()));
    }

    fn tell(&mut self, number: u64, order: Spliced) {
        if self.links.get(&number).is_some_and(|link| link.orders.try_send(order).is_err()) {
            self.cut(number);
        }
    }

    fn cut(&mut self, number: u64) {
        self.links.remove(&number);
        self.dispatch.lost(Some(number));
    }

    fn link_to_new_nodes(&mut self) {
        if self.is_draining || self.registrations.is_empty() {
            return;
        }
        let nodes = self.cluster.watch_nodes().borrow().clone();
        for node in nodes.into_values() {
            if self.links.values().all(|link| link.node != node.id) {
                let (orders, queue) = mpsc::channel(QUEUED);
                self.registrations.values().for_each(|order| drop(orders.try_send(order.clone())));
                self.links_made += 1;
                self.links.insert(
                    self.links_made,
                    Link { node: node.id.clone(), orders, is_drained: false },
                );
                tokio::spawn(run_link(
                    self.cluster.clone(),
                    node,
                    self.links_made,
                    queue,
                    self.heard.0.clone(),
                ));
            }
        }
    }
}

async fn run_link(
    cluster: Arc<Cluster>,
    node: Node,
    number: u64,
    mut orders: mpsc::Receiver<Spliced>,
    heard: mpsc::Sender<Heard>,
) {
    let linked =
        async { cluster.connect(&node).await?.upgrade(Request::get(ROUTE), PROTOCOL).await };
    match linked.await {
        Ok(link) => {
            let _ = carry(
                link,
                cluster.lapse(),
                &mut orders,
                |order| order,
                |message| heard.try_send((number, Some(message))).is_ok(),
            )
            .await;
        }
        Err(refusal) => {
            tracing::debug!(cause = refusal.cause, "cannot offer a tool host to another node")
        }
    }
    tokio::time::sleep(RELINK_WAIT).await;
    let _ = heard.send((number, None)).await;
}
