//! Deleting runs: for room, for age, with their thread, or because they never started.

use std::time::Duration;

use jangate_protocol::gateway::Owner;

use super::admission::{let_next_go, open_in_thread};
use super::row::RunRow;
use super::{Caps, report, tally};
use crate::sql::{Tx, micros, params};
use crate::{Result, Store};

/// Deleting overwrites, so it takes as long as writing did, and other writes wait meanwhile.
const BATCH_RUNS: usize = 128;
const BATCH_BYTES: u64 = 8 << 20;

impl Store {
    /// Deletes a run that was never accepted, which frees its key and lets the next run of its thread go.
    pub async fn discard_run(&self, id: &str) -> Result<()> {
        let id = id.to_owned();
        self.write(move |tx| {
            let run = RunRow::lock(tx, &id)?.filter(|it| !it.head.is_accepted);
            run.map_or(Ok(()), |run| delete(tx, run))
        })
        .await
    }

    /// Deletes all that is stored of one run, as if with its thread.
    pub async fn delete_run(&self, owner: &Owner, id: &str) -> Result<()> {
        let (user_id, id) = (owner.digest(), id.to_owned());
        self.write(move |tx| {
            tx.lock_user(&user_id)?;
            tx.erase_deleted();
            let is_theirs = RunRow::load(tx, &id)?.is_some_and(|it| it.user_id == user_id);
            delete_with_thread(tx, is_theirs.then_some(&id).into_iter())
        })
        .await
    }

    /// Deletes all that is stored of the thread's runs, open or ended, and returns the open ones' ids.
    /// Their claimers' next commits are [`Committed::Fenced`].
    pub async fn delete_runs_of_thread(
        &self,
        owner: &Owner,
        storage: &str,
        thread_id: &str,
    ) -> Result<Vec<String>> {
        let thread =
            Thread { user_id: owner.digest(), storage: storage.into(), id: thread_id.into() };
        // A thread without runs then waits for no write.
        let looked_for = thread.clone();
        if !self.read(move |tx| looked_for.has_runs(tx)).await? {
            return Ok(Vec::new());
        }
        loop {
            let thread = thread.clone();
            if let Some(open) = self.write(move |tx| thread.delete_some_runs(tx)).await? {
                return Ok(open);
            }
        }
    }

    /// Deletes a bounded batch of ended runs: those older than `retention`, and then the oldest while the
    /// store has more than `max_bytes`. Says whether there may be more. It writes nothing if there are none.
    pub async fn forget_runs(&self, retention: Duration, max_bytes: Option<u64>) -> Result<bool> {
        let (mut due, has_more) = self.read(move |tx| find_due(tx, retention, max_bytes)).await?;
        if !due.is_empty() {
            due.sort();
            self.write(move |tx| {
                tx.erase_deleted();
                tx.lock_users(due.iter().map(|(user_id, _)| user_id))?;
                due.iter().try_for_each(|(_, id)| {
                    RunRow::lock(tx, id)?.map_or(Ok(()), |run| delete(tx, run))
                })
            })
            .await?;
        }
        Ok(has_more)
    }
}

/// Deletes all that is stored of a run, and lets the next run of its thread go.
pub(super) fn delete(tx: &mut Tx, mut run: RunRow) -> Result<()> {
    let (head, user_id, was_open) = (run.head.clone(), run.user_id.clone(), !run.has_ended());
    if was_open {
        run.remove_working_state(tx)?;
    }
    tx.execute("DELETE FROM run_texts WHERE run_id = $1", params![head.id])?;
    tx.execute("DELETE FROM run_pieces WHERE run_id = $1", params![head.id])?;
    run.delete(tx)?;
    if was_open { let_next_go(tx, &user_id, &head) } else { Ok(()) }
}

/// The caller has the lock on their user.
fn delete_each<'a>(tx: &mut Tx, mut ids: impl Iterator<Item = &'a String>) -> Result<()> {
    ids.try_for_each(|id| RunRow::load(tx, id)?.map_or(Ok(()), |run| delete(tx, run)))
}

/// The caller has the lock on their user.
fn delete_with_thread<'a>(tx: &mut Tx, ids: impl Iterator<Item = &'a String>) -> Result<()> {
    for id in ids {
        if let Some(run) = RunRow::load(tx, id)? {
            report::deletion(tx, &run)?;
            delete(tx, run)?;
        }
    }
    Ok(())
}

#[derive(Default)]
struct Batch {
    runs: usize,
    bytes: u64,
}

impl Batch {
    /// Counts a run, and says whether the batch is then full.
    fn add(&mut self, bytes: u64) -> bool {
        (self.runs, self.bytes) = (self.runs + 1, self.bytes + bytes);
        self.is_full()
    }

