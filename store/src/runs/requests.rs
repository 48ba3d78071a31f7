//! A run's requests: the ids of all that it has made, and the events of those that are open.

use std::time::Duration;

use super::Commanded;
use super::row::RunRow;
use super::texts::removal;
use crate::Result;
use crate::sql::{Tx, params};

/// The open requests' events, oldest first.
pub(super) fn events(tx: &mut Tx, id: &str) -> Result<Vec<String>> {
    tx.query("SELECT body FROM run_open_requests WHERE run_id = $1 ORDER BY number", params![id])
}

/// The open requests' ids and ages, oldest first.
pub(super) fn ages(tx: &mut Tx, id: &str) -> Result<Vec<(String, Duration)>> {
    let sql =
        "SELECT request_id, asked_at FROM run_open_requests WHERE run_id = $1 ORDER BY number";
    let (open, now): (Vec<(String, u64)>, _) = (tx.query(sql, params![id])?, tx.now_micros()?);
    Ok(open
        .into_iter()
        .map(|(id, at)| (id, Duration::from_micros(now.saturating_sub(at))))
        .collect())
}

/// Why this request cannot be answered, unless it can.
pub(super) fn refusal(tx: &mut Tx, id: &str, request_id: &str) -> Result<Option<Commanded>> {
    let mut finds = |sql| tx.query_one::<bool>(sql, params![id, request_id]).map(|it| it.is_some());
    Ok(if finds("SELECT TRUE FROM run_open_requests WHERE run_id = $1 AND request_id = $2")? {
        None
    } else if finds("SELECT TRUE FROM run_request_ids WHERE run_id = $1 AND body = $2")? {
        Some(Commanded::NotOpen(request_id.into()))
    } else {
        Some(Commanded::UnknownRequest(request_id.into()))
    })
}

impl RunRow {
    /// Does nothing if the run has had this id. Without an event, the request is closed from the start.
    pub(super) fn add_request(
        &mut self,
        tx: &mut Tx,
        request_id: &str,
        event: Option<&str>,
    ) -> Result<()> {
        let id = self.head.id.clone();
        let sql = "INSERT INTO run_request_ids VALUES ($1, $2) ON CONFLICT DO NOTHING";
        if let (true, Some(event)) =
            (self.add(tx, sql, params![id, request_id], request_id)?, event)
        {
            self.last_request += 1;
            self.open_requests += 1;
            let (number, now) = (self.last_request, tx.now_micros()?);
            let sql = "INSERT INTO run_open_requests VALUES ($1, $2, $3, $4, $5)";
            self.add(tx, sql, params![id, request_id, number, now, event], event)?;
        }
        Ok(())
    }

    pub(super) fn close_request(&mut self, tx: &mut Tx, request_id: &str) -> Result<()> {
        let sql = removal!("run_open_requests WHERE run_id = $1 AND request_id = $2");
        let closed = self.remove(tx, sql, params![request_id])?;
        self.open_requests = self.open_requests.saturating_sub(closed);
        Ok(())
    }

    pub(super) fn close_all_requests(&mut self, tx: &mut Tx) -> Result<()> {
        self.open_requests = 0;
        self.remove(tx, removal!("run_open_requests WHERE run_id = $1"), params![]).map(drop)
    }
}
