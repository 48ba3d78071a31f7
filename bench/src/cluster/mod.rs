//! What a cluster costs: forwarding, the database's work, and the wait when a node goes.

mod database;
pub(crate) mod flood;
mod takeover;
mod turns;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jangate_harness::{Postgres, Setup, free_address};
use tempfile::TempDir;

use crate::process::wait_until;
use crate::target::{Gateway, isolated};
use crate::{Benchmark, Plan, block_on, run_parts};

/// So slow that it adds nothing to what is measured.
pub(crate) const SLOW_HEARTBEAT: Duration = Duration::from_mins(10);
/// A node is removed once it has missed this many.
pub(crate) const MISSED_HEARTBEATS: u32 = 5;
const PARTS: [(&str, Benchmark); 4] = [
    ("flood", flood::compare),
    ("statements", turns::compare_costs),
    ("turns", turns::compare_rates),
    ("takeover", takeover::measure),
];

/// Makes `setup` a node. The cluster's secret and its users' volume go in the folder `shared`.
pub(crate) fn join(
    setup: Setup,
    postgres: &Postgres,
    shared: &Path,
    heartbeat: Duration,
) -> Result<Setup> {
    let secret = shared.join("secret");
    std::fs::write(&secret, "a secret for as long as this benchmark runs")?;
    Ok((setup.node(free_address(), &postgres.url(), &secret))
        .set("server.users_dir", &shared.join("users").to_string_lossy())
        .set("cluster.heartbeat", &format!("{}ms", heartbeat.as_millis())))
}

/// The database and the folder that nodes share. It has to outlive them.
pub(crate) struct Backing {
    postgres: Postgres,
    shared: TempDir,
}

impl Backing {
    pub(crate) fn start() -> Result<Self> {
        Ok(Self { postgres: block_on(Postgres::start()), shared: TempDir::new()? })
    }

    /// Returns once each node knows all the others.
    pub(crate) fn start_nodes(
        &self,
        heartbeat: Duration,
        setups: impl IntoIterator<Item = Setup>,
    ) -> Result<Vec<Gateway>> {
        let start =
            |it| Gateway::start_with(join(it, &self.postgres, self.shared.path(), heartbeat)?);
        let nodes = setups.into_iter().map(start).collect::<Result<Vec<_>>>()?;
        wait_until_whole(&nodes).map(|()| nodes)
    }
}

fn wait_until_whole(nodes: &[Gateway]) -> Result<()> {
    let knows_all =
        |it: &Gateway| it.is_ready() && it.metric("cluster_nodes") == nodes.len() as f64;
    wait_until("the cluster to form", || Ok(nodes.iter().all(knows_all)))
}

/// False for a build that has no `[store]` table.
pub(crate) fn can_use_postgres(plan: &Plan) -> Result<bool> {
    let home = TempDir::new()?;
    std::fs::write(home.path().join(Setup::CONFIG_FILE), "[store]\n")?;
    let mut check = isolated(&plan.jangate, home.path());
    Ok(check.args(["config", "check", Setup::CONFIG_FILE]).output()?.status.success())
}

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    run_parts(plan, &PARTS)
}
