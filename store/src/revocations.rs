//! Revocations, and whether they have ever been compared with a cluster's.

use crate::sql::params;
use crate::{Result, Store};

/// The latest change to one target. A lifted revocation is kept too.
#[derive(Debug, Clone, PartialEq)]
pub struct StoredRevocation {
    /// Opaque.
    pub target: String,
    pub in_force: bool,
    /// Milliseconds since the Unix epoch.
    pub changed_at: u64,
}

impl Store {
    /// Of two changes to one target the newer one is kept, and at the same moment the one that revokes.
    pub async fn add_revocations(&self, changes: Vec<StoredRevocation>) -> Result<()> {
        let sql = "INSERT INTO revocations VALUES ($1, $2, $3) ON CONFLICT (target) DO UPDATE
                   SET in_force = $2, changed_at = $3
                   WHERE (revocations.changed_at, revocations.in_force) < ($3, $2)";
        self.write(move |tx| {
            for StoredRevocation { target, in_force, changed_at } in &changes {
                tx.execute(sql, params![target, in_force, changed_at])?;
            }
            Ok(())
        })
        .await
    }

    pub async fn revocations(&self) -> Result<Vec<StoredRevocation>> {
        let sql = "SELECT target, in_force, changed_at FROM revocations";
        let rows = self.read(move |tx| tx.query(sql, params![])).await?;
        let change =
            |(target, in_force, changed_at)| StoredRevocation { target, in_force, changed_at };
        Ok(rows.into_iter().map(change).collect())
    }

    pub async fn has_joined_cluster(&self) -> Result<bool> {
        let found = self.read(|tx| tx.query_one("SELECT has_joined FROM store", params![]));
        Ok(found.await?.unwrap_or(false))
    }

    pub async fn note_joined_cluster(&self) -> Result<()> {
        self.write(|tx| tx.execute("UPDATE store SET has_joined = TRUE", params![])).await.map(drop)
    }
}
