//! The task that does a lease's I/O.
//!
//! It polls the child's pipes and the attached transport itself, so a frame crosses no channel
//! and no thread. Nothing here blocks, so none of the four directions waits for another.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use jangate_auth::Identity;
use jangate_broker::Assignment;
use jangate_lease::toolsets::HostCall;
use jangate_lease::{Effect, Lease, Outbox};
use jangate_protocol::gateway::{Caller, Close, Refusal, close};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::lines::Line;
use tokio::io::AsyncWrite;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::Sleep;

use super::attachments::Attachments;
use super::buffer::BufferUse;
use super::handle::Command;
use super::keeping::Keeping;
use super::registry::Registration;
use super::{Attachment, BufferLimit, Commands, DeletedThread, DeletedThreads};
use crate::access::{Access, TokenWatch};
use crate::offload::block_if_large;
use crate::pool::{Child, prepare_project};
use crate::shutdown::Shutdown;
use crate::telemetry::Observer;
use crate::timer::poll_deadline;

pub(super) struct Driver {
    pub(super) lease: Lease,
    pub(super) child: Child,
    /// Lets the child use models. `None` for a lease that has no turn to run.
    pub(super) assignment: Option<Assignment>,
    pub(super) max_child_line: usize,
    pub(super) attachments: Attachments,
    pub(super) commands: Commands,
    /// Given up as soon as the lease ends, so that its owner can reconnect at once.
    pub(super) registration: Option<Registration>,
    pub(super) room_changes: watch::Sender<()>,
    pub(super) deleted_threads: Arc<DeletedThreads>,
    pub(super) preparing: Option<JoinHandle<Result<(), RpcError>>>,
    /// Ready once a run need wait no longer for its tool hosts.
    pub(super) reconnecting: Option<BoxFuture<'static, ()>>,
    pub(super) buffer_limit: Arc<BufferLimit>,
    pub(super) buffer_use: BufferUse,
    pub(super) observer: Observer,
    pub(super) access: Arc<Access>,
    /// A revoked user loses the lease. A revoked token loses only its connections.
    pub(super) user: TokenWatch,
    /// False for a run. It watches its own grant, and needs the lease to save its turn when that ends.
    pub(super) watches_caller: bool,
    pub(super) shutdown: Shutdown,
    /// `None` if the child ends with its lease, whatever the client asks.
    pub(super) keeping: Option<Box<Keeping>>,
}

impl Driver {
    /// Runs the lease, with a client attached or with none yet, until its child has exited or is kept.
    pub(super) fn spawn(mut self: Box<Self>, socket: Option<Box<dyn Attachment>>) {
        if let Some(socket) = socket {
            let identity = self.attachments.bearer.identity();
            let token = self.watches_caller.then(|| self.access.watch_token(identity));
            self.attachments.attach_socket(socket, token);
        }
        self.shutdown.leases.clone().spawn(async move {
            let mut timer = pin!(tokio::time::sleep_until(tokio::time::Instant::now()));
            poll_fn(|cx| self.poll(cx, timer.as_mut())).await;
            if self.keeps_child() {
                (*self).hand_child_to_pool();
            }
        });
    }

    fn keeps_child(&self) -> bool {
        self.keeping.as_ref().is_some_and(|keeping| keeping.is_due())
    }

