//! Revocations, and the order in which they changed, so that a node reads only what is new to it.

use serde::{Deserialize, Serialize};

use crate::sql::{FromRow, Row, Tx, params};
use crate::{Result, Store};

pub(crate) const TABLES: &str =
    "CREATE TABLE revocation_changes (number BIGINT PRIMARY KEY, target TEXT NOT NULL);";
/// Taken like a user's lock, so that changes are committed in the order of their numbers.
const LOCK: &str = "revocations";

/// The latest change to one target. A lifted revocation is kept too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredRevocation {
    /// Opaque.
    pub target: String,
    pub in_force: bool,
    /// Milliseconds since the Unix epoch.
    pub changed_at: u64,
}

impl FromRow for StoredRevocation {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { target: row.take()?, in_force: row.take()?, changed_at: row.take()? })
    }
}

impl Store {
    /// Of two changes to one target the newer one is kept, and at the same moment the one that revokes.
    pub async fn add_revocations(&self, changes: Vec<StoredRevocation>) -> Result<()> {
        self.write(move |tx| add(tx, &changes)).await
    }

    pub async fn revocations(&self) -> Result<Vec<StoredRevocation>> {
        let sql = "SELECT target, in_force, changed_at FROM revocations";
        self.read(move |tx| tx.query(sql, params![])).await
    }

    /// Those that have changed since [`crate::nodes::Roll::last_revocation`] had this value.
    pub async fn revocations_since(&self, number: u64) -> Result<Vec<StoredRevocation>> {
        let sql = "SELECT target, in_force, changed_at FROM revocations
                   WHERE target IN (SELECT target FROM revocation_changes WHERE number > $1)";
        self.read(move |tx| tx.query(sql, params![number])).await
    }
}

pub(crate) fn add(tx: &mut Tx, changes: &[StoredRevocation]) -> Result<()> {
    let sql = "INSERT INTO revocations VALUES ($1, $2, $3) ON CONFLICT (target) DO UPDATE
               SET in_force = $2, changed_at = $3
               WHERE (revocations.changed_at, revocations.in_force) < ($3, $2)";
    tx.lock_user(LOCK)?;
    let mut number = last_change(tx)?;
    for StoredRevocation { target, in_force, changed_at } in changes {
        if tx.execute(sql, params![target, in_force, changed_at])? > 0 {
            number += 1;
            tx.execute("INSERT INTO revocation_changes VALUES ($1, $2)", params![number, target])?;
        }
    }
    Ok(())
}

/// The last change is kept, since the next one's number follows it.
pub(crate) fn forget<'a>(tx: &mut Tx, targets: impl Iterator<Item = &'a String>) -> Result<()> {
    tx.lock_user(LOCK)?;
    for target in targets {
        tx.execute("DELETE FROM revocations WHERE target = $1", params![target])?;
    }
    let sql = "DELETE FROM revocation_changes WHERE number < $1 AND NOT EXISTS
               (SELECT 1 FROM revocations WHERE revocations.target = revocation_changes.target)";
    let last = last_change(tx)?;
    tx.execute(sql, params![last]).map(drop)
}

pub(crate) fn last_change(tx: &mut Tx) -> Result<u64> {
    let sql = "SELECT number FROM revocation_changes ORDER BY number DESC LIMIT 1";
    Ok(tx.query_one(sql, params![])?.unwrap_or(0))
}
