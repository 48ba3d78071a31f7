//! How long a viewer waits when the node that has its run dies or drains.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jangate_harness::process::signal;
use jangate_harness::{Exchange, Provider};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Backing, MISSED_HEARTBEATS, wait_until_whole};
use crate::api::{Lines, accepted, json_of};
use crate::bridges::figure;
use crate::process::wait_until;
use crate::runs::commits::ONLY_LS;
use crate::runs::new_thread_id;
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, block_on, median, table_head};

/// How many runs the node has when it goes.
const RUNS: usize = 8;
/// The key that only this node's children give the provider.
const LEAVING_KEY: &str = "key-of-the-node-that-goes";

#[derive(Clone, Copy)]
enum Loss {
    Death,
    Drain,
}

/// The first node goes, and the viewers are on the second.
struct Stage {
    nodes: Vec<Gateway>,
    provider: Provider,
    heartbeat: Duration,
}

fn is_from_leaving_node(request: &Exchange) -> bool {
    request.headers.get("authorization").is_some_and(|it| *it == format!("Bearer {LEAVING_KEY}"))
}

/// Reads up to the record that has this value under this key.
async fn read_to(viewer: &mut Lines, key: &str, value: &str) -> Result<Value> {
    while let Some(line) = viewer.next().await? {
        if let Some(data) = line.strip_prefix("data: ") {
            let record: Value = serde_json::from_str(data)?;
            if record[key] == value {
                return Ok(record);
            }
        }
    }
    bail!("a viewer's stream ended before the {key} `{value}`")
}

impl Stage {
    /// Returns a viewer who has seen the run's first token, and the reply, which is still open.
    async fn start_run(&mut self) -> Result<(Lines, Exchange)> {
        let body = json!({"input": "Go on.", "threadId": new_thread_id(), "background": true});
        let run = json_of(self.nodes[0].api()?.post("/v1/runs", &body)).await?;
        let route = format!("/v1/runs/{}/events", run["runId"].as_str().context("no run")?);
        let mut viewer = Lines::new(accepted(self.nodes[1].api()?.get(&route)).await?);
        let mut reply = self.provider.next().await;
        ensure!(is_from_leaving_node(&reply), "a run did not start on the node that took it");
        reply.token("before");
        read_to(&mut viewer, "text", "before").await?;
        Ok((viewer, reply))
    }

    /// Returns when the last viewer had a token from another node. The runs then complete.
    async fn go_on(&mut self, mut viewers: Vec<Lines>) -> Result<Instant> {
        // They stay open, since the end of a run would bring its text through the store.
        let mut replies = Vec::new();
        for _ in &viewers {
            let mut reply = self.provider.next().await;
            ensure!(!is_from_leaving_node(&reply), "a run went on at the node that was to go");
            reply.token("after");
            replies.push(reply);
        }
        for viewer in &mut viewers {
            read_to(viewer, "text", "after").await?;
        }
        let streamed = Instant::now();
        for reply in replies {
            reply.finish("stop");
        }
        for viewer in &mut viewers {
            let result = read_to(viewer, "type", "result").await?;
            ensure!(result["is_error"] == false, "a run failed: {result}");
        }
        Ok(streamed)
    }

    /// In heartbeats. `phase` is a part of one to wait first, so that rounds differ in where they fall.
    fn wait_after(&mut self, loss: Loss, phase: f64) -> Result<f64> {
        let runs = (0..RUNS).map(|_| block_on(self.start_run()));
        let (viewers, mut replies): (Vec<_>, Vec<_>) = runs.collect::<Result<_>>()?;
        sleep(self.heartbeat.mul_f64(phase));
        let leaving = &self.nodes[0];
        let started = match loss {
            Loss::Death => {
                signal(leaving.pid() as i32, Signal::KILL);
                Instant::now()
            }
            Loss::Drain => {
                signal(leaving.pid() as i32, Signal::TERM);
                wait_until("the drain to begin", || Ok(!leaving.is_ready()))?;
                let started = Instant::now();
                for reply in replies.drain(..) {
                    reply.call(&[("ls", "{}")]);
                }
                started
            }
        };
        let wait = block_on(self.go_on(viewers))? - started;
        self.nodes[0].start_again();
        wait_until_whole(&self.nodes)?;
        Ok(wait.div_duration_f64(self.heartbeat))
    }
}

pub(super) fn measure(plan: &Plan) -> Result<bool> {
    let (backing, provider) = (Backing::start()?, block_on(Provider::start()));
    let heartbeat = Duration::from_millis(plan.size(500, 200));
    let setup = || Gateway::setup_for_runs(plan, HIGH_LIMITS).config(ONLY_LS).provider(&provider);
    let setups = [setup().set("providers.p.api_key", LEAVING_KEY), setup(), setup()];
    let mut stage = Stage { nodes: backing.start_nodes(heartbeat, setups)?, provider, heartbeat };
    // A node that has only just started removes no other.
    sleep(heartbeat * (MISSED_HEARTBEATS + 1));
    let mut rows = [
        ("Its `kill -9`", Loss::Death, 7.0, Vec::new()),
        ("The end of their steps, in its drain", Loss::Drain, 1.0, Vec::new()),
    ];
    for _ in 0..plan.runs {
        for (name, loss, _, waits) in &mut rows {
            waits.push(stage.wait_after(*loss, fastrand::f64()).context(*name)?);
        }
    }
    table_head(
        &format!("\nHeartbeats of {heartbeat:?} until all {RUNS} runs of a node stream again"),
        &["From", "Median", "Slowest round", "Goal"],
    );
    let mut are_met = true;
    for (name, _, most, waits) in rows {
        let slowest = waits.iter().copied().fold(0.0, f64::max);
        let missed = if slowest <= most { "" } else { ", missed" };
        println!("| {name} | {} | {} | ≤ {most}{missed} |", figure(median(waits)), figure(slowest));
        are_met &= slowest <= most;
    }
    Ok(are_met)
}
