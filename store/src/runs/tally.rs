//! Counters of open runs and of bytes, for each user and for all, so that nothing has to add up runs.

use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::RunStatus;

use crate::sql::{Tx, damaged, params};
use crate::{Result, Store};

const OPEN: [RunStatus; 3] = [RunStatus::Queued, RunStatus::Running, RunStatus::Waiting];

/// A run's status and bytes.
type Counted = Option<(RunStatus, u64)>;

/// A user has a row for as long as they have a run.
pub(super) fn add_user(tx: &mut Tx, user_id: &str, owner: &Owner) -> Result<()> {
    let sql = "INSERT INTO run_users (id, issuer, tenant, subject) VALUES ($1, $2, $3, $4)
               ON CONFLICT DO NOTHING";
    tx.execute(sql, params![user_id, owner.issuer, owner.tenant, owner.subject]).map(drop)
}

pub(super) fn forget_if_empty(tx: &mut Tx, user_id: &str) -> Result<()> {
    let sql = "DELETE FROM run_users
               WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM runs WHERE user_id = $1)";
    tx.execute(sql, params![user_id]).map(drop)
}

pub(super) fn owner(tx: &mut Tx, user_id: &str) -> Result<Owner> {
    let sql = "SELECT issuer, tenant, subject FROM run_users WHERE id = $1";
    tx.query_one(sql, params![user_id])?.ok_or_else(|| damaged("a run has no user"))
}

/// Their open runs, and their bytes.
pub(super) fn of_user(tx: &mut Tx, user_id: &str) -> Result<(u64, u64)> {
    let sql = "SELECT open_runs, bytes FROM run_users WHERE id = $1";
    Ok(tx.query_one(sql, params![user_id])?.unwrap_or_default())
}

pub(super) fn all_bytes(tx: &mut Tx) -> Result<u64> {
    let sql = "SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM run_totals";
    Ok(tx.query_one(sql, params![])?.unwrap_or_default())
}

/// Counts one run as `after` in place of `before`.
pub(super) fn replace(tx: &mut Tx, user_id: &str, before: Counted, after: Counted) -> Result<()> {
    if before == after {
        return Ok(());
    }
    let has = |run: Counted, status| i64::from(run.is_some_and(|it| it.0 == status));
    let [queued, running, waiting] = OPEN.map(|status| has(after, status) - has(before, status));
    let bytes_of = |run: Counted| run.map_or(0, |it| it.1.cast_signed());
    let bytes = bytes_of(after) - bytes_of(before);
    let sql = "UPDATE run_users SET open_runs = open_runs + $2, bytes = bytes + $3 WHERE id = $1";
    tx.execute(sql, params![user_id, queued + running + waiting, bytes])?;
    // With one row for all users, each write would wait for the lock on it.
    let shard = user_id.get(..2).unwrap_or_default();
    let sql = "INSERT INTO run_totals VALUES ($1, $2, $3, $4, $5) ON CONFLICT (shard) DO UPDATE
               SET queued = run_totals.queued + $2, running = run_totals.running + $3,
                   waiting = run_totals.waiting + $4, bytes = run_totals.bytes + $5";
    tx.execute(sql, params![shard, queued, running, waiting, bytes]).map(drop)
}

impl Store {
    /// How many runs are queued, running and waiting.
    pub async fn count_open_runs(&self) -> Result<Vec<(RunStatus, u64)>> {
        let sql = "SELECT queued, running, waiting FROM run_totals";
        let shards: Vec<(u64, u64, u64)> = self.read(move |tx| tx.query(sql, params![])).await?;
        let counts = shards.iter().fold([0; 3], |[a, b, c], it| [a + it.0, b + it.1, c + it.2]);
        Ok(OPEN.into_iter().zip(counts).collect())
    }
}
