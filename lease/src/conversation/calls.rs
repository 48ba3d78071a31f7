//! Tool calls and permission prompts that wait for their answer. Each ends exactly once.
//!
//! The client never sees a call to a tool host, and cannot answer one.

use std::time::{Duration, Instant};

use bytes::Bytes;
use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::{Caller, NoticeKind};
use jangate_protocol::rpc::Decision;

use super::call::{Answerer, Call, Stage, send_answer, tell_client};
use crate::frame::{CallKey, CallKind, ChildRequest, Response};
use crate::outgoing::Outgoing;
use crate::toolsets::{CallId, HostCall, RemoteTool, ToolAnswer, ToolsetVersion, TurnToolsets};
use crate::{Effect, LeaseEvent, Settings};

const MAX_OPEN: usize = 4096;
const TOOL_TIMED_OUT: &str = "the tool call timed out; it may still have run";

#[derive(Default)]
pub(super) struct Calls {
    /// In the order that they were asked.
    open: Vec<Call>,
    /// The calls that a continued turn began with. The child may send each of them once more, even
    /// just after its answer.
    inherited: Vec<CallKey>,
    /// The turn's way to its tool hosts, if its session has toolsets.
    toolsets: Option<Box<dyn TurnToolsets>>,
}

impl Calls {
    pub(super) fn is_full(&self) -> bool {
        self.open.len() >= MAX_OPEN
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.open.iter().filter_map(Call::due).min()
    }

    /// `None` unless the call is open, and is the client's to answer.
    pub(super) fn client_stage(&self, key: &CallKey) -> Option<Stage> {
        let call = self.open.iter().find(|it| it.is(key) && it.answerer == Answerer::Client);
        call.map(|call| call.stage)
    }

    pub(super) fn waits_for_client(&self, key: &CallKey) -> bool {
        self.open.iter().any(|call| call.is(key) && call.waits_for(Answerer::Client))
    }

    /// The ids of the calls that wait for the client.
    pub(super) fn waiting_for_client(&self) -> Vec<String> {
        let waiting = self.open.iter().filter(|call| call.waits_for(Answerer::Client));
        waiting.map(|call| call.request.request_id.clone()).collect()
    }

    pub(super) fn set_toolsets(&mut self, toolsets: Option<Box<dyn TurnToolsets>>) {
        self.toolsets = toolsets;
    }

    /// Opens a call that the client has to answer.
    pub(super) fn ask_client(
        &mut self,
        kind: CallKind,
        request: ChildRequest,
        deadline: Option<Instant>,
        out: &mut Outgoing,
    ) {
        self.add(kind, request, Answerer::Client, deadline, out);
    }

    /// Opens a call to a tool host. `event` is the child's `tool_request`.
    pub(super) fn ask_tool_host(
        &mut self,
        request: ChildRequest,
        event: Bytes,
        (version, tool): (&ToolsetVersion, &RemoteTool),
        now: Instant,
        out: &mut Outgoing,
    ) {
        // There is none if the client has left, or the child is calling outside a turn.
        let id = self.toolsets.as_ref().map(|toolsets| toolsets.new_call_id());
        let deadline = now + id.map_or(Duration::ZERO, |_| version.timeout);
        self.add(CallKind::Tool, request.clone(), Answerer::ToolHost(id), Some(deadline), out);
        if let Some(id) = id {
            let (toolset, fingerprint) = (version.toolset.clone(), tool.fingerprint);
            let call = HostCall { id, toolset, fingerprint, request, event, is_repeat: false };
            out.effect(Effect::CallToolHost(Box::new(call)));
        }
    }

    /// Opens a continued turn's call that the client has to answer.
    pub(super) fn inherit_clients(&mut self, kind: CallKind, it: ChildRequest, out: &mut Outgoing) {
        self.inherited.push(CallKey::new(kind, &it));
        self.add(kind, it, Answerer::Client, None, out);
    }

    /// Opens a continued turn's call to a tool host, but does not send it.
    pub(super) fn inherit_tool_hosts(
        &mut self,
        request: ChildRequest,
        deadline: Option<Instant>,
        out: &mut Outgoing,
    ) -> CallKey {
        let key = CallKey::new(CallKind::Tool, &request);
        self.inherited.push(key.clone());
        self.add(CallKind::Tool, request, Answerer::ToolHost(None), deadline, out);
        key
    }

