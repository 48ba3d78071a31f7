//! The CPU that one run takes with many viewers, beside one.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use jangate_harness::Provider;
use reqwest::Response;
use serde_json::{Value, json};
use tokio::time::{interval, sleep};

use super::{Goal, SETTLE, interleaved, model, new_thread_id, ratio_row};
use crate::api::{Api, Lines, accepted, json_of};
use crate::process::tree_cpu_seconds;
use crate::provider::TOKEN_PAUSE;
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, block_on, table_head, verdict};

async fn text_of(events: Response) -> Result<String> {
    let (mut lines, mut text) = (Lines::new(events), String::new());
    while let Some(line) = lines.next().await? {
        if let Some(data) = line.strip_prefix("data: ") {
            text += serde_json::from_str::<Value>(data)?["text"].as_str().unwrap_or_default();
        }
    }
    Ok(text)
}

/// Every viewer is connected before the first token.
async fn watch(api: &Api, provider: &mut Provider, viewers: usize, tokens: usize) -> Result<()> {
    let body =
        json!({"input": "Tell me a story.", "threadId": new_thread_id(), "background": true});
    let run = json_of(api.post("/v1/runs", &body)).await?;
    let route = format!("/v1/runs/{}/events", run["runId"].as_str().context("no run")?);
    let mut reply = provider.next().await;
    let responses = try_join_all((0..viewers).map(|_| accepted(api.get(&route)))).await?;
    let write = async {
        let mut pace = interval(TOKEN_PAUSE);
        for token in model::tokens(tokens) {
            pace.tick().await;
            reply.token(&token);
        }
        reply.finish("stop");
    };
    let ((), texts) = tokio::join!(write, try_join_all(responses.into_iter().map(text_of)));
    let whole: String = model::tokens(tokens).collect();
    ensure!(texts?.iter().all(|text| *text == whole), "a viewer did not get the whole text");
    sleep(SETTLE).await;
    Ok(())
}

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    let (viewers, tokens) = ([1, 100], plan.size(1000, 5));
    let mut provider = block_on(Provider::start());
    let gateway =
        Gateway::start_with(Gateway::setup_for_runs(plan, HIGH_LIMITS).provider(&provider))?;
    let api = gateway.api()?;
    block_on(watch(&api, &mut provider, 1, 1))?;
    let cpu = interleaved(plan.runs, &viewers, |viewers| {
        let before = tree_cpu_seconds(gateway.pid());
        block_on(watch(&api, &mut provider, *viewers, tokens))?;
        Ok((tree_cpu_seconds(gateway.pid()) - before) * 1e6 / tokens as f64)
    })?;
    table_head(
        &format!(
            "A run of {tokens} tokens, 50 a second: median of {} interleaved rounds",
            plan.runs
        ),
        &["", "1 viewer", "100 viewers", "Ratio", "Goal"],
    );
    let is_met = ratio_row("CPU, µs a token", &cpu[0], &cpu[1], Goal::AtMost(20.0));
    Ok(verdict("at most 20 × one viewer's CPU", is_met))
}
