//! The CPU of a streamed chat completion, beside the same turn on `/v1/runs`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::model::{self, Model};
use super::{Goal, SETTLE, interleaved, ratio_row};
use crate::api::{Api, Lines, accepted};
use crate::process::tree_cpu_seconds;
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, block_on, table_head, verdict};

#[derive(Clone, Copy)]
enum Front {
    Runs,
    Completions,
}

/// The run is ephemeral, since a completion saves nothing either.
async fn turn(api: &Api, front: Front, tokens: usize) -> Result<()> {
    let question = format!("tokens {tokens}");
    let (route, body, text_at) = match front {
        Front::Runs => ("/v1/runs", json!({"input": question, "ephemeral": true}), "/text"),
        Front::Completions => {
            let messages = json!([{"role": "user", "content": question}]);
            let body = json!({"model": "default", "messages": messages, "stream": true});
            ("/openai/v1/chat/completions", body, "/choices/0/delta/content")
        }
    };
    let (mut lines, mut text) =
        (Lines::new(accepted(api.post(route, &body)).await?), String::new());
    while let Some(line) = lines.next().await? {
        let record: Value =
            serde_json::from_str(line.trim_start_matches("data: ")).unwrap_or_default();
        text += record.pointer(text_at).and_then(Value::as_str).unwrap_or_default();
    }
    ensure!(
        text == model::tokens(tokens).collect::<String>(),
        "{route} did not give the whole text"
    );
    Ok(())
}

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    let model = Model::start();
    let gateway =
        Gateway::start_with(Gateway::setup_for_runs(plan, &(model.config() + HIGH_LIMITS)))?;
    let api = gateway.api()?;
    table_head(
        &format!(
            "CPU of the gateway and its children, ms a turn: median of {} interleaved rounds",
            plan.runs
        ),
        &["Tokens", "/v1/runs", "Completion", "Ratio", "Goal"],
    );
    let mut is_met = true;
    for (tokens, turns) in [(10, plan.size(200, 2)), (plan.size(10_000, 100), plan.size(40, 2))] {
        let cpu = interleaved(plan.runs, &[Front::Runs, Front::Completions], |front| {
            let before = tree_cpu_seconds(gateway.pid());
            (0..turns).try_for_each(|_| block_on(turn(&api, *front, tokens)))?;
            block_on(async { sleep(SETTLE).await });
            Ok((tree_cpu_seconds(gateway.pid()) - before) * 1e3 / turns as f64)
        })?;
        is_met &= ratio_row(&tokens.to_string(), &cpu[0], &cpu[1], Goal::AtMost(1.2));
    }
    Ok(verdict("at most 1.2 × the CPU of the same turn on /v1/runs", is_met))
}
