//! Adding a node's SQLite file to Postgres, once. The file's rows are left as they are.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};
use serde_json::{Map, Value as Json};

use super::transaction::escaped;
use crate::schema::VERSION;
use crate::sql::{Row, Tx, Value, params};
use crate::sqlite::value_of;
use crate::{Error, MAX_NAME_BYTES, Result, StoredRevocation, failed, revocations};

/// About how much goes in one statement.
const BATCH_BYTES: usize = 1 << 20;
const KEEP: &str = "DO NOTHING";

/// Each table, and what to do with a row that Postgres has already. What only a live node has is left out.
const TABLES: &[(&str, &str)] = &[
    (
        "usage",
        "(day, issuer, tenant, subject) DO UPDATE
         SET tokens = usage.tokens + excluded.tokens, turns = usage.turns + excluded.turns",
    ),
    (
        "model_usage",
        "(issuer, tenant, subject, day, model) DO UPDATE
         SET input = model_usage.input + excluded.input, cached = model_usage.cached + excluded.cached,
         output = model_usage.output + excluded.output, cost = model_usage.cost + excluded.cost",
    ),
    (
        "tenant_usage",
        "(issuer, tenant, day) DO UPDATE
         SET tokens = tenant_usage.tokens + excluded.tokens, cost = tenant_usage.cost + excluded.cost",
    ),
    ("users", KEEP),
    ("runs", KEEP),
    ("run_texts", KEEP),
    ("run_pieces", KEEP),
    ("run_checkpoints", KEEP),
    ("run_commands", KEEP),
    ("run_request_ids", KEEP),
    ("run_open_requests", KEEP),
    (
        "run_users",
        "(id) DO UPDATE SET open_runs = run_users.open_runs + excluded.open_runs,
         bytes = run_users.bytes + excluded.bytes",
    ),
    (
        "run_totals",
        "(shard) DO UPDATE SET queued = run_totals.queued + excluded.queued,
         running = run_totals.running + excluded.running,
         waiting = run_totals.waiting + excluded.waiting, bytes = run_totals.bytes + excluded.bytes",
    ),
    ("schedules", KEEP),
    ("schedule_bodies", KEEP),
    ("deliveries", KEEP),
    ("api_keys", KEEP),
];

/// Returns the file's path if it was imported now.
pub(super) fn once(tx: &mut Tx, path: &Path) -> Result<Option<PathBuf>> {
    let imported =
        path.try_exists().map_err(failed).and_then(|exists| Ok(exists && import(tx, path)?));
    let about_file = |why| failed(format!("cannot import {}: {why}", path.display()));
    Ok(imported.map_err(about_file)?.then(|| path.into()))
}

fn import(tx: &mut Tx, path: &Path) -> Result<bool> {
    // After a crash SQLite has to write, to finish what its log has.
    let file =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(failed)?;
    let has = |table| file.table_exists(None, table).map_err(failed);
    file.execute_batch("BEGIN").map_err(failed)?;
    match file.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)? {
        0 => return Ok(false),
        newer if newer > VERSION => return Err(Error::TooNew(newer)),
        _ => {}
    }
    let id: String =
        file.query_row("SELECT id FROM store", [], |row| row.get(0)).map_err(failed)?;
    if tx.execute("INSERT INTO imports VALUES ($1) ON CONFLICT DO NOTHING", params![id])? == 0 {
        return Ok(false);
    }
    // No token with longer names is accepted on Postgres, so those need no usage and no revocation.
    let fits = format!("octet_length(issuer || tenant || subject) <= {MAX_NAME_BYTES}");
    let target_fits =
        format!("(SELECT sum(octet_length(value)) FROM json_each(target)) <= {MAX_NAME_BYTES}");
    let too_long = format!(
        "SELECT (SELECT count(*) FROM usage WHERE NOT {fits}) + (SELECT count(*) FROM revocations WHERE NOT {target_fits})"
    );
    if let rows @ 1.. =
        file.query_row::<u32, _, _>(&too_long, [], |row| row.get(0)).map_err(failed)?
    {
        tracing::warn!(
            rows,
            ?path,
            "usage and revocations with names over {MAX_NAME_BYTES} bytes stay in the file"
        );
    }
    for (table, on_conflict) in TABLES {
        if has(*table)? {
            let such = match *table {
                "usage" | "model_usage" | "users" => &fits,
                "tenant_usage" => &fits.replace(" || subject", ""),
                _ => "TRUE",
            };
            copy(tx, &file, &format!("SELECT * FROM {table} WHERE {such}"), table, on_conflict)?;
        }
    }
    // The oldest files know their users only by their usage.
    copy(
        tx,
        &file,
        &format!("SELECT DISTINCT subject, issuer, tenant FROM usage WHERE {fits}"),
        "users",
        KEEP,
    )?;
    let mut changes: Vec<StoredRevocation> = Vec::new();
    each_row(
        &file,
        &format!("SELECT target, in_force, changed_at FROM revocations WHERE {target_fits}"),
        |_, values| Row(values).take().map(|change| changes.push(change)),
    )?;
    revocations::add(tx, &changes).map(|()| true)
}

/// Rows go as JSON, which Postgres fits to the table's columns by name.
fn copy(
    tx: &mut Tx,
    file: &Connection,
    select: &str,
    table: &str,
    on_conflict: &str,
) -> Result<()> {
    let sql = format!(
        "INSERT INTO {table} SELECT * FROM json_populate_recordset(CAST(NULL AS {table}), CAST($1 AS json))
         ON CONFLICT {on_conflict}"
    );
    let mut send = |rows: Vec<String>| tx.execute(&sql, params![format!("[{}]", rows.join(","))]);
    let (mut batch, mut bytes) = (Vec::new(), 0);
    each_row(file, select, |columns, values| {
        let row: Map<_, _> = columns.iter().cloned().zip(values.iter().map(as_json)).collect();
        let row = Json::Object(row).to_string();
        bytes += row.len();
        batch.push(row);
        if bytes >= BATCH_BYTES {
            bytes = 0;
            send(std::mem::take(&mut batch))?;
        }
        Ok(())
    })?;
    send(batch).map(drop)
}

fn as_json(value: &Value) -> Json {
    match *value {
        Value::Null => Json::Null,
        Value::Bool(value) => value.into(),
        Value::Integer(number) => number.into(),
        Value::Text(text) => escaped(text).into(),
    }
}

fn each_row(
    file: &Connection,
    sql: &str,
    mut take: impl FnMut(&[String], &[Value]) -> Result<()>,
) -> Result<()> {
    let mut statement = file.prepare(sql).map_err(failed)?;
    let columns: Vec<String> = statement.column_names().map(Into::into).collect();
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(failed)? {
        let values = (0..columns.len()).map(|index| value_of(row.get_ref(index).map_err(failed)?));
        take(&columns, &values.collect::<Result<Vec<_>>>()?)?;
    }
    Ok(())
}
