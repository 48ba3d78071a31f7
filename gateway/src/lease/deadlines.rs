//! What a lease does as time passes.

use std::time::Instant;

use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::{Notice, NoticeKind};
use jangate_protocol::rpc::{SessionRef, ToolRespondParams, method};

use super::pending::Answerer;
use super::requests::Purpose;
use super::{Close, Effect, Lease, Watch};

const TOOL_TIMED_OUT: &str = "the tool call timed out; it may still have run";

/// Far more than a runtime's queue and its pipe can have held when the interrupt came.
const LINES_TO_WIND_DOWN: u64 = 8192;

#[derive(Debug, Default)]
pub(super) struct Clocks {
    pub(super) idle: Watch,
    pub(super) stdin_stalled: Watch,
    pub(super) start_unanswered: Watch,
    pub(super) interrupt_ignored: Watch,
    pub(super) lines_since_interrupt: u64,
}

impl Lease {
    /// Acts on what is due, and says when to call again. Call it after every other input, too.
    pub(super) fn tick(&mut self, now: Instant) -> Option<Instant> {
        if !self.is_open() {
            return None;
        }
        self.expire_turn(now);
        self.expire_tool_calls(now);

        let running = self.turn.running();
        // A child that the gateway has stopped reading is not to blame for standing still.
        let child_is_free = self.wants_child_frames();
        let Clocks {
            idle,
            stdin_stalled,
            start_unanswered,
            interrupt_ignored,
            lines_since_interrupt,
        } = &mut self.clocks;
        let interrupted = running.is_some_and(|turn| turn.interrupted);
        if !interrupted {
            *lines_since_interrupt = 0;
        }
        let goes_on = *lines_since_interrupt > LINES_TO_WIND_DOWN;
        idle.observe(running.is_none() && self.pending.is_empty(), now);
        stdin_stalled.observe(child_is_free && !self.stdin.is_empty(), now);
        start_unanswered.observe(child_is_free && self.turn.is_starting(), now);
        interrupt_ignored.observe(interrupted && (child_is_free || goes_on), now);

        let limits = self.timeouts;
        if stdin_stalled.has_run(limits.stall, now) {
            self.runtime_failed("the runtime stopped reading its input");
        } else if start_unanswered.has_run(limits.stall, now) {
            self.runtime_failed("the runtime did not answer turn/start");
        } else if interrupt_ignored.has_run(limits.interrupt, now) {
            self.runtime_failed("the runtime ignored an interrupt");
        } else if limits.idle.is_some_and(|limit| idle.has_run(limit, now)) {
            self.expire(Close::timed_out("the lease was idle for too long"));
        } else {
            let deadlines = [
                limits.idle.and_then(|limit| idle.deadline(limit)),
                stdin_stalled.deadline(limits.stall),
                start_unanswered.deadline(limits.stall),
                interrupt_ignored.deadline(limits.interrupt),
                running.and_then(|turn| turn.deadline),
                self.pending.next_deadline(),
            ];
            return deadlines.into_iter().flatten().min();
        }
        None
    }

    fn expire_turn(&mut self, now: Instant) {
        let Some(turn) = self.turn.running_mut() else { return };
        if turn.deadline.take_if(|deadline| *deadline <= now).is_some() {
            turn.interrupted = true;
            let session = SessionRef { session_id: turn.session_id.clone() };
            self.ask_child(method::TURN_INTERRUPT, session, Purpose::Interrupt);
            self.notify(NoticeKind::TurnTimeout, "the turn ran past limits.turn_timeout".into());
        }
    }

    fn expire_tool_calls(&mut self, now: Instant) {
        while let Some(question) = self.pending.overdue(now) {
            (question.answerer, question.answering) = (Answerer::Gateway, true);
            let (key, asked) = (question.key(), question.asked.clone());
            let answer = ToolRespondParams::error(&asked.request_id, TOOL_TIMED_OUT);
            self.ask_child(method::TOOL_RESPOND, answer, Purpose::Answer(key));
            let message = format!("{} ran past limits.tool_timeout", asked.request_id);
            self.notify(NoticeKind::ToolTimeout, message);
            self.cancel_tool_call(asked, CancelReason::Timeout);
        }
    }

    fn notify(&mut self, kind: NoticeKind, message: String) {
        self.effects.push_back(Effect::Notify(Notice { kind, message }));
    }
}
