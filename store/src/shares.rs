//! Each node's share of a user: the leases and sessions that they hold on it.

use jangate_protocol::gateway::Owner;
use serde::{Deserialize, Serialize};

use crate::sql::{FromRow, Row, Tx, params};
use crate::{Result, Store};

pub(crate) const TABLES: &str = "
    CREATE TABLE shares (
        user_id TEXT NOT NULL,
        node TEXT NOT NULL,
        version BIGINT NOT NULL,
        leases BIGINT NOT NULL,
        holding TEXT NOT NULL,
        day BIGINT NOT NULL,
        tokens BIGINT NOT NULL,
        turns BIGINT NOT NULL,
        PRIMARY KEY (user_id, node));
    CREATE INDEX shares_by_day ON shares (day);";

pub(crate) const WITHOUT_USAGE: &str = "
    ALTER TABLE shares DROP COLUMN tokens;
    ALTER TABLE shares DROP COLUMN turns;";

/// The most shares that one transaction deletes.
const DELETE_BATCH: u64 = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub node: String,
    /// A share is ignored if the store has one of a higher version.
    pub version: u64,
    pub leases: u64,
    /// Opaque.
    pub holding: String,
}

pub struct NewShare {
    pub owner: Owner,
    pub share: Share,
    /// Today, by which old shares are forgotten.
    pub day: u64,
    /// The share is refused if the user would then have more leases than this. 0 is no limit.
    pub lease_limit: u64,
}

/// A user on all nodes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AllShares {
    /// The database's time, in microseconds.
    pub as_of: u64,
    /// The sender's, and those of the other members on which the user has a lease.
    pub shares: Vec<Share>,
}

impl FromRow for Share {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (node, version, leases, holding) = row.take()?;
        Ok(Self { node, version, leases, holding })
    }
}

impl Store {
    /// Returns an answer for each, which is `None` if it was refused.
    pub async fn set_shares(&self, shares: Vec<NewShare>) -> Result<Vec<Option<AllShares>>> {
        // These locks are apart from the users' own, so that no lease waits for a run's commit.
        let locks: Vec<_> =
            shares.iter().map(|it| format!("share:{}", it.owner.digest())).collect();
        let set_all = move |tx: &mut Tx| {
            tx.lock_users(locks.iter())?;
            shares.iter().map(|share| set(tx, share)).collect()
        };
        self.write(set_all).await
    }

    /// Deletes the shares from before `day`, unless they count a member's leases.
    pub async fn forget_shares(&self, day: u64) -> Result<()> {
        let sql = "DELETE FROM shares WHERE day < $1 AND (user_id, node) IN (
                       SELECT user_id, node FROM shares
                       WHERE day < $1 AND (leases = 0 OR node NOT IN (SELECT id FROM nodes)) LIMIT $2)";
        let forget_some = move |tx: &mut Tx| tx.execute(sql, params![day, DELETE_BATCH]);
        while self.write(forget_some).await? == DELETE_BATCH {}
        Ok(())
    }
}

fn set(tx: &mut Tx, new: &NewShare) -> Result<Option<AllShares>> {
    let NewShare { owner, share, day, lease_limit } = new;
    let user_id = owner.digest();
    let sql = "SELECT node, version, leases, holding FROM shares
               WHERE user_id = $1 AND (node = $2 OR (leases > 0 AND node IN (SELECT id FROM nodes)))";
    let mut shares: Vec<Share> = tx.query(sql, params![user_id, share.node])?;
    let stored = shares.extract_if(.., |it| it.node == share.node).last();
    let leases = shares.iter().chain([share]).map(|it| it.leases).sum::<u64>();
    if *lease_limit != 0 && leases > *lease_limit {
        return Ok(None);
    }
    let own = match stored.filter(|it| it.version >= share.version) {
        Some(newer) => newer,
        None => write(tx, &user_id, share, *day)?,
    };
    shares.push(own);
    Ok(Some(AllShares { as_of: tx.now_micros()?, shares }))
}

fn write(tx: &mut Tx, user_id: &str, share: &Share, day: u64) -> Result<Share> {
    let Share { node, version, leases, holding } = share;
    let sql = "INSERT INTO shares VALUES ($1, $2, $3, $4, $5, $6)
               ON CONFLICT (user_id, node) DO UPDATE SET version = $3, leases = $4, holding = $5, day = $6";
    tx.execute(sql, params![user_id, node, version, leases, holding, day])?;
    Ok(share.clone())
}
