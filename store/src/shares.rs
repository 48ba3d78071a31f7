//! Each node's share of a user: what they hold on it, and what they have used on it today.
//!
//! A node always sends its whole share, and the day's total changes by the difference from the last
//! one. So sending a share twice counts nothing twice.

use jangate_protocol::gateway::Owner;
use serde::{Deserialize, Serialize};

use crate::sql::{FromRow, Row, Tx, params};
use crate::{DayUsage, Result, Store, usage};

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
    pub usage: DayUsage,
}

pub struct NewShare {
    pub owner: Owner,
    pub share: Share,
    /// The node's last totals of earlier days, oldest first, until they have been stored.
    pub earlier: Vec<DayUsage>,
    /// The share is refused if the user would then have more leases than this. 0 is no limit.
    pub lease_limit: u64,
}

/// A user on all nodes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AllShares {
    /// The database's time, in microseconds.
    pub as_of: u64,
    pub usage: DayUsage,
    /// The sender's, and those of the other members on which the user has a lease.
    pub shares: Vec<Share>,
}

impl FromRow for Share {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (node, version, leases, holding, day, tokens, turns) = row.take()?;
        Ok(Self { node, version, leases, holding, usage: DayUsage { day, tokens, turns } })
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
    let (NewShare { owner, share, earlier, lease_limit }, user_id) = (new, new.owner.digest());
    let sql = "SELECT node, version, leases, holding, day, tokens, turns FROM shares
               WHERE user_id = $1 AND (node = $2 OR (leases > 0 AND node IN (SELECT id FROM nodes)))";
    let mut shares: Vec<Share> = tx.query(sql, params![user_id, share.node])?;
    let stored = shares.extract_if(.., |it| it.node == share.node).last();
    let leases = shares.iter().chain([share]).map(|it| it.leases).sum::<u64>();
    if *lease_limit != 0 && leases > *lease_limit {
        return Ok(None);
    }
    let mut counted = stored.as_ref().map(|it| it.usage).unwrap_or_default();
    let (own, earlier) = match stored.filter(|it| it.version >= share.version) {
        Some(newer) => (newer, &[][..]),
        None => (write(tx, &user_id, share)?, &earlier[..]),
    };
    let mut total = DayUsage::default();
    for &now in earlier.iter().chain([&own.usage]) {
        // A day before the stored one had its last total with that.
        if now.day >= counted.day {
            let before = if now.day == counted.day { counted } else { DayUsage::none_on(now.day) };
            (total, counted) = (usage::replace(tx, owner, before, now)?, now);
        }
    }
    shares.push(own);
    Ok(Some(AllShares { as_of: tx.now_micros()?, usage: total, shares }))
}

fn write(tx: &mut Tx, user_id: &str, share: &Share) -> Result<Share> {
    let Share { node, version, leases, holding, usage: DayUsage { day, tokens, turns } } = share;
    let sql = "INSERT INTO shares VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
               ON CONFLICT (user_id, node) DO UPDATE
               SET version = $3, leases = $4, holding = $5, day = $6, tokens = $7, turns = $8";
    tx.execute(sql, params![user_id, node, version, leases, holding, day, tokens, turns])?;
    Ok(share.clone())
}
