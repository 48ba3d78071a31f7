//! The lease as its driver sees it. It passes each input to the machines that hold the rules.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::{
    Caller, Close, ErrorKind, NoticeKind, Refusal, ResumableResult, ResumeResult, close, method,
};
use jangate_protocol::jsonrpc::{self, RpcError};

use crate::conversation::{Conversation, Route};
use crate::frame::{BadFrame, Classifier, ClientFrame, Response, Spliced, without_checkpoints};
use crate::inbox::Inbox;
use crate::intake::Intake;
use crate::lifetime::{Expiry, Lifetime};
use crate::outgoing::requests::Purpose;
use crate::outgoing::{Author, ChildInput, Outgoing};
use crate::policy::Policy;
use crate::resumption::Resumption;
use crate::stopwatch::earliest;
use crate::toolsets::{CallId, HostCall, ToolAnswer};
use crate::{Effect, LeaseEvent, Offload, Outbox, ReplyTo, Settings};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// The client has gone, and the child is winding down. What the child says is still observed.
    Abandoned,
    /// Every request, call and turn has ended.
    Over,
}

/// After each batch of inputs, call [`Self::tick`] and then take every [`Self::next_effect`].
pub struct Lease {
    phase: Phase,
    now: Instant,
    /// The bytes that may be queued in each direction.
    queue_limit: usize,
    offload: Offload,
    classifier: Classifier,
    inbox: Inbox,
    conversation: Conversation,
    out: Outgoing,
    resumption: Resumption,
    lifetime: Lifetime,
}

