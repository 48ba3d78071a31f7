//! The caller's functions on each vendor's models, whose rules for calls and reasoning differ.

use super::common::*;
use crate::strict::{Stage, Step, models};
use crate::support::*;

/// Returns the reply to one request, for which the model takes these steps.
async fn play(
    stage: &mut Stage,
    reply: tokio::task::JoinHandle<reqwest::Response>,
    steps: &[Step],
) -> Value {
    let finish =
        if matches!(steps.last(), Some(Step::Call { .. })) { "tool_calls" } else { "stop" };
    let mut reply = std::pin::pin!(ok(reply));
    loop {
        tokio::select! {
            body = &mut reply => return body,
            exchange = stage.runtime.provider.next() => {
                let admitted = stage.admit(exchange);
                stage.assert_no_foreseeable_refusal();
                admitted.into_iter().for_each(|mut it| stage.reply(&mut it, steps, Some(finish)));
            }
        }
    }
}

#[tokio::test]
async fn a_round_of_calls_breaks_no_vendors_rule_with_or_without_a_thread() {
    let mut stage = Stage::new().await;
    let names = models::names();
    let profile = |(index, model)| {
        format!("[profiles.m{index}]\nmodel = '{model}'\nclient_settings = true\n")
    };
    let profiles: String = names.iter().enumerate().map(profile).collect();
    let config = models::providers(&stage.runtime.provider) + "[pool]\nwarm = 0\n" + &profiles;
    let gateway = Setup::new().config(&config).without_rates().start().await;
    let caller = Caller::of(&gateway);
    let calls = [
        Step::Think("hm".into()),
        Step::call("call00001", "host__f", "{}"),
        Step::call("call00002", "host__f", "{}"),
    ];
    let answer = [Step::Say("done".into())];
    for (index, name) in names.iter().enumerate() {
        let mut options = json!({"model": format!("m{index}"), "tools": functions(&["f"])});
        if name.starts_with("messages/") {
            options =
                with(options, json!({"reasoning_effort": "low", "reasoning": {"effort": "low"}}));
        }
        let send = |route, body| caller.send(route, with(body, options.clone()));
        let completion = play(&mut stage, send(CHAT, asking(Stage::QUESTION)), &calls).await;
        let messages = [vec![user(Stage::QUESTION)], answered(&completion, &["a", "b"])].concat();
        let completion = play(&mut stage, send(CHAT, json!({"messages": messages})), &answer).await;
        assert_eq!(message(&completion)["content"], "done", "{name}");

        let response =
            play(&mut stage, send(RESPONSES, json!({"input": Stage::QUESTION})), &calls).await;
        let response =
            play(&mut stage, send(RESPONSES, results_for(&response, &["a", "b"])), &answer).await;
        assert_eq!(output_text(&response), "done", "{name}");
    }
}
