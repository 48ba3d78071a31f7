//! What one embedded runtime costs: the time to its first answer, and its memory when idle.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::Context;

use crate::peer::Peer;
use crate::{median, verdict};

const SAMPLES_PER_RUN: u32 = 40;
/// As a multiple of a whole run of `/bin/true`.
const TIME_GOAL: f64 = 6.0;
const MEMORY_GOAL_MB: f64 = 2.5;

/// Prints the table, and says whether the goals are met.
pub(crate) fn compare(jangate: &Path, runs: u32) -> anyhow::Result<bool> {
    let home = tempfile::tempdir()?;
    let spawn = |program: &Path, args: &[&str]| -> std::io::Result<Child> {
        Command::new(program)
            .args(args)
            .env_clear()
            .env("HOME", home.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
    };
    let (mut baseline, mut runtime, mut memory) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..runs * SAMPLES_PER_RUN {
        let started = Instant::now();
        spawn(Path::new("/bin/true"), &[])?.wait()?;
        baseline.push(started.elapsed().as_secs_f64() * 1e3);

        let started = Instant::now();
        let mut child = spawn(jangate, &["agent", "rpc"])?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let mut peer = Peer::pipes(stdin, stdout);
        peer.initialize()?;
        runtime.push(started.elapsed().as_secs_f64() * 1e3);
        peer.start_session()?;
        memory.push(private_megabytes(child.id()).context("cannot read the child's memory")?);
        drop(peer);
        child.wait()?;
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

/// Anonymous pages, relocated ones included. The binary's other pages are shared by all children.
fn private_megabytes(pid: u32) -> Option<f64> {
    let summary = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    let kibibytes = summary.lines().find_map(|line| line.strip_prefix("Anonymous:"))?;
    Some(kibibytes.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0 / 1e6)
}
