//! The queue of webhooks. An event is queued for each receiver in the transaction that causes it.
//!
//! A claim only makes a delivery due later. So it has one sender at a time, and if that is lost,
//! another takes it.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jangate_protocol::gateway::Owner;
use jangate_protocol::json::Object;
use jangate_protocol::runs::RunStatus;
use serde::Serialize;
use tokio::sync::watch;

use crate::sql::{Tx, micros, params};
use crate::{Error, Result, Store};

pub(crate) const TABLES: &str = "
    CREATE TABLE deliveries (
        receiver TEXT NOT NULL,
        id TEXT NOT NULL,
        run_id TEXT NOT NULL,
        status TEXT NOT NULL,
        queued_micros BIGINT NOT NULL,
        due_micros BIGINT NOT NULL,
        attempts BIGINT NOT NULL,
        data TEXT NOT NULL,
        PRIMARY KEY (receiver, id));
    CREATE INDEX deliveries_by_due_time ON deliveries (receiver, due_micros);
    CREATE INDEX deliveries_by_age ON deliveries (receiver, queued_micros);
    CREATE INDEX deliveries_of_waiting_runs ON deliveries (run_id) WHERE status = 'waiting';";

/// The most deliveries that one transaction gives up on.
const DELETE_BATCH: u64 = 1000;

/// A receiver, and the statuses that it is told of.
pub struct Subscription {
    pub receiver: String,
    pub statuses: Vec<RunStatus>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Delivery {
    /// The same for each attempt, and for each receiver of its event.
    pub id: String,
    pub run_id: String,
    pub status: RunStatus,
    /// The webhook's `data`, as JSON.
    pub data: String,
    /// Milliseconds since the Unix epoch.
    pub queued_at: u64,
    pub age: Duration,
    /// Counts from 1.
    pub attempt: u32,
}

#[derive(Debug)]
pub struct ClaimedDeliveries {
    pub deliveries: Vec<Delivery>,
    /// When the receiver's next one is due, if it has any.
    pub next_due_in: Option<Duration>,
}

/// The end of an attempt.
#[derive(Clone)]
pub struct Settlement {
    pub id: String,
    pub attempt: u32,
    /// `None` deletes the delivery.
    pub retry_in: Option<Duration>,
}

/// A run whose status has changed. It is a webhook's `data`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunEvent {
    pub(crate) run_id: String,
    pub(crate) thread_id: Option<String>,
    pub(crate) status: RunStatus,
    pub(crate) metadata: Option<Object>,
    pub(crate) owner: Owner,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) schedule_id: Option<String>,
}

#[derive(Default)]
pub(crate) struct Subscribers {
    subscriptions: Mutex<Arc<[Subscription]>>,
    queued: watch::Sender<()>,
}

impl Subscribers {
    fn subscriptions(&self) -> MutexGuard<'_, Arc<[Subscription]>> {
        self.subscriptions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each operation owns one, and is dropped after its commit. That wakes the senders, even if the
/// write's caller has stopped waiting.
pub(crate) struct EventQueue {
    subscribers: Arc<Subscribers>,
    has_queued: Cell<bool>,
}

impl EventQueue {
    pub(crate) fn new(subscribers: Arc<Subscribers>) -> Self {
        Self { subscribers, has_queued: false.into() }
    }
}

/// Queues an event for each receiver of this status. `describe` is called only if there is one.
pub(crate) fn queue(
    tx: &mut Tx,
    status: RunStatus,
    describe: impl FnOnce(&mut Tx) -> Result<RunEvent>,
) -> Result<()> {
    let all = tx.events.subscribers.subscriptions().clone();
    let mut interested = all.iter().filter(|it| it.statuses.contains(&status)).peekable();
    if interested.peek().is_none() {
        return Ok(());
    }
    let event = describe(tx)?;
    let data = serde_json::to_string(&event).map_err(|it| Error::Failed(it.to_string()))?;
    let (id, now) = (format!("msg_{}", uuid::Uuid::new_v4().simple()), tx.now_micros()?);
    for Subscription { receiver, .. } in interested {
        tx.execute(
            "INSERT INTO deliveries (receiver, id, run_id, status, queued_micros, due_micros, attempts, data)
             VALUES ($1, $2, $3, $4, $5, $5, 0, $6)",
            params![receiver, id, event.run_id, status, now, data],
        )?;
    }
    tx.events.has_queued.set(true);
    Ok(())
}

impl Drop for EventQueue {
    fn drop(&mut self) {
        if self.has_queued.get() {
            self.subscribers.queued.send_replace(());
        }
    }
}

/// Deletes the undelivered events which say that the run waits.
pub(crate) fn withdraw_waiting(tx: &mut Tx, run_id: &str) -> Result<()> {
    let sql = "DELETE FROM deliveries WHERE run_id = $1 AND status = 'waiting'";
    tx.execute(sql, params![run_id]).map(drop)
}

impl Store {
    /// Sets who is told of the changes that this node makes from now on.
    pub fn set_subscriptions(&self, subscriptions: Vec<Subscription>) {
        *self.subscribers.subscriptions() = subscriptions.into();
    }

    /// It changes when this node has queued a delivery.
    pub fn watch_deliveries(&self) -> watch::Receiver<()> {
        self.subscribers.queued.subscribe()
    }

