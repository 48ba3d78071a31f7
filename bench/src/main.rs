//! Measures the gateway beside other bridges. Only ratios within one run mean anything.

mod calls;
mod child;
mod fairness;
mod flood;
mod peer;
mod startup;
mod target;
mod threads;

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Parser, Subcommand};

#[derive(Parser)]
struct Args {
    /// The gateway to measure [default: the `jangate` beside this program]
    #[arg(long)]
    jangate: Option<PathBuf>,
    /// How many interleaved runs to take the median of
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Tokens in each flood
    #[arg(long, default_value_t = 500_000)]
    tokens: u64,
    /// Tool calls in each run
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..))]
    calls: u32,
    /// Saved threads, and turns in a long one
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(2..))]
    threads: u32,
    /// Run only these
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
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
    Child,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if let Some(Role::Child) = args.role {
        return child::run();
    }
    let jangate = match args.jangate {
        Some(path) => path,
        None => std::env::current_exe()?.with_file_name("jangate"),
    };
    let benchmarks: [(&str, &dyn Fn() -> anyhow::Result<bool>); _] = [
        ("flood", &|| flood::compare(&jangate, args.runs, args.tokens)),
        ("calls", &|| calls::compare(&jangate, args.runs, args.calls)),
        ("fairness", &|| fairness::compare(&jangate, args.runs)),
        ("startup", &|| startup::compare(&jangate, args.runs)),
        ("threads", &|| threads::compare(&jangate, args.runs, args.threads)),
    ];
    let names = benchmarks.map(|(name, _)| name);
    ensure!(args.only.iter().all(|it| names.contains(&&**it)), "--only takes {}", names.join(", "));
    let mut goals_met = true;
    for (_, run) in benchmarks
        .iter()
        .filter(|(name, _)| args.only.is_empty() || args.only.iter().any(|it| it == name))
    {
        goals_met &= run()?;
    }
    ensure!(goals_met || !args.check, "a goal was missed");
    Ok(())
}

fn verdict(goal: &str, is_met: bool) -> bool {
    println!("\nGoal, {goal}: {}\n", if is_met { "met" } else { "missed" });
    is_met
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
