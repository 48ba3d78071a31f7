//! Subagents.

use super::Runtime;
use crate::support::*;

const TOOLS: [&str; 4] =
    ["dispatch_subagent", "list_subagents", "message_subagent", "stop_subagent"];

/// A turn that has dispatched `jobs`. Returns the parent's next request, and the first `running` subagents'.
async fn dispatching(jobs: Value, running: usize) -> (Runtime, Value, Exchange, Vec<Exchange>) {
    let mut runtime = Runtime::ready().await;
    let options = json!({"subagents": true, "systemPrompt": "parent", "tools": [read_tool("look"), {"name": "act"}]});
    let session = runtime.peer.session(options).await;
    runtime.peer.start_turn(&session, "go").await;
    runtime
        .provider
        .next()
        .await
        .call(&[("dispatch_subagent", &json!({"subagents": jobs}).to_string())]);
    let mut requests = Vec::new();
    for _ in 0..=running {
        requests.push(runtime.provider.next().await);
    }
    let parent =
        requests.iter().position(|it| it.body["messages"][0]["content"] == "parent").unwrap();
    (runtime, session, requests.remove(parent), requests)
}

fn job(task: &str) -> Value {
    json!({"agent": "general", "task": task})
}

#[tokio::test]
async fn subagents_follow_builtins_unless_set_and_survive_a_fork() {
    let Runtime { peer, .. } = &mut Runtime::ready().await;
    for (builtins, subagents, expected) in [
        (true, None, true),
        (true, Some(false), false),
        (false, None, false),
        (false, Some(true), true),
    ] {
        let session = peer
            .session(
                json!({"builtins": builtins, "subagents": subagents, "tools": [read_tool("t")]}),
            )
            .await;
        let fork = peer.ok("session/fork", json!({"sessionId": session})).await;
        let view = peer.ok("session/tools/get", fork).await;
        let tools = view["tools"].as_array().unwrap();
        assert!(TOOLS.iter().all(|tool| tools.contains(&json!(tool)) == expected), "{view}");
        assert!(builtins || tools.len() == if expected { 5 } else { 1 });
        assert_eq!(view["toolSpecs"].as_array().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_subagents_events_are_nested_its_calls_are_not_and_its_answer_is_a_note() {
    let (mut runtime, _, parent, mut children) = dispatching(json!([job("count")]), 1).await;
    let Runtime { peer, provider, .. } = &mut runtime;
    parent.say("Waiting.");
    let mut frames = peer.until("item/parked").await;
    let body = children.remove(0).call(&[("host__act", "{}")]);
    assert_eq!(body["messages"][1]["content"], "count");
    assert_eq!(body["tools"].as_array().unwrap().len(), 2);
    while frames.last().unwrap()["params"]["event"]["event"]["type"] != "permission_request" {
        frames.push(peer.next().await);
    }
    peer.decide(&frames.last().unwrap()["params"]["event"]["event"], "allow_once").await;
    let run_id = &events(&frames, "subagent_start")[0]["run_id"].clone();
    assert_eq!(
        (&answer_call(peer, "3").await["run_id"], run_id.as_str().unwrap()),
        (run_id, "sub-general-1")
    );
    provider.next().await.say("There are 3.");

    let note =
        provider.next().await.say("Three.")["messages"].as_array_mut().unwrap().pop().unwrap();
    assert!(note["content"].as_str().unwrap().starts_with("<SYSTEM>"));
    assert_has(&note["content"], "There are 3.");
    frames.extend(peer.finish_turn().await);
    assert_eq!(text(&frames), "Waiting.Three.");
    let nested: Vec<_> = events(&frames, "subagent").iter().map(|it| &it["event"]).collect();
    assert!(nested.iter().any(|it| it["type"] == "request_provenance" && it["run_id"] == *run_id));
    assert!(nested.iter().all(|it| it["type"] != "done" && it["type"] != "tool_request"));
    assert_eq!(
        events(&frames, "subagent_end"),
        [&json!({"type": "subagent_end", "run_id": run_id, "name": "general"})]
    );
}

#[tokio::test]
async fn ten_run_at_once_and_an_interrupt_reaches_them_all() {
    let (mut runtime, session, _parent, mut children) =
        dispatching(json!(vec![job("work"); 12]), 10).await;
    let Runtime { peer, .. } = &mut runtime;
    children.remove(0).call(&[("host__look", "{}")]);
    let frames = peer.until("item/tool_request").await;
    let queued: Vec<_> = events(&frames, "subagent_queued")
        .iter()
        .map(|it| json!([it["name"], it["waiting"]]))
        .collect();
    assert_eq!(
        (json!(queued), events(&frames, "subagent_start").len()),
        (json!([["general-11", 1], ["general-12", 2]]), 10)
    );

    children.iter_mut().for_each(|child| _ = child.token("thinking"));
    peer.ok("turn/interrupt", json!({"sessionId": session})).await;
    let last = peer.finish_turn().await;
    assert_eq!(events(&last, "tool_request_cancelled")[0]["reason"], "interrupted");
    let ended: Vec<_> = events(&last, "subagent_end").iter().map(|it| &it["run_id"]).collect();
    assert!(events(&frames, "subagent_start").iter().all(|it| ended.contains(&&it["run_id"])));
    for child in children {
        child.abandoned().await;
    }
}

#[tokio::test]
async fn a_later_phase_waits_gets_only_its_tools_and_a_failure_is_a_note_too() {
    let later =
        json!({"agent": "review", "task": "second", "phase": 1, "allowed_tools": ["host__look"]});
    let (mut runtime, _, parent, mut children) = dispatching(json!([later, job("first")]), 1).await;
    let Runtime { peer, provider, .. } = &mut runtime;
    assert_eq!(
        peer.event("subagent_plan").await["pending"],
        json!([{"name": "review", "phase": 1}])
    );
    parent.say("Waiting.");
    peer.event("parked").await;
    children.remove(0).refuse(403, "text/plain", "no access");
    assert_has(&peer.event("subagent_end").await["error"], "no access");
    assert_eq!(provider.next().await.say("Looks fine.")["tools"].as_array().unwrap().len(), 1);
    let last = provider.next().await.say("Done.").to_string();
    assert!(last.contains("no access") && last.contains("Looks fine."));
    assert_eq!(peer.finish_turn().await.pop().unwrap()["params"]["stopReason"], "completed");
}

#[tokio::test]
async fn a_parent_lists_messages_and_stops_its_subagents() {
    let (mut runtime, _, parent, mut children) = dispatching(json!([job("work")]), 1).await;
    let Runtime { peer, provider, .. } = &mut runtime;
    parent.call(&[
        ("list_subagents", "{}"),
        ("message_subagent", r#"{"name":"general","message":"hurry"}"#),
        ("stop_subagent", r#"{"name":"nobody"}"#),
    ]);
    let parent = provider.next().await;
    let results = parent.conversation();
    assert!(
        results[4][1].to_string().contains("explore")
            && results[6][1].to_string().contains("ERROR"),
        "{results}"
    );
    children.remove(0).say("slowly");
    assert_eq!(
        provider.next().await.call(&[("host__look", "{}")])["messages"][3]["content"],
        "hurry"
    );
    let held = peer.event("tool_request").await;

    parent.call(&[("stop_subagent", r#"{"name":"general"}"#)]);
    assert_eq!(peer.event("tool_request_cancelled").await["request_id"], held["request_id"]);
    assert!(peer.event("subagent_end").await["error"].is_string());
}

#[tokio::test]
async fn explore_has_only_the_tools_that_change_nothing() {
    let mut runtime = Runtime::ready().await;
    let tools = json!([read_tool("look"), {"name": "act"}]);
    let options = json!({"builtins": true, "systemPrompt": "parent", "tools": tools});
    let session = runtime.peer.session(options).await;
    let Runtime { peer, provider, .. } = &mut runtime;
    peer.start_turn(&session, "go").await;
    let jobs = json!({"subagents": [{"agent": "explore", "task": "look around"}]});
    provider.next().await.call(&[("dispatch_subagent", &jobs.to_string())]);
    let mut requests = vec![provider.next().await, provider.next().await];
    requests.sort_by_key(|it| it.body["messages"][0]["content"] == "parent");

    let asked = requests.remove(0).call(&[("shell", r#"{"command":"true"}"#)]);
    let offered = asked["tools"].as_array().unwrap().iter().map(|it| &it["function"]["name"]);
    assert_eq!(offered.collect::<Vec<_>>(), ["read", "ls", "find", "grep", "host__look"]);
    assert_has(&provider.next().await.body["messages"][3]["content"], "no tool named `shell`");
}
