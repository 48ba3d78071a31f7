//! What a line from the child does to a conversation, and whether the client sees it.

use std::time::{Duration, Instant};

use bytes::Bytes;
use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::NoticeKind;
use jangate_protocol::rpc::{Decision, FailureKind, PermissionRespondParams, method};

use super::Conversation;
use crate::LeaseEvent;
use crate::frame::{CallKind, ChildFrame, ChildRequest, Milestone, Progress, Response, Spliced};
use crate::outgoing::Outgoing;
use crate::outgoing::requests::Purpose;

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

impl Conversation {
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
        match frame {
            ChildFrame::Output => {
                if self.turn.note_output() {
                    out.observe(LeaseEvent::FirstOutput);
                }
                Route::Bulk
            }
            ChildFrame::Plain
            | ChildFrame::Progress(Progress { milestone: Milestone::Output(_), .. }) => Route::Bulk,
            // A turn with checkpoints fails when its stdin closes, but that only pauses its run.
            ChildFrame::Progress(Progress { milestone: Milestone::Failed { .. }, .. })
                if self.client_has_left && self.turn.has_checkpoints() =>
            {
                Route::Drop
            }
            ChildFrame::Progress(progress) => {
                if let Milestone::Step { index } = progress.milestone {
                    // A subagent numbers its own steps.
                    self.step_begins(if progress.run.is_empty() { index } else { 0 }, out);
                }
                out.observe(LeaseEvent::Progress(progress));
                Route::ToClient
            }
            ChildFrame::Checkpoint if self.serves_run() => {
                self.turn.set_awaits_store(true);
                Route::Bulk
            }
            ChildFrame::Checkpoint => Route::Drop,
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
            ChildFrame::TurnCompleted { turn_id, stop_reason, failure } => {
                let is_paused =
                    self.turn.has_checkpoints() && failure == Some(FailureKind::CheckpointRefused);
                if self.turn.complete(&turn_id) {
                    if is_paused {
                        self.calls.leave_to_next_lease();
                    }
                    let reason = match self.client_has_left {
                        true => CancelReason::ClientGone,
                        false => CancelReason::Interrupted,
                    };
                    self.calls.end_turn(reason, out);
                    let spent = self.spending.end_turn();
                    out.observe(match is_paused {
                        true => LeaseEvent::TurnPaused { spent },
                        false => LeaseEvent::TurnEnded { stop_reason, failure, spent },
                    });
                }
                Route::ToClient
            }
        }
    }

    /// With checkpoints, a turn that is stopped here never sends the step's request to the model.
    fn step_begins(&mut self, index: u32, out: &mut Outgoing) {
        if let Err(why) = self.turn.note_step(index) {
            self.stop_turn(NoticeKind::MaxSteps, why, out);
        } else if self.turn.is_continued()
            && !self.is_closing()
            && let Err(refusal) = self.spending.check_budget()
        {
            self.stop_over_budget(refusal, out);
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
        let remote = session.and_then(|tools| tools.find_remote(&request.tool_name));
        if let Some(key) = self.calls.take_inherited(CallKind::Tool, &request) {
            if let Some(tool) = remote {
                self.calls.send_again(&key, event, tool, now, out);
            }
            return to_client_if(self.calls.waits_for_client(&key));
        }
        if let Some(tool) = remote {
            self.calls.ask_tool_host(request, event, tool, now, out);
            return Route::Drop;
        }
        let limit = self.settings.tool_timeout.unwrap_or(self.settings.answer_timeout);
        self.calls.ask_client(CallKind::Tool, request, self.client_deadline(now, limit), out);
        Route::ToClient
    }

    fn permission_requested(
        &mut self,
        request: ChildRequest,
        now: Instant,
        out: &mut Outgoing,
    ) -> Route<'static> {
        let is_trusted = self.is_trusted(&request);
        if let Some(key) = self.calls.take_inherited(CallKind::Permission, &request) {
            let is_open = self.calls.waits_for_client(&key);
            if !is_open || !is_trusted {
                return to_client_if(is_open);
            }
            self.calls.remove(&key);
        } else if !is_trusted {
            let deadline = self.client_deadline(now, self.settings.answer_timeout);
            self.calls.ask_client(CallKind::Permission, request, deadline, out);
            return Route::ToClient;
        }
        if !self.client_has_left && !self.is_closing() {
            let ChildRequest { request_id, tool_name, .. } = request;
            let decision = Decision::AllowOnce;
            let answer = PermissionRespondParams { request_id, decision, reason: None };
            out.ask_child(method::PERMISSION_RESPOND, Spliced::of(answer), Purpose::Other);
            out.observe(LeaseEvent::PermissionDecided { tool_name, decision, is_automatic: true });
        }
        Route::Drop
    }

    /// Whether the gateway itself approves this prompt.
    pub(super) fn is_trusted(&self, prompt: &ChildRequest) -> bool {
        let session = self.sessions.tools(&prompt.session_id);
        session.is_some_and(|tools| self.policy.approves(tools, &prompt.tool_name))
    }

    /// A run times its answers itself, since they can outlast any lease.
    fn client_deadline(&self, now: Instant, limit: Duration) -> Option<Instant> {
        (!self.serves_run()).then(|| now + limit)
    }
}

fn to_client_if(is_shown: bool) -> Route<'static> {
    if is_shown { Route::ToClient } else { Route::Drop }
}
