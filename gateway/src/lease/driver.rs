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
use futures_util::future::BoxFuture;
use jangate_protocol::gateway::{ErrorKind, Notice};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::lines::Line;
use tokio::io::AsyncWrite;
use tokio::task::JoinHandle;
use tokio::time::Sleep;

use super::budget::Share;
use super::{Close, Effect, Lease, Outbox, Timeouts};
use crate::admit::Admitted;
use crate::app::App;
use crate::observe;
use crate::policy::Policy;
use crate::pool::Child;
use crate::registry::Registration;

/// A transport's end of a lease. It moves frames and has no rules of its own.
pub(crate) trait Attachment: Send {
    /// Moves frames both ways as far as they go without waiting, and says whether any moved.
    /// An error is the end of the connection.
    fn exchange(
        &mut self,
        cx: &mut Context<'_>,
        lease: &mut Lease,
        now: Instant,
    ) -> Result<bool, Close>;

    /// When [`Self::exchange`] has to be called even if nothing happens.
    fn deadline(&self) -> Option<Instant>;

    fn notify(&mut self, notice: &Notice);

    /// Sends `last_frames` and closes, within a bounded time.
    fn close(self: Box<Self>, close: Close, last_frames: Outbox) -> BoxFuture<'static, ()>;
}

struct Driver {
    app: Arc<App>,
    id: Arc<str>,
    lease: Lease,
    child: Child,
    attachment: Option<Box<dyn Attachment>>,
    /// Given up as soon as the lease ends, so that its owner can reconnect at once.
    registration: Option<Registration>,
    preparing: Option<JoinHandle<Result<(), RpcError>>>,
    share: Share,
}

/// Runs the lease until its child has exited.
pub(crate) fn spawn(app: &Arc<App>, admitted: Admitted, attachment: Box<dyn Attachment>) {
    let Admitted { identity, profile, registration, child } = admitted;
    let share = app.budget.share();
    let policy = Policy { profile, workspace: app.users.workspace(&identity.owner) };
    let mut driver = Box::new(Driver {
        app: app.clone(),
        id: registration.id.clone(),
        lease: Lease::new(policy, Timeouts::from(&app.config), share.allowance()),
        child,
        attachment: Some(attachment),
        registration: Some(registration),
        preparing: None,
        share,
    });
    // A token of its own, so that leases do not contend for one lock on every poll.
    let stopping = app.stopping.child_token();
    app.tasks.spawn(async move {
        let mut stopping = pin!(stopping.cancelled());
        let mut timer = pin!(tokio::time::sleep_until(tokio::time::Instant::now()));
        poll_fn(|cx| {
            if driver.lease.is_open() && stopping.poll_unpin(cx).is_ready() {
                driver.lease.shut_down();
            }
            driver.poll(cx, timer.as_mut())
        })
        .await;
    });
}

impl Driver {
    fn poll(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<()> {
        if self.child.poll_exit(cx).is_ready() {
            let last_words = self.child.stdout.take_leftovers();
            self.split_lines(last_words, Instant::now());
            self.lease.child_exited();
            self.apply_effects();
            return Poll::Ready(());
        }
        // Tokio's budget makes the pipes and the socket say `Pending` before this hogs a thread.
        loop {
            let now = Instant::now();
            self.lease.allowance = self.share.allowance();
            let moved = self.finish_preparing(cx)
                | self.read_stdout(cx, now)
                | self.exchange(cx, now)
                | self.write_stdin(cx);
            let deadline = self.lease.tick(now);
            let acted = self.apply_effects();
            self.share.set(self.lease.queued_bytes());
            if moved || acted {
                continue;
            }
            let of_attachment = self.attachment.as_ref().and_then(|it| it.deadline());
            let Some(deadline) = deadline.into_iter().chain(of_attachment).min() else {
                return Poll::Pending;
            };
            // Deadlines mostly move later. Waking early now and then beats resetting each time.
            if timer.is_elapsed() || deadline < timer.deadline().into_std() {
                timer.as_mut().reset(deadline.into());
            }
            if timer.as_mut().poll(cx).is_pending() {
                return Poll::Pending;
            }
        }
    }

    fn finish_preparing(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(Poll::Ready(joined)) = self.preparing.as_mut().map(|it| it.poll_unpin(cx)) else {
            return false;
        };
        self.preparing = None;
        let stopped = |_| Err(ErrorKind::Draining.because("the gateway is shutting down").into());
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
                Line::Complete(line) => self.lease.child_line(line, now),
                Line::TooLong => self.lease.runtime_failed(format!(
                    "the runtime sent a line over limits.max_runtime_frame ({} bytes)",
                    self.app.config.limits.max_runtime_frame
                )),
            }
        }
    }

    fn exchange(&mut self, cx: &mut Context<'_>, now: Instant) -> bool {
        let Some(attachment) = &mut self.attachment else { return false };
        attachment.exchange(cx, &mut self.lease, now).unwrap_or_else(|close| {
            self.lease.client_left(close);
            true
        })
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
                Effect::Notify(notice) => {
                    self.attachment.iter_mut().for_each(|it| it.notify(&notice))
                }
                Effect::Stray(line) => self.child.stdout.log.line(&line),
                Effect::Observe(event) => observe::log(&self.id, &event),
                Effect::End(close, last_frames) => self.end(close, last_frames),
            }
        }
        acted
    }

    fn end(&mut self, close: Close, last_frames: Outbox) {
        self.registration = None;
        self.child.release();
        if let Some(attachment) = self.attachment.take() {
            let mut share = self.app.budget.share();
            share.set(last_frames.bytes());
            let closing = attachment.close(close, last_frames);
            self.app.tasks.spawn(closing.map(|()| drop(share)));
        }
    }
}
