//! What a line from the child does to a conversation, and whether the client sees it.

use std::time::Instant;

use bytes::Bytes;
use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::NoticeKind;
use jangate_protocol::rpc::{Decision, PermissionRespondParams, method};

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
            ChildFrame::TurnCompleted { turn_id, stop_reason, failure } => {
                if self.turn.complete(&turn_id) {
                    let reason = match self.client_has_left {
                        true => CancelReason::ClientGone,
                        false => CancelReason::Interrupted,
                    };
                    self.calls.end_turn(reason, out);
                    let tokens = self.spending.end_turn();
                    out.observe(LeaseEvent::TurnEnded { stop_reason, failure, tokens });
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
}