    /// The request's key, if this is the child sending an inherited one again.
    pub(super) fn take_inherited(&mut self, kind: CallKind, it: &ChildRequest) -> Option<CallKey> {
        let is_same = |key: &mut CallKey| key.kind == kind && key.request_id == it.request_id;
        self.inherited.extract_if(.., is_same).next()
    }

    /// Sends an inherited call to its tool host, if it still waits for that.
    pub(super) fn send_again(
        &mut self,
        key: &CallKey,
        event: Bytes,
        (version, tool): (&ToolsetVersion, &RemoteTool),
        now: Instant,
        out: &mut Outgoing,
    ) {
        let is_unsent = |it: &&mut Call| it.is(key) && it.waits_for(Answerer::ToolHost(None));
        let Some((call, toolsets)) =
            self.open.iter_mut().find(is_unsent).zip(self.toolsets.as_ref())
        else {
            return;
        };
        let (id, request) = (toolsets.new_call_id(), call.request.clone());
        (call.answerer, call.deadline) =
            (Answerer::ToolHost(Some(id)), Some(now + version.timeout));
        let (toolset, fingerprint) = (version.toolset.clone(), tool.fingerprint);
        let call = HostCall { id, toolset, fingerprint, request, event, is_repeat: true };
        out.effect(Effect::CallToolHost(Box::new(call)));
    }

    fn add(
        &mut self,
        kind: CallKind,
        request: ChildRequest,
        answerer: Answerer,
        deadline: Option<Instant>,
        out: &mut Outgoing,
    ) {
        let call = Call { kind, request, answerer, stage: Stage::Unanswered, deadline };
        if let Some(earlier) = self.remove(&call.key()) {
            self.report_cancelled(&earlier, CancelReason::Other, out);
        }
        if kind == CallKind::Tool {
            let ChildRequest { request_id, tool_name, tool_call_id, .. } = call.request.clone();
            let is_remote = answerer != Answerer::Client;
            out.observe(LeaseEvent::ToolRequested {
                request_id,
                tool_name,
                tool_call_id,
                is_remote,
            });
        }
        self.open.push(call);
    }

    /// Sends a call on, unless it has been cancelled since it was opened.
    pub(super) fn send_to_tool_host(
        &self,
        call: HostCall,
        caller: Caller<'_>,
        traceparent: Option<String>,
    ) {
        if let Some(toolsets) = &self.toolsets
            && self.open.iter().any(|it| it.waits_for(Answerer::ToolHost(Some(call.id))))
        {
            toolsets.call(call, caller, traceparent);
        }
    }

    /// The client's answer is being forwarded.
    pub(super) fn client_answered(&mut self, key: &CallKey) {
        if let Some(call) = self.find(key) {
            call.stage = Stage::WithChild;
        }
    }

    pub(super) fn tool_host_answered(
        &mut self,
        id: CallId,
        answer: ToolAnswer,
        out: &mut Outgoing,
    ) {
        let answerer = Answerer::ToolHost(Some(id));
        if let Some(call) = self.open.iter_mut().find(|call| call.waits_for(answerer)) {
            call.stage = Stage::WithChild;
            send_answer(call.key(), &answer, out);
        }
    }

    /// Takes the child's response to an answer.
    pub(super) fn answer_judged(
        &mut self,
        key: &CallKey,
        decision: Option<Decision>,
        response: &Response<'_>,
        out: &mut Outgoing,
    ) {
        let Some(call) = self.find(key) else { return };
        let is_still_open = response.is_error()
            && response.error().is_none_or(|error| error.kind() != Some("not_pending"));
        match call.answerer {
            Answerer::Client if is_still_open => call.stage = Stage::AnswerRefused,
            // The tool host has already been told that its answer was taken.
            Answerer::ToolHost(_) if is_still_open => {
                self.give_up(
                    key,
                    CancelReason::Other,
                    "the runtime refused the tool's answer",
                    out,
                );
            }
            _ => match (self.remove(key), decision) {
                (Some(call), _) if response.is_error() => {
                    self.report_cancelled(&call, CancelReason::Other, out);
                }
                (Some(call), _) if call.is_live_tool_call() => {
                    out.observe(LeaseEvent::ToolAnswered { request_id: call.request.request_id });
                }
                (Some(call), Some(decision)) => {
                    let tool_name = call.request.tool_name;
                    let is_automatic = false;
                    out.observe(LeaseEvent::PermissionDecided {
                        tool_name,
                        decision,
                        is_automatic,
                    });
                }
                _ => {}
            },
        }
    }

