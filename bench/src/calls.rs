//! A tool call that is routed to a remote host, beside one that the client answers itself.

use std::time::Instant;

use anyhow::{anyhow, ensure};
use serde_json::json;

use crate::child::SESSION;
use crate::peer::Peer;
use crate::target::{Gateway, synthetic_child};
use crate::{Plan, median, verdict};

/// As a multiple of the time of a call that the client answers.
const GOAL: f64 = 2.0;

fn calls_in_a_row(plan: &Plan) -> u32 {
    plan.size(5000, 20)
}

/// The median microseconds of a call that the client answers, and of one that a tool host does.
pub(crate) fn time_calls(plan: &Plan, runs: u32) -> anyhow::Result<[f64; 2]> {
    let calls = calls_in_a_row(plan);
    let gateway = Gateway::start(plan, "", &synthetic_child(0)?)?;
    let mut host = gateway.open("/v1/tools")?;
    host.call(
        "gateway/tools/register",
        json!({"toolset": "bench", "tools": [{"name": "remote"}]}),
    )?;
    let host = std::thread::spawn(move || answer(&mut host, runs * calls).map(|()| host));
    let mut client = gateway.connect()?;
    client.start_session()?;

    let (mut own, mut routed) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        own.push(measure(&mut client, "own", calls, calls)?);
        routed.push(measure(&mut client, "remote", calls, 0)?);
    }
    // This fails, by its read timeout, if any routed call did not reach the host.
    host.join().map_err(|_| anyhow!("the host panicked"))??;
    Ok([median(own), median(routed)])
}

pub(crate) fn compare(plan: &Plan) -> anyhow::Result<bool> {
    let (runs, calls) = (plan.runs, calls_in_a_row(plan));
    let [own, routed] = time_calls(plan, runs)?;
    println!("Tool calls: {calls} in a row, median of {runs} interleaved runs\n");
    println!("| Answered by | µs a call | × the client |\n| --- | --- | --- |");
    println!(
        "| The client | {own:.0} | 1.00 |\n| A tool host | {routed:.0} | {:.2} |",
        routed / own
    );
    Ok(verdict(&format!("at most {GOAL} × the client's time"), routed / own <= GOAL))
}

/// Microseconds a call.
fn measure(client: &mut Peer, tool: &str, calls: u32, to_answer: u32) -> anyhow::Result<f64> {
    let started = Instant::now();
    client.call(
        "turn/start",
        json!({"sessionId": SESSION, "input": format!("call {tool} {calls}")}),
    )?;
    answer(client, to_answer)?;
    while client.receive_json()?["method"] != "turn/completed" {}
    Ok(started.elapsed().as_secs_f64() * 1e6 / f64::from(calls))
}

fn answer(peer: &mut Peer, mut calls: u32) -> anyhow::Result<()> {
    while calls > 0 {
        let frame = peer.receive_json()?;
        ensure!(frame.get("error").is_none(), "an answer was refused: {frame}");
        if let Some(id) = frame["params"]["event"].get("request_id") {
            let params = json!({"requestId": id, "content": "done"});
            peer.send(
                &json!({"jsonrpc": "2.0", "id": id, "method": "tool/respond", "params": params}),
            )?;
            calls -= 1;
        }
    }
    Ok(())
}
