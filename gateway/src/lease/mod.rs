//! A lease: one child, one owner, and one stream of frames to the client.
//!
//! [`Lease`] holds every rule and does no I/O. It is fed frames and the time, and is asked for
//! frames, [`Effect`]s and its next deadline. Only [`driver`] touches pipes and timers.

mod deadlines;
mod ending;
mod from_child;
mod from_client;
mod life;
mod limits;
mod meter;
mod outbox;
mod pending;
mod preparing;
mod queue;
mod remote;
mod repeats;
mod requests;
mod resume;
mod sessions;
mod steps;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;
use jangate_auth::Identity;
use jangate_protocol::gateway::Notice;
use jangate_protocol::jsonrpc::{self, RpcError};

use self::life::Life;
pub(crate) use self::life::{Close, Settings, Watch};
use self::meter::Meter;
pub(crate) use self::outbox::{Frame, Outbox};
use self::pending::Pending;
use self::preparing::Preparing;
use self::queue::ByteQueue;
pub(crate) use self::requests::ReplyTo;
use self::requests::{Purpose, Requests};
use self::resume::Resumption;
pub(crate) use self::resume::resume_reply;
pub(crate) use self::sessions::{SessionChange, Sessions};
use self::steps::Steps;
use self::turn::TurnSlot;
use crate::frame::{Classifier, ClientFrame, RequestId, Spliced};
use crate::leases::LeaseHandle;
use crate::policy::Policy;
use crate::pool::Project;
use crate::telemetry::LeaseEvent;
use crate::tools::{RemoteCall, RemoteTurn};

/// Something that the driver has to do.
#[derive(Debug)]
pub(crate) enum Effect {
    /// Make this folder, then call [`Lease::project_prepared`].
    PrepareProject(Project),
    /// Tell the attached client, outside the stream of frames.
    Notify(Notice),
    /// Give the call with this request id its trace context, and pass it to [`Lease::call_host`].
    CallHost(String, Box<RemoteCall>),
    /// The owner has sent a new token, over the attached socket or else over HTTP.
    Refreshed,
    /// Answer the HTTP request that brought this id.
    Reply(RequestId, Bytes),
    /// Log a line of the child's that was not passed on.
    Stray(Bytes),
    Observe(LeaseEvent),
    /// Send the client these last frames and close; then close stdin.
    End(Close, Box<Outbox>),
}

pub(crate) struct Lease {
    handle: LeaseHandle,
    /// From the owner's newest token.
    pub(crate) identity: Identity,
    policy: Policy,
    settings: Settings,
    life: Life,
    /// Client frames that wait their turn, in order.
    inbox: ByteQueue<ClientFrame>,
    /// The inbox waits behind it.
    preparing: Option<Preparing>,
    stdin: ByteQueue<Bytes>,
    /// How much of the first piece in `stdin` the child already has.
    written: usize,
    pub(crate) outbox: Outbox,
    /// The bytes that may be queued in each direction.
    pub(crate) allowance: usize,
    requests: Requests,
    turn: TurnSlot,
    remote_turn: Option<RemoteTurn>,
    sessions: Sessions,
    pending: Pending,
    resumption: Option<Box<Resumption>>,
    classifier: Classifier,
    meter: Meter,
    steps: Steps,
    /// As the driver last told it.
    pub(crate) now: Instant,
    pub(crate) clocks: deadlines::Clocks,
    effects: VecDeque<Effect>,
}

impl Lease {
    pub(crate) fn new(
        handle: LeaseHandle,
        identity: Identity,
        policy: Policy,
        settings: Settings,
        now: Instant,
    ) -> Self {
        Self {
            handle,
            identity,
            policy,
            settings,
            life: Life::Open,
            inbox: ByteQueue::default(),
            preparing: None,
            stdin: ByteQueue::default(),
            written: 0,
            outbox: Outbox::default(),
            allowance: usize::MAX,
            requests: Requests::default(),
            turn: TurnSlot::Free,
            remote_turn: None,
            sessions: Sessions::default(),
            pending: Pending::default(),
            resumption: None,
            classifier: Classifier::default(),
            meter: Meter::default(),
            steps: Steps::default(),
            now,
            clocks: deadlines::Clocks::default(),
            effects: VecDeque::new(),
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.life == Life::Open
    }

    /// Takes the token of a `gateway/auth`, which has been checked against [`Self::required_scope`].
    pub(crate) fn refresh(&mut self, identity: Identity) {
        self.identity = identity;
        self.effects.push_back(Effect::Refreshed);
    }

    pub(crate) fn required_scope(&self) -> Option<String> {
        self.policy.profile.scope.clone()
    }

    /// Whether a socket is to be left unread for a moment, because it floods.
    pub(crate) fn is_paused(&self) -> bool {
        self.clocks.paused_until.is_some_and(|until| until > self.now)
    }

    /// A backlog of the child's frames does not make this false, so that a client which
    /// writes before it reads cannot deadlock.
    pub(crate) fn wants_client_frames(&self) -> bool {
        self.is_open()
            && self.inbox.bytes() + self.stdin.bytes() < self.allowance
            && self.outbox.own_bytes() < self.allowance
    }

    pub(crate) fn wants_child_frames(&self) -> bool {
        self.outbox.unsent_bytes() < self.allowance
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.inbox.bytes() + self.stdin.bytes() + self.outbox.unsent_bytes()
    }

    /// What to write to the child next.
    pub(crate) fn unwritten(&self) -> Option<&[u8]> {
        Some(&self.stdin.front()?[self.written..])
    }

    pub(crate) fn wrote(&mut self, bytes: usize) {
        self.clocks.stdin_stalled.reset();
        self.written += bytes;
        if self.unwritten().is_some_and(<[u8]>::is_empty) {
            self.stdin.pop();
            self.written = 0;
        }
    }

    pub(crate) fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub(crate) fn observe(&mut self, event: LeaseEvent) {
        self.effects.push_back(Effect::Observe(event));
    }

    fn write_to_child(&mut self, frame: Spliced) {
        frame.then("\n").into_writes().into_iter().for_each(|piece| self.stdin.push(piece));
    }

    /// Sends a request of the gateway's own. The client never sees its answer.
    fn ask_child(&mut self, method: &str, params: Spliced, purpose: Purpose) {
        let id = self.requests.own_id();
        self.write_to_child(Spliced::request(&id, method, params));
        self.requests.forward(id, purpose);
    }

    /// Every answer to a client's request leaves through here.
    fn answer(&mut self, id: &RequestId, reply_to: ReplyTo, response: Bytes, is_own: bool) {
        if let Some(resumption) = self.resumption.as_mut().filter(|_| reply_to != ReplyTo::Nobody) {
            resumption.repeats.answered(id, &response);
        }
        match reply_to {
            ReplyTo::Nobody => {}
            ReplyTo::Caller => self.effects.push_back(Effect::Reply(id.clone(), response)),
            ReplyTo::Stream if is_own => self.outbox.push_own(response, true),
            ReplyTo::Stream => self.outbox.push(response, true),
        }
    }

    fn answer_with_error(&mut self, id: &RequestId, reply_to: ReplyTo, error: &RpcError) {
        self.answer(id, reply_to, jsonrpc::failure(id, error).into(), true);
    }
}
