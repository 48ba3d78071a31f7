//! Postgres's work, by its own counts, so that nothing that a node sends can go uncounted.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use jangate_harness::Postgres;

use super::Backing;
use crate::target::Gateway;
use crate::{block_on, process};

/// `BEGIN`, `COMMIT` and savepoints count. The benchmark's own queries name `pg_stat` or `_wal_`.
const STATEMENTS: &str = "SELECT coalesce(sum(calls), 0) FROM public.pg_stat_statements
                          WHERE query !~ 'pg_stat_statements|pg_\\w+_wal_'";
const LOG_END: &str = "SELECT pg_current_wal_flush_lsn()";

pub(super) struct Work {
    pub(super) statements: f64,
    /// Of transactions that wrote.
    pub(super) commits: f64,
    /// Those that waited for a sync. Postgres does not tell them apart, so the nodes count them.
    pub(super) synced_commits: f64,
    pub(super) cpu_seconds: f64,
    /// The time over which the statements were counted.
    pub(super) time: Duration,
}

/// By process id.
fn cpu_seconds(postgres: &Postgres) -> HashMap<u32, f64> {
    let postmaster = postgres.pid() as u32;
    let processes = process::children(postmaster).into_iter().chain([postmaster]);
    processes.map(|pid| (pid, process::cpu_seconds(pid))).collect()
}

impl Backing {
    /// With the extensions that [`Self::work_during`] needs. They come with Postgres 15 and later.
    pub(super) fn start_counting() -> Result<Self> {
        let mut backing = Self::start()?;
        let postgres = &mut backing.postgres;
        block_on(async {
            postgres.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements").await;
            postgres.sql("ALTER SYSTEM SET wal_keep_size = '1GB'").await;
            postgres.stop().await;
            postgres.start_again().await;
            for name in ["pg_stat_statements", "pg_walinspect"] {
                postgres.sql(&format!("CREATE EXTENSION {name} SCHEMA public")).await;
            }
        });
        Ok(backing)
    }

    pub(super) fn work_during<T>(
        &self,
        nodes: &[Gateway],
        load: impl FnOnce() -> Result<T>,
    ) -> Result<(Work, T)> {
        let sql = |sql: &str| block_on(self.postgres.sql(sql));
        let synced = || nodes.iter().map(|it| it.metric("store_commits_total")).sum::<f64>();
        let synced_before = synced();
        let (log_start, before) = (sql(LOG_END), sql(STATEMENTS).parse::<f64>()?);
        let (started, cpu_before) = (Instant::now(), cpu_seconds(&self.postgres));
        let outcome = load()?;
        let rise = |(pid, now): (u32, f64)| (now - cpu_before.get(&pid).unwrap_or(&0.0)).max(0.0);
        let cpu_seconds = cpu_seconds(&self.postgres).into_iter().map(rise).sum();
        let (statements, time) = (sql(STATEMENTS).parse::<f64>()? - before, started.elapsed());
        let synced_commits = synced() - synced_before;
        let commits = match sql(LOG_END) {
            log_end if log_end == log_start => 0.0,
            log_end => sql(&format!(
                "SELECT count(*) FROM public.pg_get_wal_records_info('{log_start}', '{log_end}')
                 WHERE resource_manager = 'Transaction' AND record_type = 'COMMIT'"
            ))
            .parse()?,
        };
        Ok((Work { statements, commits, synced_commits, cpu_seconds, time }, outcome))
    }
}
