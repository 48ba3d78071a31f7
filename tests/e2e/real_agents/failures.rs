//! Failures that an agent would hide, or retry for ever.

use super::stage::{Agent, Stage};
use crate::support::*;

pub async fn a_providers_refusal_is_the_turns_error(agent: Agent) {
    let mut stage = Stage::start(agent).await;
    let mut alice = stage.alice().await;
    let body =
        json!({"error": {"message": "No such knob.", "type": "invalid_request_error"}}).to_string();
    let turn =
        stage.converse(&mut alice, "Hello.", |it| it.refuse(400, "application/json", &body)).await;
    assert_includes(turn.end(), &json!({"stopReason": "error", "kind": "content_refused"}));
    assert_has(&turn.end()["error"], "No such knob.");
    assert_eq!(text(&stage.turn(&mut alice, "Again.", &[]).await.frames), Stage::ANSWER);
}

pub async fn a_spent_budget_stops_the_turn_and_says_so(agent: Agent) {
    let mut stage = Stage::start_with(agent, |it| it.set("limits.tokens_per_day", "1000")).await;
    let mut alice = stage.alice().await;
    let spend = |mut request: Exchange| {
        agent.shell("true").write(&mut request);
        request.finish_with("tool_calls", Some(Usage { input: 2000, output: 2 }));
    };
    let turn = stage.converse(&mut alice, "Hello.", spend).await;
    let notice = turn.frames.iter().find(|it| it["method"] == "gateway/notice").expect("no notice");
    assert_eq!(notice["params"]["kind"], "quota_exceeded");
    assert_eq!(turn.end()["stopReason"], "interrupted");
    assert_eq!(turn.requests.len(), 1);
}
