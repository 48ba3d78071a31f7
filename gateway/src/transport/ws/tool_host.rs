//! A tool host's connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use jangate_auth::Identity;
use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::gateway::{ErrorKind, Refusal, RegisterParams, method};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::method::TOOL_RESPOND;
use jangate_protocol::rpc::{Empty, ToolRespondParams};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Sleep;

use super::socket::{Received, Socket};
use crate::accounts::user;
use crate::app::{App, require_scope};
use crate::frame::{ClientFrame, RequestId};
use crate::lease::Close;
use crate::observe::note_sign_in;
use crate::pass::{Pass, revoked};
use crate::timer::poll_deadline;
use crate::toolhosts::{Host, Registration, ToHost};
use crate::transport::{note_refusal, tokens};

const SCOPE_PREFIX: &str = "tools:";
/// Room for the ids that the gateway puts on an answer as it passes it to a child.
const ENVELOPE_BYTES: usize = 1024;

pub(super) fn admit(identity: Identity) -> Result<Identity, Refusal> {
    if identity.scopes.iter().any(|scope| scope.starts_with(SCOPE_PREFIX)) {
        note_sign_in(&identity, "tool_host", None);
        return Ok(identity);
    }
    Err(ErrorKind::Forbidden
        .because(format!("a tool host's token needs a scope {SCOPE_PREFIX}NAME"))
        .of(user(&identity.owner)))
}

struct ToolHost {
    identity: Identity,
    pass: Pass,
    /// Those of the toolsets that it has registered, which a new token has to have too.
    scopes_in_use: Vec<String>,
    socket: Socket,
    host: Host,
    outgoing: Outgoing,
}

/// What the hub has for this host.
struct Outgoing {
    queue: mpsc::Receiver<ToHost>,
    /// The `gateway/tools/drain` that waits for its answer.
    drain: Option<RequestId>,
    is_cut_off: bool,
}

impl Outgoing {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Option<Bytes> {
        let Poll::Ready(message) = self.queue.poll_recv(cx) else { return None };
        self.is_cut_off = message.is_none();
        message.map(|message| self.frame(message))
    }

    fn frame(&mut self, message: ToHost) -> Bytes {
        match message {
            ToHost::Frame(frame) => frame,
            ToHost::Drained => jsonrpc::success(self.drain.take(), Empty {}).into(),
        }
    }
}

pub(super) async fn run(app: Arc<App>, identity: Identity, socket: Socket) {
    let (host, queue) = app.hub.connect();
    let mut this = ToolHost {
        pass: Pass::new(&identity, &app.config.auth, Instant::now()),
        scopes_in_use: Vec::new(),
        identity,
        socket,
        host,
        outgoing: Outgoing { queue, drain: None, is_cut_off: false },
    };
    let mut timer = pin!(tokio::time::sleep_until(this.socket.deadline().into()));
    let serving = async {
        let mut revocations = app.revocations.changes();
        loop {
            if this.pass.is_revoked(&this.identity.owner, &app.revocations) {
                note_refusal(&revoked(&this.identity.owner));
                return revoked(&this.identity.owner).into();
            }
            let received = tokio::select! {
                received = poll_fn(|cx| this.poll(cx, timer.as_mut())) => received,
                _ = revocations.changed() => continue,
            };
            match received {
                Ok(Ok(frame)) => this.handle(&app, frame).await,
                Ok(Err(bad)) => this.socket.send(&bad.reply()),
                Err(close) => return close,
            }
        }
    };
    let close = app
        .stopping
        .run_until_cancelled(serving)
        .await
        .unwrap_or_else(|| Refusal::draining().into());

    let ToolHost { identity, socket, host, mut outgoing, .. } = this;
    drop(host);
    tracing::info!(
        subject = identity.owner.subject,
        code = close.code,
        reason = &*close.reason,
        "tool host left"
    );
    let last_frames =
        std::iter::from_fn(|| outgoing.queue.try_recv().ok().map(|it| outgoing.frame(it)));
    socket.close(close, last_frames).await;
}

impl ToolHost {
    /// Sends what there is to send, until the host says something.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut timer: Pin<&mut Sleep>,
    ) -> Poll<Result<Received, Close>> {
        loop {
            let now = Instant::now();
            if let Some(warning) =
                self.pass.check(&self.identity.owner, now).inspect_err(note_refusal)?
            {
                self.socket.send(&jsonrpc::notification(method::NOTICE, warning));
            }
            let waker = cx.waker().clone();
            let frames =
                std::iter::from_fn(|| self.outgoing.poll_frame(&mut Context::from_waker(&waker)));
            let moved = self.socket.check_peer(now)? | self.socket.flush(cx, frames, now)?;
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
            if poll_deadline(timer.as_mut(), self.socket.deadline().min(self.pass.deadline()), cx)
                .is_pending()
            {
                return Poll::Pending;
            }
        }
    }

    async fn handle(&mut self, app: &Arc<App>, frame: ClientFrame) {
        let outcome = match frame.method.as_str() {
            method::AUTH => {
                // This slows a flood, but a host over its rate must not lose its connection.
                let _ = app.spend_request(&self.identity).await;
                let (reply, identity) = tokens::refresh(
                    app.clone(),
                    self.identity.owner.clone(),
                    self.scopes_in_use.clone(),
                    frame,
                )
                .await;
                if let Some(identity) = identity {
                    self.pass.renew(&identity, true, &app.config.auth, Instant::now());
                    self.identity = identity;
                }
                return self.socket.send(&reply);
            }
            method::TOOLS_DRAIN if self.outgoing.drain.is_none() => {
                self.outgoing.drain = frame.id;
                return self.host.drain();
            }
            method::TOOLS_DRAIN => Err(RpcError::busy("an earlier drain is not answered yet")),
            method::TOOLS_REGISTER => self.register(&frame),
            TOOL_RESPOND => self.respond(&frame).map(|()| json!(Empty {})),
            method::PING => Ok(json!(Empty {})),
            unknown => Err(RpcError::method_not_found(unknown)),
        };
        self.socket.send(&jsonrpc::response(&frame.id, outcome));
    }

    fn register(&mut self, frame: &ClientFrame) -> Result<Value, RpcError> {
        let params: RegisterParams = frame.params()?;
        let scope = format!("{SCOPE_PREFIX}{}", params.toolset);
        require_scope(&self.identity, Some(&scope)).inspect_err(note_refusal)?;
        let registration = Registration::parse(params, &self.identity.owner.subject)?;
        let result = registration.result();
        self.host.register(registration)?;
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

    /// Checked here as a runtime would check it, so that the host need not wait for one.
    fn respond(&self, frame: &ClientFrame) -> Result<(), RpcError> {
        let answer: ToolRespondParams = frame.params()?;
        // Numbers in `details` can grow as they are written out again.
        let len = if answer.details.is_some() {
            json!(answer).to_string().len()
        } else {
            frame.text().len()
        };
        if len + ENVELOPE_BYTES > MAX_LINE_BYTES {
            return Err(RpcError::line_too_long());
        }
        answer.content.check_parts().map_err(RpcError::invalid_params)?;
        self.host.answer(answer)
    }
}