    fn hand_child_to_pool(mut self) {
        self.lease.connection_ended(&Close::new(close::NORMAL, "the request is over"));
        // To the lease, a child that it will hear no more from has exited.
        self.lease.child_exited();
        self.apply_effects();
        if let Some(keeping) = self.keeping {
            keeping.keep(self.child, self.access, self.shutdown.draining);
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<()> {
        if let Poll::Ready(passed_limit) = self.child.poll_exit(cx) {
            self.lease.set_time(Instant::now());
            let last_output = self.child.stdout.take_leftovers();
            self.split_lines(last_output);
            if let Some(why) = passed_limit {
                self.lease.runtime_failed(why);
            }
            self.keeping = None;
            self.lease.child_exited();
            self.apply_effects();
            return Poll::Ready(());
        }
        // Tokio makes the pipes and the socket return `Pending` after a while, so this loop yields.
        loop {
            let now = Instant::now();
            self.lease.set_time(now);
            self.lease.set_queue_limit(self.buffer_use.queue_limit());
            if self.watches_caller
                && self.lease.is_open()
                && let Poll::Ready(Err(revoked)) = self.user.poll(cx, now)
            {
                self.lease.revoke(revoked);
            }
            let has_command = self.take_command(cx);
            if self.keeps_child() {
                return Poll::Ready(());
            }
            let moved = has_command
                | self.attachments.renew_tokens()
                | self.finish_preparing(cx)
                | self.finish_reconnecting(cx)
                | self.read_stdout(cx)
                | self.attachments.exchange(cx, &mut self.lease, now)
                | self.write_stdin(cx);
            let deadline = self.lease.tick();
            let acted = self.apply_effects();
            self.buffer_use.set(self.lease.queued_bytes(), self.lease.kept_bytes());
            if let Some(bytes) = self.buffer_use.take_cut(cx.waker()) {
                self.lease.cut_kept_to(bytes);
                continue;
            }
            if moved || acted {
                continue;
            }
            let Some(deadline) = deadline.into_iter().chain(self.attachments.deadline()).min()
            else {
                return Poll::Pending;
            };
            if poll_deadline(timer.as_mut(), deadline, cx).is_pending() {
                return Poll::Pending;
            }
        }
    }

    fn take_command(&mut self, cx: &mut Context<'_>) -> bool {
        let Poll::Ready(Some(command)) = self.commands.0.poll_recv(cx) else { return false };
        let Self { lease, attachments, access, .. } = self;
        match *command {
            Command::Resume { identity, received, then } => {
                if let Some(socket) = then(lease.resume(received)) {
                    attachments.attach_socket(socket, Some(access.watch_token(&identity)));
                    attachments.bearer.replace(identity);
                }
            }
            Command::Listen { identity, received, listener, reply } => {
                let _ = reply.send(attachments.listen(
                    lease,
                    received,
                    listener,
                    access.watch_token(&identity),
                ));
            }
            Command::Refresh(identity) if attachments.check_open_to_http(lease).is_ok() => {
                attachments.bearer.refresh(identity)
            }
            Command::Refresh(_) => {}
            Command::RefreshHolder(identity) => attachments.bearer.refresh(identity),
            Command::JoinTrace(trace) => self.observer.continue_next_turn_from(Some(trace)),
            Command::Post { identity, frame, trace, reply } => {
                if frame.method == jangate_protocol::rpc::method::TURN_START {
                    self.observer.continue_next_turn_from(trace);
                }
                if attachments.check_open_to_http(lease).is_ok() {
                    attachments.bearer.replace(identity);
                }
                lease.note_visit();
                attachments.post(lease, frame, reply);
            }
            Command::ToolAnswer(call, answer) => lease.tool_host_answered(call, answer),
            Command::OverBudget(refusal) => lease.over_budget(refusal),
            Command::End(close, reply) => {
                lease.expire(close);
                self.apply_effects();
                let _ = reply.send(Ok(()));
            }
            Command::EndAndKeepChild(asker) => {
                if let Some(keeping) = self.keeping.as_mut().filter(|_| lease.is_at_rest()) {
                    keeping.asker = Some(asker);
                }
            }
            Command::Drain => lease.drain(),
            Command::Stop => lease.shut_down(),
        }
        true
    }

    fn finish_preparing(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(Poll::Ready(joined)) = self.preparing.as_mut().map(|it| it.poll_unpin(cx)) else {
            return false;
        };
        self.preparing = None;
        let stopped = |_| Err(Refusal::draining().into());
        self.lease.project_prepared(joined.unwrap_or_else(stopped));
        true
    }

    fn finish_reconnecting(&mut self, cx: &mut Context<'_>) -> bool {
        let is_over = self.reconnecting.take_if(|it| it.poll_unpin(cx).is_ready()).is_some();
        if is_over {
            self.lease.set_awaits_tool_hosts(false);
        }
        is_over
    }

    fn read_stdout(&mut self, cx: &mut Context<'_>) -> bool {
        if !self.lease.wants_child_frames() {
            return false;
        }
        match self.child.stdout.poll_chunk(cx) {
            Poll::Pending => return false,
            Poll::Ready(Some(chunk)) => self.split_lines(chunk),
            // Its exit follows, and may name a limit.
            Poll::Ready(None) if self.child.is_sandboxed => {}
            Poll::Ready(None) => self.lease.runtime_failed("the runtime exited"),
        }
        true
    }

    fn split_lines(&mut self, mut chunk: Bytes) {
        while let Some(line) = self.child.stdout.lines.next(&mut chunk) {
            let release = self.keeping.as_mut().and_then(|it| it.release.as_mut());
            match line {
                Line::Complete(line) if release.is_some_and(|it| it.takes(&line)) => {}
                Line::Complete(line) => block_if_large(line.len(), || self.lease.child_line(line)),
                Line::TooLong => self.lease.runtime_failed(format!(
                    "the runtime sent a line over limits.max_runtime_frame ({} bytes)",
                    self.max_child_line
                )),
            }
        }
    }

    fn write_stdin(&mut self, cx: &mut Context<'_>) -> bool {
        if self
            .keeping
            .take_if(|it| it.release.as_mut().is_some_and(|it| it.is_overdue(cx)))
            .is_some()
        {
            self.child.release();
        }
        let Some(stdin) = &mut self.child.stdin else { return false };
        let mut moved = false;
        while let Some(unwritten) = self.lease.unwritten() {
            match Pin::new(&mut *stdin).poll_write(cx, unwritten) {
                Poll::Pending => return moved,
                Poll::Ready(Ok(bytes)) => self.lease.wrote(bytes),
                Poll::Ready(Err(_)) => {
                    // It is most likely exiting. Its last output is read once it has.
                    self.child.stdin = None;
                    self.child.release();
                    return true;
                }
            }
            moved = true;
        }
        match self.keeping.as_mut().and_then(|it| it.release.as_mut()) {
            // If this fails, the child is exiting.
            Some(release) => drop(release.poll_send(stdin, cx)),
            None if self.registration.is_none() => self.child.stdin = None,
            None => {}
        }
        moved
    }

    fn apply_effects(&mut self) -> bool {
        let mut acted = false;
        while let Some(effect) = self.lease.next_effect() {
            acted = true;
            match effect {
                Effect::PrepareProject(project) => {
                    self.preparing =
                        Some(tokio::task::spawn_blocking(move || prepare_project(&project)));
                }
                Effect::Notify(notice) => self.attachments.notify(&notice),
                Effect::Reply(id, response) => self.attachments.reply(&id, response),
                Effect::SessionEnded => self.room_changes.send_replace(()),
                Effect::ThreadDeleted(thread_id) => {
                    let bearer = &self.attachments.bearer;
                    let owner = bearer.identity().owner.clone();
                    let storage = bearer.profile().storage.name.clone();
                    self.deleted_threads.report(DeletedThread { owner, storage, thread_id });
                }
                Effect::LogStrayLine(line) => {
                    block_if_large(line.len(), || self.child.stdout.log.line(&line))
                }
                Effect::Observe(event) => {
                    self.observer.note(event, self.attachments.bearer.identity().acted_by())
                }
                Effect::CallToolHost(call) => self.call_tool_host(*call),
                Effect::End(close, last_frames) => self.end(&close, &last_frames),
            }
        }
        for closing in self.attachments.closing.drain(..) {
            self.shutdown.connections.spawn(closing);
        }
        acted
    }

    fn call_tool_host(&self, call: HostCall) {
        let identity @ Identity { owner, scopes, claims, .. } = self.attachments.bearer.identity();
        let (issuer, tenant, subject) = (&owner.issuer, owner.tenant.as_deref(), &owner.subject);
        let traceparent = self.observer.traceparent_of(&call.request.request_id);
        let caller = Caller { issuer, tenant, subject, scopes, claims, actor: identity.acted_by() };
        self.lease.call_tool_host(call, caller, traceparent);
    }

    fn end(&mut self, close: &Close, last_frames: &Outbox) {
        self.registration = None;
        self.assignment.iter().for_each(Assignment::close);
        self.room_changes.send_replace(());
        let can_stay = self.child.capabilities.release
            && self.assignment.is_some()
            && ![close::RUNTIME_EXITED, close::DRAINING].contains(&close.code);
        match &mut self.keeping {
            Some(keeping) if keeping.is_due() => {}
            Some(keeping) if can_stay => keeping.begin_release(),
            _ => self.child.release(),
        }
        self.attachments.close_all(close, last_frames);
        // The last frames count against the limit until their connections have closed.
        let mut buffer_use = self.buffer_limit.track(&self.attachments.bearer.identity().owner);
        buffer_use.set(last_frames.unsent_bytes(), 0);
        let closing = join_all(self.attachments.closing.drain(..));
        self.shutdown.connections.spawn(closing.map(|_| drop(buffer_use)));
    }
}
