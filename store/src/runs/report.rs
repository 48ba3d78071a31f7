//! The changes of a run that are reported outside the gateway.

use super::row::RunRow;
use crate::Result;
use crate::sql::Tx;

/// Called in the transaction in which an accepted run starts to wait, makes new requests while it
/// waits, or ends. Its rows have the change by then, and a repeated commit does not call it again.
pub(super) fn status_change(_tx: &mut Tx, run: &RunRow) -> Result<()> {
    tracing::debug!(run = run.head.id, status = run.head.status.as_str(), "storing a run's status");
    Ok(())
}
