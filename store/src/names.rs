//! Names that are held for a while: by a node, as for the idempotency key of a run in its memory, or by
//! the run that a request last started.

use std::time::Duration;

use crate::sql::{Tx, damaged, micros, params};
use crate::{Result, Store};

pub(crate) const TABLES: &str = "
    CREATE TABLE names (name TEXT PRIMARY KEY, node TEXT NOT NULL, expires_at BIGINT NOT NULL);
    CREATE INDEX names_by_expiry ON names (expires_at);";

impl Store {
    /// Takes the name for `life`, unless another node has it. Returns the node that has it.
    pub async fn take_name(&self, name: &str, node: &str, life: Duration) -> Result<String> {
        let sql = "INSERT INTO names VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE
                   SET node = $2, expires_at = $3 WHERE names.node = $2 OR names.expires_at <= $4";
        let (name, node) = (name.to_owned(), node.to_owned());
        self.write(move |tx| {
            let now = tx.now_micros()?;
            tx.execute(sql, params![name, node, now.saturating_add(micros(life)), now])?;
            let holder = tx.query_one("SELECT node FROM names WHERE name = $1", params![name])?;
            holder.ok_or_else(|| damaged("a name that was just taken is missing"))
        })
        .await
    }

    /// Gives the name to `holder` for `life`, whoever had it.
    pub async fn give_name(&self, name: &str, holder: &str, life: Duration) -> Result<()> {
        let sql = "INSERT INTO names VALUES ($1, $2, $3)
                   ON CONFLICT (name) DO UPDATE SET node = $2, expires_at = $3";
        let (name, holder) = (name.to_owned(), holder.to_owned());
        let give = move |tx: &mut Tx| {
            let end = tx.now_micros()?.saturating_add(micros(life));
            tx.execute(sql, params![name, holder, end])
        };
        self.write(give).await.map(drop)
    }

    pub async fn holder_of_name(&self, name: &str) -> Result<Option<String>> {
        let (sql, name) =
            ("SELECT node FROM names WHERE name = $1 AND expires_at > $2", name.to_owned());
        self.read(move |tx| {
            let now = tx.now_micros()?;
            tx.query_one(sql, params![name, now])
        })
        .await
    }

    /// Frees the name, if this node has it.
    pub async fn free_name(&self, name: &str, node: &str) -> Result<()> {
        let sql = "DELETE FROM names WHERE name = $1 AND node = $2";
        let (name, node) = (name.to_owned(), node.to_owned());
        self.write(move |tx| tx.execute(sql, params![name, node])).await.map(drop)
    }

    /// Deletes the names that have expired.
    pub async fn forget_names(&self) -> Result<()> {
        let forget = |tx: &mut Tx| {
            let now = tx.now_micros()?;
            tx.execute("DELETE FROM names WHERE expires_at <= $1", params![now])
        };
        self.write(forget).await.map(drop)
    }
}
