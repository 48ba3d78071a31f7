//! A tool host's connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use jangate_auth::Identity;
use jangate_lease::frame::{ClientFrame, MAX_NAME_BYTES, RequestId, read_params};
use jangate_lease::toolsets::ToolAnswer;
use jangate_protocol::gateway::{Close, ErrorKind, Refusal, RegisterParams, method};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::Empty;
use jangate_protocol::rpc::method::TOOL_RESPOND;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Sleep;

use super::nodes::{LinkMessage, NodeLinks};
use super::{HostHandle, Registration, ToHost, ToolHosts};
use crate::access::{Access, TokenWatch, require_scope};
use crate::clock::shared_time;
use crate::cluster::Cluster;
use crate::current_config::CurrentConfig;
use crate::net::{Received, Socket};
use crate::offload::block_if_large;
use crate::quota::Quota;
use crate::shutdown::Shutdown;
use crate::telemetry::{note_refusal, note_sign_in};
use crate::timer::poll_deadline;

const SCOPE_PREFIX: &str = "tools:";

const IDLE_CHECK: Duration = Duration::from_millis(50);

/// Serves tool hosts' connections.
pub(crate) struct HostConnections {
    pub(crate) tool_hosts: Arc<ToolHosts>,
    pub(crate) config: CurrentConfig,
    pub(crate) access: Arc<Access>,
    pub(crate) quota: Arc<Quota>,
    pub(crate) cluster: Option<Arc<Cluster>>,
    pub(crate) shutdown: Shutdown,
}

pub(crate) fn admit_host(identity: Identity) -> Result<Identity, Refusal> {
    if identity.scopes.iter().any(|scope| scope.starts_with(SCOPE_PREFIX)) {
        note_sign_in(&identity, "tool_host", None);
        return Ok(identity);
    }
    // This says what to set, if the token names a toolset that its issuer may not grant.
    let ungranted = identity.ungranted_scopes.iter().find(|scope| scope.starts_with(SCOPE_PREFIX));
    require_scope(&identity, ungranted.map(String::as_str))?;
    Err(ErrorKind::Forbidden
        .because(format!("a tool host's token needs a scope {SCOPE_PREFIX}NAME"))
        .of(&identity.owner)
        .acted_by(identity.acted_by()))
}

struct Connection {
    identity: Identity,
    token: TokenWatch,
    /// The scopes of the toolsets that it has registered. A new token must have them too.
    scopes_in_use: Vec<String>,
    /// This node is stopping, and the other nodes are finishing their calls.
    is_moving: bool,
    socket: Socket,
    host: HostHandle,
    outgoing: Outgoing,
}

/// The frames that wait to be sent to this host.
struct Outgoing {
    queue: mpsc::Receiver<ToHost>,
    /// The `gateway/tools/drain` that waits for its answer.
    drain: Option<RequestId>,
    is_cut_off: bool,
    has_drained: bool,
    /// In a cluster, this node's calls pass through here too, to be counted with the other nodes'.
    links: Option<Box<NodeLinks>>,
}

impl Outgoing {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Option<Bytes> {
        while let Poll::Ready(message) = self.queue.poll_recv(cx) {
            self.is_cut_off = message.is_none();
            match &mut self.links {
                Some(links) => links.take_local(message?),
                None => return self.frame(message?),
            }
        }
        let message = self.links.as_mut()?.poll_next(cx)?;
        self.frame(message)
    }

    fn frame(&mut self, message: ToHost) -> Option<Bytes> {
        match message {
            ToHost::Frame(frame) => Some(frame),
            ToHost::Drained => {
                self.has_drained = true;
                Some(jsonrpc::success(self.drain.take()?, Empty {}).into())
            }
        }
    }
}

impl HostConnections {
    pub(crate) async fn serve(self: Arc<Self>, identity: Identity, socket: Socket) {
        run(&self, identity, socket).await;
    }
}

async fn run(hosts: &HostConnections, identity: Identity, socket: Socket) {
    let (host, queue) = hosts.tool_hosts.connect();
    let mut this = Connection {
        token: hosts.access.watch_token(&identity),
        scopes_in_use: Vec::new(),
        is_moving: false,
        identity,
        socket,
        host,
        outgoing: Outgoing {
            queue,
            drain: None,
            is_cut_off: false,
            has_drained: false,
            links: hosts.cluster.clone().map(NodeLinks::new),
        },
    };
    let mut timer = pin!(tokio::time::sleep_until(this.socket.deadline().into()));
    let serving = async {
        let mut move_by = None;
        loop {
            let is_stopping = hosts.shutdown.stopping.is_cancelled();
            if is_stopping && !this.is_moving {
                let Some(links) = &mut this.outgoing.links else {
                    return Refusal::draining().into();
                };
                // New calls wait while the host moves, so move it when it holds no call, if possible.
                if links.is_idle() || move_by.is_some_and(|latest| latest <= Instant::now()) {
                    links.drain(&LinkMessage::Move);
                    drop(this.host.move_away());
                    this.is_moving = true;
                }
            }
            let received = tokio::select! {
                received = poll_fn(|cx| this.poll(cx, timer.as_mut())) => received,
                () = hosts.shutdown.draining.cancelled(), if move_by.is_none() => {
                    move_by = Some(Instant::now() + hosts.config.get().server.drain_timeout / 2);
                    continue;
                }
                () = hosts.shutdown.stopping.cancelled(), if !is_stopping => continue,
                () = tokio::time::sleep(IDLE_CHECK), if is_stopping && !this.is_moving => continue,
            };
            match received {
                Ok(Ok(frame)) => this.handle(hosts, frame).await,
                Ok(Err(bad)) => this.socket.send(bad.reply()),
                Err(close) => return close,
            }
        }
    };
    let close = serving.await;

    let Connection { identity, socket, host, mut outgoing, .. } = this;
    drop(host);
    tracing::info!(
        subject = identity.owner.subject,
        code = close.code,
        reason = &*close.reason,
        "tool host left"
    );
    let last_frames =
        std::iter::from_fn(|| outgoing.poll_frame(&mut Context::from_waker(Waker::noop())));
    socket.close(close, last_frames).await;
}

