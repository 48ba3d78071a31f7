//! How requests reach a run: to read it, answer it or stop it.

use std::sync::Arc;
use std::time::Duration;

use jangate_adapters::chat::{PendingHistory, PostLimits};
use jangate_adapters::run::{Answer, AnswerError, Recorder};
use jangate_auth::Identity;
use jangate_client::Error;
use jangate_config::Profile;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::journal::Journal;
use super::task::{Acceptance, Delivery, Task};
use super::{Input, OnHangUp, Reader};
use crate::leases::{LeaseHandle, Reservation};
use crate::offload::WorkQueue;
use crate::tasks;

/// How long a request waits for another request's run to start, or to stop.
const WAIT_TIMEOUT: Duration = Duration::from_secs(15);
/// How many requests with answers can wait for one run's task.
const QUEUED_DELIVERIES: usize = 4;

pub(super) struct Run {
    pub(super) profile: Arc<Profile>,
    pub(super) journal: Journal,
    /// The id that a frontend gives the answer. Only a chat's run has one.
    message_id: String,
    pub(super) lease: LeaseHandle,
    queue: WorkQueue,
    acceptance: watch::Receiver<Option<Acceptance>>,
    deliveries: mpsc::Sender<Delivery>,
    stop: CancellationToken,
}

/// What a run counts towards `limits.total_buffer`.
pub(super) struct Buffers {
    pub(super) input: Reservation,
    pub(super) journal: Reservation,
}

impl Run {
    pub(super) fn spawn(
        connection: Connection,
        profile: Arc<Profile>,
        input: Input,
        limits: PostLimits,
        recorder: Box<dyn Recorder>,
        buffers: Buffers,
    ) -> Arc<Self> {
        let (writer, journal) = Journal::new(buffers.journal);
        let (report_acceptance, acceptance) = watch::channel(None);
        let (deliveries, inbox) = mpsc::channel(QUEUED_DELIVERIES);
        let (lease, queue) = (connection.lease.clone(), connection.queue.clone());
        let stop = CancellationToken::new();
        let message_id = match &input {
            Input::Chat(post) => post.message_id(),
            Input::Prompt(_) => String::new(),
        };
        let task = Task::new(
            recorder,
            writer,
            inbox,
            report_acceptance,
            stop.clone(),
            buffers.input,
            queue.clone(),
        );
        tasks::spawn(task.run(connection, input, limits));
        Arc::new(Self { profile, journal, message_id, lease, queue, acceptance, deliveries, stop })
    }

    pub(super) fn read_from(&self, position: usize, on_hang_up: OnHangUp) -> Reader {
        let stop = (on_hang_up == OnHangUp::StopRun).then(|| self.stop.clone().drop_guard());
        let (message_id, queue) = (self.message_id.clone(), self.queue.clone());
        Reader { journal: self.journal.clone(), position, message_id, queue, stop }
    }

    /// Waits until the runtime has accepted or refused the turn.
    pub(super) async fn accepted(&self) -> Acceptance {
        let mut acceptance = self.acceptance.clone();
        let known = acceptance.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        known.unwrap_or_else(|| Err(Error::Closed("the run was dropped".into())))
    }

    /// `None` unless the turn is running, since the thread then has all there is.
    pub(super) async fn pending_history(&self) -> Option<Arc<PendingHistory>> {
        let history = timeout(WAIT_TIMEOUT, self.accepted()).await.ok()?.ok()?.history;
        (!self.journal.has_ended()).then_some(history)
    }

    /// Lets the run go on for as long as this token lasts.
    pub(super) fn renew_token(&self, identity: &Identity) {
        self.lease.refresh_holder(identity.clone());
    }

    /// Returns a reader of what follows the answers, or `None` if the run has ended meanwhile.
    pub(super) async fn answer(
        &self,
        answers: Vec<Answer>,
        on_hang_up: OnHangUp,
    ) -> Option<Result<Reader, AnswerError>> {
        let (reply, position) = oneshot::channel();
        self.deliveries.send(Delivery { answers, reply }).await.ok()?;
        Some(position.await.ok()?.map(|position| self.read_from(position, on_hang_up)))
    }

    /// Returns once the turn is saved and its lease is free, or has had long enough for that.
    pub(super) async fn stop(&self) {
        self.stop.cancel();
        let _ = timeout(WAIT_TIMEOUT, self.journal.ended()).await;
    }
}