impl Lease {
    pub fn new(
        id: Arc<str>,
        policy: Policy,
        settings: Settings,
        offload: Offload,
        now: Instant,
    ) -> Self {
        Self {
            phase: Phase::Open,
            now,
            queue_limit: usize::MAX,
            offload,
            classifier: Classifier::default(),
            inbox: Inbox::default(),
            conversation: Conversation::new(policy, settings),
            out: Outgoing::default(),
            resumption: Resumption::new(id),
            lifetime: Lifetime::default(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Whether the child has no session and nothing is on its way, so that it could serve a new lease.
    pub fn is_at_rest(&self) -> bool {
        self.is_open() && self.queued_bytes() == 0 && !self.conversation.has_sessions()
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.out.next_effect()
    }

    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.out.outbox
    }

    // Memory.

    pub fn set_queue_limit(&mut self, bytes: usize) {
        self.queue_limit = bytes;
    }

    /// A backlog of the child's frames does not make this false, so that a client which writes
    /// before it reads cannot deadlock.
    pub fn wants_client_frames(&self) -> bool {
        self.is_open()
            && self.inbox.bytes() + self.out.child.bytes() < self.queue_limit
            && self.out.outbox.own_bytes() < self.queue_limit
    }

    pub fn wants_child_frames(&self) -> bool {
        self.out.outbox.unsent_bytes() < self.queue_limit
    }

    /// The bytes that wait to be delivered.
    pub fn queued_bytes(&self) -> usize {
        self.inbox.bytes() + self.out.child.bytes() + self.out.outbox.unsent_bytes()
    }

    /// The bytes that are held only for a client that may resume.
    pub fn kept_bytes(&self) -> usize {
        self.out.outbox.kept_bytes()
            + self.out.requests.kept_bytes()
            + self.conversation.kept_bytes()
    }

    /// Frames matter most to a resume, so they get all the room that answers and inputs leave.
    pub fn cut_kept_to(&mut self, bytes: usize) {
        self.out.requests.cut_kept_to(bytes / 4);
        self.conversation.drop_inputs_over(bytes / 4);
        let used = self.out.requests.kept_bytes() + self.conversation.kept_bytes();
        self.out.outbox.cut_down_to(bytes - used);
    }

    // From the client.

    /// Whether to leave the client's socket unread for a moment, because it floods.
    pub fn is_paused(&self) -> bool {
        self.conversation.pause(self.now).is_some()
    }

    /// Counts a frame that the transport handles itself against the owner's frame rate.
    pub fn spend_frame(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.conversation.spend_frame(bytes, self.now)
    }

    /// An error is for the transport to pass on, like that of a frame which did not parse.
    pub fn client_frame(&mut self, frame: ClientFrame, to: ReplyTo) -> Result<(), Box<BadFrame>> {
        self.lifetime.note_activity();
        self.offload.run(frame.text().len(), || self.intake().take(frame, to))
    }

    /// Puts the refusal of a frame into the stream.
    pub fn bad_client_frame(&mut self, bad: &BadFrame) {
        self.intake().refuse_frame(bad);
    }

    /// Reports a refusal that the transport delivers itself.
    pub fn note_refusal(&mut self, bad: &BadFrame) {
        self.out.observe(LeaseEvent::Refused(bad.error.clone()));
    }

    /// The outcome of an [`Effect::PrepareProject`].
    pub fn project_prepared(&mut self, outcome: Result<(), RpcError>) {
        self.intake().project_prepared(outcome);
    }

    fn intake(&mut self) -> Intake<'_> {
        Intake {
            inbox: &mut self.inbox,
            conversation: &mut self.conversation,
            out: &mut self.out,
            offload: self.offload,
            is_draining: self.lifetime.is_draining(),
            is_resumable: self.resumption.is_resumable(),
            now: self.now,
        }
    }

    // To and from the child.

    /// What to write to the child next.
    pub fn unwritten(&self) -> Option<&[u8]> {
        self.out.child.unwritten()
    }

    pub fn wrote(&mut self, bytes: usize) {
        self.out.child.wrote(bytes);
    }

    pub fn child_line(&mut self, line: Bytes) {
        let frame = self.classifier.classify(&line);
        // Also once the lease is over, or ending it at the right moment would make a request free.
        self.conversation.meter(&frame, line.len());
        if self.phase == Phase::Over {
            return;
        }
        match self.conversation.child_frame(frame, &line, self.now, &mut self.out) {
            Route::Bulk => return self.out.outbox.push(line, false),
            Route::ToClient => self.out.outbox.push(line, false),
            Route::Drop => {}
            Route::Log => self.out.effect(Effect::LogStrayLine(line)),
            Route::Response(Response { id: None, .. }) => self.out.outbox.push(line, true),
            Route::Response(response) => self.child_responded(&response, line.clone()),
            Route::Fail(why) => self.runtime_failed(why),
        }
        self.intake().advance();
    }

    /// Passes the response's `line` on to whoever asked. If nobody did, it is only logged.
    fn child_responded(&mut self, response: &Response<'_>, mut line: Bytes) {
        let asked = response.id.as_ref().and_then(|id| Some((id, self.out.requests.complete(id)?)));
        let Some((id, (purpose, reply_to))) = asked else {
            return self.out.effect(Effect::LogStrayLine(line));
        };
        self.lifetime.note_activity();
        match purpose {
            Purpose::Initialize if self.conversation.serves_run() => {}
            Purpose::Initialize => line = without_checkpoints(line),
            Purpose::ContinueTurn => {
                line = self.conversation.continued(id, response, line, self.now, &mut self.out);
            }
            Purpose::ReadThread => self.intake().thread_read(id, response),
            purpose => self.conversation.answered(id, purpose, response, self.now, &mut self.out),
        }
        self.out.answer(id, reply_to, line, Author::Child);
    }

    // To and from tool hosts.

    /// Carries out an [`Effect::CallToolHost`].
    pub fn call_tool_host(&self, call: HostCall, caller: Caller<'_>, traceparent: Option<String>) {
        self.conversation.call_tool_host(call, caller, traceparent);
    }

    pub fn tool_host_answered(&mut self, call: CallId, answer: ToolAnswer) {
        self.conversation.tool_host_answered(call, answer, &mut self.out);
    }

    /// While this is set, a run's turn is not continued, and a queued run's session is not started.
    /// It is for tool hosts that have yet to connect to a gateway which has just started.
    pub fn set_awaits_tool_hosts(&mut self, awaits: bool) {
        self.conversation.set_awaits_tool_hosts(awaits);
        self.intake().advance();
    }

    // Resuming.

    /// Answers a `gateway/*` request. The reply belongs to the connection, and is not numbered.
    pub fn control(&mut self, frame: &ClientFrame) -> Spliced {
        let reply = match self.spend_frame(frame.text().len()) {
            // An ack is never refused, since it only frees memory.
            Err(refusal) if frame.method != method::ACK => Err(refusal.into()),
            _ => self.resumption.control(frame, &mut self.conversation, &mut self.out),
        };
        reply.unwrap_or_else(|error| jsonrpc::failure(&frame.id, &error).into())
    }

    /// From now on frames are counted and kept, and losing the connection starts the grace time.
    pub fn make_resumable(&mut self) -> ResumableResult {
        self.resumption.enable(&mut self.conversation, &mut self.out)
    }

    /// Prepares the stream for a new connection whose client has had `received` frames, or for a
    /// reloaded page, which remembers none. An error changes nothing.
    pub fn resume(&mut self, received: Option<u64>) -> Result<ResumeResult, RpcError> {
        let state = self.resumption.resume(received, &self.conversation, &mut self.out)?;
        if received.is_none() {
            self.inbox = Inbox::default();
        }
        Ok(state)
    }

    // Time.

    /// Sets the time of the inputs that follow.
    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    /// Says whether a socket or a listener is attached, and whether an HTTP request waits.
    pub fn set_attached(&mut self, has_reader: bool, has_caller: bool) {
        self.lifetime.set_attached(has_reader, has_caller);
    }

    /// An HTTP request has come, which starts the grace time again even if it is answered at once.
    pub fn note_visit(&mut self) {
        self.lifetime.note_visit();
    }

    /// Refuses new turns, and ends the lease once its work is done.
    pub fn drain(&mut self) {
        self.lifetime.begin_drain(self.conversation.has_turn(), self.now);
        self.intake().advance();
    }

    /// Acts on what is due, and says when to call it again if no other input comes.
    pub fn tick(&mut self) -> Option<Instant> {
        self.conversation.charge(&mut self.out);
        if !self.is_open() {
            return None;
        }
        let has_work = self.conversation.has_turn() || self.out.requests.any_awaited();
        if self.lifetime.is_drained(has_work, self.out.outbox.unsent_bytes() > 0, self.now) {
            self.shut_down();
            return None;
        }
        let child = self.check_child().map_err(|why| self.runtime_failed(why)).ok()?;
        let (is_idle, settings) = (self.conversation.is_idle(), self.conversation.settings());
        match self.lifetime.check(is_idle, settings, self.now) {
            Ok(deadline) => return earliest([child, deadline]),
            Err(Expiry::Idle) => {
                // Release 210534b's Python SDK looks for the word "idle" in the reason.
                let why = "the lease was idle for too long";
                self.out.notify(NoticeKind::IdleTimeout, why.into());
                self.expire(Close::timed_out(why));
            }
            Err(Expiry::Unattended) => {
                self.client_left(Close::timed_out("no client came back within resume.grace"));
            }
        }
        None
    }

    /// Gives the next deadline that concerns the child, or how the child has failed.
    fn check_child(&mut self) -> Result<Option<Instant>, &'static str> {
        let (is_read, limit) =
            (self.wants_child_frames(), self.conversation.settings().stall_timeout);
        let turn = self.conversation.tick(is_read, self.now, &mut self.out);
        Ok(earliest([self.out.child.check(is_read, limit, self.now)?, turn?]))
    }

