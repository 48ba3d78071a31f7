//! The ways in which a lease ends. Each leaves no request, call or turn open.

use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::gateway::{ErrorKind, Refusal, close};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::{self, StopReason, TurnCompleted, method};

use super::life::Life;
use super::pending::{Answerer, PendingKey, Question};
use super::queue::ByteQueue;
use super::requests::Purpose;
use super::turn::{Turn, TurnSlot};
use super::{Close, Effect, Lease, Outbox};
use crate::frame::Asked;
use crate::telemetry::LeaseEvent;
use crate::tools::{Answer, RemoteTurn};

impl Lease {
    /// Only a normal close ends a resumable lease; any other starts its grace time.
    pub(crate) fn connection_ended(&mut self, close: &Close) {
        if !self.is_resumable() || close.code == close::NORMAL {
            self.client_left(close.clone());
        }
    }

    /// The client has gone. Frames already forwarded still reach the child, and then stdin closes.
    pub(crate) fn client_left(&mut self, close: Close) {
        if self.is_open() {
            self.remote_turn.iter().for_each(RemoteTurn::wind_down);
            // Hosts hear at once, and not only if the child gets round to saying so.
            for question in self.pending.iter() {
                self.withdraw_from_host(question, CancelReason::ClientGone);
            }
            self.outbox.close();
            self.end(Life::Abandoned, close, Outbox::default());
        }
    }

    pub(crate) fn child_exited(&mut self) {
        match self.life {
            Life::Open => self.runtime_failed("the runtime exited"),
            Life::Abandoned => {
                self.settle(
                    ErrorKind::RuntimeExited.because("the client has gone"),
                    CancelReason::ClientGone,
                );
                self.life = Life::Over;
            }
            Life::Over => {}
        }
    }

    pub(crate) fn runtime_failed(&mut self, why: impl Into<String>) {
        let refusal = ErrorKind::RuntimeExited.because(why);
        self.fail(refusal.clone(), CancelReason::RuntimeExited, refusal.into());
    }

    pub(crate) fn shut_down(&mut self) {
        self.fail(Refusal::draining(), CancelReason::Interrupted, Refusal::draining().into());
    }

    /// Ends the lease as if its client had left, but tells any client that is still there.
    pub(crate) fn expire(&mut self, close: Close) {
        let refusal = ErrorKind::RuntimeExited.because(close.reason.clone());
        self.fail(refusal, CancelReason::ClientGone, close);
    }

    /// The same, for an owner who must not be told to try again.
    pub(crate) fn turn_out(&mut self, refusal: Refusal) {
        self.fail(refusal.clone(), CancelReason::ClientGone, refusal.into());
    }

    /// Ends the lease while the client may still be listening.
    fn fail(&mut self, refusal: Refusal, reason: CancelReason, close: Close) {
        if self.is_open() {
            self.settle(refusal, reason);
            (self.stdin, self.written) = (ByteQueue::default(), 0);
            let last_frames = self.outbox.close();
            self.end(Life::Over, close, last_frames);
        }
    }

    fn end(&mut self, life: Life, close: Close, last_frames: Outbox) {
        self.life = life;
        (self.inbox, self.preparing) = (ByteQueue::default(), None);
        (self.remote_turn, self.resumption) = (None, None);
        self.sessions.give_up_seats();
        self.observe(LeaseEvent::Ended(close.clone()));
        self.effects.push_back(Effect::End(close, Box::new(last_frames)));
    }

    /// The child is being asked to interrupt the running turn.
    pub(crate) fn mark_interrupted(&mut self) {
        if let Some(turn) = self.turn.running_mut() {
            turn.interrupted = true;
            self.remote_turn.iter().for_each(RemoteTurn::wind_down);
        }
    }

    /// Takes every open call and prompt of a turn that is over, for the caller to cancel.
    pub(crate) fn take_questions(&mut self) -> Vec<Question> {
        self.remote_turn.iter().for_each(RemoteTurn::wind_down);
        self.pending.take_all()
    }

    /// Says what the child no longer will.
    fn settle(&mut self, refusal: Refusal, reason: CancelReason) {
        let error = RpcError::from(refusal);
        for (id, reply_to) in self.requests.forget() {
            self.answer_with_error(&id, reply_to, &error);
        }
        for question in self.take_questions() {
            self.cancel_call(&question, reason);
        }
        if let TurnSlot::Running(Turn { session_id, turn_id, .. }) = std::mem::take(&mut self.turn)
        {
            let (stop_reason, error) = match reason {
                CancelReason::ClientGone => (StopReason::Interrupted, None),
                _ => (StopReason::Error, Some(error.message)),
            };
            if let Some(message) = &error {
                self.outbox
                    .push_own(rpc::item(&session_id, &turn_id, &Event::error(message)), false);
            }
            let completed = TurnCompleted {
                session_id,
                turn_id,
                stop_reason,
                error,
                kind: None,
                backup_thread_id: None,
            };
            self.outbox.push_own(jsonrpc::notification(method::TURN_COMPLETED, completed), false);
            self.note_turn_ended(stop_reason);
        }
    }

    /// Takes a call from its answerer, and gives the model a tool error in place of the answer.
    pub(crate) fn give_up_on_call(&mut self, key: &PendingKey, reason: CancelReason, why: &str) {
        let Some(question) = self.pending.get_mut(key) else { return };
        let taken = question.clone();
        (question.answerer, question.answering) = (Answerer::Gateway, true);
        let answer = Answer::error(why).params_for(&key.request_id);
        self.ask_child(method::TOOL_RESPOND, answer, Purpose::Answer(key.clone()));
        self.cancel_call(&taken, reason);
    }

    /// Tells whoever holds a tool call that it is cancelled.
    fn cancel_call(&mut self, question: &Question, reason: CancelReason) {
        if question.is_open_tool_call() && question.answerer == Answerer::Client {
            let Asked { session_id, turn_id, request_id, .. } = &question.asked;
            let event = Event::ToolRequestCancelled { request_id: request_id.clone(), reason };
            self.outbox.push_own(rpc::item(session_id, turn_id, &event), false);
        }
        self.note_cancelled(question, reason);
    }
}
