//! What each user has used, by day and model, and each tenant by day.
//!
//! A node always sends all that a user has used on it in a day, and the totals change by the
//! difference from what it sent last. So sending that twice counts nothing twice.

mod report;

use std::collections::BTreeMap;
use std::ops::{Add, AddAssign, Sub};

use jangate_protocol::gateway::Owner;
use serde::{Deserialize, Serialize};

pub use self::report::{Period, ReportQuery, ReportRow};
use crate::sql::{FromRow, Row, Tx, damaged, params};
use crate::{Result, Store};

/// The table `usage`, of tokens and turns by user and day, is from version 1.
pub(crate) const TABLES: &str = "
    CREATE TABLE model_usage (
        issuer TEXT NOT NULL,
        tenant TEXT NOT NULL,
        subject TEXT NOT NULL,
        day BIGINT NOT NULL,
        model TEXT NOT NULL,
        input BIGINT NOT NULL,
        cached BIGINT NOT NULL,
        output BIGINT NOT NULL,
        cost BIGINT NOT NULL,
        PRIMARY KEY (issuer, tenant, subject, day, model));
    CREATE INDEX model_usage_by_day ON model_usage (day);
    CREATE TABLE tenant_usage (
        issuer TEXT NOT NULL,
        tenant TEXT NOT NULL,
        day BIGINT NOT NULL,
        tokens BIGINT NOT NULL,
        cost BIGINT NOT NULL,
        PRIMARY KEY (issuer, tenant, day));
    CREATE TABLE node_usage (
        day BIGINT NOT NULL,
        user_id TEXT NOT NULL,
        node TEXT NOT NULL,
        version BIGINT NOT NULL,
        used TEXT NOT NULL,
        PRIMARY KEY (day, user_id, node));";

/// The most bytes of a model's name, beside a user's names in one index.
pub const MAX_MODEL_BYTES: usize = 256;
/// The most that one process adds to a count in a day. A provider can report any number, and a sum
/// that overflowed could never be stored.
const MAX_COUNT: i64 = 1 << 52;
/// The most rows that one transaction deletes.
const DELETE_BATCH: u64 = 1000;

/// An amount of usage, or a change to one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Used {
    pub turns: i64,
    /// The sum of the next three. Format 1 has only this.
    pub tokens: i64,
    /// Not read from a cache.
    pub input: i64,
    pub cached: i64,
    pub output: i64,
    /// In billionths of a dollar.
    pub cost: i64,
}

impl Used {
    fn combine(self, other: Self, with: fn(i64, i64) -> i64) -> Self {
        Self {
            turns: with(self.turns, other.turns),
            tokens: with(self.tokens, other.tokens),
            input: with(self.input, other.input),
            cached: with(self.cached, other.cached),
            output: with(self.output, other.output),
            cost: with(self.cost, other.cost),
        }
    }

    fn capped(self) -> Self {
        self.combine(self, |count, _| count.clamp(0, MAX_COUNT))
    }
}

impl Add for Used {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        self.combine(more, i64::saturating_add)
    }
}

impl AddAssign for Used {
    fn add_assign(&mut self, more: Self) {
        *self = *self + more;
    }
}

impl Sub for Used {
    type Output = Self;

    fn sub(self, part: Self) -> Self {
        self.combine(part, i64::saturating_sub)
    }
}

impl FromRow for Used {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (tokens, turns, input, cached, output, cost) = row.take()?;
        Ok(Self { turns, tokens, input, cached, output, cost })
    }
}

/// By model. Turns are under the empty name.
pub type UsedByModel = BTreeMap<String, Used>;

pub struct UsageUpdate {
    pub owner: Owner,
    /// All that the user has used on this node, for each day that has changed, oldest first.
    pub days: Vec<(u64, UsedByModel)>,
    pub reads_user: bool,
    pub reads_tenant: bool,
}

/// Days count from the Unix epoch.
pub struct UsageUpdates {
    pub node: String,
    /// Updates are ignored where the store has those of a higher version.
    pub version: u64,
    pub today: u64,
    pub first_of_month: u64,
    pub users: Vec<UsageUpdate>,
}

/// On all nodes. A tenant's has only tokens and costs.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Totals {
    pub today: Used,
    pub month_cost: i64,
}

/// Those that an update has asked for.
#[derive(Debug, Default, PartialEq)]
pub struct UsersTotals {
    pub user: Option<Totals>,
    pub tenant: Option<Totals>,
}

impl Store {
    /// Returns an answer for each user, as of after all the updates. With no days to write it only reads.
    pub async fn update_usage(&self, updates: UsageUpdates) -> Result<Vec<UsersTotals>> {
        if updates.users.iter().all(|it| it.days.is_empty()) {
            return self.read(move |tx| read_totals(tx, &updates)).await;
        }
        self.write(move |tx| write_all(tx, &updates).and_then(|()| read_totals(tx, &updates))).await
    }

    /// Forgets what each node sent for the days before `day`, which none can still be counting.
    pub async fn forget_node_usage(&self, day: u64) -> Result<()> {
        let sql = "DELETE FROM node_usage WHERE (day, user_id, node) IN (
                       SELECT day, user_id, node FROM node_usage WHERE day < $1 LIMIT $2)";
        while self.write(move |tx| tx.execute(sql, params![day, DELETE_BATCH])).await?
            == DELETE_BATCH
        {}
        Ok(())
    }
}

