//! What one embedded runtime costs: the time to its first answer, and its memory when idle.

use std::path::Path;
use std::time::Instant;

use serde_json::json;

use crate::peer::Peer;
use crate::target::isolated;
use crate::{Plan, median, milliseconds_since, process, verdict};

const SAMPLES_PER_RUN: u32 = 40;
/// As a multiple of a whole run of `/bin/true`.
const TIME_GOAL: f64 = 6.0;
const MEMORY_GOAL_MB: f64 = 2.5;

pub(crate) fn compare(plan: &Plan) -> anyhow::Result<bool> {
    let (runs, home) = (plan.runs, tempfile::tempdir()?);
    let (mut baseline, mut runtime, mut memory) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..runs * SAMPLES_PER_RUN {
        let started = Instant::now();
        isolated(Path::new("/bin/true"), home.path()).output()?;
        baseline.push(milliseconds_since(started));

        let started = Instant::now();
        let mut peer = Peer::spawn(isolated(&plan.jangate, home.path()).args(["agent", "rpc"]))?;
        peer.initialize()?;
        runtime.push(milliseconds_since(started));
        peer.call("session/start", json!({"cwd": "/"}))?;
        memory.push(process::private_kib(peer.child_id()?)? * 1024.0 / 1e6);
    }

    let (baseline, runtime, memory) = (median(baseline), median(runtime), median(memory));
    println!("Embedded runtime: median of {} interleaved starts\n", runs * SAMPLES_PER_RUN);
    println!("| | ms | × `/bin/true` | Private memory, MB |\n| --- | --- | --- | --- |");
    println!(
        "| `/bin/true` | {baseline:.2} | 1.0 | |\n| `agent rpc` | {runtime:.2} | {:.1} | {memory:.2} |",
        runtime / baseline
    );
    let met = runtime / baseline <= TIME_GOAL && memory <= MEMORY_GOAL_MB;
    Ok(verdict(&format!("at most {TIME_GOAL} × and {MEMORY_GOAL_MB} MB"), met))
}
