//! What each user has used, by day.

use jangate_protocol::gateway::Owner;
use serde::{Deserialize, Serialize};

use crate::sql::{Tx, params};
use crate::{Result, Store};

/// The most that one process adds to a user's day.
const MAX_SHARE: u64 = 1 << 48;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct DayUsage {
    /// Days since the Unix epoch.
    pub day: u64,
    pub tokens: u64,
    pub turns: u64,
}

impl DayUsage {
    pub fn none_on(day: u64) -> Self {
        Self { day, ..Self::default() }
    }

    /// Another day's usage is ignored.
    pub fn add(&mut self, more: Self) {
        if more.day == self.day {
            self.tokens = self.tokens.saturating_add(more.tokens);
            self.turns = self.turns.saturating_add(more.turns);
        }
    }

    /// Another day's usage is ignored.
    pub fn without(self, part: Self) -> Self {
        let Self { tokens, turns, .. } = if part.day == self.day { part } else { Self::default() };
        let (tokens, turns) =
            (self.tokens.saturating_sub(tokens), self.turns.saturating_sub(turns));
        Self { day: self.day, tokens, turns }
    }
}

impl Store {
    /// The totals from `first_day` on: the newest day first, and in a day the most tokens first.
    pub async fn usage_since(
        &self,
        first_day: u64,
        subject: Option<String>,
        max_rows: u64,
    ) -> Result<Vec<(Owner, DayUsage)>> {
        let sql = "SELECT issuer, nullif(tenant, ''), subject, day, tokens, turns FROM usage
                   WHERE day >= $1 AND subject = coalesce($2, subject)
                   ORDER BY day DESC, tokens DESC LIMIT $3";
        let rows =
            self.read(move |tx| tx.query(sql, params![first_day, subject, max_rows])).await?;
        let usage = |(owner, day, tokens, turns)| (owner, DayUsage { day, tokens, turns });
        Ok(rows.into_iter().map(usage).collect())
    }
}

/// Counts `now` in place of `before`, which is of the same day, and returns that day's total.
pub(crate) fn replace(
    tx: &mut Tx,
    owner: &Owner,
    before: DayUsage,
    now: DayUsage,
) -> Result<DayUsage> {
    let (Owner { issuer, tenant, subject }, day) = (owner, now.day);
    let tenant = tenant.as_deref().unwrap_or_default();
    let total = if before == now {
        let sql = "SELECT tokens, turns FROM usage
                   WHERE day = $1 AND issuer = $2 AND tenant = $3 AND subject = $4";
        tx.query_one(sql, params![day, issuer, tenant, subject])?
    } else {
        let sql = "INSERT INTO usage VALUES ($1, $2, $3, $4, $5, $6)
                   ON CONFLICT (day, issuer, tenant, subject) DO UPDATE
                   SET tokens = usage.tokens + $5, turns = usage.turns + $6 RETURNING tokens, turns";
        // A provider can report any number, and a sum that overflowed could never be stored.
        let added = |before: u64, now: u64| {
            now.min(MAX_SHARE).cast_signed() - before.min(MAX_SHARE).cast_signed()
        };
        let (tokens, turns) = (added(before.tokens, now.tokens), added(before.turns, now.turns));
        tx.query_one(sql, params![day, issuer, tenant, subject, tokens, turns])?
    };
    let (tokens, turns) = total.unwrap_or_default();
    Ok(DayUsage { day, tokens, turns })
}
