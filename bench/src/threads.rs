//! Whether the cost of saved threads grows with their number, or with their length.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::peer::Peer;
use crate::{median, verdict};

const SAMPLES_PER_RUN: u32 = 20;
const FEW: u32 = 100;
const GOAL: f64 = 2.0;

struct Runtime {
    peer: Peer,
    process: Child,
    _home: TempDir,
}

impl Runtime {
    /// With this many threads, and the session `long` on one that has this many turns.
    fn with_threads(jangate: &Path, count: u32) -> anyhow::Result<Self> {
        let home = tempfile::tempdir()?;
        let mut command = Command::new(jangate);
        command.args(["agent", "rpc"]).env_clear().env("HOME", home.path());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (stdin, stdout) =
            process.stdin.take().zip(process.stdout.take()).context("no pipes")?;
        let mut peer = Peer::pipes(stdin, stdout);
        peer.start_session()?;
        for number in 1..count {
            let id = format!("thread-{number}");
            peer.call("session/start", json!({"cwd": "/", "threadId": id}))?;
            peer.call("session/history/set", json!({"sessionId": id, "messages": turns(1)}))?;
            peer.call("session/archive", json!({"sessionId": id}))?;
        }
        peer.call("session/start", json!({"cwd": "/", "threadId": "long"}))?;
        peer.call("session/history/set", json!({"sessionId": "long", "messages": turns(count)}))?;
        Ok(Self { peer, process, _home: home })
    }

    fn time(&mut self, method: &str, params: Value) -> anyhow::Result<f64> {
        let started = Instant::now();
        self.peer.call(method, params)?;
        Ok(started.elapsed().as_secs_f64() * 1e3)
    }

    /// From an interrupt to `turn/completed`, which leaves out the request to the model.
    fn time_save(&mut self) -> anyhow::Result<f64> {
        self.peer.call("turn/start", json!({"sessionId": "long", "input": "/call host__wait"}))?;
        while !self.peer.receive(|frame| frame.contains("item/tool_request"))? {}
        let started = Instant::now();
        self.peer.send(&json!({"jsonrpc": "2.0", "id": 1, "method": "turn/interrupt", "params": {"sessionId": "long"}}))?;
        while !self.peer.receive(|frame| frame.contains("turn/completed"))? {}
        let elapsed = started.elapsed().as_secs_f64() * 1e3;
        ensure!(self.peer.receive_json()?.get("result").is_some(), "the interrupt failed");
        Ok(elapsed)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn turns(count: u32) -> Vec<Value> {
    let roles = ["user", "assistant"].repeat(count as usize);
    roles
        .into_iter()
        .map(|role| json!({"role": role, "content": "some words ".repeat(10)}))
        .collect()
}

/// Prints the table, and says whether the goal is met.
pub(crate) fn compare(jangate: &Path, runs: u32, many: u32) -> anyhow::Result<bool> {
    let mut runtimes =
        [Runtime::with_threads(jangate, FEW)?, Runtime::with_threads(jangate, many)?];
    let mut samples: [[Vec<f64>; 2]; 3] = Default::default();
    for _ in 0..runs * SAMPLES_PER_RUN {
        for (size, runtime) in runtimes.iter_mut().enumerate() {
            let tools = json!([{"name": "wait", "capability": "read"}]);
            runtime.peer.call("session/tools/set", json!({"sessionId": "long", "tools": tools}))?;
            samples[0][size]
                .push(runtime.time("session/start", json!({"cwd": "/", "threadId": "thread-1"}))?);
            samples[1][size].push(runtime.time("thread/list", json!({}))?);
            samples[2][size].push(runtime.time_save()?);
        }
    }
    println!("Saved threads: median of {} interleaved samples\n", runs * SAMPLES_PER_RUN);
    println!("| | ms with {FEW} | ms with {many} | Ratio |\n| --- | --- | --- | --- |");
    let mut met = true;
    let names = [
        "`session/start`, by threads",
        "A page of `thread/list`, by threads",
        "Saving a turn, by earlier turns",
    ];
    for (name, [few, many]) in names.into_iter().zip(samples.map(|sizes| sizes.map(median))) {
        println!("| {name} | {few:.2} | {many:.2} | {:.2} |", many / few);
        met &= many / few <= GOAL;
    }
    Ok(verdict(&format!("at most {GOAL} ×"), met))
}
