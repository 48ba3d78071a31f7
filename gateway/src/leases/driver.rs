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
use futures_util::future::join_all;
use jangate_protocol::gateway::Refusal;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::lines::Line;
use tokio::io::AsyncWrite;
use tokio::task::JoinHandle;
use tokio::time::Sleep;

use super::budget::Share;
use super::clients::Clients;
use super::handle::Command;
use super::registry::Registration;
use super::{Attachment, Budget, Commands};
use crate::access::{Access, TokenWatch};
use crate::lease::{Close, Effect, Lease, Outbox};
use crate::offload::block_if_large;
use crate::pool::Child;
use crate::shutdown::Shutdown;
use crate::telemetry::Observer;
use crate::timer::poll_deadline;

pub(super) struct Driver {
    pub(super) lease: Lease,
    pub(super) child: Child,
    pub(super) max_child_line: usize,
    pub(super) clients: Clients,
    pub(super) commands: Commands,
    /// Given up as soon as the lease ends, so that its owner can reconnect at once.
    pub(super) registration: Option<Registration>,
    pub(super) preparing: Option<JoinHandle<Result<(), RpcError>>>,
    pub(super) budget: Arc<Budget>,
    pub(super) share: Share,
    pub(super) observer: Observer,
    pub(super) access: Arc<Access>,
    /// A revoked user loses the lease. A revoked token loses only its connections.
    pub(super) user: TokenWatch,
    pub(super) shutdown: Shutdown,
}

impl Driver {
    /// Runs the lease, with a client attached or with none yet, until its child has exited.
    pub(super) fn spawn(mut self: Box<Self>, socket: Option<Box<dyn Attachment>>) {
        if let Some(socket) = socket {
            self.clients.attach_socket(socket, self.access.watch_token(&self.lease.identity));
        }
        self.shutdown.leases.clone().spawn(async move {
            let mut timer = pin!(tokio::time::sleep_until(tokio::time::Instant::now()));
            poll_fn(|cx| self.poll(cx, timer.as_mut())).await;
        });
    }

    fn poll(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<()> {
        if self.child.poll_exit(cx).is_ready() {
            let last_words = self.child.stdout.take_leftovers();
            self.split_lines(last_words, Instant::now());
            self.lease.child_exited();
            self.lease.post_usage();
            self.apply_effects();
            return Poll::Ready(());
        }
        // Tokio's budget makes the pipes and the socket say `Pending` before this hogs a thread.
        loop {
            let now = Instant::now();
            self.lease.now = now;
            self.lease.allowance = self.share.allowance();
            if self.lease.is_open()
                && let Poll::Ready(Err(revoked)) = self.user.poll(cx, now)
            {
                self.lease.turn_out(revoked);
            }
            let moved = self.take_command(cx, now)
                | self.finish_preparing(cx)
                | self.read_stdout(cx, now)
                | self.clients.exchange(cx, &mut self.lease, now)
                | self.write_stdin(cx);
            let deadline = self.lease.tick(now);
            let acted = self.apply_effects();
            self.share.set(self.lease.queued_bytes(), self.lease.kept_bytes());
            if let Some(bytes) = self.share.take_request(cx.waker()) {
                self.lease.give_way(bytes);
                continue;
            }
            if moved || acted {
                continue;
            }
            let Some(deadline) = deadline.into_iter().chain(self.clients.deadline()).min() else {
                return Poll::Pending;
            };
            if poll_deadline(timer.as_mut(), deadline, cx).is_pending() {
                return Poll::Pending;
            }
        }
    }

    fn take_command(&mut self, cx: &mut Context<'_>, now: Instant) -> bool {
        let Poll::Ready(Some(command)) = self.commands.0.poll_recv(cx) else { return false };
        let Self { lease, clients, access, .. } = self;
        match *command {
            Command::Resume { identity, received, then } => {
                if let Some(socket) = then(lease.resume(received)) {
                    clients.attach_socket(socket, access.watch_token(&identity));
                    lease.identity = identity;
                }
            }
            Command::Listen { identity, received, listener, reply } => {
                let _ = reply.send(clients.listen(
                    lease,
                    received,
                    listener,
                    access.watch_token(&identity),
                ));
            }
            Command::Refresh(identity) if clients.check_unclaimed(lease).is_ok() => {
                lease.refresh(identity)
            }
            Command::Refresh(_) => {}
            Command::RefreshHolder(identity) => lease.refresh(identity),
            Command::Post { identity, frame, trace, reply } => {
                if frame.method == jangate_protocol::rpc::method::TURN_START {
                    self.observer.continue_next_turn_from(trace);
                }
                if clients.check_unclaimed(lease).is_ok() {
                    lease.identity = identity;
                }
                lease.clocks.unattended.reset();
                clients.post(lease, frame, reply);
            }
            Command::RemoteAnswer(call, answer) => lease.remote_answer(call, answer),
            Command::End(close, reply) => {
                lease.expire(close);
                self.apply_effects();
                let _ = reply.send(Ok(()));
            }
            Command::Drain => lease.drain(now),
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

    fn read_stdout(&mut self, cx: &mut Context<'_>, now: Instant) -> bool {
        if !self.lease.wants_child_frames() {
            return false;
        }
        match self.child.stdout.poll_chunk(cx) {
            Poll::Pending => return false,
            Poll::Ready(Some(chunk)) => self.split_lines(chunk, now),
            Poll::Ready(None) => self.lease.runtime_failed("the runtime exited"),
        }
        true
    }

    fn split_lines(&mut self, mut chunk: Bytes, now: Instant) {
        while let Some(line) = self.child.stdout.lines.next(&mut chunk) {
            match line {
                Line::Complete(line) => {
                    block_if_large(line.len(), || self.lease.child_line(line, now))
                }
                Line::TooLong => self.lease.runtime_failed(format!(
                    "the runtime sent a line over limits.max_runtime_frame ({} bytes)",
                    self.max_child_line
                )),
            }
        }
    }

    fn write_stdin(&mut self, cx: &mut Context<'_>) -> bool {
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
        if !self.lease.is_open() {
            self.child.stdin = None;
        }
        moved
    }

    fn apply_effects(&mut self) -> bool {
        let mut acted = false;
        while let Some(effect) = self.lease.next_effect() {
            acted = true;
            match effect {
                Effect::PrepareProject(project) => {
                    self.preparing = Some(tokio::task::spawn_blocking(move || project.prepare()));
                }
                Effect::Refreshed => {
                    self.clients.renew_tokens(&self.lease);
                }
                Effect::Notify(notice) => self.clients.notify(&notice),
                Effect::Reply(id, response) => self.clients.reply(&id, response),
                Effect::Stray(line) => {
                    block_if_large(line.len(), || self.child.stdout.log.line(&line))
                }
                Effect::Observe(event) => self.observer.note(event),
                Effect::CallHost(request_id, call) => {
                    self.lease.call_host(*call, self.observer.traceparent_of(&request_id))
                }
                Effect::End(close, last_frames) => self.end(&close, &last_frames),
            }
        }
        for closing in self.clients.closing.drain(..) {
            self.shutdown.connections.spawn(closing);
        }
        acted
    }

    fn end(&mut self, close: &Close, last_frames: &Outbox) {
        self.registration = None;
        self.child.release();
        self.clients.close_all(close, last_frames);
        let mut share = self.budget.share(&self.lease.identity.owner);
        share.set(last_frames.unsent_bytes(), 0);
        let closing = join_all(self.clients.closing.drain(..));
        self.shutdown.connections.spawn(closing.map(|_| drop(share)));
    }
}
