//! What stored runs cost: whole turns beside other servers, commits, parked runs and viewers.

pub(crate) mod commits;
mod copies;
pub(crate) mod model;
pub(crate) mod openai;
pub(crate) mod parked;
pub(crate) mod peers;
pub(crate) mod turns;
pub(crate) mod viewers;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::bridges::figure;
use crate::{block_on, median};

/// Long enough for a run's child to be reaped, and a spare to take its place.
pub(crate) const SETTLE: Duration = Duration::from_millis(100);

/// One that no earlier call has given. It is a UUID, as LangGraph demands.
pub(crate) fn new_thread_id() -> String {
    static MADE: AtomicU64 = AtomicU64::new(0);
    format!("00000000-0000-4000-8000-{:012}", MADE.fetch_add(1, Ordering::Relaxed))
}

/// Keeps `at_once` of `work` going for about this long, and returns how many were done.
pub(crate) fn keep_going(
    at_once: usize,
    time: Duration,
    work: impl AsyncFn() -> Result<()>,
) -> Result<f64> {
    let end = Instant::now() + time;
    let repeat = async |_| -> Result<f64> {
        let mut done = 0.0;
        while done == 0.0 || Instant::now() < end {
            work().await?;
            done += 1.0;
        }
        Ok(done)
    };
    Ok(block_on(try_join_all((0..at_once).map(&repeat)))?.iter().sum())
}

/// Measures each of `subjects` once a round. The order turns, since going first can help or hurt.
/// Returns each subject's figures, by round.
pub(crate) fn interleaved<S, T>(
    rounds: u32,
    subjects: &[S],
    mut measure: impl FnMut(&S) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut figures: Vec<Vec<T>> = subjects.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds as usize {
        for index in (0..subjects.len()).map(|turn| (turn + round) % subjects.len()) {
            figures[index].push(measure(&subjects[index])?);
        }
    }
    Ok(figures)
}

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    AtMost(f64),
    AtMostOneIn(f64),
    AtLeast(f64),
    None,
}

impl Goal {
    fn is_met_by(self, ratio: f64) -> bool {
        match self {
            Self::AtMost(most) => ratio <= most,
            Self::AtMostOneIn(parts) => ratio <= 1.0 / parts,
            Self::AtLeast(least) => ratio >= least,
            Self::None => true,
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(most) => write!(f, "≤ {most}"),
            Self::AtMostOneIn(parts) => write!(f, "≤ 1/{parts}"),
            Self::AtLeast(least) => write!(f, "≥ {least}"),
            Self::None => Ok(()),
        }
    }
}

/// Prints the median of each, and of the rounds' own ratios. Returns whether that meets the goal.
pub(crate) fn ratio_row(name: &str, base: &[f64], measured: &[f64], goal: Goal) -> bool {
    let ratio = median(measured.iter().zip(base).map(|(measured, base)| measured / base).collect());
    let [base, measured] = [base, measured].map(|it| figure(median(it.to_vec())));
    let is_met = goal.is_met_by(ratio);
    let missed = if is_met { "" } else { ", missed" };
    println!("| {name} | {base} | {measured} | {} | {goal}{missed} |", figure(ratio));
    is_met
}

/// The same, or only the measured figure if the base was left out. Then no goal is missed.
pub(crate) fn optional_row(
    name: &str,
    base: Option<Vec<f64>>,
    measured: &[f64],
    goal: Goal,
) -> bool {
    if base.is_none() {
        println!("| {name} | Not measured | {} | | {goal} |", figure(median(measured.to_vec())));
    }
    base.is_none_or(|base| ratio_row(name, &base, measured, goal))
}

/// One figure of each round.
pub(crate) fn column<const N: usize>(rounds: &[[f64; N]], index: usize) -> Vec<f64> {
    rounds.iter().map(|round| round[index]).collect()
}
