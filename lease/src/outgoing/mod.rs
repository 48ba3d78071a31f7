//! All that leaves a lease: lines for the child, frames for the client, and effects for the driver.

mod child_input;
pub(crate) mod outbox;
mod repeats;
pub(crate) mod requests;

use std::collections::VecDeque;

use bytes::Bytes;
use jangate_protocol::gateway::{Notice, NoticeKind};
use jangate_protocol::jsonrpc::{self, RpcError};

pub(crate) use self::child_input::ChildInput;
use self::outbox::Outbox;
use self::requests::{Purpose, ReplyTo, Requests};
use crate::frame::{RequestId, Spliced};
use crate::{Effect, LeaseEvent};

/// Who wrote a response. The gateway's own count towards a limit, since pausing the child does not
/// stop them.
#[derive(Clone, Copy)]
pub(crate) enum Author {
    Child,
    Gateway,
}

#[derive(Debug, Default)]
pub(crate) struct Outgoing {
    pub(crate) requests: Requests,
    pub(crate) child: ChildInput,
    pub(crate) outbox: Outbox,
    effects: VecDeque<Effect>,
}

impl Outgoing {
    pub(crate) fn effect(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub(crate) fn next_effect(&mut self) -> Option<Effect> {
        let effect = self.effects.pop_front()?;
        if self.effects.is_empty() {
            self.effects = VecDeque::new();
        }
        Some(effect)
    }

    pub(crate) fn observe(&mut self, event: LeaseEvent) {
        self.effect(Effect::Observe(event));
    }

    pub(crate) fn notify(&mut self, kind: NoticeKind, message: String) {
        self.effect(Effect::Notify(Notice { kind, message }));
    }

    pub(crate) fn forward(&mut self, id: RequestId, text: Spliced, purpose: Purpose) {
        self.requests.forward(id, purpose);
        self.child.push_line(text);
    }

    /// Sends a request of the gateway's own, and returns its id. The client never sees the answer.
    pub(crate) fn ask_child(
        &mut self,
        method: &str,
        params: Spliced,
        purpose: Purpose,
    ) -> RequestId {
        let id = self.requests.own_id();
        self.forward(id.clone(), Spliced::request(&id, method, params), purpose);
        id
    }

    /// Every answer to an admitted request leaves through here.
    pub(crate) fn answer(&mut self, id: &RequestId, to: ReplyTo, response: Bytes, author: Author) {
        if to != ReplyTo::Nobody {
            self.requests.remember_answer(id, &response);
        }
        match (to, author) {
            (ReplyTo::Nobody, _) => {}
            (ReplyTo::Caller, _) => self.effect(Effect::Reply(id.clone(), response)),
            (ReplyTo::Stream, Author::Gateway) => self.outbox.push_own(response, true),
            (ReplyTo::Stream, Author::Child) => self.outbox.push(response, true),
        }
    }

    /// Answers an admitted request that will not go to the child.
    pub(crate) fn refuse(&mut self, id: &RequestId, error: RpcError) {
        let reply_to = self.requests.withdraw(id);
        self.answer(id, reply_to, jsonrpc::failure(id, &error).into(), Author::Gateway);
        self.observe(LeaseEvent::Refused(error));
    }

    /// Stops waiting for every open request, and gives `error` to those whose askers are still there.
    pub(crate) fn fail_requests(&mut self, error: &RpcError, is_there: impl Fn(ReplyTo) -> bool) {
        for (id, reply_to) in self.requests.forget() {
            if is_there(reply_to) {
                self.answer(&id, reply_to, jsonrpc::failure(&id, error).into(), Author::Gateway);
            }
        }
    }
}
