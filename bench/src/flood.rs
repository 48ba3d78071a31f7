//! The token flood: one connection, and a child that writes tokens as fast as it can.

use std::path::Path;
use std::time::Instant;

use anyhow::ensure;
use serde_json::json;

use crate::child::{SESSION, TOKEN_TAIL, token_head};
use crate::target::Target;
use crate::{median, verdict};

/// As a multiple of websocketd's rate.
const GOAL: f64 = 15.0;

struct Sample {
    frames_per_second: f64,
    cpu_seconds_per_million: Option<f64>,
}

/// Prints the table, and says whether the goal is met.
pub(crate) fn compare(jangate: &Path, runs: u32, tokens: u64) -> anyhow::Result<bool> {
    let mut samples = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..runs {
        samples[0].push(measure(Target::pipes()?, tokens)?);
        samples[1].push(measure(Target::websocketd()?, tokens)?);
        samples[2].push(measure(Target::jangate(jangate)?, tokens)?);
    }
    let rates =
        samples.each_ref().map(|it| median(it.iter().map(|it| it.frames_per_second).collect()));

    println!("Token flood: {tokens} tokens on one connection, median of {runs} interleaved runs\n");
    println!(
        "| | k frames/s | × websocketd | Bridge CPU, s per million |\n| --- | --- | --- | --- |"
    );
    for (index, name) in ["Direct pipes", "websocketd", "jangate"].into_iter().enumerate() {
        let cpu: Option<Vec<f64>> =
            samples[index].iter().map(|it| it.cpu_seconds_per_million).collect();
        let cpu = cpu.map(|cpu| format!("{:.2}", median(cpu))).unwrap_or_default();
        println!("| {name} | {:.0} | {:.1} | {cpu} |", rates[index] / 1e3, rates[index] / rates[1]);
    }
    Ok(verdict(&format!("at least {GOAL} × websocketd's rate"), rates[2] / rates[1] >= GOAL))
}

/// Checks each token's session and place in the order, and their count.
fn measure(mut target: Target, tokens: u64) -> anyhow::Result<Sample> {
    let mut peer = target.connect()?;
    peer.start_session()?;
    let head = token_head();
    let (started, cpu_before) = (Instant::now(), target.cpu_time());
    peer.call("turn/start", json!({"sessionId": SESSION, "input": tokens.to_string()}))?;
    for expected in 0..tokens {
        let number = peer
            .receive(|frame| frame.strip_prefix(&head)?.strip_suffix(TOKEN_TAIL)?.parse().ok())?;
        ensure!(number == Some(expected), "expected token {expected}, got {number:?}");
    }
    ensure!(peer.receive_json()?["method"] == "turn/completed", "the turn did not end");
    let frames_per_second = tokens as f64 / started.elapsed().as_secs_f64();
    let cpu = target.cpu_time().zip(cpu_before).map(|(after, before)| after.saturating_sub(before));
    let cpu_seconds_per_million = cpu.map(|cpu| cpu.as_secs_f64() * 1e6 / tokens as f64);
    Ok(Sample { frames_per_second, cpu_seconds_per_million })
}
