//! jangate beside direct pipes, websocketd and a Node bridge: the table and its chart.

use anyhow::Result;
use serde_json::json;

use self::Goal::{AtLeast, AtMost, Unset};
use crate::baseline::{Better, Comparison};
use crate::target::{Bridge, Target};
use crate::{Plan, medians, table_head, verdict, workloads};

const BRIDGES: [(Bridge, &str); 4] = [
    (Bridge::Pipes, "Direct pipes"),
    (Bridge::Websocketd, "websocketd"),
    (Bridge::Node, "Node `ws`"),
    (Bridge::Jangate, "jangate"),
];
const BAR_WIDTH: f64 = 50.0;
const RESUMABLE_GOAL: f64 = 0.8;

/// As a multiple of websocketd's figure.
#[derive(Clone, Copy)]
enum Goal {
    AtLeast(f64),
    AtMost(f64),
    Unset,
}

struct Workload {
    run: fn(&Plan, &Target) -> Result<[f64; 2]>,
    start_delay_ms: u64,
    rows: &'static [(&'static str, Goal)],
}

const fn workload(
    run: fn(&Plan, &Target) -> Result<[f64; 2]>,
    rows: &'static [(&str, Goal)],
) -> Workload {
    Workload { run, start_delay_ms: 0, rows }
}

const WORKLOADS: [Workload; 8] = [
    workload(
        workloads::one_flood,
        &[
            ("Token flood, k frames/s", AtLeast(20.0)),
            ("Token flood, CPU s per million", AtMost(1.0 / 30.0)),
        ],
    ),
    workload(workloads::many_floods, &[("16 floods, k frames/s", AtLeast(8.0))]),
    workload(
        workloads::round_trip,
        &[("Round trip, median µs", AtMost(0.7)), ("Round trip, p99 µs", Unset)],
    ),
    workload(workloads::paced, &[("200 × 50 tokens/s, CPU s per million", AtMost(0.65))]),
    workload(workloads::large_answer, &[("4 MiB `tool/respond`, ms", AtMost(0.45))]),
    workload(workloads::large_event, &[("4 MiB event, ms", AtMost(0.7))]),
    workload(workloads::idle_memory, &[("Memory per idle connection, KiB", AtMost(0.3))]),
    Workload {
        start_delay_ms: workloads::SLOW_START_MS,
        ..workload(workloads::first_session, &[("Connect to a session, ms", AtMost(0.01))])
    },
];

/// To three significant digits, or more if it is large.
pub(crate) fn figure(value: f64) -> String {
    if value.is_nan() {
        String::new()
    } else {
        format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize)
    }
}

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    let columns =
        [&["Workload"][..], &BRIDGES.map(|(_, name)| name), &["× websocketd", "Goal"]].concat();
    table_head(&format!("Bridges: median of {} interleaved runs", plan.runs), &columns);
    let (mut chart, mut are_met) = (Vec::new(), true);
    for workload in WORKLOADS.iter().filter(|it| it.rows[0].0.contains(&plan.workload)) {
        let mut samples: [Vec<[f64; 2]>; 4] = Default::default();
        for _ in 0..plan.runs {
            for (samples, (bridge, _)) in samples.iter_mut().zip(BRIDGES) {
                samples.push((workload.run)(
                    plan,
                    &Target::start(plan, bridge, workload.start_delay_ms)?,
                )?);
            }
        }
        for (row, (name, goal)) in workload.rows.iter().enumerate() {
            let figures = samples.each_ref().map(|runs| medians(runs)[row]);
            let [_, websocketd, node, jangate] = figures;
            let ratio = jangate / websocketd;
            let (goal_text, is_met) = match *goal {
                AtLeast(least) => (format!("≥ {least}"), ratio >= least),
                AtMost(most) => (format!("≤ {}", (most * 1e3).round() / 1e3), ratio <= most),
                Unset => (String::new(), true),
            };
            are_met &= is_met;
            let missed = if is_met { "" } else { ", missed" };
            println!(
                "| {name} | {} | {} | {goal_text}{missed} |",
                figures.map(figure).join(" | "),
                figure(ratio)
            );
            chart.extend((!matches!(goal, Unset)).then_some((
                name,
                *goal,
                [websocketd, node, jangate],
            )));
        }
    }
    for (name, goal, figures) in chart {
        let (longest, better) = (
            figures.into_iter().fold(0.0, f64::max),
            if matches!(goal, AtLeast(_)) { "more" } else { "less" },
        );
        println!("\n{} ({better} is better)", name.replace('`', ""));
        for (value, (_, bridge)) in figures.into_iter().zip(&BRIDGES[1..]) {
            let bar = "█".repeat((value / longest * BAR_WIDTH).round() as usize);
            println!(
                "  {:<11}{} {}",
                bridge.replace('`', ""),
                if bar.is_empty() { "▏" } else { &bar },
                figure(value)
            );
        }
    }
    Ok(verdict("each of those", are_met))
}

/// The workloads above, on jangate alone.
pub(crate) fn relay_workloads() -> impl Iterator<Item = Comparison> {
    WORKLOADS.iter().map(|workload| {
        let better = |goal| if matches!(goal, AtLeast(_)) { Better::More } else { Better::Less };
        Comparison {
            rows: workload.rows.iter().map(|&(name, goal)| (name, better(goal))).collect(),
            run: Box::new(|plan| {
                let target = Target::start(plan, Bridge::Jangate, workload.start_delay_ms)?;
                Ok((workload.run)(plan, &target)?.into())
            }),
        }
    })
}

/// Thousands of frames a second. The client never acknowledges, so a replay buffer is always full.
pub(crate) fn gateway_flood(plan: &Plan, is_resumable: bool) -> Result<f64> {
    let target = Target::start(plan, Bridge::Jangate, 0)?;
    let mut peer = target.in_session()?;
    if is_resumable {
        peer.call("gateway/resumable", json!({}))?;
    }
    workloads::flood_rate(plan, &mut peer)
}

pub(crate) fn compare_resumable(plan: &Plan) -> Result<bool> {
    let rate = |is_resumable| gateway_flood(plan, is_resumable);
    let runs: Vec<_> =
        (0..plan.runs).map(|_| Ok([rate(false)?, rate(true)?])).collect::<Result<_>>()?;
    let [plain, resumable] = medians(&runs);
    table_head("The token flood, in k frames/s", &["Plain", "Resumable", "Ratio"]);
    println!("| {plain:.0} | {resumable:.0} | {:.2} |", resumable / plain);
    Ok(verdict(&format!("at least {RESUMABLE_GOAL} ×"), resumable / plain >= RESUMABLE_GOAL))
}
