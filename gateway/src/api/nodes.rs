//! The routes that only other nodes use, and sending a request on to another node.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{FromRef, FromRequestParts, Request, State};
use axum::http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use jangate_protocol::gateway::ErrorKind;

use super::ApiState;
use super::caller::Bearer;
use super::connection_slots::ConnectionSlot;
use super::problem::Problem;
use crate::cluster::{Cluster, Node, PROOF_HEADER};
use crate::net::Upgrade;
use crate::shutdown::Shutdown;
use crate::tasks;
use crate::tools::{HostConnections, nodes};

/// Sends requests on to other nodes.
#[derive(Clone)]
pub(super) struct Forwarder {
    /// `None` on a lone node.
    pub(super) cluster: Option<Arc<Cluster>>,
    pub(super) shutdown: Shutdown,
}

fn not_a_node() -> Problem {
    ErrorKind::Unauthenticated.because("this route is for the cluster's own nodes").into()
}

pub(super) async fn hello(
    State(Forwarder { cluster, .. }): State<Forwarder>,
    Extension(slot): Extension<Arc<ConnectionSlot>>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let proof = || cluster.as_ref()?.welcome(headers.get(PROOF_HEADER)?.to_str().ok()?);
    let proof = proof().ok_or_else(not_a_node)?;
    slot.admit_as_node();
    Ok((StatusCode::NO_CONTENT, [(PROOF_HEADER, proof)]).into_response())
}

pub(super) async fn tool_link(
    State(hosts): State<Arc<HostConnections>>,
    Extension(slot): Extension<Arc<ConnectionSlot>>,
    mut request: Request,
) -> Result<Response, Problem> {
    let cluster = hosts.cluster.clone().filter(|_| slot.is_node()).ok_or_else(not_a_node)?;
    let upgrade = Upgrade::of(&mut request);
    tasks::spawn(async move {
        if let Some(link) = upgrade.stream(&hosts.config.get()).await {
            nodes::serve_remote_replica(&hosts, &cluster, link).await;
        }
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, nodes::PROTOCOL)])
        .into_response())
}

/// For the routes under `/v1/leases/{id}`.
pub(super) async fn to_the_leases_node(
    State(state): State<ApiState>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let forwarder = Forwarder::from_ref(&state);
    let (mut head, body) = request.into_parts();
    let id = head.uri.path().trim_start_matches("/v1/leases/");
    let Some((cluster, node)) =
        forwarder.onward(&head).and_then(|it| Some((it, it.node_of(id).transpose()?)))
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
        let slot = request.extensions.get::<Arc<ConnectionSlot>>();
        self.cluster.as_deref().filter(|_| slot.is_none_or(|slot| !slot.is_node()))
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
