//! What has to hold of every run. Each check comes with a way to spoil good evidence, which it has to notice.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::evidence::Evidence;
use super::script::Tool;

/// How many recoveries in a row a run is given.
const RECOVERIES: u32 = 3;

pub(super) struct Check {
    pub(super) name: &'static str,
    pub(super) judge: fn(&Evidence) -> Result<()>,
    spoil: fn(&mut Evidence),
}

impl Check {
    /// False if the check is dead, or no run had anything for it to look at.
    pub(super) fn can_fail(&self, runs: &[Evidence]) -> bool {
        runs.iter().cloned().any(|mut run| {
            (self.spoil)(&mut run);
            (self.judge)(&run).is_err()
        })
    }
}

pub(super) const CHECKS: [Check; 9] = [
    Check {
        name: "Every admitted run ends, and for a good reason",
        judge: ends_rightly,
        spoil: |run| {
            run.seen.ended = json!({"status": "failed", "error": {"kind": "recovery_failed"}});
            run.listed = vec![run.seen.ended.clone()];
        },
    },
    Check {
        name: "No acting call is repeated",
        judge: acts_at_most_once,
        spoil: |run| run.acts.values_mut().for_each(|acts| acts.extend(acts.clone())),
    },
    Check {
        name: "No call runs that was denied, or not yet allowed",
        judge: acts_only_if_allowed,
        spoil: |run| run.acts.values_mut().for_each(|acts| acts.resize(1, Value::Null)),
    },
    Check {
        name: "The thread tells the truth about each call",
        judge: saves_what_ran,
        spoil: |run| run.acts.clear(),
    },
    Check {
        name: "No acknowledged answer is lost",
        judge: keeps_answers,
        spoil: |run| run.turn.iter_mut().for_each(|it| it["content"] = json!("")),
    },
    Check {
        name: "No acknowledged steer is lost, and none is doubled",
        judge: keeps_steers,
        spoil: |run| run.turn.retain(|it| it["origin"] != "steer"),
    },
    Check {
        name: "A key never starts two runs",
        judge: starts_once,
        spoil: |run| run.listed.extend(run.listed.clone()),
    },
    Check {
        name: "A thread has each run once, in the order of admission",
        judge: is_saved_in_order,
        spoil: |run| run.questions.reverse(),
    },
    Check {
        name: "Each viewer's final text equals the saved thread's",
        judge: shows_what_is_saved,
        spoil: |run| run.seen.views.iter_mut().for_each(|view| view.steps.truncate(1)),
    },
];

fn ends_rightly(run: &Evidence) -> Result<()> {
    if let Some(surprise) = &run.seen.surprise {
        bail!("{surprise}");
    }
    let ended = &run.seen.ended;
    ensure!(run.listed.contains(ended), "it ended as {ended}, and has changed since");
    // A request can reach the model just after the kill that ended its sender.
    let faults = run.seen.faults_at_end.saturating_sub(run.progress.faults.saturating_sub(1));
    match (run.status(), run.error_kind()) {
        ("completed", _) => {
            let steps = run.saved_texts("assistant").count();
            ensure!(steps > run.script.steps.len(), "it completed after only {steps} steps");
        }
        ("cancelled", kind) if run.seen.stops.contains(&kind) => {}
        ("failed", "recovery_failed") => {
            ensure!(
                faults > RECOVERIES,
                "it was given up at most {faults} faults after a new step"
            );
        }
        (status, _) => bail!("it is {status}: {}", ended["error"]),
    }
    Ok(())
}

fn acts_at_most_once(run: &Evidence) -> Result<()> {
    for call in run.script.calls() {
        let Some(acts @ [key, _, ..]) = run.acts.get(&call.tag).map(Vec::as_slice) else {
            continue;
        };
        ensure!(call.tool == Tool::IdempotentHost, "{call:?} ran {} times", acts.len());
        let has_one_key = key.is_string() && acts.iter().all(|it| it == key);
        ensure!(has_one_key, "{call:?} was sent under the keys {acts:?}");
    }
    Ok(())
}

