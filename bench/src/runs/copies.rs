//! Multiplies the parked runs in a stopped gateway's data, since starting a child for each would take long.
//!
//! A copy has every row and the hold of a real run, under its own run and thread id. Its checkpoints
//! still name the real run, so it can be listed and read but not continued.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jangate_protocol::holds::Hold;
use rusqlite::Connection;

/// `data_dir` has to hold nothing but one user's parked runs.
pub(super) fn add(data_dir: &Path, count: usize) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    let database = Connection::open(data_dir.join("records.sqlite"))?;
    database.execute_batch("PRAGMA cache_size = -500000; BEGIN")?;
    database.execute_batch(&format!(
        "CREATE TEMP TABLE copies AS
         WITH RECURSIVE rounds (round) AS (SELECT 1 UNION ALL SELECT round + 1 FROM rounds)
         SELECT id AS original, 'run_' || lower(hex(randomblob(16))) AS new_id, round,
             thread_id || '-' || round AS new_thread, bytes AS new_bytes
         FROM rounds CROSS JOIN runs LIMIT {count};
         UPDATE run_users SET open_runs = open_runs + {count},
             bytes = bytes + (SELECT sum(new_bytes) FROM copies);
         UPDATE run_totals SET waiting = waiting + {count},
             bytes = bytes + (SELECT sum(new_bytes) FROM copies)
         WHERE shard = (SELECT min(shard) FROM run_totals);"
    ))?;
    let with_run_id = "SELECT it.name FROM sqlite_schema AS it, pragma_table_info(it.name) AS field
                       WHERE it.name GLOB 'run_*' AND field.name = 'run_id'";
    for table in texts(&database, with_run_id)? {
        copy_rows(&database, &table, "run_id")?;
    }
    copy_rows(&database, "runs", "id")?;
    database.execute_batch("COMMIT")?;
    copy_holds(&database, data_dir)?;
    drop(database);
    // Otherwise the kernel would still be writing all this during the first rounds.
    Ok(rustix::fs::syncfs(fs::File::open(data_dir)?)?)
}

fn texts(database: &Connection, query: &str) -> Result<Vec<String>> {
    Ok(database.prepare(query)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// `key` is the column with the run's id.
fn copy_rows(database: &Connection, table: &str, key: &str) -> Result<()> {
    let columns = texts(database, &format!("SELECT name FROM pragma_table_info('{table}')"))?;
    let values = columns.iter().map(|column| match column.as_str() {
        column if column == key => "new_id",
        "thread_id" => "new_thread",
        "created_at" => "created_at - round * 1000000",
        column => column,
    });
    let values = values.collect::<Vec<_>>().join(", ");
    Ok(database.execute_batch(&format!(
        "INSERT INTO {table} SELECT {values} FROM copies JOIN {table} ON {key} = original"
    ))?)
}

fn copy_holds(database: &Connection, data_dir: &Path) -> Result<()> {
    let folder = find_holds(&data_dir.join("users")).context("the parked runs have no holds")?;
    let real = fs::read(fs::read_dir(&folder)?.next().context("there is no hold")??.path())?;
    let expires_at = Hold::parse(&real).context("a hold cannot be read")?.expires_at;
    let mut copies = database.prepare("SELECT new_id, new_thread FROM copies")?;
    for copy in copies.query_map([], |row| <(String, String)>::try_from(row))? {
        let (run_id, thread_id) = copy?;
        let path = Hold::path(folder.parent().context("no parent")?, &thread_id);
        fs::write(path, Hold::new(&run_id, expires_at).to_line())?;
    }
    Ok(())
}

fn find_holds(folder: &Path) -> Option<PathBuf> {
    let mut entries = fs::read_dir(folder).ok()?.filter_map(|entry| Some(entry.ok()?.path()));
    entries.find_map(|path| if path.ends_with("holds") { Some(path) } else { find_holds(&path) })
}