/// Every node changes users' rows in one order, and then tenants' rows, so none can deadlock another.
fn write_all(tx: &mut Tx, UsageUpdates { node, version, users, .. }: &UsageUpdates) -> Result<()> {
    // An earlier transaction of this node's may still be open, if its connection was lost.
    tx.lock_user(&format!("usage:{node}"))?;
    let users: BTreeMap<_, _> = users.iter().map(|it| (it.owner.digest(), it)).collect();
    let mut tenants = BTreeMap::<_, Used>::new();
    for (user_id, UsageUpdate { owner, days, .. }) in users {
        for (day, now) in days {
            let Some(before) = replace_sent(tx, (*day, &user_id, node), *version, now)? else {
                continue;
            };
            let change = add_to_user(tx, owner, *day, &before, now)?;
            if let Some(tenant) =
                owner.tenant.as_ref().filter(|_| (change.tokens, change.cost) != (0, 0))
            {
                *tenants.entry((&owner.issuer, tenant, day)).or_default() += change;
            }
        }
    }
    let sql =
        "INSERT INTO tenant_usage VALUES ($1, $2, $3, $4, $5) ON CONFLICT (issuer, tenant, day)
               DO UPDATE SET tokens = tenant_usage.tokens + $4, cost = tenant_usage.cost + $5";
    tenants.into_iter().try_for_each(|((issuer, tenant, day), change)| {
        tx.execute(sql, params![issuer, tenant, day, change.tokens, change.cost]).map(drop)
    })
}

/// Returns what the node had sent before, or `None` if that is newer.
fn replace_sent(
    tx: &mut Tx,
    (day, user_id, node): (u64, &str, &str),
    version: u64,
    now: &UsedByModel,
) -> Result<Option<UsedByModel>> {
    let sql = "SELECT version, used FROM node_usage WHERE day = $1 AND user_id = $2 AND node = $3";
    let before = match tx.query_one::<(u64, String)>(sql, params![day, user_id, node])? {
        Some((stored, _)) if stored >= version => return Ok(None),
        Some((_, used)) => serde_json::from_str(&used).map_err(|_| damaged("a node's usage"))?,
        None => UsedByModel::new(),
    };
    let sql = "INSERT INTO node_usage VALUES ($1, $2, $3, $4, $5)
               ON CONFLICT (day, user_id, node) DO UPDATE SET version = $4, used = $5";
    let used = serde_json::to_string(now).expect("its keys are strings");
    tx.execute(sql, params![day, user_id, node, version, used])?;
    Ok(Some(before))
}

/// Returns the change over all models.
fn add_to_user(
    tx: &mut Tx,
    owner: &Owner,
    day: u64,
    before: &UsedByModel,
    now: &UsedByModel,
) -> Result<Used> {
    let (issuer, tenant, subject) = names(owner);
    let mut changes: BTreeMap<_, _> =
        now.iter().map(|(model, used)| (model, used.capped())).collect();
    for (model, used) in before {
        *changes.entry(model).or_default() += Used::default() - used.capped();
    }
    let total = changes.values().fold(Used::default(), |sum, it| sum + *it);
    // This row comes first even if it stays the same, since its lock orders the nodes.
    let sql = "INSERT INTO usage VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (day, issuer, tenant, subject)
               DO UPDATE SET tokens = usage.tokens + $5, turns = usage.turns + $6";
    tx.execute(sql, params![day, issuer, tenant, subject, total.tokens, total.turns])?;
    let sql = "INSERT INTO model_usage VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
               ON CONFLICT (issuer, tenant, subject, day, model) DO UPDATE
               SET input = model_usage.input + $6, cached = model_usage.cached + $7,
                   output = model_usage.output + $8, cost = model_usage.cost + $9";
    for (model, Used { input, cached, output, cost, .. }) in changes {
        if [input, cached, output, cost] != [0; 4] {
            tx.execute(
                sql,
                params![issuer, tenant, subject, day, model, input, cached, output, cost],
            )?;
        }
    }
    Ok(total)
}

fn names(Owner { issuer, tenant, subject }: &Owner) -> (&str, &str, &str) {
    (issuer, tenant.as_deref().unwrap_or_default(), subject)
}

fn read_totals(tx: &mut Tx, updates: &UsageUpdates) -> Result<Vec<UsersTotals>> {
    let UsageUpdates { today, first_of_month, users, .. } = updates;
    let of_user = "SELECT day, tokens, turns, 0, 0, 0, 0 FROM usage
                   WHERE day = $4 AND issuer = $1 AND tenant = $2 AND subject = $3
                   UNION ALL
                   SELECT day, 0, 0, CAST(sum(input) AS BIGINT), CAST(sum(cached) AS BIGINT),
                       CAST(sum(output) AS BIGINT), CAST(sum(cost) AS BIGINT) FROM model_usage
                   WHERE issuer = $1 AND tenant = $2 AND subject = $3 AND day >= $5 AND day <= $4 GROUP BY day";
    let of_tenant = "SELECT day, tokens, CAST(0 AS BIGINT), CAST(0 AS BIGINT), CAST(0 AS BIGINT), CAST(0 AS BIGINT), cost
                     FROM tenant_usage WHERE issuer = $1 AND tenant = $2 AND day >= $4 AND day <= $3";
    let sum = |rows: Vec<(u64, Used)>| Totals {
        today: rows
            .iter()
            .filter(|(day, _)| day == today)
            .fold(Used::default(), |sum, it| sum + it.1),
        month_cost: rows.iter().fold(0, |sum, it| it.1.cost.saturating_add(sum)),
    };
    let read = |UsageUpdate { owner, reads_user, reads_tenant, .. }: &UsageUpdate| {
        let (issuer, tenant, subject) = names(owner);
        let user = reads_user
            .then(|| tx.query(of_user, params![issuer, tenant, subject, today, first_of_month]));
        let tenant = reads_tenant
            .then(|| tx.query(of_tenant, params![issuer, tenant, today, first_of_month]));
        Ok(UsersTotals { user: user.transpose()?.map(sum), tenant: tenant.transpose()?.map(sum) })
    };
    users.iter().map(read).collect()
}
