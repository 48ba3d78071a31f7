//! What each user has used, by day.

use jangate_protocol::gateway::Owner;

use crate::sql::params;
use crate::{Result, Store};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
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
}

impl Store {
    /// Replaces these users' totals for these days.
    pub async fn set_usage(&self, totals: Vec<(Owner, DayUsage)>) -> Result<()> {
        let sql = "INSERT INTO usage VALUES ($1, $2, coalesce($3, ''), $4, $5, $6)
                   ON CONFLICT (day, issuer, tenant, subject) DO UPDATE SET tokens = $5, turns = $6";
        self.write(move |tx| {
            for (Owner { issuer, tenant, subject }, DayUsage { day, tokens, turns }) in &totals {
                tx.execute(sql, params![day, issuer, tenant, subject, tokens, turns])?;
            }
            Ok(())
        })
        .await
    }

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
