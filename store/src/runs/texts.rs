//! What is stored beside a run's row, and what that adds to its bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::row::RunRow;
use crate::sql::{Tx, Value, damaged, params};
use crate::{Error, Result};

/// About what a row's key and its index entry take.
pub(super) const ROW_BYTES: u64 = 64;
const PART_BYTES: usize = 128 * 1024;

// The names in `run_texts`. The last four outlast the run's end.
pub(super) const GRANT: &str = "grant";
pub(super) const INPUT: &str = "input";
pub(super) const SETUP: &str = "setup";
pub(super) const HISTORY: &str = "history";
pub(super) const METADATA: &str = "metadata";
pub(super) const RESULT: &str = "result";
pub(super) const OUTPUT: &str = "output";
pub(super) const ERROR: &str = "error";

/// A statement for [`RunRow::remove`].
macro_rules! removal {
    ($rows:literal) => {
        concat!("DELETE FROM ", $rows, " RETURNING CAST(octet_length(body) AS BIGINT)")
    };
}
pub(super) use removal;

pub(super) fn row_bytes(body: &str) -> u64 {
    ROW_BYTES + body.len() as u64
}

pub(super) fn text(tx: &mut Tx, id: &str, name: &str) -> Result<Option<String>> {
    let sql = "SELECT body FROM run_texts WHERE run_id = $1 AND name = $2 ORDER BY part";
    Ok(tx.query(sql, params![id, name])?.into_iter().reduce(|text: String, part| text + &part))
}

/// A text as numbered rows, of which there is at least one. A database copies a row twice to store it.
pub(super) fn parts(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let mut rest = Some(text);
    (0..).map_while(move |number| {
        let (part, after) = rest?.split_at(rest?.floor_char_boundary(PART_BYTES));
        rest = Some(after).filter(|after| !after.is_empty());
        Some((number, part))
    })
}

pub(super) fn grant(tx: &mut Tx, id: &str) -> Result<String> {
    text(tx, id, GRANT)?.ok_or_else(|| damaged("an open run has no grant"))
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::Failed(error.to_string()))
}

pub(super) fn from_json<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|_| damaged("a run's JSON cannot be read"))
}

impl RunRow {
    /// Runs an `INSERT` of one row that holds `body`, and says whether it added the row.
    pub(super) fn add(
        &mut self,
        tx: &mut Tx,
        sql: &str,
        values: &[Value],
        body: &str,
    ) -> Result<bool> {
        let added = tx.execute(sql, values)?;
        self.bytes += added * row_bytes(body);
        Ok(added > 0)
    }

    /// Runs a [`removal`], whose `$1` is the run's id, and returns how many rows went.
    pub(super) fn remove(&mut self, tx: &mut Tx, sql: &str, key: &[Value]) -> Result<u64> {
        let values = [&[Value::Text(&self.head.id)], key].concat();
        let lengths: Vec<u64> = tx.query(sql, &values)?;
        self.bytes = self.bytes.saturating_sub(lengths.iter().map(|it| ROW_BYTES + it).sum());
        Ok(lengths.len() as u64)
    }

    pub(super) fn set_text(&mut self, tx: &mut Tx, name: &str, body: &str) -> Result<()> {
        self.remove(tx, removal!("run_texts WHERE run_id = $1 AND name = $2"), params![name])?;
        self.add_text(tx, name, body)
    }

    /// For a text that the run does not have.
    pub(super) fn add_text(&mut self, tx: &mut Tx, name: &str, body: &str) -> Result<()> {
        let (sql, id) = ("INSERT INTO run_texts VALUES ($1, $2, $3, $4)", self.head.id.clone());
        parts(body).try_for_each(|(part, body)| {
            self.add(tx, sql, params![id, name, part, body], body).map(drop)
        })
    }

    /// Removes what the run begins from, and what its beginning has stored.
    pub(super) fn remove_beginning(&mut self, tx: &mut Tx) -> Result<()> {
        let sql = removal!("run_texts WHERE run_id = $1 AND name IN ($2, $3, $4)");
        self.remove(tx, sql, params![INPUT, SETUP, HISTORY]).map(drop)
    }

    /// Deletes what only an open run needs.
    pub(super) fn remove_working_state(&mut self, tx: &mut Tx) -> Result<()> {
        let texts = removal!("run_texts WHERE run_id = $1 AND name IN ($2, $3, $4, $5)");
        self.remove(tx, texts, params![GRANT, INPUT, SETUP, HISTORY])?;
        for (may_have_rows, sql) in [
            (self.open_requests > 0, removal!("run_open_requests WHERE run_id = $1")),
            (self.can_continue, removal!("run_checkpoints WHERE run_id = $1")),
            (self.last_command > 0, removal!("run_commands WHERE run_id = $1")),
            (true, removal!("run_request_ids WHERE run_id = $1")),
        ] {
            if may_have_rows {
                self.remove(tx, sql, params![])?;
            }
        }
        self.open_requests = 0;
        self.can_continue = false;
        Ok(())
    }
}
