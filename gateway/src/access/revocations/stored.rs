//! The revocations in this node's records. Everything here blocks.

use rusqlite::types::Type;
use rusqlite::{Connection, Error, Result, params};
use serde_json::json;

use super::table::Revocation;
use crate::records::to_sql_integer;

/// Of two changes to one target, the newer one is kept.
pub(super) fn insert(db: &mut Connection, revocations: &[Revocation]) -> Result<()> {
    let newer_wins = "INSERT INTO revocations VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE
                      SET in_force = ?2, changed_at = ?3 WHERE (changed_at, in_force) < (?3, ?2)";
    let batch = db.transaction()?;
    for Revocation { target, in_force, changed_at } in revocations {
        let row = params![json!(target).to_string(), in_force, to_sql_integer(*changed_at)];
        batch.execute(newer_wins, row)?;
    }
    batch.commit()
}

pub(super) fn all(db: &Connection) -> Result<Vec<Revocation>> {
    let mut rows = db.prepare("SELECT target, in_force, changed_at FROM revocations")?;
    let read = |row: &rusqlite::Row| {
        let target = serde_json::from_str(&row.get::<_, String>(0)?)
            .map_err(|error| Error::FromSqlConversionFailure(0, Type::Text, error.into()))?;
        let changed_at = row.get::<_, i64>(2)?.unsigned_abs();
        Ok(Revocation { target, in_force: row.get(1)?, changed_at })
    };
    rows.query_map([], read)?.collect()
}

pub(super) fn has_joined(db: &Connection) -> Result<bool> {
    db.query_row("SELECT has_joined FROM store", [], |row| row.get(0))
}

pub(super) fn note_joined(db: &Connection) -> Result<()> {
    db.execute("UPDATE store SET has_joined = 1", []).map(drop)
}
