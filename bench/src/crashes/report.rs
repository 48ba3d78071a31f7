//! Prints what happened and what was found.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::checks::CHECKS;
use super::evidence::Evidence;
use super::faults::Fault;
use super::script::{Call, Tool};
use super::{SHORT, Trial};
use crate::table_head;

/// How many of each check's failures are printed.
const SHOWN: usize = 5;

/// Something that the proof is meant to cover, and how often it happened in a run.
type Case = (&'static str, fn(&Evidence) -> usize);

const CASES: [Case; 13] = [
    ("Shell commands that ran", |run| acted(run, Tool::Shell)),
    ("Edits that ran", |run| acted(run, Tool::Edit)),
    ("Calls to the tool host", |run| acted(run, Tool::Host) + acted(run, Tool::IdempotentHost)),
    ("Calls to the client", |run| acted(run, Tool::Client)),
    ("Acknowledged answers", |run| answered(run, |_| true)),
    ("Of those, denials", |run| answered(run, |call| call.is_denied)),
    ("Of those, given after `runs.park_after`", |run| answered(run, |call| call.is_answered_late)),
    ("Acknowledged steers", |run| run.seen.steers.iter().filter(|it| it.is_acknowledged).count()),
    ("Replies to a repeated key", |run| run.seen.ids.len().saturating_sub(1)),
    ("Runs that followed another on its thread", |run| (!run.script.tag.ends_with("-0")).into()),
    ("Viewers", |run| run.seen.views.len()),
    ("Resumes by `Last-Event-ID`", |run| run.seen.views.iter().map(|it| it.resumes).sum()),
    ("Cut replies that a viewer took back", |run| run.seen.views.iter().map(|it| it.voided).sum()),
];

/// These need a kill at one moment, which a short proof may not have.
const RARE_CASES: [Case; 2] = [
    ("Calls that ran, and whose result a kill took", |run| {
        let is_cut = |call: &&Call| {
            let saved = run.saved_result(call).filter(|_| run.status() == "completed");
            run.times_acted(call) > 0 && saved.is_some_and(|it| it["status"] == "interrupted")
        };
        run.script.calls().filter(is_cut).count()
    }),
    ("Idempotent calls that were sent again", |run| {
        run.script.calls().filter(|call| run.times_acted(call) > 1).count()
    }),
];

const CLUSTER_CASES: [Case; 2] = [
    ("Runs that a fault moved to another node", |run| run.progress.has_moved.into()),
    ("Of those, while their node was paused", |run| run.progress.has_moved_in_pause.into()),
];

fn acted(run: &Evidence, tool: Tool) -> usize {
    run.script.calls().filter(|call| call.tool == tool && run.times_acted(call) > 0).count()
}

fn answered(run: &Evidence, counts: fn(&Call) -> bool) -> usize {
    let requests = run.seen.requests.iter().filter(|it| it.is_acknowledged);
    requests.filter(|it| run.script.calls().any(|call| call.tag == it.call && counts(call))).count()
}

/// An error unless every check holds, and the runs gave the checks enough to look at.
pub(super) fn judge(title: &str, trial: &Trial, faults: &[Fault], runs: &[Evidence]) -> Result<()> {
    let mut gaps = Vec::new();
    table_head(title, &["What", "Count"]);
    for kind in trial.kinds {
        println!("| {} | {} |", kind.name(), faults.iter().filter(|it| *it == kind).count());
    }
    let mut endings = BTreeMap::<_, usize>::new();
    for run in runs {
        *endings.entry((run.status(), run.error_kind())).or_default() += 1;
    }
    for ((status, kind), count) in &endings {
        let kind = if kind.is_empty() { String::new() } else { format!(", as `{kind}`") };
        println!("| Runs {status}{kind} | {count} |");
    }
    if endings.get(&("completed", "")).is_none_or(|count| count * 2 <= runs.len()) {
        gaps.push("Runs completed, which most should");
    }
    let of_cluster = if trial.postgres.is_some() { &CLUSTER_CASES[..] } else { &[] };
    let groups = [(of_cluster, true), (&CASES, true), (&RARE_CASES, trial.faults >= SHORT)];
    for (cases, are_needed) in groups {
        for (name, count) in cases {
            let count: usize = runs.iter().map(count).sum();
            println!("| {name} | {count} |");
            gaps.extend((count == 0 && are_needed).then_some(*name));
        }
    }

    table_head("", &["Check", "Runs that break it"]);
    let mut failures = Vec::new();
    for check in &CHECKS {
        let broken = runs.iter().filter_map(|run| Some((run, (check.judge)(run).err()?)));
        let broken: Vec<_> = broken.collect();
        println!("| {} | {} |", check.name, broken.len());
        failures.extend(broken.iter().take(SHOWN).map(|(run, error)| {
            let id = run.seen.ids.first().map_or("no id", String::as_str);
            format!("{} ({id}, {} {}): {error}", run.script.tag, run.status(), run.error_kind())
        }));
        gaps.extend((!check.can_fail(runs)).then_some(check.name));
    }
    println!();
    ensure!(failures.is_empty(), "checks failed:\n{}", failures.join("\n"));
    ensure!(gaps.is_empty(), "too little happened to show anything of: {}", gaps.join("; "));
    Ok(())
}