    fn is_full(&self) -> bool {
        self.runs >= BATCH_RUNS || self.bytes >= BATCH_BYTES
    }
}

/// The users' and runs' ids for one call of [`Store::forget_runs`], and whether they fill a batch.
fn find_due(
    tx: &mut Tx,
    retention: Duration,
    max_bytes: Option<u64>,
) -> Result<(Vec<(String, String)>, bool)> {
    let ended_by = tx.now_micros()?.saturating_sub(micros(retention));
    let excess = match max_bytes {
        Some(max_bytes) => tally::all_bytes(tx)?.saturating_sub(max_bytes),
        None => 0,
    };
    let sql = "SELECT user_id, id, ended_at, bytes FROM runs WHERE ended_at IS NOT NULL
               ORDER BY ended_at LIMIT $1";
    let mut batch = Batch::default();
    let oldest: Vec<(String, String, u64, u64)> =
        tx.query_until(sql, params![BATCH_RUNS], |&(_, _, ended_at, bytes): &(_, _, u64, u64)| {
            let is_due = ended_at <= ended_by || batch.bytes < excess;
            !is_due || batch.add(bytes)
        })?;
    Ok((oldest.into_iter().take(batch.runs).map(|it| (it.0, it.1)).collect(), batch.is_full()))
}

/// The ended runs that have to go for a user to be within their cap.
#[derive(Default)]
pub(super) struct Room {
    runs: Vec<String>,
    /// They would be over it even then.
    pub(super) is_lacking: bool,
}

impl Room {
    /// `wanted` is what the run `for_run` is about to add. That run is never among those to go.
    pub(super) fn find(
        tx: &mut Tx,
        user_id: &str,
        for_run: &str,
        caps: Caps,
        wanted: u64,
    ) -> Result<Self> {
        if caps.bytes == 0 {
            return Ok(Self::default());
        }
        let excess = (tally::of_user(tx, user_id)?.1 + wanted).saturating_sub(caps.bytes);
        if excess == 0 || wanted > caps.bytes {
            return Ok(Self { runs: Vec::new(), is_lacking: excess > 0 });
        }
        let ended_by = tx.now_micros()?.saturating_sub(micros(caps.kept_at_least));
        let sql = "SELECT id, bytes FROM runs WHERE user_id = $1 AND ended_at <= $2 AND id <> $3
                   ORDER BY ended_at LIMIT $4";
        let mut batch = Batch::default();
        let values = params![user_id, ended_by, for_run, BATCH_RUNS];
        let oldest = tx.query_until(sql, values, |(_, bytes): &(String, u64)| {
            batch.add(*bytes) || batch.bytes >= excess
        })?;
        // After a full batch there may be more to delete, which is left to the next write.
        let is_lacking = batch.bytes < excess && !batch.is_full();
        Ok(Self { runs: oldest.into_iter().map(|it| it.0).collect(), is_lacking })
    }

    pub(super) fn make(self, tx: &mut Tx) -> Result<()> {
        delete_each(tx, self.runs.iter())
    }
}

#[derive(Clone)]
struct Thread {
    user_id: String,
    storage: String,
    id: String,
}

impl Thread {
    fn has_runs(&self, tx: &mut Tx) -> Result<bool> {
        let sql =
            "SELECT TRUE FROM runs WHERE user_id = $1 AND thread_id = $2 AND storage = $3 LIMIT 1";
        Ok(tx.query_one(sql, params![self.user_id, self.id, self.storage])?.unwrap_or(false))
    }

    /// Returns the open runs' ids once no run is left. Those go last, so that an error loses no id.
    fn delete_some_runs(&self, tx: &mut Tx) -> Result<Option<Vec<String>>> {
        tx.lock_user(&self.user_id)?;
        tx.erase_deleted();
        let sql =
            "SELECT id, bytes FROM runs WHERE user_id = $1 AND thread_id = $2 AND storage = $3
                   AND place = 'ended' ORDER BY created_at LIMIT $4";
        let (mut batch, values) =
            (Batch::default(), params![self.user_id, self.id, self.storage, BATCH_RUNS]);
        let ended = tx.query_until(sql, values, |(_, bytes): &(String, u64)| batch.add(*bytes))?;
        delete_with_thread(tx, ended.iter().map(|it| &it.0))?;
        if batch.is_full() {
            return Ok(None);
        }
        let open = open_in_thread(tx, &self.user_id, Some(&self.storage), &self.id, usize::MAX)?;
        let open: Vec<_> = open.into_iter().map(|it| it.id).collect();
        // Newest first, or each would make the next one ready.
        delete_with_thread(tx, open.iter().rev()).map(|()| Some(open))
    }
}
