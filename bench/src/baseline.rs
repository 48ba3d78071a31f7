//! Two builds of the gateway on every relay workload, to find what a change has made slower.

use anyhow::{Context, Result, ensure};

use self::Better::{Less, More};
use crate::bridges::figure;
use crate::provider::Provider;
use crate::{Plan, bridges, calls, cluster, median, percentile, streams, table_head, verdict};

/// How much worse than the baseline a figure may be.
const TOLERANCE: f64 = 0.05;
const FORWARDED: &str = "Forwarded flood, k frames/s";

#[derive(Clone, Copy)]
pub(crate) enum Better {
    More,
    Less,
}

type Run = dyn Fn(&Plan) -> Result<Vec<f64>>;

pub(crate) struct Comparison {
    pub(crate) rows: Vec<(&'static str, Better)>,
    /// Starts a fresh gateway, and returns a figure for each row.
    pub(crate) run: Box<Run>,
}

fn comparisons() -> impl Iterator<Item = Comparison> {
    bridges::relay_workloads().chain([
        Comparison {
            rows: vec![("Resumable flood, k frames/s", More)],
            run: Box::new(|plan| Ok(vec![bridges::gateway_flood(plan, true)?])),
        },
        Comparison {
            rows: vec![(FORWARDED, More)],
            run: Box::new(|plan| Ok(vec![cluster::flood::forwarded(plan)?])),
        },
        Comparison {
            rows: vec![
                ("Tool call to the client, µs", Less),
                ("Tool call to a tool host, µs", Less),
            ],
            run: Box::new(|plan| Ok(calls::time_calls(plan, 1)?.into())),
        },
        Comparison {
            rows: vec![
                ("100 streams end to end, median token, ms", Less),
                ("100 streams end to end, first token, ms", Less),
                ("100 streams end to end, CPU µs a token", Less),
            ],
            run: Box::new(|plan| {
                let (streams, tokens) = plan.size((100, 150), (2, 3));
                let ([token, _, first], cpu) =
                    streams::through_gateway(plan, &Provider::start(tokens)?, streams, tokens)?;
                Ok(vec![token, first, cpu])
            }),
        },
    ])
}

/// Each round runs both builds, one right after the other, and gives one ratio. That cancels the
/// machine's slow drift, which a ratio of two medians would keep.
pub(crate) fn compare(plan: &Plan, baseline: &Plan) -> Result<bool> {
    let is_chosen = |it: &Comparison| it.rows.iter().any(|(name, _)| name.contains(&plan.workload));
    let chosen: Vec<_> = comparisons().filter(is_chosen).collect();
    ensure!(!chosen.is_empty(), "no workload's name holds `{}`", plan.workload);
    table_head(
        &format!(
            "Beside {}: median of {} interleaved rounds",
            baseline.jangate.display(),
            plan.runs
        ),
        &["Workload", "Baseline", "This build", "Ratio", "Middle half of the ratios", "Goal"],
    );
    let mut are_met = true;
    for Comparison { rows, run } in chosen {
        if rows[0].0 == FORWARDED && !cluster::can_use_postgres(baseline)? {
            println!("| {FORWARDED} | | | Not measured: the baseline cannot use Postgres | | |");
            continue;
        }
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for round in 0..plan.runs {
            let mut turns = [(baseline, &mut old), (plan, &mut new)];
            // Going second can help or hurt, so the builds take turns at it.
            turns.rotate_left(round as usize % 2);
            for (plan, figures) in turns {
                figures.push(
                    run(plan)
                        .with_context(|| format!("{} on {}", rows[0].0, plan.jangate.display()))?,
                );
            }
        }
        for (row, (name, better)) in rows.into_iter().enumerate() {
            let [old, new] = [&old, &new].map(|rounds| rounds.iter().map(|it| it[row]).collect());
            are_met &= print_row(name, better, old, new);
        }
    }
    Ok(verdict(&format!("no workload more than {}% worse", TOLERANCE * 100.0), are_met))
}

/// Returns whether the row meets the goal.
fn print_row(name: &str, better: Better, old: Vec<f64>, new: Vec<f64>) -> bool {
    let mut ratios: Vec<f64> = new.iter().zip(&old).map(|(new, old)| new / old).collect();
    let [low, ratio, high] = [25, 50, 75].map(|percent| percentile(&mut ratios, percent));
    let (goal, is_met) = match better {
        More => (format!("≥ {}", 1.0 - TOLERANCE), ratio >= 1.0 - TOLERANCE),
        Less => (format!("≤ {}", 1.0 + TOLERANCE), ratio <= 1.0 + TOLERANCE),
    };
    let missed = if is_met { "" } else { ", missed" };
    let [old, new] = [old, new].map(|figures| figure(median(figures)));
    println!("| {name} | {old} | {new} | {ratio:.3} | {low:.2}–{high:.2} | {goal}{missed} |");
    is_met
}
