//! What the frames between a client and a child mean for the sessions, the turn and its calls.
//!
//! This knows nothing of connections. [`client_requests`] and [`child_events`] pass each frame to
//! the machines that it concerns. Timeouts and endings, which concern them all, are here.

mod call;
mod calls;
mod child_events;
mod client_requests;
mod continued;
mod gate;
mod meter;
mod spending;
mod turn;

use std::time::Instant;

use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::gateway::{Caller, NoticeKind, Refusal, TurnRecord};
use jangate_protocol::jsonrpc;
use jangate_protocol::rpc::{self, FailureKind, SessionRef, StopReason, TurnCompleted, method};

use self::calls::Calls;
pub(crate) use self::child_events::Route;
use self::gate::Gate;
pub(crate) use self::gate::Intent;
use self::spending::Spending;
use self::turn::TurnSlot;
use crate::frame::Spliced;
use crate::outgoing::Outgoing;
use crate::outgoing::requests::{Purpose, Requests};
use crate::policy::{ClientKind, Policy};
use crate::sessions::Sessions;
use crate::stopwatch::earliest;
use crate::toolsets::{CallId, HostCall, ToolAnswer};
use crate::{LeaseEvent, Settings};

/// What a client that resumes is told.
pub(crate) struct Snapshot {
    pub(crate) sessions: Vec<SessionRef>,
    pub(crate) active_turn: Option<TurnRecord>,
    pub(crate) last_turn: Option<TurnRecord>,
    pub(crate) pending: Vec<String>,
}

pub(crate) struct Conversation {
    settings: Settings,
    policy: Policy,
    sessions: Sessions,
    turn: TurnSlot,
    calls: Calls,
    spending: Spending,
    /// The child's stdin is closing, so it can be sent nothing more.
    client_has_left: bool,
    awaits_tool_hosts: bool,
}

