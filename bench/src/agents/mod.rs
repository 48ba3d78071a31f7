//! A warm turn of each preset's agent through the gateway, beside the same agent on bare pipes.

mod bare;
mod bridged;

use std::env;
use std::time::Instant;

use anyhow::{Context, Result};
use jangate_harness::{PrivateNetwork, Setup};
use serde_json::Value;

use self::bare::Bare;
use self::bridged::Bridged;
use crate::process::{private_kib, whole_kib};
use crate::provider::Provider;
use crate::runs::{Goal, interleaved, ratio_row};
use crate::{Benchmark, Plan, median, milliseconds_since, run_parts, table_head};

const PARTS: [(&str, Benchmark); 3] = [
    ("codex", |plan| compare_agent(plan, "codex")),
    ("opencode", |plan| compare_agent(plan, "opencode")),
    ("qwen", |plan| compare_agent(plan, "qwen")),
];
const UNTIMED_TURNS: usize = 2;

trait Agent {
    fn open_session(&mut self) -> Result<Value>;
    /// Fails unless the model's text arrives.
    fn take_turn(&mut self, session: &Value) -> Result<()>;
}

/// A bare agent has no sandbox, so this program runs again where there is nothing but loopback.
pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    if PrivateNetwork::is_inside() {
        return run_parts(plan, &PARTS);
    }
    let network = PrivateNetwork::new();
    let mut again = network.command(env::current_exe()?);
    again.args(["--only", "agents", "--check", "--runs", &plan.runs.to_string()]);
    again.args(["--workload", &plan.workload]).arg("--jangate").arg(&plan.jangate);
    let status = again.args(plan.is_quick.then_some("--quick")).status()?;
    match status.code() {
        Some(0) => Ok(true),
        Some(crate::MISSED) => Ok(false),
        _ => anyhow::bail!("it failed in its network namespace"),
    }
}

/// Where `tests/agents/install` has put them, and then the usual folders.
fn search_path() -> Result<String> {
    let folder = env::var("JANGATE_TEST_AGENTS").context("set JANGATE_TEST_AGENTS")?;
    anyhow::ensure!(std::fs::exists(&folder)?, "run `tests/agents/install {folder}` first");
    Ok(format!("{folder}/bin:{}", env::var("PATH")?))
}

fn median_turn(agent: &mut dyn Agent, turns: usize) -> Result<f64> {
    let session = agent.open_session()?;
    let timed = |_| {
        let started = Instant::now();
        agent.take_turn(&session).map(|()| milliseconds_since(started))
    };
    let mut times = (0..UNTIMED_TURNS + turns).map(timed).collect::<Result<Vec<_>>>()?;
    Ok(median(times.split_off(UNTIMED_TURNS)))
}

fn compare_agent(plan: &Plan, name: &str) -> Result<bool> {
    let provider = Provider::start_in_full(1)?;
    let mut bridged = Bridged::start(plan, name, &provider)?;
    let mut bare = Bare::start(Setup::of(&plan.jangate).unprivileged(), name, &provider)?;
    let turns = plan.size(20, 3);
    let rounds = interleaved(plan.runs, &[true, false], |is_bare| {
        median_turn(if *is_bare { &mut bare } else { &mut bridged }, turns)
    })?;
    // It shares the agent's files, and so would halve that part of its memory.
    bare.stop()?;

    table_head(
        &format!("`{name}`: median of {} interleaved rounds", plan.runs),
        &["", "The agent", "With jangate", "Ratio", "Goal"],
    );
    let is_fast = ratio_row("A warm turn, ms", &rounds[0], &rounds[1], Goal::AtMost(1.1));
    let (ours, its) = bridged.processes()?;
    let row = |name, kib: fn(u32) -> Result<f64>, goal| -> Result<bool> {
        let mib =
            |pids: &[u32]| pids.iter().map(|pid| Ok(kib(*pid)? / 1024.0)).sum::<Result<f64>>();
        Ok(ratio_row(name, &[mib(&its)?], &[mib(&ours)?], goal))
    };
    let is_small = row("Memory, and what the bridge adds, MiB", whole_kib, Goal::AtMost(0.02))?;
    row("Of that, private", private_kib, Goal::None)?;
    println!();
    Ok(is_fast && is_small)
}
