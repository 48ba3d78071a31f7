//! What the frames between a client and a child mean for the sessions, the turn and its calls.
//!
//! This knows nothing of connections. It passes each frame to the machines that the frame concerns.

mod calls;
mod gate;
mod meter;
mod spending;
mod turn;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::gateway::{Caller, NoticeKind, Refusal, TurnRecord};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::{
    self, Decision, FailureKind, PermissionRespondParams, SessionRef, StopReason, TurnCompleted,
    TurnStartResult, method,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use self::calls::Calls;
use self::gate::Gate;
pub(crate) use self::gate::Intent;
use self::spending::Spending;
use self::turn::TurnSlot;
use crate::frame::{
    CallKind, ChildFrame, ChildRequest, ClientFrame, Milestone, NamesSession, Progress, RequestId,
    Response, Spliced, read_params,
};
use crate::inbox::ThreadRequest;
use crate::outgoing::Outgoing;
use crate::outgoing::requests::{Purpose, Requests};
use crate::policy::{Approved, Policy};
use crate::sessions::{SessionChange, Sessions};
use crate::stopwatch::earliest;
use crate::toolsets::{CallId, HostCall, ToolAnswer};
use crate::{LeaseEvent, Settings};

/// What the lease should do with a line from the child.
pub(crate) enum Route<'a> {
    /// Pass it on. It cannot change the verdict on a waiting frame.
    Bulk,
    ToClient,
    Drop,
    Log,
    Response(Response<'a>),
    Fail(&'static str),
}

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
}

impl Conversation {
    pub(crate) fn new(policy: Policy, settings: Settings) -> Self {
        Self {
            settings,
            spending: Spending::new(policy.quota.clone()),
            policy,
            sessions: Sessions::default(),
            turn: TurnSlot::default(),
            calls: Calls::default(),
            client_has_left: false,
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn has_turn(&self) -> bool {
        !self.turn.is_free()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.turn.running_session().is_none() && self.calls.is_empty()
    }

    // From the client.

    pub(crate) fn spend_frame(&mut self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        self.spending.client_frame(bytes, now)
    }

    pub(crate) fn pause(&self, now: Instant) -> Option<Instant> {
        self.spending.pause(now)
    }

    pub(crate) fn gate<'a>(&'a self, requests: &'a Requests) -> Gate<'a> {
        let Self { policy, sessions, turn, calls, .. } = self;
        Gate { policy, sessions, turn, calls, requests }
    }

    /// Applies policy and quota to a frame that has passed the gate.
    pub(crate) fn approve(
        &self,
        frame: ClientFrame,
        intent: &mut Intent,
        keep_input: bool,
        now: Instant,
    ) -> Result<Approved, RpcError> {
        #[derive(Deserialize)]
        struct NamesInput {
            input: Option<Box<RawValue>>,
        }
        let Intent::StartTurn(turn) = intent else {
            return self.policy.judge(frame, &self.sessions);
        };
        if keep_input {
            turn.input = read_params::<NamesInput>(frame.params_text())?.input.map(Arc::new);
        }
        let approved = self.policy.judge(frame, &self.sessions)?;
        self.policy.quota.admit_turn(now)?;
        Ok(approved)
    }

    /// The same for a request that names a thread. `saved` is the child's answer to `thread/read`.
    pub(crate) fn approve_thread(
        &self,
        request: ThreadRequest,
        saved: &Response<'_>,
    ) -> Result<Approved, RpcError> {
        self.policy.judge_thread(request.frame, &request.thread_id, saved, &self.sessions)
    }

    /// Records a request that is about to be forwarded, and says what its answer will mean.
    pub(crate) fn begin(&mut self, id: &RequestId, intent: Intent, out: &mut Outgoing) -> Purpose {
        match intent {
            Intent::Plain | Intent::OpenThread { .. } => Purpose::Other,
            Intent::StartTurn(turn) => {
                self.pin_toolsets(&turn.session_id, out);
                self.turn.start(id.clone(), turn, &self.settings);
                Purpose::StartTurn
            }
            Intent::Interrupt { of_running_turn } => {
                if of_running_turn {
                    self.turn.note_interrupt();
                    self.calls.stop_sending();
                }
                Purpose::Interrupt
            }
            Intent::Answer(key, decision) => {
                self.calls.client_answered(&key);
                Purpose::Answer(key, decision)
            }
        }
    }

    /// Fixes the toolsets' versions for a turn. If the session has older ones, a `session/tools/set`
    /// goes just ahead of the turn; the child runs requests in order, so nothing need wait.
    fn pin_toolsets(&mut self, session_id: &str, out: &mut Outgoing) {
        let Some(session) = self.sessions.tools(session_id) else { return };
        let (pinned, versions) = self.policy.toolsets.begin_turn(session.toolsets());
        if let Some(updated) = session.updated(versions) {
            let id = out.requests.own_id();
            let params = self.policy.toolsets_update(session_id, &updated);
            let request = Spliced::request(&id, method::SESSION_TOOLS_SET, params);
            if request.len() < MAX_LINE_BYTES {
                let change = SessionChange::SetTools(session_id.to_owned(), Arc::new(updated));
                out.forward(id, request, Purpose::Session(change));
            }
        }
        self.calls.set_toolsets(Some(pinned));
    }

    // From the child.

    /// Counts the model tokens in a line of `bytes`.
    pub(crate) fn meter(&mut self, frame: &ChildFrame, bytes: usize) {
        self.spending.child_frame(frame, bytes, self.turn.running_session().unwrap_or_default());
    }

    pub(crate) fn child_frame<'a>(
        &mut self,
        frame: ChildFrame<'a>,
        line: &Bytes,
        now: Instant,
        out: &mut Outgoing,
    ) -> Route<'a> {
        self.turn.note_child_line();
        let to_client_if = |is_shown| if is_shown { Route::ToClient } else { Route::Drop };
        match frame {
            ChildFrame::Output => {
                if self.turn.note_output() {
                    out.observe(LeaseEvent::FirstOutput);
                }
                Route::Bulk
            }
            ChildFrame::Plain
            | ChildFrame::Progress(Progress { milestone: Milestone::Output(_), .. }) => Route::Bulk,
            ChildFrame::Progress(progress) => {
                if progress.milestone == Milestone::Step
                    && let Err(why) = self.turn.note_step()
                {
                    self.stop_turn(NoticeKind::MaxSteps, why, out);
                }
                out.observe(LeaseEvent::Progress(progress));
                Route::ToClient
            }
            ChildFrame::Stray => Route::Log,
            ChildFrame::Response(response) => Route::Response(response),
            ChildFrame::ToolRequest(..) | ChildFrame::PermissionRequest(_)
                if self.calls.is_full() =>
            {
                Route::Fail("the runtime made too many requests at once")
            }
            ChildFrame::ToolRequest(request, event) => {
                let event = line.slice_ref(event.get().as_bytes());
                self.tool_requested(request, event, now, out)
            }
            ChildFrame::PermissionRequest(request) => self.permission_requested(request, now, out),
            ChildFrame::ToolRequestCancelled { request_id, reason } => {
                to_client_if(self.calls.child_cancelled(request_id, reason, out))
            }
            ChildFrame::TurnCompleted { turn_id, stop_reason } => {
                if self.turn.complete(&turn_id) {
                    let reason = match self.client_has_left {
                        true => CancelReason::ClientGone,
                        false => CancelReason::Interrupted,
                    };
                    self.calls.end_turn(reason, out);
                    let tokens = self.spending.end_turn();
                    out.observe(LeaseEvent::TurnEnded { stop_reason, tokens });
                }
                Route::ToClient
            }
        }
    }

