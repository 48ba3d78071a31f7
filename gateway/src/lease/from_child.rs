//! What a lease does with the child's lines.

use std::time::Instant;

use bytes::Bytes;
use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::TurnRecord;
use jangate_protocol::rpc::{StopReason, TurnStartResult};

use super::life::Life;
use super::pending::{Answerer, Kind, PendingKey, Question};
use super::requests::{Purpose, ReplyTo, is_own};
use super::{Effect, Lease};
use crate::clock::today;
use crate::frame::{Asked, ChildFrame, Milestone, Progress, RequestId, Response};
use crate::policy::NamesSession;
use crate::telemetry::LeaseEvent;

enum Route {
    Notification,
    Response(Option<RequestId>, ReplyTo),
    Nowhere,
    Log,
}

impl Lease {
    pub(crate) fn child_line(&mut self, line: Bytes, now: Instant) {
        let frame = self.classifier.classify(&line);
        // Even once the lease is over, or ending it at the right moment would make a request free.
        match &frame {
            ChildFrame::Output => self
                .meter
                .output(line.len(), self.turn.running().map_or(0, |it| it.session_id.len())),
            ChildFrame::Progress(progress) => self.meter.progress(progress),
            _ => {}
        }
        if self.life == Life::Over {
            return;
        }
        self.clocks.lines_since_interrupt += 1;
        let route = match frame {
            ChildFrame::Plain
            | ChildFrame::Progress(Progress { milestone: Milestone::Output(_), .. }) => {
                return self.outbox.push(line, false);
            }
            ChildFrame::Output => {
                if self
                    .turn
                    .running_mut()
                    .is_some_and(|turn| !std::mem::replace(&mut turn.has_output, true))
                {
                    self.observe(LeaseEvent::FirstOutput);
                }
                return self.outbox.push(line, false);
            }
            ChildFrame::Progress(progress) => {
                if progress.milestone == Milestone::Step {
                    self.count_step();
                }
                self.observe(LeaseEvent::Progress(progress));
                Route::Notification
            }
            ChildFrame::Stray => Route::Log,
            ChildFrame::Response(response) => self.response(response, now),
            ChildFrame::ToolRequest(..) | ChildFrame::PermissionRequest(_)
                if self.pending.is_full() =>
            {
                return self.runtime_failed("the runtime made too many requests at once");
            }
            ChildFrame::ToolRequest(asked, event) => {
                self.tool_request(asked, &line.slice_ref(event.get().as_bytes()), now)
            }
            ChildFrame::PermissionRequest(asked) => self.permission_request(asked, now),
            ChildFrame::ToolRequestCancelled { request_id, reason } => {
                self.cancellation(request_id, reason)
            }
            ChildFrame::TurnCompleted { turn_id, stop_reason } => {
                self.completion(&turn_id, stop_reason)
            }
        };
        match route {
            Route::Notification => self.outbox.push(line, false),
            Route::Response(Some(id), reply_to) => self.answer(&id, reply_to, line, false),
            Route::Response(None, _) => self.outbox.push(line, true),
            Route::Log => self.effects.push_back(Effect::Stray(line)),
            Route::Nowhere => {}
        }
        self.advance_inbox();
    }

    fn response(&mut self, response: Response<'_>, now: Instant) -> Route {
        let Some(id) = &response.id else { return Route::Response(None, ReplyTo::Stream) };
        let Some((purpose, reply_to)) = self.requests.complete(id) else { return Route::Log };
        self.clocks.idle.reset();
        match purpose {
            Purpose::StartTurn => self.turn_answered(id, &response, now),
            // A client's malformed interrupt is not one that the child has ignored.
            Purpose::Interrupt if response.is_error() && !is_own(id) => {
                if let Some(turn) = self.turn.running_mut() {
                    turn.interrupted &= self.requests.awaits_interrupt();
                }
            }
            Purpose::LookUp => self.thread_looked_up(&response),
            Purpose::Decision(key, decision) => {
                if let Some(prompt) = self.pending.get_mut(&key).filter(|_| !response.is_error()) {
                    let tool_name = prompt.asked.tool_name.clone();
                    self.observe(LeaseEvent::PermissionDecided {
                        tool_name,
                        decision,
                        is_automatic: false,
                    });
                }
                self.answer_judged(&key, &response);
            }
            Purpose::Answer(key) => self.answer_judged(&key, &response),
            Purpose::Session(change) if !response.is_error() => {
                self.sessions
                    .apply(change, response.result::<NamesSession>().map(|it| it.session_id));
                self.policy.account.tell_other_nodes();
            }
            // The session keeps its older toolsets.
            Purpose::Session(_) if is_own(id) => {
                response
                    .error()
                    .into_iter()
                    .for_each(|error| self.observe(LeaseEvent::ToolsetsRefused(error.message)));
            }
            Purpose::Other | Purpose::Interrupt | Purpose::Session(_) => {}
        }
        Route::Response(response.id, reply_to)
    }

