//! A user's totals for a day, and their table in this node's records. The queries block.

use jangate_protocol::gateway::Owner;
use rusqlite::{Connection, Result, params};

use crate::records::to_sql_integer;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct DayUsage {
    /// Days since the Unix epoch.
    pub(crate) day: u64,
    pub(crate) tokens: u64,
    pub(crate) turns: u64,
}

impl DayUsage {
    pub(super) fn none_on(day: u64) -> Self {
        Self { day, ..Self::default() }
    }

    /// Another day's usage is ignored.
    pub(super) fn add(&mut self, more: Self) {
        if more.day == self.day {
            self.tokens = self.tokens.saturating_add(more.tokens);
            self.turns = self.turns.saturating_add(more.turns);
        }
    }
}

pub(super) fn replace(db: &mut Connection, totals: &[(Owner, DayUsage)]) -> Result<()> {
    let batch = db.transaction()?;
    for (Owner { issuer, tenant, subject }, usage) in totals {
        let [day, tokens, turns] = [usage.day, usage.tokens, usage.turns].map(to_sql_integer);
        let tenant = tenant.as_deref().unwrap_or_default();
        let row = params![day, issuer, tenant, subject, tokens, turns];
        batch.execute("REPLACE INTO usage VALUES (?, ?, ?, ?, ?, ?)", row)?;
    }
    batch.commit()
}

pub(super) fn select(
    db: &Connection,
    first_day: u64,
    subject: Option<&str>,
    max_rows: u64,
) -> Result<Vec<(Owner, DayUsage)>> {
    let mut rows = db.prepare(
        "SELECT issuer, nullif(tenant, ''), subject, day, tokens, turns FROM usage
         WHERE day >= ?1 AND (?2 IS NULL OR subject = ?2) ORDER BY day DESC, tokens DESC LIMIT ?3",
    )?;
    let read = |row: &rusqlite::Row| {
        let number = |column| row.get(column).map(i64::unsigned_abs);
        let owner = Owner { issuer: row.get(0)?, tenant: row.get(1)?, subject: row.get(2)? };
        Ok((owner, DayUsage { day: number(3)?, tokens: number(4)?, turns: number(5)? }))
    };
    let wanted = params![to_sql_integer(first_day), subject, to_sql_integer(max_rows)];
    rows.query_map(wanted, read)?.collect()
}
