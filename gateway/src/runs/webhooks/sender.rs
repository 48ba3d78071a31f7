//! The task that sends one store's deliveries to one receiver, so that no receiver waits for another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jangate_store::webhooks::{Delivery, Settlement};
use jangate_store::{Error, Store};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::backoff;
use super::receiver::{ATTEMPT_TIMEOUT, Receiver};
use crate::telemetry::METRICS;

const MAX_ATTEMPTS_AT_ONCE: usize = 16;
/// After this long, a delivery whose node has said nothing of it is due again.
const CLAIM_TIME: Duration = ATTEMPT_TIMEOUT.saturating_add(Duration::from_secs(5));
/// Only what another node has left is found by polling.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
const STORE_RETRY: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// How long a gateway that is stopping goes on sending.
const LAST_CALL: Duration = Duration::from_secs(1);

/// The receiver as the config has it now, and `None` once it has been removed.
pub(super) type CurrentReceiver = watch::Receiver<Option<Arc<Receiver>>>;

pub(super) struct Sender {
    store: Store,
    key: String,
    receiver: Arc<Receiver>,
    /// Each gives its delivery back, with the outcome.
    attempts: FuturesUnordered<BoxFuture<'static, (Delivery, Result<(), String>)>>,
    /// The number of each attempt under way, by its delivery's id.
    under_way: HashMap<String, u32>,
    /// Outcomes that the store has yet to take. Nothing more is claimed until it has.
    settlements: Vec<Settlement>,
    warned_at: Option<Instant>,
}

impl Sender {
    pub(super) fn new(store: Store, key: String, receiver: Arc<Receiver>) -> Self {
        let (attempts, under_way, settlements) = Default::default();
        Self { store, key, receiver, attempts, under_way, settlements, warned_at: None }
    }

    pub(super) async fn run(mut self, mut current: CurrentReceiver, stopping: CancellationToken) {
        let mut queued = self.store.watch_deliveries();
        loop {
            let Some(receiver) = current.borrow_and_update().clone() else {
                return self.drop_deliveries().await;
            };
            self.receiver = receiver;
            queued.mark_unchanged();
            let wait = self.settle_and_claim().await.unwrap_or_else(|error| {
                self.warn("cannot send webhooks while the store fails", &error.to_string());
                STORE_RETRY
            });
            tokio::select! {
                Some(first) = self.attempts.next() => self.conclude_finished(first),
                Ok(()) = queued.changed() => {}
                Ok(()) = current.changed() => {}
                () = sleep(wait) => {}
                () = stopping.cancelled() => return self.stop().await,
            }
        }
    }

    /// Returns how long to wait if nothing happens.
    async fn settle_and_claim(&mut self) -> Result<Duration, Error> {
        self.settle().await?;
        let room = MAX_ATTEMPTS_AT_ONCE - self.attempts.len();
        if room == 0 {
            return Ok(POLL_INTERVAL);
        }
        let claimed = self.store.claim_deliveries(&self.key, room, CLAIM_TIME).await?;
        for delivery in claimed.deliveries {
            self.under_way.insert(delivery.id.clone(), delivery.attempt);
            let receiver = self.receiver.clone();
            self.attempts.push(Box::pin(async move {
                let outcome = receiver.post(&delivery).await;
                (delivery, outcome)
            }));
        }
        Ok(claimed.next_due_in.map_or(POLL_INTERVAL, |wait| wait.min(POLL_INTERVAL)))
    }

    async fn settle(&mut self) -> Result<(), Error> {
        if !self.settlements.is_empty() {
            self.store.settle_deliveries(&self.key, self.settlements.clone()).await?;
            self.settlements.clear();
        }
        Ok(())
    }

    /// Takes every attempt that has finished, so that one write serves them all.
    fn conclude_finished(&mut self, first: (Delivery, Result<(), String>)) {
        let mut finished = Some(first);
        while let Some((delivery, outcome)) = finished {
            let retry_in = match outcome {
                Ok(()) => {
                    METRICS.webhook_attempted("delivered");
                    None
                }
                Err(cause) => self.note_failure(&delivery, &cause),
            };
            let Delivery { id, attempt, .. } = delivery;
            self.under_way.remove(&id);
            self.settlements.push(Settlement { id, attempt, retry_in });
            finished = self.attempts.next().now_or_never().flatten();
        }
    }

    /// Returns when to try again.
    fn note_failure(&mut self, delivery: &Delivery, cause: &str) -> Option<Duration> {
        METRICS.webhook_attempted("failed");
        let Delivery { id, run_id, attempt, age, .. } = delivery;
        let wait = backoff::wait(*attempt, *age, uuid::Uuid::new_v4().as_bytes()[0]);
        if wait.is_some() {
            self.warn("a webhook was not delivered, and will be sent again", cause);
        } else {
            METRICS.webhooks_given_up(1);
            let receiver = &self.receiver.webhook.name;
            error!(receiver, id, run = run_id, attempts = attempt, cause, "gave up on a webhook");
        }
        wait
    }

    fn warn(&mut self, what: &str, cause: &str) {
        if self.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            warn!(receiver = self.receiver.webhook.name, cause, "{what}");
        }
    }

    /// If this fails, they go when they are too old.
    async fn drop_deliveries(mut self) {
        self.attempts.clear();
        if let Ok(count @ 1..) = self.store.drop_deliveries(&self.key).await {
            let receiver = &self.receiver.webhook.name;
            info!(receiver, count, "dropped the webhooks of a receiver that was removed");
        }
    }

    /// Sends what the drain has queued, and leaves the rest due at once for the next start.
    async fn stop(mut self) {
        let send_what_is_due = async {
            while self.settle_and_claim().await.is_ok()
                && let Some(first) = self.attempts.next().await
            {
                self.conclude_finished(first);
            }
        };
        let _ = timeout(LAST_CALL, send_what_is_due).await;
        let release = |(id, attempt)| Settlement { id, attempt, retry_in: Some(Duration::ZERO) };
        self.settlements.extend(self.under_way.drain().map(release));
        let _ = self.settle().await;
    }
}
