//! The changes of a run that are reported outside the gateway, by webhooks.

use jangate_protocol::runs::RunStatus;

use super::row::RunRow;
use super::texts::{METADATA, from_json, text};
use crate::Result;
use crate::sql::{Tx, damaged, params};
use crate::webhooks::{self, RunEvent};

/// Called in the transaction in which an accepted run starts to wait, makes new requests while it
/// waits, or ends. Its rows have the change by then, and a repeated commit does not call it again.
pub(super) fn status_change(tx: &mut Tx, run: &RunRow) -> Result<()> {
    report(tx, run, run.head.status)
}

/// Called before a run is deleted with its thread. Nobody can answer it any more, but its receivers
/// still wait for its end.
pub(super) fn deletion(tx: &mut Tx, run: &RunRow) -> Result<()> {
    webhooks::withdraw_waiting(tx, &run.head.id)?;
    let is_cut_short = run.head.is_accepted && !run.has_ended();
    if is_cut_short { report(tx, run, RunStatus::Cancelled) } else { Ok(()) }
}

fn report(tx: &mut Tx, RunRow { head, .. }: &RunRow, status: RunStatus) -> Result<()> {
    webhooks::queue(tx, status, |tx| {
        let sql = "SELECT issuer, tenant, subject, schedule_id FROM runs
                   JOIN run_users ON run_users.id = user_id WHERE runs.id = $1";
        let found = tx.query_one(sql, params![head.id])?;
        let (owner, schedule_id) = found.ok_or_else(|| damaged("a run has no user"))?;
        let metadata = text(tx, &head.id, METADATA)?.as_deref().map(from_json).transpose()?;
        let (run_id, thread_id) = (head.id.clone(), head.thread_id.clone());
        Ok(RunEvent { run_id, thread_id, status, metadata, owner, schedule_id })
    })
}
