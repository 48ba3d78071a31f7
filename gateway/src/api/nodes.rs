//! The routes that only other nodes use, and sending a request on to another node.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{FromRef, FromRequestParts, Path, Request, State};
use axum::http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Extension, Router};
use futures_util::StreamExt;
use futures_util::future::join_all;
use jangate_protocol::gateway::ErrorKind;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::admin::{leases, pool};
use super::caller::Bearer;
use super::connection_slots::ConnectionSlot;
use super::problem::Problem;
use super::{ApiState, body};
use crate::cluster::{Cluster, HELLO_ROUTE, MAX_NEWS_POST_BYTES, NEWS_ROUTE, Node, PROOF_HEADER};
use crate::net::Upgrade;
use crate::runs::{EPHEMERAL_PREFIX, Runs, TAIL_ROUTE};
use crate::shutdown::Shutdown;
use crate::tasks;
use crate::tools::{HostConnections, nodes};

/// For news, and for what an operator's view needs of each node.
const NODE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_VIEW_BYTES: usize = 16 << 20;

pub(super) fn routes() -> Router<ApiState> {
    Router::new()
        .route(HELLO_ROUTE, get(hello))
        .route(NEWS_ROUTE, post(news))
        .route(&format!("{TAIL_ROUTE}{{id}}"), get(tail))
        .route(nodes::ROUTE, get(tool_link))
        .route(pool::NODE_ROUTE, get(pool::show_for_node))
        .route(leases::NODE_ROUTE, get(leases::list_for_node))
        .route(&format!("{}/{{id}}", leases::NODE_ROUTE), delete(leases::end_for_node))
}

/// A request on a connection whose other end has proved that it is a node.
pub(super) struct FromNode(Arc<Cluster>);

impl FromRequestParts<ApiState> for FromNode {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &ApiState) -> Result<Self, Problem> {
        let cluster = Forwarder::from_ref(state).cluster;
        cluster.filter(|_| is_from_node(parts)).map(Self).ok_or_else(not_a_node)
    }
}

fn is_from_node(request: &Parts) -> bool {
    request.extensions.get::<Arc<ConnectionSlot>>().is_some_and(|slot| slot.is_node())
}

/// Sends requests on to other nodes.
#[derive(Clone)]
pub(super) struct Forwarder {
    /// `None` on SQLite.
    pub(super) cluster: Option<Arc<Cluster>>,
    pub(super) shutdown: Shutdown,
}

fn not_a_node() -> Problem {
    ErrorKind::Unauthenticated.because("this route is for the cluster's own nodes").into()
}

async fn hello(
    State(Forwarder { cluster, .. }): State<Forwarder>,
    Extension(slot): Extension<Arc<ConnectionSlot>>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let proof = || cluster.as_ref()?.welcome(headers.get(PROOF_HEADER)?.to_str().ok()?);
    let proof = proof().ok_or_else(not_a_node)?;
    slot.admit_as_node();
    Ok((StatusCode::NO_CONTENT, [(PROOF_HEADER, proof)]).into_response())
}

async fn news(FromNode(cluster): FromNode, body: Body) -> Result<StatusCode, Problem> {
    cluster.hear(&body::read(body, MAX_NEWS_POST_BYTES, NODE_TIMEOUT).await?);
    Ok(StatusCode::NO_CONTENT)
}

async fn tail(_: FromNode, State(runs): State<Arc<Runs>>, Path(id): Path<String>) -> Body {
    Body::from_stream(runs.tail_for_mirror(&id).map(Ok::<_, std::convert::Infallible>))
}

async fn tool_link(
    FromNode(cluster): FromNode,
    State(hosts): State<Arc<HostConnections>>,
    mut request: Request,
) -> Result<Response, Problem> {
    let upgrade = Upgrade::of(&mut request);
    tasks::spawn(async move {
        if let Some(link) = upgrade.stream(&hosts.config.get()).await {
            nodes::serve_remote_replica(&hosts, &cluster, link).await;
        }
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, nodes::PROTOCOL)])
        .into_response())
}

/// For the routes of one lease or run. A lease and an ephemeral run are only on the node that their id names.
pub(super) async fn to_its_node(
    State(state): State<ApiState>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let forwarder = Forwarder::from_ref(&state);
    let (mut head, body) = request.into_parts();
    let after = |start| head.uri.path().strip_prefix(start);
    let id = after("/v1/leases/").or_else(|| after("/v1/runs/")?.strip_prefix(EPHEMERAL_PREFIX));
    let Some((cluster, node)) =
        forwarder.onward(&head).and_then(|it| Some((it, it.node_of(id?).transpose()?)))
    else {
        return Ok(next.run(Request::from_parts(head, body)).await);
    };
    let Bearer(caller) = Bearer::from_request_parts(&mut head, &state).await?;
    let is_event_stream = head.uri.path().ends_with("/events");
    let forwarded = async { cluster.forward(&node?, Request::from_parts(head, body)).await };
    let response = forwarded.await.map_err(|refusal| caller.attribute(refusal))?;
    // An event stream would hold up a shutdown for ever. Its reader can go on through another node.
    let until_stopped = |body: Body| {
        Body::from_stream(
            body.into_data_stream()
                .take_until(forwarder.shutdown.stopping.clone().cancelled_owned()),
        )
    };
    Ok(if is_event_stream { response.map(until_stopped) } else { response })
}

impl Forwarder {
    /// The cluster, unless another node has already forwarded this request.
    pub(super) fn onward(&self, request: &Parts) -> Option<&Cluster> {
        self.cluster.as_deref().filter(|_| !is_from_node(request))
    }

    /// The JSON that each other node has at `route`, and the ids of those that did not answer.
    pub(super) async fn ask_other_nodes<T: DeserializeOwned>(
        &self,
        route: &str,
    ) -> (Vec<T>, Vec<String>) {
        let Some(cluster) = &self.cluster else { return Default::default() };
        let read = async |node: &Node| {
            let response =
                cluster.forward(node, Request::get(route).body(Body::empty()).ok()?).await.ok()?;
            serde_json::from_slice(&to_bytes(response.into_body(), MAX_VIEW_BYTES).await.ok()?).ok()
        };
        let ask = async |node: Node| {
            timeout(NODE_TIMEOUT, read(&node)).await.ok().flatten().ok_or(node.id)
        };
        let (mut answers, mut silent) = (Vec::new(), Vec::new());
        for answer in join_all(cluster.peers().into_iter().map(ask)).await {
            answer.map_or_else(|id| silent.push(id), |answer| answers.push(answer));
        }
        (answers, silent)
    }

    /// For a request whose body has been read. A drain waits for the response, as it does for a local turn.
    pub(super) async fn forward_read(
        &self,
        cluster: &Cluster,
        node: &Node,
        mut head: Parts,
        body: impl Into<Body>,
    ) -> Result<Response, Problem> {
        head.headers.remove(CONTENT_LENGTH);
        head.headers.remove(TRANSFER_ENCODING);
        let holds_up_drain = self.shutdown.leases.token();
        let response = cluster.forward(node, Request::from_parts(head, body.into())).await?;
        Ok(response.map(|body| {
            Body::from_stream(body.into_data_stream().inspect(move |_| _ = &holds_up_drain))
        }))
    }
}