impl Connection {
    /// Sends what there is to send, until the host says something.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut timer: Pin<&mut Sleep>,
    ) -> Poll<Result<Received, Close>> {
        loop {
            let now = Instant::now();
            while let Poll::Ready(warning) = self.token.poll(cx, now)? {
                self.socket.send(jsonrpc::notification(method::NOTICE, warning));
            }
            let waker = cx.waker().clone();
            let frames =
                std::iter::from_fn(|| self.outgoing.poll_frame(&mut Context::from_waker(&waker)));
            let moved = self.socket.check_peer(now)? | self.socket.flush(cx, frames, now)?;
            self.outgoing.links.iter_mut().for_each(|links| links.report_room(&self.host));
            if self.is_moving && self.outgoing.has_drained {
                return Poll::Ready(Err(Refusal::draining().into()));
            }
            if self.outgoing.is_cut_off {
                return Poll::Ready(Err(Close::timed_out(
                    "slow consumer: the host is not reading",
                )));
            }
            if let Poll::Ready(received) = self.socket.poll_receive(cx) {
                return Poll::Ready(received);
            }
            // A ping may just have queued a pong.
            if moved | self.socket.flush(cx, std::iter::empty(), now)? {
                continue;
            }
            if poll_deadline(timer.as_mut(), self.socket.deadline(), cx).is_pending() {
                return Poll::Pending;
            }
        }
    }

    async fn handle(&mut self, hosts: &HostConnections, frame: ClientFrame) {
        let bytes = frame.text().len();
        let outcome = match frame.method.as_str() {
            method::AUTH => {
                // This slows a flood, but a host over its rate must not lose its connection.
                let _ = hosts.quota.spend_request(&self.identity).await;
                let scopes = &self.scopes_in_use;
                let suffices =
                    |new: &_| scopes.iter().try_for_each(|scope| require_scope(new, Some(scope)));
                let (reply, identity) =
                    hosts.access.refresh(&self.identity, &frame, suffices).await;
                if let Some(identity) = identity {
                    self.token.renew(&identity, true);
                    self.identity = identity;
                }
                return self.socket.send(reply);
            }
            method::TOOLS_DRAIN if self.outgoing.drain.is_none() => {
                self.outgoing.drain = frame.id;
                self.outgoing.links.iter_mut().for_each(|links| links.drain(&LinkMessage::Drain));
                return self.host.drain();
            }
            method::TOOLS_DRAIN => Err(RpcError::busy("an earlier drain is not answered yet")),
            method::TOOLS_REGISTER => block_if_large(bytes, || self.register(&frame)),
            TOOL_RESPOND => {
                block_if_large(bytes, || self.respond(&frame)).map(|()| json!(Empty {}))
            }
            method::PING => Ok(json!(Empty {})),
            unknown => Err(RpcError::method_not_found(unknown)),
        };
        self.socket.send(jsonrpc::response(&frame.id, outcome));
    }

    fn register(&mut self, frame: &ClientFrame) -> Result<Value, RpcError> {
        let params: RegisterParams = read_params(frame.params_text())?;
        if params.toolset.len() > MAX_NAME_BYTES {
            return Err(RpcError::invalid_params(format!(
                "toolset is over {MAX_NAME_BYTES} bytes"
            )));
        }
        let scope = format!("{SCOPE_PREFIX}{}", params.toolset);
        require_scope(&self.identity, Some(&scope)).inspect_err(note_refusal)?;
        let (subject, at) = (self.identity.owner.subject.clone(), shared_time().as_millis() as u64);
        let registration = Registration::parse(&params, &subject, at)?;
        let result = registration.result();
        self.host.register(registration)?;
        if let Some(links) = &mut self.outgoing.links {
            links.register(
                result.toolset.clone(),
                result.max_concurrent,
                &LinkMessage::Register { params, subject, at },
            );
        }
        if !self.scopes_in_use.contains(&scope) {
            self.scopes_in_use.push(scope);
        }
        tracing::info!(
            subject = self.identity.owner.subject,
            toolset = result.toolset,
            "toolset registered"
        );
        Ok(json!(result))
    }

    fn respond(&mut self, frame: &ClientFrame) -> Result<(), RpcError> {
        let answer = ToolAnswer::read(frame.params_text())?;
        let own = match &mut self.outgoing.links {
            Some(links) => links.answer(answer),
            None => Some(answer),
        };
        own.map_or(Ok(()), |answer| self.host.answer(answer))
    }
}
