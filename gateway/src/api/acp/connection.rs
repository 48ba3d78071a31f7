//! The socket of an editor: its token, its rate, and the way of each message to what answers it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jangate_adapters::acp::{Request, greeting, read_decision};
use jangate_adapters::envelope::{BadMessage, Message};
use jangate_lease::frame::ClientFrame;
use jangate_protocol::gateway::{Close, ErrorKind, Refusal, close, method};
use jangate_protocol::json;
use jangate_protocol::jsonrpc::{self, RpcError};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::Sleep;

use super::outgoing::{self, Outgoing, Sender};
use super::{Editor, failed, is_auth};
use crate::access::TokenWatch;
use crate::api::problem::INVALID_REQUEST;
use crate::leases::Reservation;
use crate::net::Socket;
use crate::offload::block_if_large;
use crate::shutdown::Shutdown;
use crate::timer::poll_deadline;

const MAX_OPEN_REQUESTS: usize = 32;
/// With the longest paths.
const SESSION_BYTES: usize = 8 * 1024;
/// Once the gateway stops, open requests fail by themselves. This is how long they have to say so.
const LAST_ANSWERS: Duration = Duration::from_millis(250);

enum Answer {
    Now(Value),
    Later(BoxFuture<'static, Result<Value, RpcError>>),
}

struct Connection {
    editor: Arc<Editor>,
    socket: Socket,
    token: TokenWatch,
    sender: Sender,
    outgoing: Outgoing,
    /// Counts its sessions and any unfinished message, since no limit on leases bounds these sockets.
    held: Reservation,
    /// Dropping a prompt's task cancels its run.
    requests: JoinSet<()>,
    is_initialized: bool,
    is_draining: bool,
    /// Nothing is read before this, after a large or refused message.
    paused_until: Option<Instant>,
}

pub(in crate::api) async fn serve(editor: Editor, socket: Socket, shutdown: &Shutdown) {
    let identity = editor.caller().identity;
    let (sender, outgoing) = outgoing::channel(editor.routes.runs.clone(), identity.owner.clone());
    let mut this = Connection {
        token: editor.routes.access.watch_token(&identity),
        held: editor.routes.runs.reserve_buffer(&identity.owner),
        editor: Arc::new(editor),
        socket,
        sender,
        outgoing,
        requests: JoinSet::new(),
        is_initialized: false,
        is_draining: false,
        paused_until: None,
    };
    let mut timer = pin!(tokio::time::sleep_until(this.socket.deadline().into()));
    let mut stopped = pin!(async {
        shutdown.stopping.cancelled().await;
        tokio::time::sleep(LAST_ANSWERS).await;
    });
    let close = loop {
        tokio::select! {
            received = poll_fn(|cx| this.poll(cx, timer.as_mut())) => match received {
                Ok(text) => this.receive(text).await,
                Err(close) => break close,
            },
            () = shutdown.draining.cancelled(), if !this.is_draining => this.is_draining = true,
            () = &mut stopped => break Refusal::draining().into(),
        }
    };
    let Connection { socket, outgoing, requests, .. } = this;
    drop(requests);
    let (subject, reason) = (identity.owner.subject, &*close.reason);
    tracing::info!(subject, code = close.code, reason, "editor left");
    socket.close(close, outgoing.rest()).await;
}

impl Connection {
    /// Sends what there is to send, until the editor says something. A binary message is `None`.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut timer: Pin<&mut Sleep>,
    ) -> Poll<Result<Option<String>, Close>> {
        loop {
            let now = Instant::now();
            while let Poll::Ready(warning) = self.token.poll(cx, now)? {
                self.socket.send(jsonrpc::notification(&format!("_{}", method::NOTICE), warning));
            }
            while let Poll::Ready(Some(ended)) = self.requests.poll_join_next(cx) {
                ended.map_err(|_| Close::new(close::RUNTIME_EXITED, "a request has failed"))?;
            }
            if self.is_draining && self.requests.is_empty() {
                return Poll::Ready(Err(Refusal::draining().into()));
            }
            let waker = cx.waker().clone();
            let frames =
                std::iter::from_fn(|| self.outgoing.poll_frame(&mut Context::from_waker(&waker)));
            let moved = self.socket.check_peer(now)? | self.socket.flush(cx, frames, now)?;
            self.paused_until.take_if(|until| *until <= now);
            if self.paused_until.is_some() {
                self.socket.excuse_silence();
            } else if let Poll::Ready(received) = self.socket.poll_text(cx) {
                return Poll::Ready(received);
            }
            let held =
                self.socket.unfinished_bytes() + self.editor.state().sessions.len() * SESSION_BYTES;
            if held > self.held.bytes() && !self.held.grow_to(held) {
                let why = "limits.total_buffer has no room for more of your messages and sessions";
                return Poll::Ready(Err(ErrorKind::NoCapacity.because(why).into()));
            }
            self.held.set(held);
            // A ping may just have queued a pong.
            if moved | self.socket.flush(cx, std::iter::empty(), now)? {
                continue;
            }
            let deadline = self.paused_until.into_iter().fold(self.socket.deadline(), Instant::min);
            if poll_deadline(timer.as_mut(), deadline, cx).is_pending() {
                return Poll::Pending;
            }
        }
    }

