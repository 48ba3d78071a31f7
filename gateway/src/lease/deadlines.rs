//! What a lease does as time passes.

use std::time::{Duration, Instant};

use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::{Notice, NoticeKind};
use jangate_protocol::rpc::{SessionRef, method};

use super::pending::{Answerer, Kind};
use super::requests::Purpose;
use super::{Close, Effect, Lease, Watch};
use crate::frame::Spliced;

const TOOL_TIMED_OUT: &str = "the tool call timed out; it may still have run";

/// Far more than a runtime's queue and its pipe can have held when the interrupt came.
const LINES_TO_WIND_DOWN: u64 = 8192;

/// A lease with no turn stays this long into a drain, so that a `turn/start` that is already on its
/// way gets a retryable error and not a closed socket.
const DRAIN_LINGER: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Drain {
    linger_until: Option<Instant>,
    had_turn: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Clocks {
    pub(crate) drain: Option<Drain>,
    pub(crate) paused_until: Option<Instant>,
    /// A socket or a listener is attached.
    has_reader: bool,
    /// An HTTP request waits for its answer.
    has_caller: bool,
    pub(crate) unattended: Watch,
    pub(crate) idle: Watch,
    pub(crate) stdin_stalled: Watch,
    pub(crate) start_unanswered: Watch,
    pub(crate) interrupt_ignored: Watch,
    pub(crate) lines_since_interrupt: u64,
}

impl Lease {
    pub(crate) fn set_company(&mut self, has_reader: bool, has_caller: bool) {
        (self.clocks.has_reader, self.clocks.has_caller) = (has_reader, has_caller);
    }

    pub(crate) fn drain(&mut self, now: Instant) {
        let drain =
            Drain { linger_until: Some(now + DRAIN_LINGER), had_turn: !self.turn.is_free() };
        self.clocks.drain.get_or_insert(drain);
        self.advance_inbox();
    }

    fn is_drained(&mut self, now: Instant) -> bool {
        let Some(drain) = &mut self.clocks.drain else { return false };
        drain.linger_until.take_if(|until| *until <= now);
        // A client that lost its connection during its last turn may yet come back for the rest.
        let is_awaited =
            (drain.had_turn || self.clocks.has_reader) && self.outbox.unsent_bytes() > 0;
        drain.linger_until.is_none()
            && self.turn.is_free()
            && self.requests.is_empty()
            && !is_awaited
    }

    /// Acts on what is due, and says when to call again. Call it after every other input, too.
    pub(crate) fn tick(&mut self, now: Instant) -> Option<Instant> {
        self.post_usage();
        if !self.is_open() {
            return None;
        }
        if self.is_drained(now) {
            self.shut_down();
            return None;
        }
        self.expire_turn(now);
        self.expire_questions(now);

        let running = self.turn.running();
        // A child that the gateway has stopped reading is not to blame for standing still.
        let child_is_free = self.wants_child_frames();
        let Clocks {
            idle,
            stdin_stalled,
            start_unanswered,
            interrupt_ignored,
            lines_since_interrupt,
            unattended,
            has_reader,
            has_caller,
            drain,
            paused_until,
        } = &mut self.clocks;
        let interrupted = running.is_some_and(|turn| turn.interrupted);
        if !interrupted {
            *lines_since_interrupt = 0;
        }
        let goes_on = *lines_since_interrupt > LINES_TO_WIND_DOWN;
        unattended.observe(!*has_reader && !*has_caller, now);
        idle.observe(running.is_none() && self.pending.is_empty(), now);
        stdin_stalled.observe(child_is_free && !self.stdin.is_empty(), now);
        start_unanswered.observe(child_is_free && self.turn.is_starting(), now);
        interrupt_ignored.observe(interrupted && (child_is_free || goes_on), now);

        let limits = self.settings;
        if stdin_stalled.has_run(limits.stall, now) {
            self.runtime_failed("the runtime stopped reading its input");
        } else if start_unanswered.has_run(limits.stall, now) {
            self.runtime_failed("the runtime did not answer turn/start");
        } else if interrupt_ignored.has_run(limits.interrupt, now) {
            self.runtime_failed("the runtime ignored an interrupt");
        } else if unattended.has_run(limits.grace, now) {
            self.client_left(Close::timed_out("no client came back within resume.grace"));
        } else if limits.idle.is_some_and(|limit| idle.has_run(limit, now)) {
            self.expire(Close::timed_out("the lease was idle for too long"));
        } else {
            let deadlines = [
                limits.idle.and_then(|limit| idle.deadline(limit)),
                paused_until.filter(|until| *until > now),
                unattended.deadline(limits.grace),
                drain.and_then(|drain| drain.linger_until),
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
            self.interrupt(NoticeKind::TurnTimeout, "the turn ran past limits.turn_timeout".into());
        }
    }

    /// Interrupts the running turn, once, and tells the client why.
    pub(crate) fn interrupt(&mut self, kind: NoticeKind, why: String) {
        let is_open = self.is_open();
        let Some(turn) = self.turn.running_mut().filter(|it| is_open && !it.was_stopped) else {
            return;
        };
        turn.was_stopped = true;
        let session = Spliced::of(SessionRef { session_id: turn.session_id.clone() });
        self.mark_interrupted();
        self.ask_child(method::TURN_INTERRUPT, session, Purpose::Interrupt);
        self.notify(kind, why);
    }

    fn expire_questions(&mut self, now: Instant) {
        while let Some(question) = self.pending.overdue(now) {
            let (key, answerer) = (question.key(), question.answerer);
            let has_tool_timeout = key.kind == Kind::Tool && self.settings.tool.is_some();
            if answerer == Answerer::Client && !has_tool_timeout {
                question.deadline = None;
                let why = format!("{} had no answer within limits.answer_timeout", key.request_id);
                self.interrupt(NoticeKind::AnswerTimeout, why);
                // No turn's end will take away one that was asked outside a turn.
                if self.turn.is_free()
                    && let Some(question) = self.pending.remove(&key)
                {
                    self.note_cancelled(&question, CancelReason::Timeout);
                }
                continue;
            }
            if answerer == Answerer::Client {
                let message = format!("{} ran past limits.tool_timeout", key.request_id);
                self.notify(NoticeKind::ToolTimeout, message);
            }
            self.give_up_on_call(&key, CancelReason::Timeout, TOOL_TIMED_OUT);
        }
    }

    fn notify(&mut self, kind: NoticeKind, message: String) {
        self.effects.push_back(Effect::Notify(Notice { kind, message }));
    }
}
