//! Whether the store's commits follow steps and not tokens, and whether runs share its syncs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::model::Model;
use super::turns::Server;
use super::{Goal, SETTLE, column, interleaved, keep_going, new_thread_id, ratio_row};
use crate::api::json_of;
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, block_on, table_head, verdict};

const STEPS: usize = 20;
pub(crate) const ONLY_LS: &str = "
    profiles.default.builtins = true
    profiles.default.subagents = false
    profiles.default.deny = ['shell', 'read', 'find', 'grep', 'write', 'edit']
";

/// Synced transactions, and the writes in them.
fn counters(gateway: &Gateway) -> [f64; 2] {
    ["store_commits_total", "store_writes_total"].map(|name| gateway.metric(name))
}

fn commits_of_turn(plan: &Plan, gateway: &Gateway, tokens: usize) -> Result<f64> {
    let (api, turns, [before, _]) = (gateway.api()?, plan.size(20, 1), counters(gateway));
    for _ in 0..turns {
        block_on(Server::Jangate.take_turn(&api, tokens))?;
        sleep(SETTLE);
    }
    Ok((counters(gateway)[0] - before) / f64::from(turns))
}

/// Writes a second, and writes a sync.
fn write_rate(plan: &Plan, gateway: &Gateway, at_once: usize) -> Result<[f64; 2]> {
    let (api, steps) = (gateway.api()?, plan.size(STEPS, 2));
    let (before, started) = (counters(gateway), Instant::now());
    keep_going(at_once, plan.size(Duration::from_secs(4), Duration::ZERO), async || {
        let body =
            json!({"input": format!("ls {steps}"), "threadId": new_thread_id(), "stream": false});
        let result = json_of(api.post("/v1/runs", &body)).await?;
        ensure!(result["is_error"] == false && result["num_turns"] == steps + 1, "{result}");
        Ok(())
    })?;
    let (seconds, after) = (started.elapsed().as_secs_f64(), counters(gateway));
    let [commits, writes] = [0, 1].map(|index| after[index] - before[index]);
    sleep(SETTLE);
    Ok([writes / seconds, writes / commits])
}

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    let config = Model::start().config() + HIGH_LIMITS + ONLY_LS;
    let gateway = Gateway::start_with(Gateway::setup_for_runs(plan, &config))?;
    let (tokens, at_once) = ([10, plan.size(10_000, 100)], [1, plan.size(64, 4)]);
    let commits = interleaved(plan.runs, &tokens, |it| commits_of_turn(plan, &gateway, *it))?;
    let rates = interleaved(plan.runs, &at_once, |it| write_rate(plan, &gateway, *it))?;
    table_head(
        &format!("The store's commits: median of {} interleaved rounds", plan.runs),
        &["", "With few", "With many", "Ratio", "Goal"],
    );
    let name = format!("Synced commits a turn, with {} and {} tokens", tokens[0], tokens[1]);
    let mut are_met = ratio_row(&name, &commits[0], &commits[1], Goal::AtMost(2.0));
    let rows = [("Writes a second", Goal::AtLeast(8.0)), ("Writes in each sync", Goal::None)];
    for (index, (name, goal)) in rows.into_iter().enumerate() {
        let name = format!("{name}, with 1 and {} runs at once", at_once[1]);
        are_met &= ratio_row(&name, &column(&rates[0], index), &column(&rates[1], index), goal);
    }
    Ok(verdict("each ratio", are_met))
}
