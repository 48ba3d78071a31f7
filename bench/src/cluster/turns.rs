//! What a stored turn and an idle node cost Postgres, and what Postgres costs a node's turns.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jangate_harness::Setup;

use super::database::Work;
use super::{Backing, SLOW_HEARTBEAT};
use crate::bridges::figure;
use crate::runs::model::Model;
use crate::runs::turns::{AT_ONCE, SHORT, Server};
use crate::runs::{Goal, SETTLE, column, interleaved, keep_going, ratio_row};
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, block_on, medians, table_head};

/// Between turns, so that they share no transaction.
const PAUSE: Duration = Duration::from_millis(30);
const IDLE_HEARTBEAT: Duration = Duration::from_millis(200);
const COSTS: [&str; 4] = ["Statements", "Commits that wrote", "Of those, synced", "CPU, ms"];

fn setup(plan: &Plan, model: &Model) -> Setup {
    Gateway::setup_for_runs(plan, &(model.config() + HIGH_LIMITS))
}

/// As in [`COSTS`].
fn costs_of_each(work: &Work, count: f64) -> [f64; 4] {
    [work.statements, work.commits, work.synced_commits, work.cpu_seconds * 1e3]
        .map(|total| total / count)
}

struct Cluster {
    nodes: Vec<Gateway>,
    backing: Backing,
}

impl Cluster {
    fn start(plan: &Plan, model: &Model, nodes: usize, heartbeat: Duration) -> Result<Self> {
        let backing = Backing::start_counting()?;
        let nodes = backing.start_nodes(heartbeat, (0..nodes).map(|_| setup(plan, model)))?;
        Ok(Self { nodes, backing })
    }

    /// The turns go to each node in turn, and their user keeps a lease on one.
    fn costs_of_turn(&self, plan: &Plan, tokens: usize) -> Result<[f64; 4]> {
        let mut lease = self.nodes[0].connect()?;
        lease.start_session()?;
        let apis = self.nodes.iter().map(Gateway::api).collect::<Result<Vec<_>>>()?;
        let take_turns = |count, tokens| {
            for api in apis.iter().cycle().take(count) {
                block_on(Server::Jangate.take_turn(api, tokens))?;
                sleep(PAUSE);
            }
            sleep(SETTLE);
            Ok(())
        };
        // The first turns open connections, and load the user's account.
        take_turns(apis.len(), 1)?;
        let turns = plan.size(24, 2);
        let (work, ()) = self.backing.work_during(&self.nodes, || take_turns(turns, tokens))?;
        ensure!(work.statements > 0.0 && work.commits > 0.0, "Postgres has counted no work");
        Ok(costs_of_each(&work, turns as f64))
    }

    fn costs_of_heartbeat(&self, plan: &Plan) -> Result<[f64; 4]> {
        // What follows a node's start is not counted.
        sleep(IDLE_HEARTBEAT * plan.size(8, 1));
        let (work, ()) = self.backing.work_during(&self.nodes, || {
            sleep(IDLE_HEARTBEAT * plan.size(25, 2));
            Ok(())
        })?;
        let heartbeats = work.time.div_duration_f64(IDLE_HEARTBEAT) * self.nodes.len() as f64;
        Ok(costs_of_each(&work, heartbeats))
    }
}

fn print_costs(name: &str, costs: [f64; 4]) {
    println!("| {name} | {} |", costs.map(figure).join(" | "));
}

pub(super) fn compare_costs(plan: &Plan) -> Result<bool> {
    let (model, [few, many], long) = (Model::start(), [2, plan.size(8, 3)], plan.size(10_000, 100));
    let start = |nodes, heartbeat| Cluster::start(plan, &model, nodes, heartbeat);
    let mut idle = Vec::new();
    for nodes in [few, many] {
        idle.push((nodes, start(nodes, IDLE_HEARTBEAT)?.costs_of_heartbeat(plan)?));
    }
    let (small, large) = (start(few, SLOW_HEARTBEAT)?, start(many, SLOW_HEARTBEAT)?);
    let cases = [(&small, 10), (&small, long), (&large, 10)];
    let costs = interleaved(plan.runs, &cases, |(it, tokens)| it.costs_of_turn(plan, *tokens))?;

    table_head("\nPostgres's work", &[&["For each"][..], &COSTS].concat());
    for ((cluster, tokens), rounds) in cases.iter().zip(&costs) {
        let name = format!("Turn of {tokens} tokens, with {} nodes", cluster.nodes.len());
        print_costs(&name, medians(rounds));
    }
    for (nodes, costs) in idle {
        print_costs(&format!("Heartbeat of an idle node, one of {nodes}"), costs);
    }
    table_head("", &["Statements a turn", "With few", "With many", "Ratio", "Goal"]);
    let [base, with_tokens, with_nodes] = [0, 1, 2].map(|case| column(&costs[case], 0));
    let name = format!("10 and {long} tokens");
    let is_met = ratio_row(&name, &base, &with_tokens, Goal::AtMost(2.0));
    // A timer can add a fraction of a statement to either.
    let [base, with_nodes] =
        [base, with_nodes].map(|rounds| rounds.into_iter().map(f64::round).collect::<Vec<_>>());
    let name = format!("{few} and {many} nodes, in whole statements");
    Ok(is_met & ratio_row(&name, &base, &with_nodes, Goal::AtMost(1.0)))
}

/// Returns how many turns were taken, and how many that is a second.
fn keep_busy(node: &Gateway, time: Duration) -> Result<(f64, f64)> {
    let (api, started) = (node.api()?, Instant::now());
    let turn = async || Server::Jangate.take_turn(&api, SHORT).await.map(drop);
    let turns = keep_going(AT_ONCE, time, turn)?;
    let rate = turns / started.elapsed().as_secs_f64();
    sleep(SETTLE);
    Ok((turns, rate))
}

pub(super) fn compare_rates(plan: &Plan) -> Result<bool> {
    let (model, backing) = (Model::start(), Backing::start()?);
    let on_sqlite = Gateway::start_with(setup(plan, &model))?;
    let alone = Gateway::start_with(setup(plan, &model).set("store.url", &backing.postgres.url()))?;
    let cluster = Cluster::start(plan, &model, 1, Duration::from_secs(2))?;
    let nodes = [&on_sqlite, &alone, &cluster.nodes[0]];
    let time = plan.size(Duration::from_secs(3), Duration::ZERO);
    for node in nodes {
        keep_busy(node, time / 3)?;
    }
    let rates = interleaved(plan.runs, &nodes, |node| Ok(keep_busy(node, time)?.1))?;
    let (work, (turns, _)) =
        cluster.backing.work_during(&cluster.nodes, || keep_busy(&cluster.nodes[0], time))?;

    let title = format!("\nOne node, with {AT_ONCE} turns of {SHORT} tokens at a time");
    table_head(&title, &["Turns a second", "SQLite", "Postgres", "Ratio", "Goal"]);
    let is_met = ratio_row("Without `[cluster]`", &rates[0], &rates[1], Goal::AtLeast(0.5))
        & ratio_row("As a cluster's only node", &rates[0], &rates[2], Goal::AtLeast(0.5));
    table_head("", &[&["Postgres's work for each"][..], &COSTS].concat());
    print_costs("Turn of that cluster", costs_of_each(&work, turns));
    Ok(is_met)
}