    /// The child has cancelled a tool call. Returns whether the client should see that: it never
    /// saw a tool host's call, and has already been told of one that the gateway gave up on.
    pub(super) fn child_cancelled(
        &mut self,
        request_id: String,
        reason: CancelReason,
        out: &mut Outgoing,
    ) -> bool {
        self.remove(&CallKey { kind: CallKind::Tool, request_id }).is_none_or(|call| {
            self.report_cancelled(&call, reason, out);
            call.answerer == Answerer::Client
        })
    }

    /// Ends the calls that are overdue. It stops at one whose timeout ends the turn, and returns
    /// that call's id; call it again until it returns `None`.
    pub(super) fn expire(
        &mut self,
        has_turn: bool,
        settings: &Settings,
        now: Instant,
        out: &mut Outgoing,
    ) -> Option<String> {
        loop {
            // Newest first, or each place freed at a tool host would go to a call that is also late.
            let call = self.open.iter_mut().rfind(|it| it.due().is_some_and(|due| due <= now))?;
            let (key, is_clients) = (call.key(), call.answerer == Answerer::Client);
            if is_clients && (key.kind == CallKind::Permission || settings.tool_timeout.is_none()) {
                call.deadline = None;
                // The turn's end will remove it, unless it was asked outside a turn.
                if !has_turn && let Some(call) = self.remove(&key) {
                    self.report_cancelled(&call, CancelReason::Timeout, out);
                }
                return Some(key.request_id);
            }
            if is_clients {
                let message = format!("{} ran past limits.tool_timeout", key.request_id);
                out.notify(NoticeKind::ToolTimeout, message);
            }
            self.give_up(&key, CancelReason::Timeout, TOOL_TIMED_OUT, out);
        }
    }

    /// The turn is ending, so calls that still wait for a tool host with room must not be sent.
    pub(super) fn stop_sending(&self) {
        self.toolsets.iter().for_each(|toolsets| toolsets.fail_waiting());
    }

    /// Tells tool hosts at once that the client has gone. The calls stay open until the child,
    /// which is winding down, ends them.
    pub(super) fn client_left(&mut self) {
        self.stop_sending();
        self.open.iter().for_each(|call| self.tell_tool_host(call, CancelReason::ClientGone));
        self.toolsets = None;
    }

    /// Forgets the client's calls without cancelling them, since their turn can be continued.
    pub(super) fn leave_to_next_lease(&mut self) {
        self.open.retain(|call| call.answerer != Answerer::Client);
    }

    /// Ends every call of a turn that the child has completed.
    pub(super) fn end_turn(&mut self, reason: CancelReason, out: &mut Outgoing) {
        self.stop_sending();
        for call in std::mem::take(&mut self.open) {
            self.report_cancelled(&call, reason, out);
        }
        (self.inherited, self.toolsets) = (Vec::new(), None);
    }

    /// The same when the child will say no more, so the gateway has to tell the client.
    pub(super) fn abort(&mut self, reason: CancelReason, out: &mut Outgoing) {
        self.open.iter().for_each(|call| tell_client(call, reason, out));
        self.end_turn(reason, out);
    }

    /// Takes a tool call from its answerer, and gives the model an error in place of the answer.
    pub(super) fn give_up(
        &mut self,
        key: &CallKey,
        reason: CancelReason,
        why: &str,
        out: &mut Outgoing,
    ) {
        let Some(call) = self.find(key) else { return };
        let taken = call.clone();
        (call.answerer, call.stage) = (Answerer::Gateway, Stage::WithChild);
        send_answer(key.clone(), &ToolAnswer::error(why), out);
        tell_client(&taken, reason, out);
        self.report_cancelled(&taken, reason, out);
    }

    /// Tells observers, and the call's tool host if it has one.
    fn report_cancelled(&self, call: &Call, reason: CancelReason, out: &mut Outgoing) {
        if call.is_live_tool_call() {
            self.tell_tool_host(call, reason);
            let request_id = call.request.request_id.clone();
            out.observe(LeaseEvent::ToolCancelled { request_id, reason });
        }
    }

    fn tell_tool_host(&self, call: &Call, reason: CancelReason) {
        if let (Answerer::ToolHost(Some(id)), Some(toolsets)) = (call.answerer, &self.toolsets) {
            toolsets.cancel(id, reason);
        }
    }

    fn find(&mut self, key: &CallKey) -> Option<&mut Call> {
        self.open.iter_mut().find(|call| call.is(key))
    }

    pub(super) fn remove(&mut self, key: &CallKey) -> Option<Call> {
        Some(self.open.remove(self.open.iter().position(|call| call.is(key))?))
    }
}
