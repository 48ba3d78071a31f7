//! Whether parked runs cost anything: a gateway with 100,000 of them, beside one with 100 and one with none.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use jangate_harness::Setup;
use serde_json::{Value, json};

use super::model::Model;
use super::{Goal, SETTLE, column, copies, interleaved, new_thread_id, ratio_row};
use crate::api::{Api, json_of};
use crate::peer::Peer;
use crate::process::{self, wait_until};
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, block_on, median, milliseconds_since, table_head, verdict};

const PARKING: &str = "
    runs.park_after = '1ms'
    limits.open_runs = 1000000
    limits.run_storage = '100GiB'
";
const INBOX: &str = "/v1/runs?status=waiting";

/// Starts a run that asks for an approval, and returns it once it does.
async fn start_waiting(api: &Api) -> Result<Value> {
    let body = json!({
        "input": "host__refund 1",
        "threadId": new_thread_id(),
        "background": true,
        "approve": "ask",
        "tools": [{"name": "refund"}],
    });
    let run = json_of(api.post("/v1/runs", &body)).await?;
    let run = json_of(api.get(&format!("{}?wait=1m", route(&run)?))).await?;
    ensure!(run["status"] == "waiting", "a run does not wait: {run}");
    Ok(run)
}

fn route(run: &Value) -> Result<String> {
    Ok(format!("/v1/runs/{}", run["runId"].as_str().context("a run has no id")?))
}

/// From the answer's post until the run has gone on in a new child, and completed.
async fn time_answer(api: &Api, run: &Value) -> Result<f64> {
    let (route, started) = (route(run)?, Instant::now());
    let answer = json!({"requestId": run["pending"][0]["request_id"], "decision": "deny"});
    json_of(api.post(&format!("{route}/answers"), &answer)).await?;
    let run = json_of(api.get(&format!("{route}?wait=1m"))).await?;
    ensure!(run["status"] == "completed", "an answered run did not complete: {run}");
    Ok(milliseconds_since(started))
}

fn wait_until_all_are_parked(gateway: &Gateway) -> Result<()> {
    let api = gateway.api()?;
    wait_until("runs to park", || {
        Ok(block_on(json_of(api.get("/v1/leases")))?["leases"] == json!([]))
    })?;
    sleep(SETTLE);
    Ok(())
}

/// The data of a stopped gateway that has `real` parked runs, and copies of them up to `count`.
fn with_parked(plan: &Plan, model: &Model, real: usize, count: usize) -> Result<Setup> {
    let setup = Gateway::setup_for_runs(plan, &(model.config() + HIGH_LIMITS + PARKING));
    let gateway = Gateway::start_with(setup.clone())?;
    let api = gateway.api()?;
    for _ in 0..real / 4 {
        block_on(try_join_all([(); 4].map(|()| start_waiting(&api))))?;
    }
    wait_until_all_are_parked(&gateway)?;
    let data_dir = gateway.stop();
    copies::add(&data_dir, count - real)?;
    Ok(setup)
}

/// Start-up, an inbox page and an answer in ms; then the gateway's memory in KiB, and its children.
fn measure(plan: &Plan, setup: &Setup, count: usize) -> Result<[f64; 5]> {
    let samples = plan.size(20, 2);
    let starts = (0..samples).map(|_| time_start(setup)).collect::<Result<_>>()?;
    let gateway = Gateway::start_with(setup.clone())?;
    let (api, mut pages, mut answers) = (gateway.api()?, Vec::new(), Vec::new());
    for _ in 0..samples {
        let started = Instant::now();
        let page = block_on(json_of(api.get(INBOX)))?;
        pages.push(milliseconds_since(started));
        ensure!(page["runs"].as_array().map(Vec::len) == Some(count.min(50)), "the inbox is short");
        let run = block_on(start_waiting(&api))?;
        wait_until_all_are_parked(&gateway)?;
        answers.push(block_on(time_answer(&api, &run))?);
        sleep(SETTLE);
    }
    // Work that the gateway does now and then, over all its runs, has had time to show.
    sleep(plan.size(Duration::from_secs(5), SETTLE));
    let (memory, children) =
        (process::private_kib(gateway.pid())?, process::children(gateway.pid()));
    gateway.stop();
    Ok([median(starts), median(pages), median(answers), memory, children.len() as f64])
}

/// Reads the whole inbox.
fn check_all_still_wait(setup: &Setup, count: usize) -> Result<()> {
    let gateway = Gateway::start_with(setup.clone())?;
    let (api, mut cursor, mut found) = (gateway.api()?, Some(String::new()), 0);
    while let Some(after) = cursor {
        let page = block_on(json_of(api.get(&format!("{INBOX}&limit=200{after}"))))?;
        let runs = page["runs"].as_array().into_iter().flatten();
        found += runs.filter(|run| run["pending"][0].is_object()).count();
        cursor = page["nextCursor"].as_str().map(|it| format!("&cursor={it}"));
    }
    ensure!(found == count, "{found} runs wait, and not {count}");
    Ok(())
}

/// From spawning the gateway until it says that it listens.
fn time_start(setup: &Setup) -> Result<f64> {
    let mut command = setup.command().into_std();
    let started = Instant::now();
    let mut gateway = Peer::spawn(&mut command)?;
    ensure!(gateway.receive()?.starts_with("listening on"), "the gateway did not start");
    let elapsed = milliseconds_since(started);
    drop(gateway);
    sleep(SETTLE);
    Ok(elapsed)
}

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    let (model, (few, many)) = (Model::start(), plan.size((100, 100_000), (4, 200)));
    let fill = |count: usize| Ok((with_parked(plan, &model, count.min(few), count)?, count));
    let gateways = [0, few, many].into_iter().map(fill).collect::<Result<Vec<_>>>()?;
    let figures = interleaved(plan.runs, &gateways, |(setup, count)| measure(plan, setup, *count))?;
    gateways.iter().try_for_each(|(setup, count)| check_all_still_wait(setup, *count))?;
    table_head(
        &format!("Parked runs: median of {} interleaved rounds", plan.runs),
        &["", "With fewer", &format!("With {many}"), "Ratio", "Goal"],
    );
    let rows = [
        ("Start-up, ms", 1, 2.0),
        ("An inbox page, ms", 1, 2.0),
        ("From an answer to the run's end, ms", 1, 2.0),
        ("The gateway's private memory, KiB", 0, 1.5),
        ("Children, spares included", 0, 1.0),
    ];
    let mut are_met = true;
    for (index, (name, base, most)) in rows.into_iter().enumerate() {
        let name = format!("{name}, against {}", gateways[base].1);
        let [base, measured] = [base, 2].map(|gateway| column(&figures[gateway], index));
        are_met &= ratio_row(&name, &base, &measured, Goal::AtMost(most));
    }
    Ok(verdict("each ratio", are_met))
}
