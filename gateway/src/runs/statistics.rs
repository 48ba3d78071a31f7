//! What a scrape reads of runs and their store. The store keeps the counts, so no run is read.

use std::time::Duration;

use jangate_protocol::runs::RunStatus;
use jangate_store::{Error, WriteCounts};
use tokio::time::timeout;

use super::Runs;

/// The other metrics matter most when the store is stuck.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct RunStatistics {
    /// Empty if the store did not say.
    pub(crate) open: Vec<(RunStatus, u64)>,
    pub(crate) written: WriteCounts,
    pub(crate) errors: u64,
    /// `None` on SQLite.
    pub(crate) statements: Option<u64>,
}

impl Runs {
    pub(crate) async fn statistics(&self) -> RunStatistics {
        let open = timeout(COUNT_TIMEOUT, self.count_open()).await;
        RunStatistics {
            open: open.ok().and_then(Result::ok).unwrap_or_default(),
            written: self.stores.durable.write_counts(),
            errors: self.stores.durable.error_count(),
            statements: self.stores.durable.statement_count(),
        }
    }

    async fn count_open(&self) -> Result<Vec<(RunStatus, u64)>, Error> {
        let mut open = self.stores.durable.count_open_runs().await?;
        let in_memory = self.stores.ephemeral.count_open_runs().await?;
        for (status, count) in &mut open {
            *count += in_memory.iter().find(|it| it.0 == *status).map_or(0, |it| it.1);
        }
        Ok(open)
    }
}