    fn turn_answered(&mut self, id: &RequestId, response: &Response<'_>, now: Instant) {
        self.clocks.start_unanswered.reset();
        let turn_id = (!response.is_error())
            .then(|| response.result::<TurnStartResult>().map(|it| it.turn_id).unwrap_or_default());
        let deadline = self.settings.turn.map(|limit| now + limit);
        let proposed = self.resumption.as_mut().and_then(|resumption| resumption.proposed.take());
        if let Some(turn) = self.turn.answer(id, turn_id, deadline) {
            let started = LeaseEvent::TurnStarted {
                session_id: turn.session_id.clone(),
                turn_id: turn.turn_id.clone(),
            };
            let turn_id = Some(turn.turn_id.clone());
            if let Some(resumption) = &mut self.resumption {
                resumption.turn = proposed.map(|proposed| TurnRecord { turn_id, ..proposed });
            }
            self.outbox.mark_turn_start();
            self.policy.account.count_turn(today());
            self.observe(started);
        } else if self.turn.is_free() {
            self.remote_turn = None;
        }
    }

    fn answer_judged(&mut self, key: &PendingKey, response: &Response<'_>) {
        let Some(question) = self.pending.get_mut(key) else { return };
        let refusal = response.is_error().then(|| response.error());
        let is_withdrawn =
            refusal.iter().flatten().any(|error| error.kind() == Some("not_pending"));
        match question.answerer {
            Answerer::Client if refusal.is_some() && !is_withdrawn => question.answering = false,
            // The host has already been told that its answer was taken.
            Answerer::Host(_) if refusal.is_some() && !is_withdrawn => {
                self.give_up_on_call(
                    key,
                    CancelReason::Other,
                    "the runtime refused the tool's answer",
                );
            }
            _ => match self.pending.remove(key) {
                Some(question) if refusal.is_some() => {
                    self.note_cancelled(&question, CancelReason::Other)
                }
                Some(question) if question.is_open_tool_call() => {
                    self.observe(LeaseEvent::ToolAnswered {
                        request_id: question.asked.request_id,
                    });
                }
                _ => {}
            },
        }
    }

    fn tool_request(&mut self, asked: Asked, event: &Bytes, now: Instant) -> Route {
        let Asked { request_id, tool_name, tool_call_id, .. } = asked.clone();
        let key = PendingKey { kind: Kind::Tool, request_id: request_id.clone() };
        if let Some(earlier) = self.pending.remove(&key) {
            self.note_cancelled(&earlier, CancelReason::Other);
        }
        let (answerer, deadline, call) = self.route_call(&asked, event, now);
        let is_remote = answerer != Answerer::Client;
        self.observe(LeaseEvent::ToolRequested {
            request_id: request_id.clone(),
            tool_name,
            tool_call_id,
            is_remote,
        });
        self.effects.extend(call.map(|call| Effect::CallHost(request_id, Box::new(call))));
        self.pending.add(Question {
            kind: Kind::Tool,
            asked,
            answerer,
            answering: false,
            was_answered: false,
            deadline,
        });
        if answerer == Answerer::Client { Route::Notification } else { Route::Nowhere }
    }

    fn permission_request(&mut self, asked: Asked, now: Instant) -> Route {
        if self.approve_silently(&asked) {
            return Route::Nowhere;
        }
        let (kind, answerer) = (Kind::Permission, Answerer::Client);
        self.pending.add(Question {
            kind,
            asked,
            answerer,
            answering: false,
            was_answered: false,
            deadline: Some(now + self.settings.answer),
        });
        Route::Notification
    }

    fn cancellation(&mut self, request_id: String, reason: CancelReason) -> Route {
        let Some(question) = self.pending.remove(&PendingKey { kind: Kind::Tool, request_id })
        else {
            return Route::Notification;
        };
        self.note_cancelled(&question, reason);
        // Otherwise the client never saw the call, or was told when the gateway took it over.
        if question.answerer == Answerer::Client { Route::Notification } else { Route::Nowhere }
    }

    fn completion(&mut self, turn_id: &str, stop_reason: StopReason) -> Route {
        if self.turn.complete(turn_id) {
            let abandoned = self.life == Life::Abandoned;
            let reason =
                if abandoned { CancelReason::ClientGone } else { CancelReason::Interrupted };
            for question in self.take_questions() {
                self.note_cancelled(&question, reason);
            }
            self.remote_turn = None;
            self.clocks.interrupt_ignored.reset();
            self.note_turn_ended(stop_reason);
        }
        Route::Notification
    }

    /// Tells the call's host, if it has one, and observers.
    pub(crate) fn note_cancelled(&mut self, question: &Question, reason: CancelReason) {
        if question.is_open_tool_call() {
            self.withdraw_from_host(question, reason);
            let request_id = question.asked.request_id.clone();
            self.observe(LeaseEvent::ToolCancelled { request_id, reason });
        }
    }
}
