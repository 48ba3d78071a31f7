//! How the rest of the gateway reaches a running lease.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use jangate_auth::Identity;
use jangate_lease::frame::ClientFrame;
use jangate_lease::toolsets::{CallId, ToolAnswer};
use jangate_protocol::event::Cost;
use jangate_protocol::gateway::{Close, Refusal, ResumeResult};
use jangate_protocol::jsonrpc::RpcError;
use tokio::sync::{mpsc, oneshot};

use super::Attachment;
use super::account::{Total, lock};
use crate::cluster::NODE_ID;
use crate::telemetry::TraceParent;
use crate::tools::AnswerSink;

/// Told how a resume went. On success it returns the connection to attach.
pub(crate) type OnResume =
    Box<dyn FnOnce(Result<ResumeResult, RpcError>) -> Option<Box<dyn Attachment>> + Send>;

/// The response to a posted message; `None` for a notification.
pub(super) type PostReply = oneshot::Sender<Result<Option<Bytes>, Refusal>>;

pub(super) enum Command {
    Resume {
        identity: Identity,
        received: Option<u64>,
        then: OnResume,
    },
    Listen {
        identity: Identity,
        received: u64,
        listener: Box<dyn Attachment>,
        reply: oneshot::Sender<Result<(), Refusal>>,
    },
    Post {
        identity: Identity,
        frame: ClientFrame,
        trace: Option<TraceParent>,
        reply: PostReply,
    },
    /// A new token that came over HTTP. It is ignored while a socket holds the lease.
    Refresh(Identity),
    /// A new token for the in-process client that holds the lease.
    RefreshHolder(Identity),
    /// The next turn belongs to this trace.
    JoinTrace(TraceParent),
    ToolAnswer(CallId, ToolAnswer),
    /// The broker has found this budget spent.
    OverBudget(Refusal),
    End(Close, oneshot::Sender<Result<(), Refusal>>),
    /// The sender is dropped once the child is kept, or at once if it cannot be.
    EndAndKeepChild(oneshot::Sender<()>),
    Drain,
    Stop,
}

impl Command {
    /// Answers for a lease that has ended. The other commands' askers see their `reply` dropped.
    pub(super) fn refuse(self) {
        if let Self::Resume { then, .. } = self {
            then(Err(Refusal::unknown_lease().into()));
        }
    }
}

/// The queue needs no bound of its own. Each command stands for something that is bounded (a
/// connection, a request with a permit or a pending call), and the lease never leaves one waiting.
#[derive(Clone)]
pub(crate) struct LeaseHandle {
    id: Arc<str>,
    commands: mpsc::UnboundedSender<Box<Command>>,
    pub(super) charged: Arc<Mutex<Total>>,
}

pub(crate) struct Commands(pub(super) mpsc::UnboundedReceiver<Box<Command>>);

impl Drop for Commands {
    fn drop(&mut self) {
        self.0.close();
        while let Ok(command) = self.0.try_recv() {
            command.refuse();
        }
    }
}

impl LeaseHandle {
    pub(crate) fn new() -> (Self, Commands) {
        let (commands, receiver) = mpsc::unbounded_channel();
        let id = format!("{}{}", *NODE_ID, uuid::Uuid::new_v4().simple()).into();
        (Self { id, commands, charged: Arc::default() }, Commands(receiver))
    }

    /// What it has cost so far. `None` if no model that it has used has a price.
    pub(crate) fn cost(&self) -> Option<Cost> {
        lock(&self.charged).cost()
    }

    pub(super) fn over_budget(&self, refusal: Refusal) {
        self.send(Command::OverBudget(refusal));
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    fn send(&self, command: Command) {
        if let Err(unsent) = self.commands.send(Box::new(command)) {
            unsent.0.refuse();
        }
    }

    async fn ask<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<Result<T, Refusal>>) -> Command,
    ) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        answer.await.unwrap_or_else(|_| Err(Refusal::unknown_lease()))
    }

    /// Takes the lease over from whatever is attached to it.
    pub(crate) fn resume(&self, identity: Identity, received: Option<u64>, then: OnResume) {
        self.send(Command::Resume { identity, received, then });
    }

    pub(crate) async fn listen(
        &self,
        identity: Identity,
        received: u64,
        listener: Box<dyn Attachment>,
    ) -> Result<(), Refusal> {
        self.ask(|reply| Command::Listen { identity, received, listener, reply }).await
    }

    pub(crate) async fn post(
        &self,
        identity: Identity,
        frame: ClientFrame,
        trace: Option<TraceParent>,
    ) -> Result<Option<Bytes>, Refusal> {
        self.ask(|reply| Command::Post { identity, frame, trace, reply }).await
    }

    pub(crate) async fn end(&self, close: Close) -> Result<(), Refusal> {
        self.ask(|reply| Command::End(close, reply)).await
    }

    /// Ends the lease, and keeps its child for the owner's next lease of the same purpose. Every
    /// request must have had its answer, and every session its end. It does nothing to a lease whose child cannot be kept.
    pub(crate) async fn end_and_keep_child(&self) {
        let (done, kept) = oneshot::channel();
        self.send(Command::EndAndKeepChild(done));
        let _ = kept.await;
    }

    pub(crate) fn refresh(&self, identity: Identity) {
        self.send(Command::Refresh(identity));
    }

    pub(crate) fn refresh_holder(&self, identity: Identity) {
        self.send(Command::RefreshHolder(identity));
    }

    pub(crate) fn join_trace(&self, trace: TraceParent) {
        self.send(Command::JoinTrace(trace));
    }

    /// Refuses new turns, and ends the lease once its turn is over.
    pub(crate) fn drain(&self) {
        self.send(Command::Drain);
    }

    pub(crate) fn stop(&self) {
        self.send(Command::Stop);
    }
}

impl AnswerSink for LeaseHandle {
    fn deliver(&self, call: CallId, answer: ToolAnswer) {
        self.send(Command::ToolAnswer(call, answer));
    }
}