    /// Counts a message against its user's rate. Only a request is ever refused for that, so a user
    /// who is over it can still answer, cancel and renew a token.
    fn spend(&mut self, bytes: usize) -> Result<(), Refusal> {
        let (identity, quota) = (self.editor.caller().identity, &self.editor.routes.quota);
        let (account, limits) = (quota.account(&identity.owner), quota.limits(&identity.scopes));
        let now = Instant::now();
        let spent = account.spend_frame(&limits, bytes, now);
        self.paused_until = account.pause_after(&limits, bytes, spent.is_err(), now);
        spent.map_err(|refusal| identity.attribute(refusal))
    }

    async fn receive(&mut self, text: Option<String>) {
        let bytes = text.as_ref().map_or(0, String::len);
        let spent = self.spend(bytes);
        let Some(text) = text else {
            let bad = BadMessage::invalid(Value::Null, "send JSON-RPC in text frames");
            return self.socket.send(bad.reply());
        };
        let text = block_if_large(bytes, || json::repaired(text));
        match block_if_large(bytes, || Message::parse(&text)) {
            Err(bad) => self.socket.send(bad.reply()),
            Ok(Message::Request { method, .. }) if is_auth(&method) => self.refresh(&text).await,
            Ok(Message::Request { id, method, params }) => {
                let read = || block_if_large(bytes, || Request::read(&method, params));
                let request = spent.map_err(failed).and_then(|()| read());
                let answer = request.and_then(|request| self.begin(request, bytes));
                self.respond(id, answer);
            }
            Ok(Message::Notification { method, params }) if method == Request::CANCEL => {
                let request = block_if_large(bytes, || Request::read(&method, params));
                if let Ok(Request::Cancel { session_id }) = request {
                    self.editor.cancel(&session_id);
                }
            }
            Ok(Message::Notification { .. }) => {}
            Ok(Message::Response { id, result }) => {
                let decision = block_if_large(bytes, || read_decision(result));
                self.editor.state().questions.answer(id.as_u64(), decision);
            }
        }
    }

    async fn refresh(&mut self, text: &str) {
        let frame = match block_if_large(text.len(), || ClientFrame::parse(text.into())) {
            Ok(frame) => frame,
            Err(bad) => return self.socket.send(bad.reply()),
        };
        let (editor, current) = (&self.editor, self.editor.caller().identity);
        let access = &editor.routes.access;
        let suffices = |new: &_| access.check_may_continue(new, &editor.admitted_by);
        let (reply, identity) = access.refresh(&current, &frame, suffices).await;
        if let Some(identity) = identity {
            self.token.renew(&identity, true);
            editor.state().caller.identity = identity;
        }
        self.socket.send(reply);
    }

    /// Whatever a later message depends on is done before this returns.
    fn begin(&mut self, request: Request, bytes: usize) -> Result<Answer, RpcError> {
        let (editor, sender) = (self.editor.clone(), self.sender.clone());
        if !self.is_initialized && !matches!(request, Request::Initialize { .. }) {
            return Err(RpcError::invalid_request("send `initialize` first"));
        } else if self.requests.len() >= MAX_OPEN_REQUESTS {
            let why = format!("this connection already has {MAX_OPEN_REQUESTS} open requests");
            return Err(failed(
                editor.caller().identity.attribute(ErrorKind::RateLimited.because(why)),
            ));
        }
        Ok(match request {
            Request::Initialize { takes_notices } => {
                self.is_initialized = true;
                editor.state().takes_notices = takes_notices;
                Answer::Now(greeting(&editor.admitted_by.name, editor.has_threads()))
            }
            Request::New(opening) => Answer::Now(editor.create(opening)?),
            Request::SetModel { session_id, model } => {
                Answer::Now(editor.set_model(&session_id, model)?)
            }
            Request::Cancel { session_id } => {
                editor.cancel(&session_id);
                Answer::Now(json!({}))
            }
            Request::Prompt { session_id, input } => {
                Answer::Later(editor.begin_turn(&session_id, bytes, sender)?.run(input).boxed())
            }
            Request::Reopen { session_id, opening, replays } => {
                Answer::Later(editor.reopen(session_id, opening, replays, sender).boxed())
            }
            Request::List { cwd, cursor } => Answer::Later(editor.list(cwd, cursor).boxed()),
            Request::Close { session_id } => Answer::Later(editor.close(&session_id)?),
            Request::Delete { session_id } => Answer::Later(editor.delete(session_id).boxed()),
        })
    }

    fn respond(&mut self, id: Value, answer: Result<Answer, RpcError>) {
        match answer {
            Ok(Answer::Now(result)) => self.socket.send(jsonrpc::success(id, result)),
            Ok(Answer::Later(work)) => {
                let sender = self.sender.clone();
                let task = async move {
                    let response = jsonrpc::response(id, work.await.map_err(with_kind));
                    sender.send(vec![response]).await;
                };
                self.requests.spawn(task.boxed());
            }
            Err(error) => self.socket.send(jsonrpc::failure(id, &with_kind(error))),
        }
    }
}

/// An error that has no kind yet is about the request itself.
fn with_kind(error: RpcError) -> RpcError {
    match error.kind() {
        Some(_) => error,
        None => error.with_data(json!({"kind": INVALID_REQUEST})),
    }
}
