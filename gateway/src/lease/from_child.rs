//! What a lease does with the child's lines.

use std::time::Instant;

use bytes::Bytes;
use jangate_protocol::event::CancelReason;
use jangate_protocol::rpc::{StopReason, TurnStartResult};

use super::life::Life;
use super::pending::{Answerer, Kind, PendingKey, Question};
use super::requests::{Purpose, is_own};
use super::{Effect, Lease};
use crate::frame::{Asked, ChildFrame, RequestId, Response};
use crate::observe::LeaseEvent;

enum Route {
    Client,
    Nowhere,
    Log,
}

impl Lease {
    pub(super) fn child_line(&mut self, line: Bytes, now: Instant) {
        if self.life == Life::Over {
            return;
        }
        self.clocks.lines_since_interrupt += 1;
        let route = match ChildFrame::classify(&line) {
            ChildFrame::Plain => return self.outbox.push(line),
            ChildFrame::Stray => Route::Log,
            ChildFrame::Response(response) => self.response(&response, now),
            ChildFrame::ToolRequest(asked) => self.question(Kind::Tool, asked, now),
            ChildFrame::PermissionRequest(asked) => self.question(Kind::Permission, asked, now),
            ChildFrame::ToolRequestCancelled { request_id, reason } => {
                self.cancellation(request_id, reason)
            }
            ChildFrame::TurnCompleted { turn_id, stop_reason } => {
                self.completion(&turn_id, stop_reason)
            }
        };
        match route {
            Route::Client => self.outbox.push(line),
            Route::Log => self.effects.push_back(Effect::Stray(line)),
            Route::Nowhere => {}
        }
        self.advance_inbox();
    }

    fn response(&mut self, response: &Response<'_>, now: Instant) -> Route {
        let Some(id) = &response.id else { return Route::Client };
        let Some(purpose) = self.requests.complete(id) else { return Route::Log };
        self.clocks.idle.reset();
        match purpose {
            Purpose::Other => {}
            Purpose::StartTurn => self.turn_answered(id, response, now),
            // A client's malformed interrupt is not one that the child has ignored.
            Purpose::Interrupt if response.is_error() && !is_own(id) => {
                if let Some(turn) = self.turn.running_mut() {
                    turn.interrupted &= self.requests.awaits_interrupt();
                }
            }
            Purpose::Interrupt => {}
            Purpose::Answer(key) => self.answer_judged(&key, response),
        }
        if is_own(id) { Route::Nowhere } else { Route::Client }
    }

    fn turn_answered(&mut self, id: &RequestId, response: &Response<'_>, now: Instant) {
        self.clocks.start_unanswered.reset();
        let turn_id = (!response.is_error())
            .then(|| response.result::<TurnStartResult>().map(|it| it.turn_id).unwrap_or_default());
        let deadline = self.timeouts.turn.map(|limit| now + limit);
        if let Some(turn) = self.turn.answer(id, turn_id, deadline) {
            let session_id = turn.session_id.clone();
            self.observe(LeaseEvent::TurnStarted { session_id });
        }
    }

    fn answer_judged(&mut self, key: &PendingKey, response: &Response<'_>) {
        let Some(question) = self.pending.get_mut(key) else { return };
        let withdrawn = response.error().is_some_and(|error| error.kind() == Some("not_pending"));
        if response.is_error() && !withdrawn && question.answerer != Answerer::Gateway {
            question.answering = false;
        } else if let Some(question) = self.pending.remove(key) {
            if response.is_error() {
                self.note_cancelled(question, CancelReason::Other);
            } else if question.is_open_tool_call() {
                self.observe(LeaseEvent::ToolAnswered { request_id: question.asked.request_id });
            }
        }
    }

    fn question(&mut self, kind: Kind, asked: Asked, now: Instant) -> Route {
        if self.pending.is_full() {
            self.runtime_failed("the runtime made too many requests at once");
            return Route::Nowhere;
        }
        let mut deadline = None;
        if kind == Kind::Tool {
            deadline = self.timeouts.tool.map(|limit| now + limit);
            let Asked { request_id, tool_name, .. } = asked.clone();
            self.observe(LeaseEvent::ToolRequested { request_id, tool_name });
        }
        let answerer = Answerer::Client;
        self.pending.add(Question { kind, asked, answerer, answering: false, deadline });
        Route::Client
    }

    fn cancellation(&mut self, request_id: String, reason: CancelReason) -> Route {
        match self.pending.remove(&PendingKey { kind: Kind::Tool, request_id }) {
            // The client was told when the gateway took the call over.
            Some(question) if question.answerer == Answerer::Gateway => return Route::Nowhere,
            Some(question) => self.note_cancelled(question, reason),
            None => {}
        }
        Route::Client
    }

    fn completion(&mut self, turn_id: &str, stop_reason: StopReason) -> Route {
        if self.turn.complete(turn_id) {
            let abandoned = self.life == Life::Abandoned;
            let reason =
                if abandoned { CancelReason::ClientGone } else { CancelReason::Interrupted };
            for question in self.pending.take_all() {
                self.note_cancelled(question, reason);
            }
            self.clocks.interrupt_ignored.reset();
            self.observe(LeaseEvent::TurnEnded { stop_reason });
        }
        Route::Client
    }

    pub(super) fn note_cancelled(&mut self, question: Question, reason: CancelReason) {
        if question.is_open_tool_call() {
            let request_id = question.asked.request_id;
            self.observe(LeaseEvent::ToolCancelled { request_id, reason });
        }
    }
}