    fn tool_requested(
        &mut self,
        request: ChildRequest,
        event: Bytes,
        now: Instant,
        out: &mut Outgoing,
    ) -> Route<'static> {
        let session = self.sessions.tools(&request.session_id);
        if let Some(tool) = session.and_then(|tools| tools.find_remote(&request.tool_name)) {
            self.calls.ask_tool_host(request, event, tool, now, out);
            return Route::Drop;
        }
        let limit = self.settings.tool_timeout.unwrap_or(self.settings.answer_timeout);
        self.calls.ask_client(CallKind::Tool, request, now + limit, out);
        Route::ToClient
    }

    fn permission_requested(
        &mut self,
        request: ChildRequest,
        now: Instant,
        out: &mut Outgoing,
    ) -> Route<'static> {
        let session = self.sessions.tools(&request.session_id);
        if !session.is_some_and(|tools| self.policy.approves(tools, &request.tool_name)) {
            let deadline = now + self.settings.answer_timeout;
            self.calls.ask_client(CallKind::Permission, request, deadline, out);
            return Route::ToClient;
        }
        if !self.client_has_left {
            let ChildRequest { request_id, tool_name, .. } = request;
            let decision = Decision::AllowOnce;
            let answer = PermissionRespondParams { request_id, decision, reason: None };
            out.ask_child(method::PERMISSION_RESPOND, Spliced::of(answer), Purpose::Other);
            out.observe(LeaseEvent::PermissionDecided { tool_name, decision, is_automatic: true });
        }
        Route::Drop
    }

    /// Takes the child's response to a request that was forwarded for `purpose`.
    pub(crate) fn answered(
        &mut self,
        id: &RequestId,
        purpose: Purpose,
        response: &Response<'_>,
        now: Instant,
        out: &mut Outgoing,
    ) {
        match purpose {
            Purpose::StartTurn => self.start_answered(id, response, now, out),
            Purpose::Interrupt
                if response.is_error() && !id.is_gateways() && !out.requests.awaits_interrupt() =>
            {
                self.turn.forget_interrupt();
            }
            Purpose::Answer(key, decision) => {
                self.calls.answer_judged(&key, decision, response, out);
            }
            Purpose::Session(change) if !response.is_error() => {
                let created = response.result().map(|NamesSession { session_id }| session_id);
                self.sessions.apply(change, created);
                self.policy.quota.publish();
            }
            // The child refused newer toolsets, so the session keeps the ones that it has.
            Purpose::Session(_) if id.is_gateways() => {
                if let Some(error) = response.error() {
                    out.observe(LeaseEvent::ToolsetsRefused(error.message));
                }
            }
            Purpose::Other | Purpose::Interrupt | Purpose::Session(_) | Purpose::ReadThread => {}
        }
    }

    fn start_answered(
        &mut self,
        id: &RequestId,
        response: &Response<'_>,
        now: Instant,
        out: &mut Outgoing,
    ) {
        let turn_id = (!response.is_error())
            .then(|| response.result::<TurnStartResult>().map(|it| it.turn_id).unwrap_or_default());
        let deadline = self.settings.turn_timeout.map(|limit| now + limit);
        if let Some(turn) = self.turn.start_answered(id, turn_id, deadline) {
            let (session_id, turn_id) = (turn.session_id.clone(), turn.turn_id.clone());
            out.outbox.mark_turn_start();
            self.policy.quota.record_turn();
            out.observe(LeaseEvent::TurnStarted {
                session_id,
                turn_id: turn_id.unwrap_or_default(),
            });
        } else if self.turn.is_free() {
            self.calls.set_toolsets(None);
        }
    }

    // To and from tool hosts.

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
        if let Err(refusal) = self.spending.charge()
            && !self.client_has_left
            && self.turn.can_be_interrupted()
        {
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
        if let Some(message) = &error {
            out.outbox.push_own(rpc::item(&session_id, &turn_id, &Event::error(message)), false);
        }
        let completed =
            TurnCompleted { session_id, turn_id, stop_reason, error, kind, backup_thread_id: None };
        out.outbox.push_own(jsonrpc::notification(method::TURN_COMPLETED, completed), false);
        out.observe(LeaseEvent::TurnEnded { stop_reason, tokens: self.spending.end_turn() });
    }
}