    // Ending. No way of ending leaves a request, a call or a turn open.

    /// Only a normal close ends a resumable lease; any other starts its grace time.
    pub fn connection_ended(&mut self, close: &Close) {
        if !self.resumption.is_resumable() || close.code == close::NORMAL {
            self.client_left(close.clone());
        }
    }

    /// Frames that have been forwarded still reach the child, and then its stdin closes.
    fn client_left(&mut self, close: Close) {
        if self.is_open() {
            self.out.outbox.close();
            self.end(Phase::Abandoned, close, Outbox::default());
        }
    }

    /// The last input. Call it once all of the child's output has been passed in.
    pub fn child_exited(&mut self) {
        self.runtime_failed("the runtime exited");
        if self.phase == Phase::Abandoned {
            let refusal = ErrorKind::RuntimeExited.because("the client has gone");
            self.settle(refusal, CancelReason::ClientGone);
            self.phase = Phase::Over;
        }
        self.conversation.charge(&mut self.out);
    }

    /// The broker has found a budget spent. The next [`Self::tick`] stops the turn, if there is one.
    pub fn over_budget(&mut self, refusal: Refusal) {
        self.conversation.note_over_budget(refusal);
    }

    pub fn runtime_failed(&mut self, why: impl Into<String>) {
        let refusal = ErrorKind::RuntimeExited.because(why);
        self.fail(refusal.clone(), CancelReason::RuntimeExited, refusal.into());
    }

    pub fn shut_down(&mut self) {
        self.fail(Refusal::draining(), CancelReason::Interrupted, Refusal::draining().into());
    }

    /// Ends the lease as if its client had left, but tells any client that is still there.
    pub fn expire(&mut self, close: Close) {
        let refusal = ErrorKind::RuntimeExited.because(close.reason.clone());
        self.fail(refusal, CancelReason::ClientGone, close);
    }

    /// The same, for an owner who has lost access and so must not be told to try again.
    pub fn revoke(&mut self, refusal: Refusal) {
        self.fail(refusal.clone(), CancelReason::ClientGone, refusal.into());
    }

    /// Ends the lease while the client may still be listening.
    fn fail(&mut self, refusal: Refusal, reason: CancelReason, close: Close) {
        if self.is_open() {
            self.settle(refusal, reason);
            self.out.child = ChildInput::default();
            let last_frames = self.out.outbox.close();
            self.end(Phase::Over, close, last_frames);
        }
    }

    /// Says what the child no longer will.
    fn settle(&mut self, refusal: Refusal, reason: CancelReason) {
        let error = RpcError::from(refusal);
        self.out.fail_requests(&error, |_| true);
        self.conversation.abort(error.message, reason, &mut self.out);
    }

    fn end(&mut self, phase: Phase, close: Close, last_frames: Outbox) {
        (self.phase, self.inbox) = (phase, Inbox::default());
        self.resumption.end(&mut self.out);
        self.conversation.client_left();
        self.out.observe(LeaseEvent::Ended(close.clone()));
        self.out.effect(Effect::End(close, Box::new(last_frames)));
    }
}