    /// Takes up to `limit` due deliveries for `time`, longest due first. It writes nothing if none is due.
    pub async fn claim_deliveries(
        &self,
        receiver: &str,
        limit: usize,
        time: Duration,
    ) -> Result<ClaimedDeliveries> {
        let (asked, receiver) = (receiver.to_owned(), receiver.to_owned());
        let wait = self.read(move |tx| next_due_in(tx, &asked)).await?;
        if wait != Some(Duration::ZERO) {
            return Ok(ClaimedDeliveries { deliveries: Vec::new(), next_due_in: wait });
        }
        self.write(move |tx| {
            let now = tx.now_micros()?;
            // The outer test of the time fails for a row that another node has claimed meanwhile.
            let rows = tx.query::<(String, String, RunStatus, String, u64, u32)>(
                "UPDATE deliveries SET due_micros = $3, attempts = attempts + 1
                 WHERE receiver = $1 AND due_micros <= $2 AND id IN (
                    SELECT id FROM deliveries WHERE receiver = $1 AND due_micros <= $2
                    ORDER BY due_micros LIMIT $4)
                 RETURNING id, run_id, status, data, queued_micros, attempts",
                params![receiver, now, now.saturating_add(micros(time)), limit],
            )?;
            let deliveries = rows.into_iter().map(|(id, run_id, status, data, queued, attempt)| {
                let age = Duration::from_micros(now.saturating_sub(queued));
                Delivery { id, run_id, status, data, queued_at: queued / 1000, age, attempt }
            });
            let next_due_in = next_due_in(tx, &receiver)?;
            Ok(ClaimedDeliveries { deliveries: deliveries.collect(), next_due_in })
        })
        .await
    }

    /// A retry is ignored if a later attempt has claimed the delivery.
    pub async fn settle_deliveries(&self, receiver: &str, all: Vec<Settlement>) -> Result<()> {
        let receiver = receiver.to_owned();
        self.write(move |tx| {
            let now = tx.now_micros()?;
            for Settlement { id, attempt, retry_in } in &all {
                match retry_in {
                    Some(wait) => tx.execute(
                        "UPDATE deliveries SET due_micros = $4
                         WHERE receiver = $1 AND id = $2 AND attempts = $3",
                        params![receiver, id, attempt, now.saturating_add(micros(*wait))],
                    )?,
                    None => tx.execute(
                        "DELETE FROM deliveries WHERE receiver = $1 AND id = $2",
                        params![receiver, id],
                    )?,
                };
            }
            Ok(())
        })
        .await
    }

    /// Deletes all that is queued for a receiver, and says how many that was.
    pub async fn drop_deliveries(&self, receiver: &str) -> Result<u64> {
        let receiver = receiver.to_owned();
        let asked = receiver.clone();
        let newest = "SELECT max(queued_micros) FROM deliveries WHERE receiver = $1";
        let newest = self.read(move |tx| tx.query_one::<Option<u64>>(newest, params![asked]));
        match newest.await?.flatten() {
            Some(newest) => self.delete_deliveries_up_to(receiver, newest).await,
            None => Ok(0),
        }
    }

    /// Deletes the deliveries that are older than `max_age`, and each receiver's oldest beyond
    /// `max_queued`. Says how many each receiver lost. It writes nothing if there are none.
    pub async fn trim_deliveries(
        &self,
        max_age: Duration,
        max_queued: u64,
    ) -> Result<Vec<(String, u64)>> {
        let cuts = self.read(move |tx| {
            let (too_old, mut cuts) =
                (tx.now_micros()?.saturating_sub(micros(max_age)), Vec::new());
            let oldest = "SELECT receiver, min(queued_micros) FROM deliveries GROUP BY receiver";
            for (receiver, oldest) in tx.query::<(String, u64)>(oldest, &[])? {
                let too_many = tx.query_one::<u64>(
                    "SELECT queued_micros FROM deliveries WHERE receiver = $1
                     ORDER BY queued_micros DESC LIMIT 1 OFFSET $2",
                    params![receiver, max_queued],
                )?;
                let cut = too_old.max(too_many.unwrap_or(0));
                cuts.extend((oldest <= cut).then_some((receiver, cut)));
            }
            Ok(cuts)
        });
        let mut lost = Vec::new();
        for (receiver, cut) in cuts.await? {
            lost.push((receiver.clone(), self.delete_deliveries_up_to(receiver, cut).await?));
        }
        Ok(lost)
    }

    pub async fn count_deliveries(&self) -> Result<u64> {
        self.read(|tx| Ok(tx.query_one("SELECT count(*) FROM deliveries", &[])?.unwrap_or(0))).await
    }

    /// In batches, so that a long queue holds up no run.
    async fn delete_deliveries_up_to(&self, receiver: String, queued_micros: u64) -> Result<u64> {
        let mut total = 0;
        loop {
            let receiver = receiver.clone();
            let batch = self.write(move |tx| {
                tx.execute(
                    "DELETE FROM deliveries WHERE receiver = $1 AND id IN (
                        SELECT id FROM deliveries WHERE receiver = $1 AND queued_micros <= $2 LIMIT $3)",
                    params![receiver, queued_micros, DELETE_BATCH],
                )
            });
            let deleted = batch.await?;
            total += deleted;
            if deleted < DELETE_BATCH {
                return Ok(total);
            }
        }
    }
}

fn next_due_in(tx: &mut Tx, receiver: &str) -> Result<Option<Duration>> {
    let sql = "SELECT due_micros FROM deliveries WHERE receiver = $1 ORDER BY due_micros LIMIT 1";
    let (due, now) = (tx.query_one::<u64>(sql, params![receiver])?, tx.now_micros()?);
    Ok(due.map(|due| Duration::from_micros(due.saturating_sub(now))))
}
