//! What forwarding costs a stream, and what a turn costs Valkey.

use std::io::{BufRead, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use jangate_harness::free_address;
use serde_json::json;
use tempfile::TempDir;

use crate::peer::dial;
use crate::process;
use crate::target::{Gateway, HIGH_LIMITS, synthetic_child};
use crate::workloads::{flood_rate, stream_tokens};
use crate::{Plan, block_on, medians, table_head, verdict};

const FORWARDED_GOAL: f64 = 0.5;
/// Between turns, so that one's news is not merged with the next's.
const PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct Valkey {
    running: jangate_harness::Valkey,
    folder: TempDir,
}

impl Drop for Valkey {
    fn drop(&mut self) {
        block_on(self.running.kill());
    }
}

impl Valkey {
    pub(crate) fn start() -> Result<Self> {
        let running = block_on(jangate_harness::Valkey::start(free_address()));
        Ok(Self { running, folder: TempDir::new()? })
    }

    /// Their heartbeat is so slow that it adds nothing to what is measured.
    pub(crate) fn start_nodes(
        &self,
        plan: &Plan,
        count: usize,
        config: &str,
        child: &[String],
    ) -> Result<Vec<Gateway>> {
        let (address, secret) = (self.running.address, self.folder.path().join("secret"));
        std::fs::write(&secret, "a secret for as long as this benchmark runs")?;
        let node = |_| {
            let setup = Gateway::setup(plan, config, child).node(free_address(), address, &secret);
            Gateway::start_with(setup.set("cluster.heartbeat", "10m"))
        };
        (0..count).map(node).collect()
    }
}

struct Cluster {
    nodes: Vec<Gateway>,
    valkey: Valkey,
}

impl Cluster {
    fn start(plan: &Plan, nodes: usize) -> Result<Self> {
        let valkey = Valkey::start()?;
        let nodes = valkey.start_nodes(plan, nodes, HIGH_LIMITS, &synthetic_child(0)?)?;
        Ok(Self { nodes, valkey })
    }

    /// Those inside scripts included.
    fn commands(&self) -> Result<f64> {
        let mut valkey = dial(self.valkey.running.address)?;
        valkey.get_mut().write_all(b"INFO stats\r\n")?;
        let mut lines = valkey.lines().map_while(Result::ok);
        lines
            .find_map(|line| line.strip_prefix("total_commands_processed:")?.parse().ok())
            .context("no count")
    }

    /// Valkey's commands and CPU microseconds for each turn of a user who also has a lease on another node.
    fn cost_of_turn(&self, turns: u32, tokens: u64) -> Result<[f64; 2]> {
        let (mut peer, _other) = (self.nodes[0].connect()?, self.nodes[1].connect()?);
        peer.start_session()?;
        std::thread::sleep(PAUSE * 20);
        let cpu = || process::cpu_seconds(self.valkey.running.pid as u32) * 1e6;
        let before = [self.commands()?, cpu()];
        for _ in 0..turns {
            stream_tokens(&mut peer, tokens, 0)?;
            std::thread::sleep(PAUSE);
        }
        std::thread::sleep(PAUSE * 20);
        Ok([self.commands()? - before[0] - 1.0, cpu() - before[1]]
            .map(|total| total / f64::from(turns)))
    }

    /// Of a lease on the first node, resumed at the one given.
    fn flood_through(&self, plan: &Plan, node: usize) -> Result<f64> {
        let mut first = self.nodes[0].connect()?;
        first.start_session()?;
        let lease = first.call("gateway/resumable", json!({}))?["leaseId"].take();
        let mut peer = self.nodes[node].open("/v1/rpc?resume=1")?;
        peer.call("gateway/resume", json!({"leaseId": lease, "received": 0}))?;
        flood_rate(plan, &mut peer)
    }
}

/// Thousands of frames a second, through a node that does not hold the lease.
pub(crate) fn forwarded_flood(plan: &Plan) -> Result<f64> {
    Cluster::start(plan, 2)?.flood_through(plan, 1)
}

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    let run = |_| Ok([Cluster::start(plan, 2)?.flood_through(plan, 0)?, forwarded_flood(plan)?]);
    let [local, forwarded] = medians(&(0..plan.runs).map(run).collect::<Result<Vec<_>>>()?);
    table_head("Cluster: the token flood, in k frames/s", &["Local", "Forwarded", "Ratio"]);
    println!("| {local:.0} | {forwarded:.0} | {:.2} |\n", forwarded / local);

    table_head("Valkey, for each turn", &["Nodes", "Tokens", "Commands", "CPU, µs"]);
    let mut counts = Vec::new();
    for (nodes, tokens) in [(2, 10), (2, 10_000), (8, 10)] {
        let [commands, cpu] =
            Cluster::start(plan, nodes)?.cost_of_turn(plan.size(200, 3), tokens)?;
        println!("| {nodes} | {tokens} | {commands:.1} | {cpu:.0} |");
        counts.push(commands);
    }
    let is_met = forwarded / local >= FORWARDED_GOAL
        && counts.iter().all(|count| count.round() <= counts[0].round());
    Ok(verdict(
        &format!("at least {FORWARDED_GOAL} ×, and no more commands with more tokens or nodes"),
        is_met,
    ))
}
