//! Approvals, and the results of a run's own tools.

use futures_util::future::join_all;

use super::common::*;
use crate::support::*;

#[tokio::test]
async fn a_run_asks_before_its_tool_acts_and_the_model_gets_the_result() {
    for (is_parked, setup) in parked_and_not() {
        let mut provider = Provider::start().await;
        let gateway = setup.provider(&provider).start().await;
        let tool = json!({"name": "pay", "description": "Pays", "parameters": {"type": "object", "required": ["to"]}});
        let run = gateway.runs().start(paying(json!({"tools": [tool]}))).await;
        let asked = provider.next().await.call(&[("host__pay", r#"{"to": "bob"}"#)]);
        assert_includes(&asked["tools"][0]["function"], &with(tool, json!({"name": "host__pay"})));

        let prompt = run.pending().await;
        assert_includes(&prompt, &json!({"type": "permission_request", "tool_call_id": "c1"}));
        if is_parked {
            until_no_lease(&gateway).await;
        }
        let (status, answered) = run.decide(&prompt, "allow_once").await;
        assert_eq!((status, &answered["runId"]), (200, &json!(run.id)));
        assert!(!answered["pending"].as_array().unwrap().contains(&prompt));

        let call = run.pending().await;
        assert_includes(
            &call,
            &json!({"type": "tool_request", "tool_name": "pay", "args": {"to": "bob"}}),
        );
        let answer =
            json!({"requestId": call["request_id"], "content": "no funds", "isError": true});
        assert_eq!(run.post("/answers", answer).await.0, 200);
        let asked = provider.next().await.say("sorry");
        assert_has(&asked["messages"][3]["content"], "ERROR: no funds");
        assert_eq!(run.result().await, "sorry");
        let records = run.records().await;
        assert_eq!(
            (count(&records, "permission_request"), count(&records, "tool_request")),
            (1, 1)
        );
    }
}

#[tokio::test]
async fn approve_decides_every_prompt_unless_it_is_ask() {
    let gateway = parking().start().await;
    let runs = gateway.runs();
    let actuator = json!([{"name": "pay", "capability": "actuator"}]);
    let denied = runs.start(paying(json!({"approve": false, "tools": actuator}))).await;
    assert_has(denied.result().await, "denied");
    // Its caller can still refuse a call of a tool that it runs itself.
    for more in [json!({"approve": true, "tools": actuator}), json!({"approve": false})] {
        assert_eq!(runs.start(paying(more)).await.pending().await["type"], "tool_request");
    }

    let (asked, prompt) = parked(&gateway, paying(json!({}))).await;
    let denial =
        json!({"requestId": prompt["request_id"], "decision": "deny", "reason": "too dear"});
    assert_eq!(asked.post("/answers", denial).await.0, 200);
    assert_has(asked.result().await, "too dear");
    assert_eq!(count(&asked.records().await, "tool_request"), 0);
}

#[tokio::test]
async fn of_answers_that_race_exactly_one_wins_and_is_the_one_used() {
    for (is_parked, setup) in parked_and_not() {
        let gateway = setup.start().await;
        let run = gateway.runs().start(calling(json!({}))).await;
        let request = run.pending().await;
        if is_parked {
            until_no_lease(&gateway).await;
        }
        let contents: Vec<_> = (0..12).map(|device| format!("from {device}")).collect();
        let outcomes = join_all(contents.iter().map(|it| run.respond(&request, it))).await;
        let (won, lost): (Vec<_>, Vec<_>) =
            outcomes.into_iter().zip(&contents).partition(|(outcome, _)| outcome.0 == 200);
        assert_eq!(won.len(), 1, "{won:?}");
        for (outcome, _) in lost {
            assert_refused(outcome, 409, "not_pending");
        }
        assert_eq!(run.result().await, *won[0].1);
        assert_refused(run.respond(&request, "late").await, 409, "not_pending");
    }
}

#[tokio::test]
async fn a_repeated_approval_never_approves_another_call_even_in_a_new_process() {
    let mut provider = Provider::start().await;
    let mut gateway = parking().provider(&provider).start().await;
    let run = gateway.runs().start(paying(json!({}))).await;
    let mut earlier: Vec<Value> = Vec::new();
    for round in 0..3 {
        // The model gives each call the same id, too.
        provider.next().await.call(&[("host__pay", "{}")]);
        let prompt = run.pending().await;
        until_no_lease(&gateway).await;
        if round == 1 {
            gateway.crash_and_restart().await;
        }
        for old in &earlier {
            assert_refused(run.decide(old, "allow_once").await, 409, "not_pending");
        }
        assert_eq!(run.get().await["pending"], json!([prompt]));
        assert_eq!(run.decide(&prompt, "allow_once").await.0, 200);
        assert_eq!(run.respond(&run.pending().await, "paid").await.0, 200);
        earlier.push(prompt);
    }
    provider.next().await.say("done");
    assert_eq!(count(&run.records().await, "tool_request"), 3);
}

#[tokio::test]
async fn allow_always_lasts_for_the_rest_of_its_run_and_no_longer() {
    let mut provider = Provider::start().await;
    let mut gateway = parking().provider(&provider).start().await;
    let run = gateway.runs().start(paying(json!({"threadId": "t"}))).await;
    provider.next().await.call(&[("host__pay", "{}")]);
    run.decide(&run.pending().await, "allow_always").await;
    let call = run.pending().await;
    gateway.crash_and_restart().await;
    run.respond(&call, "paid").await;
    provider.next().await.call(&[("host__pay", "{}")]);
    assert_eq!(run.respond(&run.pending().await, "paid again").await.0, 200);
    provider.next().await.say("done");
    run.result().await;

    let next = gateway.runs().start(paying(json!({"threadId": "t"}))).await;
    provider.next().await.call(&[("host__pay", "{}")]);
    assert_eq!(next.pending().await["type"], "permission_request");
}

#[tokio::test]
async fn calls_that_are_open_together_are_answered_one_by_one_in_any_order() {
    let mut provider = Provider::start().await;
    let gateway = parking().provider(&provider).start().await;
    let run = gateway.runs().start(calling(json!({}))).await;
    let arguments = [r#"{"n":0}"#, r#"{"n":1}"#, r#"{"n":2}"#];
    provider.next().await.call(&arguments.map(|it| ("host__t", it)));
    let (mut viewer, mut calls) = (run.events(None).await, Vec::new());
    for _ in arguments {
        calls.push(viewer.until("tool_request").await);
    }
    while !calls.is_empty() {
        until_no_lease(&gateway).await;
        assert_includes(&run.get().await, &json!({"status": "waiting", "pending": calls}));
        let call = calls.pop().unwrap();
        assert_eq!(run.respond(&call, &format!("result {}", call["args"]["n"])).await.0, 200);
    }
    let asked = provider.next().await;
    let results = json!([["tool", "result 0"], ["tool", "result 1"], ["tool", "result 2"]]);
    assert_eq!(json!(asked.conversation().as_array().unwrap()[2..]), results);
    asked.say("done");
    assert_eq!(count(&viewer.rest().await, "tool_request"), 0);
}

#[tokio::test]
async fn a_foreground_response_stays_open_while_another_request_answers() {
    let gateway = parking().start().await;
    let (run, response) = gateway.runs().stream(calling(json!({}))).await;
    let request = run.pending().await;
    until_no_lease(&gateway).await;
    run.respond(&request, "from elsewhere").await;
    let records = streamed(response).await;
    assert!(records.contains(&request));
    assert_eq!(records.last().unwrap()["result"], "from elsewhere");
}
