//! Measures the gateway beside other bridges, and under load. Only ratios within one run mean anything.

mod agents;
mod api;
mod baseline;
mod bodies;
mod bridges;
mod broker;
mod calls;
mod capacity;
mod child;
mod cluster;
mod crashes;
mod fairness;
mod files;
mod growth;
mod http;
mod listen;
mod nginx;
mod overload;
mod peer;
mod prefix;
mod process;
mod provider;
mod runs;
mod sandbox;
mod soak;
mod startup;
mod streams;
mod target;
mod threads;
mod workloads;

use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Parser, Subcommand};
use tokio::runtime::{Builder, Runtime};

/// Each prints its table, and says whether its goals are met.
type Benchmark = fn(&Plan) -> Result<bool>;

const BENCHMARKS: [(&str, Benchmark); 25] = [
    ("bridges", bridges::compare),
    ("resume", bridges::compare_resumable),
    ("streams", streams::compare),
    ("capacity", capacity::measure),
    ("overload", overload::compare),
    ("fairness", fairness::compare),
    ("bodies", bodies::measure),
    ("growth", growth::compare),
    ("calls", calls::compare),
    ("startup", startup::compare),
    ("threads", threads::compare),
    ("prefix", prefix::measure),
    ("cluster", cluster::compare),
    ("turns", runs::turns::compare),
    ("broker", broker::compare),
    ("sandbox", sandbox::compare),
    ("files", files::compare),
    ("agents", agents::compare),
    ("commits", runs::commits::compare),
    ("parked", runs::parked::compare),
    ("viewers", runs::viewers::compare),
    ("openai", runs::openai::compare),
    ("soak", soak::run),
    ("crashes", crashes::run),
    ("failover", crashes::failover::run),
];

/// The exit code of `--check` for a missed goal. Any other failure has 1.
const MISSED: i32 = 3;

#[derive(Parser)]
struct Args {
    /// The gateway to measure [default: the `jangate` beside this program]
    #[arg(long)]
    jangate: Option<PathBuf>,
    /// Instead of the benchmarks, compare the gateway with this other build of it on every relay workload.
    /// With `--only turns` or `--only broker`, compare whole turns or paced streams with it
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How many interleaved runs to take the median of
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Use small sizes, at which the speeds mean nothing
    #[arg(long)]
    quick: bool,
    /// Run only these
    #[arg(long, value_delimiter = ',', value_parser = BENCHMARKS.map(|(name, _)| name))]
    only: Vec<String>,
    /// Of `bridges`, `bodies`, `cluster`, `broker`, `sandbox`, `files`, `agents` and `--baseline`, run only the workloads or routes whose names hold this
    #[arg(long, default_value = "")]
    workload: String,
    /// In `turns` and `broker`, leave out LangGraph and LiteLLM
    #[arg(long)]
    without_peers: bool,
    /// In `crashes` and `failover`, what decides the runs and the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// In `crashes`, how many kills [default: 1000, or 40 with --quick].
    /// In `failover`, how many kills and pauses [default: 300, or 20 with --quick]
    #[arg(long)]
    kills: Option<usize>,
    /// Fail if a goal is missed
    #[arg(long)]
    check: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// Be the synthetic runtime
    #[command(hide = true)]
    Child { start_delay_ms: u64 },
}

#[derive(Clone)]
struct Plan {
    jangate: PathBuf,
    baseline: Option<PathBuf>,
    runs: u32,
    is_quick: bool,
    workload: String,
    has_peers: bool,
    seed: u64,
    kills: Option<usize>,
}

impl Plan {
    fn size<T>(&self, full: T, quick: T) -> T {
        if self.is_quick { quick } else { full }
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(Role::Child { start_delay_ms }) = args.role {
        return child::run(start_delay_ms);
    }
    process::raise_descriptor_limit()?;
    let jangate = args.jangate.unwrap_or(std::env::current_exe()?.with_file_name("jangate"));
    let plan = Plan {
        jangate: std::path::absolute(jangate)?,
        baseline: args.baseline.map(std::path::absolute).transpose()?,
        runs: args.runs,
        is_quick: args.quick,
        workload: args.workload,
        has_peers: !args.without_peers,
        seed: args.seed,
        kills: args.kills,
    };
    let (only, check) = (args.only, args.check);
    if let Some(baseline) = plan.baseline.clone().filter(|_| only.is_empty()) {
        let is_met = baseline::compare(&plan, &Plan { jangate: baseline, ..plan.clone() })?;
        ensure!(is_met || !check, "a workload got worse");
        return Ok(());
    }
    let is_chosen = |name| only.is_empty() || only.iter().any(|it| it == name);
    let has_others = is_chosen("turns") || is_chosen("broker");
    ensure!(has_others || plan.baseline.is_none(), "only `turns` and `broker` take --baseline");
    if has_others && plan.has_peers {
        runs::peers::prepare(if is_chosen("turns") {
            &["langgraph", "litellm"]
        } else {
            &["litellm"]
        })?;
    }
    let mut missed = Vec::new();
    for (name, run) in BENCHMARKS {
        if is_chosen(name) && !run(&plan).context(name)? {
            missed.push(name);
        }
    }
    if check && !missed.is_empty() {
        eprintln!("Error: a goal was missed in: {}", missed.join(", "));
        std::process::exit(MISSED);
    }
    Ok(())
}

/// Runs the parts of a benchmark that `--workload` picks.
fn run_parts(plan: &Plan, parts: &[(&'static str, Benchmark)]) -> Result<bool> {
    let chosen = parts.iter().filter(|(name, _)| name.contains(&plan.workload));
    let are_met =
        chosen.map(|(name, part)| part(plan).context(*name)).collect::<Result<Vec<_>>>()?;
    ensure!(!are_met.is_empty(), "no part's name holds `{}`", plan.workload);
    Ok(verdict("each row that was measured", !are_met.contains(&false)))
}

/// Runs the harness's asynchronous code. It gets one thread, since it shares the cores with what is measured.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        runtime.expect("tokio cannot start")
    });
    RUNTIME.block_on(work)
}

fn verdict(goal: &str, is_met: bool) -> bool {
    println!("\nGoal, {goal}: {}\n", if is_met { "met" } else { "missed" });
    is_met
}

fn table_head(title: &str, columns: &[&str]) {
    println!("{title}\n\n| {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len()));
}

fn percentile(samples: &mut [f64], percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() * percent / 100).copied().unwrap_or(f64::NAN)
}

fn median(mut samples: Vec<f64>) -> f64 {
    percentile(&mut samples, 50)
}

/// The median of each figure over several runs.
fn medians<const N: usize>(runs: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|figure| median(runs.iter().map(|run| run[figure]).collect()))
}

fn milliseconds_since(start: std::time::Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// Runs `work` on each item, each on a thread of its own.
fn at_once<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
            .collect()
    })
}