fn acts_only_if_allowed(run: &Evidence) -> Result<()> {
    for call in run.script.calls().filter(|it| run.times_acted(it) > 0) {
        ensure!(!call.is_denied, "{call:?} ran");
        let was_asked = run.seen.requests.iter().any(|it| it.is_approval && it.call == call.tag);
        ensure!(was_asked || !run.script.asks, "{call:?} ran without its approval");
    }
    Ok(())
}

fn saves_what_ran(run: &Evidence) -> Result<()> {
    for call in run.script.calls() {
        let has_acted = run.times_acted(call) > 0;
        match run.saved_result(call) {
            None => ensure!(!has_acted, "{call:?} ran, and the thread does not have it"),
            Some(saved) if saved["status"] == "ok" => {
                ensure!(has_acted, "{call:?} never ran, and is saved as {saved}");
            }
            Some(saved) => {
                let may_have_run = saved["status"] == "interrupted"
                    || saved["content"].as_str().is_some_and(|it| it.contains("may have run"));
                ensure!(may_have_run || !has_acted, "{call:?} ran, and is saved as {saved}");
            }
        }
    }
    Ok(())
}

fn keeps_answers(run: &Evidence) -> Result<()> {
    for call in run.script.calls() {
        let requests = || run.seen.requests.iter().filter(|it| it.call == call.tag);
        let approvals = requests().filter(|it| it.is_approval).count();
        ensure!(approvals <= 1, "the user was asked about {call:?} {approvals} times");
        // A run cannot complete without each answer, whatever became of the reply to it.
        for request in requests().filter(|it| it.is_acknowledged || run.status() == "completed") {
            let saved = run.saved_result(call).unwrap_or(&Value::Null);
            let is_kept = if request.is_approval && !call.is_denied {
                saved["status"].as_str().is_some_and(|it| it != "denied")
            } else {
                saved["content"].as_str().is_some_and(|it| it.contains(&call.words()))
            };
            ensure!(is_kept, "{request:?} was answered, and its call is saved as {saved}");
        }
    }
    Ok(())
}

fn keeps_steers(run: &Evidence) -> Result<()> {
    for steer in &run.seen.steers {
        let saved: usize = run.saved_texts("user").map(|it| it.matches(&steer.text).count()).sum();
        // The last viewer came after the end, so it has what is stored.
        let unused = run.seen.views.last().into_iter().flat_map(|view| &view.unused_steers);
        let handed_back = unused.filter(|it| **it == *steer.text).count();
        ensure!(
            (steer.is_acknowledged.into()..=1).contains(&(saved + handed_back)),
            "{steer:?} is in the thread {saved} times, and was handed back {handed_back} times"
        );
        // The request for one more step can have been on its way.
        let was_in_time = steer.is_acknowledged && run.progress.steps > steer.steps + 1;
        ensure!(saved == 1 || !was_in_time, "{steer:?} came in time, and was not used");
    }
    Ok(())
}

fn starts_once(run: &Evidence) -> Result<()> {
    let (ids, listed) = (&run.seen.ids, &run.listed);
    ensure!(listed.len() == 1, "its key has {} runs", listed.len());
    ensure!(ids.iter().all(|id| listed[0]["runId"] == **id), "its posts were given {ids:?}");
    Ok(())
}

fn is_saved_in_order(run: &Evidence) -> Result<()> {
    let questions = &run.questions;
    ensure!(questions.is_sorted_by(|a, b| a < b), "the thread has the questions {questions:?}");
    let has_begun = run.progress.steps > 0;
    ensure!(!run.turn.is_empty() || !has_begun, "it began, and the thread does not have it");
    Ok(())
}

fn shows_what_is_saved(run: &Evidence) -> Result<()> {
    let saved: String = run.saved_texts("assistant").collect();
    for view in &run.seen.views {
        ensure!(view.text() == saved, "a viewer has {:?}, and the thread {saved:?}", view.text());
        let result = view.result.as_ref().unwrap_or(&Value::Null);
        let is_completed = run.status() == "completed";
        ensure!(result["is_error"] == !is_completed, "it is {}, with {result}", run.status());
        if is_completed {
            let answer = run.saved_texts("assistant").last();
            for result in [&result["result"], &run.seen.ended["result"]] {
                ensure!(result.as_str() == answer, "its result is {result}, and not {answer:?}");
            }
        }
    }
    Ok(())
}
