//! The proof for a cluster: three nodes on Postgres, which are killed and paused.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jangate_harness::{Postgres, Provider};

use super::faults::{Fault, Reach};
use super::{Trial, in_kept_folder, node_setup, prove};
use crate::Plan;
use crate::cluster::join;

pub(super) const HEARTBEAT: Duration = Duration::from_millis(200);
const NODES: usize = 3;
const KINDS: [Fault; 6] = [
    Fault::KillGateway,
    Fault::KillUntilRemoved,
    Fault::ShortPause(Reach::Gateway),
    Fault::ShortPause(Reach::WithChildren),
    Fault::LongPause(Reach::Gateway),
    Fault::LongPause(Reach::WithChildren),
];

pub(super) async fn is_member(postgres: &Postgres, node: SocketAddr) -> bool {
    postgres.sql(&format!("SELECT count(*) FROM nodes WHERE address = '{node}'")).await != "0"
}

pub(crate) fn run(plan: &Plan) -> Result<bool> {
    in_kept_folder(plan, async |folder: &Path| {
        let (provider, postgres) = (Provider::start().await, Postgres::start().await);
        let setup = |node| {
            let home = folder.join(format!("node-{node}"));
            std::fs::create_dir(&home)?;
            join(node_setup(plan, &provider, &home), &postgres, folder, HEARTBEAT)
        };
        let trial = Trial {
            name: "Failover",
            setups: (0..NODES).map(setup).collect::<Result<_>>()?,
            postgres: Some(&postgres),
            kinds: &KINDS,
            faults: plan.kills.unwrap_or(plan.size(300, 20)),
        };
        let outcome = prove(plan, provider, trial).await;
        if outcome.is_err() {
            let runs = postgres.sql("SELECT row_to_json(runs) FROM runs ORDER BY created_at").await;
            std::fs::write(folder.join("runs.jsonl"), runs)?;
            std::fs::write(folder.join("postgres.log"), postgres.log())?;
        }
        outcome
    })
}
