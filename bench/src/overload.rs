//! A full node, while far more clients knock than it can take.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::peer::Refused;
use crate::provider::{Provider, TOKEN_PAUSE};
use crate::streams::in_sessions;
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, at_once, listen, medians, milliseconds_since, percentile, table_head, verdict};

const ADDED_GOAL_MS: f64 = 1.0;
const REFUSAL_GOAL_MS: f64 = 50.0;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    let (admitted, knockers, tokens) = plan.size((100, 500, 250), (2, 20, 3));
    let config =
        Provider::start(tokens)?.config() + HIGH_LIMITS + &format!("pool.max = {admitted}");
    let gateway = Gateway::start(plan, &config, &[])?;
    let mut clients = in_sessions(&gateway, admitted)?;
    let mut take_turns = || listen::through_gateway(&mut clients, tokens);
    let (mut calm, mut crowded, mut refusals, mut seconds) =
        (Vec::new(), Vec::new(), Vec::new(), 0.0);
    for _ in 0..plan.runs {
        calm.push(take_turns()?);
        let (is_over, started) = (AtomicBool::new(false), Instant::now());
        std::thread::scope(|scope| {
            let crowd = scope.spawn(|| {
                at_once(0..knockers, |index| {
                    knock(&gateway, RETRY_PAUSE * index / knockers, &is_over)
                })
            });
            let figures = take_turns();
            is_over.store(true, Ordering::Relaxed);
            seconds += started.elapsed().as_secs_f64();
            crowded.push(figures?);
            let Ok(waits) = crowd.join() else { bail!("a thread panicked") };
            refusals.extend(waits?.into_iter().flatten());
            Ok(())
        })?;
    }
    let (calm, crowded) = (medians(&calm), medians(&crowded));
    table_head(
        &format!(
            "Overload: {admitted} streams fill the pool, and {knockers} more clients keep trying; in ms"
        ),
        &["", "Median token", "p99 token"],
    );
    println!(
        "| Calm | {:.2} | {:.2} |\n| Overloaded | {:.2} | {:.2} |",
        calm[0], calm[1], crowded[0], crowded[1]
    );
    let [usual, slow] = [50, 95].map(|percent| percentile(&mut refusals, percent));
    println!(
        "\n{:.0} refusals a second: median {usual:.2} ms, p95 {slow:.2} ms",
        refusals.len() as f64 / seconds
    );
    let keeps_pace =
        crowded[0] - calm[0] <= ADDED_GOAL_MS && crowded[1] < TOKEN_PAUSE.as_secs_f64() * 1e3;
    let goal = format!(
        "at most {ADDED_GOAL_MS} ms more, p99 before the next token, and 95% refused in {REFUSAL_GOAL_MS} ms"
    );
    Ok(verdict(&goal, keeps_pace && slow <= REFUSAL_GOAL_MS))
}

/// How many milliseconds each refusal took.
fn knock(gateway: &Gateway, mut pause: Duration, is_over: &AtomicBool) -> Result<Vec<f64>> {
    let mut waits = Vec::new();
    while !is_over.load(Ordering::Relaxed) {
        std::thread::sleep(std::mem::replace(&mut pause, RETRY_PAUSE));
        let started = Instant::now();
        match gateway.connect().map_err(anyhow::Error::downcast) {
            Err(Ok(Refused(503))) => waits.push(milliseconds_since(started)),
            other => bail!("expected a refusal with 503, got {:?}", other.map(drop)),
        }
    }
    Ok(waits)
}
