//! Posts runs' events to the operator's receivers. The store queues each one with its change.

mod backoff;
mod message;
mod receiver;
mod sender;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jangate_config::{Config, Webhook, WebhookEvent};
use jangate_protocol::runs::RunStatus;
use jangate_store::Store;
use jangate_store::webhooks::Subscription;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::error;

use self::receiver::Receiver;
use self::sender::Sender;
use super::Runs;
use crate::shutdown::Shutdown;
use crate::tasks;
use crate::telemetry::METRICS;

/// The first sweep waits this long too, so what an outage has made old still gets an attempt.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// A delivery outlasts its retries only if its receiver is far behind, or is no longer listed.
const MAX_AGE: Duration = backoff::RETRY_PERIOD.saturating_add(Duration::from_hours(1));
/// The most deliveries that wait for one receiver.
const MAX_QUEUED_DURABLY: u64 = 100_000;
const MAX_QUEUED_IN_MEMORY: u64 = 2_000;
/// A disk that hangs must not take the other metrics with it.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Webhooks {
    /// Each with its bound on one receiver's queue.
    stores: [(Store, u64); 2],
    /// By [`key_of`].
    receivers: Mutex<HashMap<String, watch::Sender<Option<Arc<Receiver>>>>>,
    shutdown: Shutdown,
}

impl Webhooks {
    /// Call it before any run can change, or that change is not queued.
    pub(crate) fn start(Runs { stores, config, shutdown, .. }: &Runs) -> Arc<Self> {
        let stores = [
            (stores.durable.clone(), MAX_QUEUED_DURABLY),
            (stores.ephemeral.clone(), MAX_QUEUED_IN_MEMORY),
        ];
        let shutdown = shutdown.clone();
        let this = Arc::new(Self { stores, receivers: Mutex::default(), shutdown });
        this.apply(&config.get());
        tasks::spawn(this.clone().sweep());
        this
    }

    /// Follows a new config. A receiver whose address stays keeps its queue.
    pub(crate) fn apply(&self, config: &Config) {
        let listed: HashMap<_, _> = config.webhooks.iter().map(|it| (key_of(it), it)).collect();
        let subscribe = |(key, webhook): (&String, &&Webhook)| Subscription {
            receiver: key.clone(),
            statuses: webhook.events.iter().copied().map(status_of).collect(),
        };
        for (store, _) in &self.stores {
            store.set_subscriptions(listed.iter().map(subscribe).collect());
        }
        let mut receivers = self.receivers.lock().unwrap_or_else(PoisonError::into_inner);
        for (_, removed) in receivers.extract_if(|key, _| !listed.contains_key(key)) {
            removed.send_replace(None);
        }
        for (key, webhook) in listed {
            let receiver = Arc::new(Receiver::new(webhook.clone()));
            if let Some(current) = receivers.get(&key) {
                current.send_replace(Some(receiver));
                continue;
            }
            let current = watch::Sender::new(Some(receiver.clone()));
            for (store, _) in &self.stores {
                let sender = Sender::new(store.clone(), key.clone(), receiver.clone());
                let stopping = self.shutdown.stopping.clone();
                self.shutdown.connections.spawn(sender.run(current.subscribe(), stopping));
            }
            receivers.insert(key, current);
        }
    }

    /// How many deliveries wait. `None` while a store fails.
    pub(crate) async fn count_queued(&self) -> Option<u64> {
        let mut count = 0;
        for (store, _) in &self.stores {
            count += timeout(COUNT_TIMEOUT, store.count_deliveries()).await.ok()?.ok()?;
        }
        Some(count)
    }

    /// Bounds the queues. A receiver that this node does not know may be in another node's config,
    /// so its deliveries stay until they are too old.
    async fn sweep(self: Arc<Self>) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            for (store, max_queued) in &self.stores {
                let trimmed = store.trim_deliveries(MAX_AGE, *max_queued).await;
                for (key, count) in trimmed.unwrap_or_default() {
                    METRICS.webhooks_given_up(count);
                    let receiver = self.name_of(&key);
                    error!(receiver, count, "gave up on webhooks that were too old or too many");
                }
            }
        }
    }

    fn name_of(&self, key: &str) -> String {
        let receivers = self.receivers.lock().unwrap_or_else(PoisonError::into_inner);
        let receiver = receivers.get(key).and_then(|current| current.borrow().clone());
        receiver.map_or_else(|| "not in the config".into(), |it| it.webhook.name.clone())
    }
}

/// Names a receiver in the store, which never gets its URL.
fn key_of(webhook: &Webhook) -> String {
    hex::encode(&Sha256::digest(webhook.address())[..16])
}

fn status_of(event: WebhookEvent) -> RunStatus {
    match event {
        WebhookEvent::Waiting => RunStatus::Waiting,
        WebhookEvent::Completed => RunStatus::Completed,
        WebhookEvent::Failed => RunStatus::Failed,
        WebhookEvent::Cancelled => RunStatus::Cancelled,
    }
}
