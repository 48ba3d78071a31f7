//! The nodes that use the store. A node is a member from its first heartbeat until it is removed.

use std::time::Duration;

use crate::sql::{Tx, micros, params};
use crate::{Need, Result, Store, revocations};

pub(crate) const TABLES: &str = "
    CREATE TABLE nodes (
        id TEXT PRIMARY KEY, address TEXT NOT NULL, proof TEXT NOT NULL, alive_until BIGINT NOT NULL);";

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub id: String,
    /// Empty if no other node can reach it.
    pub address: String,
    /// Opaque.
    pub proof: String,
}

pub struct Heartbeat {
    pub node: Node,
    /// How long it keeps the node alive.
    pub life: Duration,
    /// Removes the others whose life was over by this time. That is when it was sent, since all
    /// may have lapsed by the time that a slow database takes it.
    pub removes_lapsed_by: Option<Duration>,
    /// Removes any other at the same address.
    pub is_first: bool,
}

/// What a heartbeat learns.
#[derive(Debug)]
pub struct Roll {
    /// The database's time, since the Unix epoch.
    pub now: Duration,
    /// The node was not a member until now.
    pub was_missing: bool,
    pub others: Vec<Node>,
    /// It grows with each change to the revocations.
    pub last_revocation: u64,
}

impl Store {
    pub async fn beat(&self, heartbeat: Heartbeat) -> Result<Roll> {
        self.write_as(Need::Heartbeat, self.prepare(move |tx| beat(tx, &heartbeat))).await
    }

    pub async fn remove_node(&self, id: &str) -> Result<()> {
        let id = id.to_owned();
        let remove = move |tx: &mut Tx| tx.execute("DELETE FROM nodes WHERE id = $1", params![id]);
        self.write_as(Need::Heartbeat, self.prepare(remove)).await.map(drop)
    }
}

fn beat(tx: &mut Tx, heartbeat: &Heartbeat) -> Result<Roll> {
    let Heartbeat { node: Node { id, address, proof }, life, removes_lapsed_by, is_first } =
        heartbeat;
    let now = tx.now_micros()?;
    let until = now.saturating_add(micros(*life));
    let was_missing =
        tx.execute("UPDATE nodes SET alive_until = $2 WHERE id = $1", params![id, until])? == 0;
    if was_missing {
        tx.execute(
            "INSERT INTO nodes VALUES ($1, $2, $3, $4)",
            params![id, address, proof, until],
        )?;
    }
    let sql = "SELECT id, address, proof, alive_until FROM nodes WHERE id <> $1 ORDER BY id";
    let mut others = Vec::new();
    for (id, at, proof, until) in tx.query::<(String, String, String, u64)>(sql, params![id])? {
        let is_replaced = *is_first && !at.is_empty() && at == *address;
        // One that has sent a heartbeat since it was read stays.
        let sql = "DELETE FROM nodes WHERE id = $1 AND alive_until = $2";
        let is_gone =
            is_replaced || removes_lapsed_by.is_some_and(|time| until < now.min(micros(time)));
        if !(is_gone && tx.execute(sql, params![id, until])? > 0) {
            others.push(Node { id, address: at, proof });
        }
    }
    let last_revocation = revocations::last_change(tx)?;
    Ok(Roll { now: Duration::from_micros(now), was_missing, others, last_revocation })
}

pub(crate) fn ids(tx: &mut Tx) -> Result<Vec<String>> {
    tx.query("SELECT id FROM nodes", params![])
}