impl Conversation {
    pub(crate) fn new(policy: Policy, settings: Settings) -> Self {
        let is_run = policy.client.is_run();
        Self {
            settings: Settings {
                idle_timeout: settings.idle_timeout.filter(|_| !is_run),
                ..settings
            },
            spending: Spending::new(policy.quota.clone(), policy.profile.clone()),
            policy,
            sessions: Sessions::default(),
            turn: TurnSlot::default(),
            calls: Calls::default(),
            client_has_left: false,
            awaits_tool_hosts: false,
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn serves_run(&self) -> bool {
        self.policy.client.is_run()
    }

    /// A closing run's turn must do nothing more, so no call of its is approved or sent on.
    fn is_closing(&self) -> bool {
        self.policy.client == ClientKind::ClosingRun
    }

    pub(crate) fn has_sessions(&self) -> bool {
        !self.sessions.list().is_empty()
    }

    pub(crate) fn has_turn(&self) -> bool {
        !self.turn.is_free()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.turn.running_session().is_none() && self.calls.is_empty()
    }

    // From the client.

    pub(crate) fn spend_frame(&mut self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        // The frames of a run or a thread's route are the gateway's own. Its user is charged for their request.
        if self.policy.client != ClientKind::Rpc {
            Ok(())
        } else {
            self.spending.client_frame(bytes, now)
        }
    }

    pub(crate) fn pause(&self, now: Instant) -> Option<Instant> {
        self.spending.pause(now)
    }

    pub(crate) fn gate<'a>(&'a self, requests: &'a Requests) -> Gate<'a> {
        let Self { policy, sessions, turn, calls, .. } = self;
        Gate { policy, sessions, turn, calls, requests, awaits_tool_hosts: self.awaits_tool_hosts }
    }

    // To and from tool hosts.

    pub(crate) fn set_awaits_tool_hosts(&mut self, awaits: bool) {
        self.awaits_tool_hosts = awaits;
    }

    pub(crate) fn call_tool_host(&self, call: HostCall, caller: Caller, trace: Option<String>) {
        self.calls.send_to_tool_host(call, caller, trace);
    }

    pub(crate) fn tool_host_answered(
        &mut self,
        id: CallId,
        answer: ToolAnswer,
        out: &mut Outgoing,
    ) {
        if !self.client_has_left {
            self.calls.tool_host_answered(id, answer, out);
        }
    }

    // As time passes.

    /// Charges the model tokens counted so far, and stops a turn that goes on over the budget.
    pub(crate) fn charge(&mut self, out: &mut Outgoing) {
        self.spending.charge();
        // The broker can refuse a turn's first request before the child's answer to `turn/start` is read.
        if !self.turn.is_starting()
            && let Some(refusal) = self.spending.over_budget.take()
        {
            self.stop_over_budget(refusal, out);
        }
    }

    pub(crate) fn note_over_budget(&mut self, refusal: Refusal) {
        self.spending.over_budget = Some(refusal);
    }

    fn stop_over_budget(&mut self, refusal: Refusal, out: &mut Outgoing) {
        if !self.client_has_left && self.turn.can_be_interrupted() {
            self.stop_turn(NoticeKind::QuotaExceeded, refusal.message.clone(), out);
            out.observe(LeaseEvent::Refused(refusal.into()));
        }
    }

    /// Acts on the timeouts that are due. Gives the next deadline, or how the child has failed.
    pub(crate) fn tick(
        &mut self,
        child_is_read: bool,
        now: Instant,
        out: &mut Outgoing,
    ) -> Result<Option<Instant>, &'static str> {
        if self.turn.has_timed_out(now) {
            let why = "the turn ran past limits.turn_timeout".into();
            self.stop_turn(NoticeKind::TurnTimeout, why, out);
        }
        while let Some(id) = self.calls.expire(!self.turn.is_free(), &self.settings, now, out) {
            let why = format!("{id} had no answer within limits.answer_timeout");
            self.stop_turn(NoticeKind::AnswerTimeout, why, out);
        }
        let turn = self.turn.check(child_is_read, &self.settings, now)?;
        Ok(earliest([turn, self.calls.next_deadline(), self.spending.pause(now)]))
    }

    /// Interrupts the running turn, once, and tells the client why.
    fn stop_turn(&mut self, kind: NoticeKind, why: String, out: &mut Outgoing) {
        if !self.client_has_left
            && let Some(session_id) = self.turn.stop()
        {
            self.calls.stop_sending();
            let params = Spliced::of(SessionRef { session_id });
            out.ask_child(method::TURN_INTERRUPT, params, Purpose::Interrupt);
            out.notify(kind, why);
        }
    }

    // Resuming.

    /// Whether a reloaded page has a turn to be sent again.
    pub(crate) fn has_turn_to_replay(&self) -> bool {
        self.turn.running_session().is_some() || self.turn.last().is_some()
    }

    /// For a lease that has just become resumable, and so has kept none of that turn's frames.
    pub(crate) fn forget_last_turn(&mut self) {
        self.turn.forget_last();
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot {
            sessions: self.sessions.list(),
            active_turn: self.turn.active().cloned(),
            last_turn: self.turn.last().cloned(),
            pending: self.calls.waiting_for_client(),
        }
    }

    pub(crate) fn kept_bytes(&self) -> usize {
        self.turn.kept_bytes()
    }

    pub(crate) fn drop_inputs_over(&mut self, bytes: usize) {
        self.turn.drop_inputs_over(bytes);
    }

    // Ending.

    /// Lets go of all that the lease shares with others. The child may still end its turn.
    pub(crate) fn client_left(&mut self) {
        self.client_has_left = true;
        self.calls.client_left();
        self.sessions.release_permits();
        self.turn.drop_inputs_over(0);
    }

    /// Ends the calls and the turn in place of a child that will say no more.
    pub(crate) fn abort(&mut self, why: String, reason: CancelReason, out: &mut Outgoing) {
        // The run's next lease goes on from its checkpoints, with the client's calls still open.
        let can_continue = self.turn.has_checkpoints();
        if can_continue {
            self.calls.leave_to_next_lease();
        }
        self.calls.abort(reason, out);
        let Some(TurnRecord { session_id, turn_id, .. }) = self.turn.abort() else { return };
        let turn_id = turn_id.unwrap_or_default();
        let (stop_reason, error, kind) = match reason {
            CancelReason::ClientGone => (StopReason::Interrupted, None, None),
            CancelReason::Interrupted => {
                (StopReason::Error, Some(why), Some(FailureKind::Draining))
            }
            _ => (StopReason::Error, Some(why), Some(FailureKind::RuntimeExited)),
        };
        if let Some(message) = error.as_ref().filter(|_| !can_continue) {
            out.outbox.push_own(rpc::item(&session_id, &turn_id, &Event::error(message)), false);
        }
        let completed = TurnCompleted {
            session_id,
            turn_id,
            stop_reason,
            error,
            kind,
            backup_thread_id: None,
            output: None,
        };
        out.outbox.push_own(jsonrpc::notification(method::TURN_COMPLETED, completed), false);
        let spent = self.spending.end_turn();
        out.observe(match can_continue && reason != CancelReason::RuntimeExited {
            true => LeaseEvent::TurnPaused { spent },
            false => LeaseEvent::TurnEnded { stop_reason, failure: kind, spent },
        });
    }
}
