//! A connection to another node. Each end proves that it knows the secret before anything else is sent.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header::{CONNECTION, HOST, UPGRADE};
use axum::http::{HeaderValue, Request, Response, StatusCode};
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use jangate_protocol::gateway::Refusal;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Cluster, Node, unreachable_node};
use crate::clock::shared_time;

pub(crate) const HELLO_ROUTE: &str = "/v1/cluster/hello";
pub(crate) const PROOF_HEADER: &str = "jangate-node";
const HELLO_TIMEOUT: Duration = Duration::from_secs(3);
/// By the database's clock, which both nodes follow.
const MAX_HELLO_AGE_SECONDS: u64 = 60;

pub(crate) struct Peer(SendRequest<Body>);

impl Cluster {
    pub(crate) async fn connect(&self, node: &Node) -> Result<Peer, Refusal> {
        let connected = timeout(HELLO_TIMEOUT, self.greet(node))
            .await
            .unwrap_or_else(|late| Err(late.to_string()));
        match (&connected, Instant::now()) {
            (Ok(_), _) => drop(self.outages.remove(&node.id)),
            (Err(_), now) => self.outages.entry(node.id.clone()).or_insert((now, now)).1 = now,
        }
        connected.map_err(|why| unreachable_node(format!("{}: {why}", node.address)))
    }

    async fn greet(&self, node: &Node) -> Result<Peer, String> {
        let stream = TcpStream::connect(&node.address).await.map_err(|it| it.to_string())?;
        let _ = stream.set_nodelay(true);
        jangate_os::give_up_on_dead_peer(&stream, self.lapse());
        let (sender, connection) =
            http1::handshake(TokioIo::new(stream)).await.map_err(|it| it.to_string())?;
        tokio::spawn(connection.with_upgrades());

        let challenge = format!("{}-{}", shared_time().as_secs(), uuid::Uuid::new_v4().simple());
        let hello = format!("{challenge}.{}", self.key.prove(&["hello", &node.id, &challenge]));
        let request = Request::get(HELLO_ROUTE).header(PROOF_HEADER, hello).body(Body::empty());
        let mut peer = Peer(sender);
        let answer = peer
            .send(request.map_err(|it| it.to_string())?)
            .await
            .map_err(|it| it.cause.unwrap_or_default())?;
        let proof = answer.headers().get(PROOF_HEADER).and_then(|proof| proof.to_str().ok());
        match proof.is_some_and(|proof| self.key.accepts(&["welcome", &node.id, &challenge], proof))
        {
            true => Ok(peer),
            false => Err("what listens there is not that node".into()),
        }
    }

    /// This node's proof in reply, if `hello` proves that its sender is another node.
    pub(crate) fn welcome(&self, hello: &str) -> Option<String> {
        let (challenge, proof) = hello.split_once('.')?;
        let sent_at: u64 = challenge.split_once('-')?.0.parse().ok()?;
        let is_fresh = sent_at.abs_diff(shared_time().as_secs()) <= MAX_HELLO_AGE_SECONDS;
        (is_fresh && self.key.accepts(&["hello", &self.own.id, challenge], proof))
            .then(|| self.key.prove(&["welcome", &self.own.id, challenge]))
    }
}

impl Peer {
    pub(crate) async fn send(
        &mut self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Refusal> {
        // Every node's check of the `Host` header accepts this name.
        request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
        let sent = async { self.0.ready().await.map(|()| self.0.send_request(request))?.await };
        sent.await.map_err(|error| unreachable_node(error.to_string()))
    }

    /// The bare stream, and what has already been read from it.
    pub(crate) async fn upgrade(
        mut self,
        request: axum::http::request::Builder,
        protocol: &str,
    ) -> Result<(TcpStream, Bytes), Refusal> {
        let failed = |why: &dyn ToString| unreachable_node(why.to_string());
        let request = request
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, protocol)
            .body(Body::empty())
            .map_err(|it| failed(&it))?;
        let response =
            timeout(HELLO_TIMEOUT, self.send(request)).await.map_err(|it| failed(&it))??;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(failed(&response.status()));
        }
        let upgraded = hyper::upgrade::on(response).await.map_err(|it| failed(&it))?;
        let parts = upgraded
            .downcast::<TokioIo<TcpStream>>()
            .map_err(|_| failed(&"it is not a TCP stream"))?;
        Ok((parts.io.into_inner(), parts.read_buf))
    }
}
