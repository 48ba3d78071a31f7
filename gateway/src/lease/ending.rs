//! The ways in which a lease ends. Each leaves no request, call or turn open.

use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::{self, StopReason, TurnCompleted, method};

use super::life::Life;
use super::queue::ByteQueue;
use super::turn::{Turn, TurnSlot};
use super::{Close, Effect, Lease, Outbox};
use crate::frame::Asked;
use crate::observe::LeaseEvent;

impl Lease {
    /// The client has gone. Frames already forwarded still reach the child, and then stdin closes.
    pub(crate) fn client_left(&mut self, close: Close) {
        if self.is_open() {
            self.outbox.close();
            self.end(Life::Abandoned, close, Outbox::default());
        }
    }

    pub(super) fn child_exited(&mut self) {
        match self.life {
            Life::Open => self.runtime_failed("the runtime exited"),
            Life::Abandoned => {
                let gone = ErrorKind::RuntimeExited.because("the client has gone");
                self.settle(gone, CancelReason::ClientGone, StopReason::Interrupted);
                self.life = Life::Over;
            }
            Life::Over => {}
        }
    }

    pub(super) fn runtime_failed(&mut self, why: impl Into<String>) {
        let refusal = ErrorKind::RuntimeExited.because(why);
        self.fail(refusal.clone(), CancelReason::RuntimeExited, refusal.into());
    }

    pub(super) fn shut_down(&mut self) {
        let refusal = ErrorKind::Draining.because("the gateway is shutting down");
        self.fail(refusal.clone(), CancelReason::Interrupted, refusal.into());
    }

    pub(super) fn expire(&mut self, close: Close) {
        let refusal = ErrorKind::RuntimeExited.because(close.reason.clone());
        self.fail(refusal, CancelReason::ClientGone, close);
    }

    /// Ends the lease while the client may still be listening.
    fn fail(&mut self, refusal: Refusal, reason: CancelReason, close: Close) {
        if self.is_open() {
            self.settle(refusal, reason, StopReason::Error);
            (self.stdin, self.written) = (ByteQueue::default(), 0);
            let last_frames = self.outbox.close();
            self.end(Life::Over, close, last_frames);
        }
    }

    fn end(&mut self, life: Life, close: Close, last_frames: Outbox) {
        self.life = life;
        (self.inbox, self.preparing) = (ByteQueue::default(), None);
        self.observe(LeaseEvent::Ended(close.clone()));
        self.effects.push_back(Effect::End(close, last_frames));
    }

    /// Says what the child no longer will.
    fn settle(&mut self, refusal: Refusal, reason: CancelReason, stop_reason: StopReason) {
        let error = RpcError::from(refusal);
        for id in self.requests.abandon() {
            self.outbox.push_own(jsonrpc::failure(id, &error));
        }
        for question in self.pending.take_all() {
            if question.is_open_tool_call() {
                self.cancel_tool_call(question.asked, reason);
            }
        }
        if let TurnSlot::Running(Turn { session_id, turn_id, .. }) = std::mem::take(&mut self.turn)
        {
            self.outbox.push_own(rpc::item(&session_id, &turn_id, &Event::error(&error.message)));
            let error = Some(error.message);
            let completed = TurnCompleted { session_id, turn_id, stop_reason, error };
            self.outbox.push_own(jsonrpc::notification(method::TURN_COMPLETED, completed));
            self.observe(LeaseEvent::TurnEnded { stop_reason });
        }
    }

    pub(super) fn cancel_tool_call(&mut self, asked: Asked, reason: CancelReason) {
        let Asked { session_id, turn_id, request_id, .. } = asked;
        let event = Event::ToolRequestCancelled { request_id: request_id.clone(), reason };
        self.outbox.push_own(rpc::item(&session_id, &turn_id, &event));
        self.observe(LeaseEvent::ToolCancelled { request_id, reason });
    }
}
