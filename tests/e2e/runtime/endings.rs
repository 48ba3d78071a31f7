//! How a turn and its calls ended is saved, and nothing that was accepted is lost at its end.

use crate::support::*;

#[tokio::test]
async fn each_turn_is_saved_with_its_stop_reason_and_error() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    for finish in ["stop", "length", "content_filter"] {
        peer.start_turn(&session, "Hi").await;
        let mut reply = provider.next().await;
        reply.token("Hel");
        reply.finish(finish);
        peer.finish_turn().await;
    }
    peer.start_turn(&session, "Hi").await;
    provider.next().await.refuse(403, "text/plain", "go away");
    peer.finish_turn().await;
    peer.start_turn(&session, "Hi").await;
    let _held = provider.next().await;
    peer.ok("turn/interrupt", json!({"sessionId": session})).await;

    let ends =
        peer.saved(session.clone()).await.into_iter().filter(|it| it.get("stop_reason").is_some());
    let expected = json!([
        ["assistant", "completed", null],
        ["assistant", "length", null],
        ["assistant", "error", "the provider stopped the answer: content_filter"],
        [
            "user",
            "error",
            "provider `p`: the account may not make this request (HTTP 403 Forbidden: go away). The operator has to check its permissions there"
        ],
        ["user", "interrupted", null],
    ]);
    assert_eq!(
        Value::from_iter(ends.map(|it| json!([it["role"], it["stop_reason"], it["error"]]))),
        expected
    );
}

#[tokio::test]
async fn a_calls_status_is_a_field_and_a_denials_reason_reaches_the_model() {
    let runtime = &mut Runtime::ready().await;
    let Runtime { peer, provider, .. } = runtime;
    let session = peer.session(json!({"tools": [{"name": "act"}, read_tool("log")]})).await;
    peer.start_turn(&session, "Go").await;
    provider.next().await.call(&[("host__act", "{}"), ("host__log", "{}"), ("missing", "{}")]);
    let prompt = peer.event("permission_request").await;
    peer.ok(
        "permission/respond",
        json!({"requestId": prompt["request_id"], "decision": "deny", "reason": "Not on Fridays"}),
    )
    .await;
    assert_eq!(peer.event("tool_result").await["status"], "denied");
    answer_call(peer, "ERROR: is the log's first word").await;
    assert_has(&provider.next().await.say("Fine.")["messages"][3]["content"], "Not on Fridays");
    peer.finish_turn().await;

    let results = peer.saved(session.clone()).await.into_iter().filter(|it| it["role"] == "tool");
    let expected = json!([
        ["denied", "the user denied permission for this call: Not on Fridays"],
        ["ok", "ERROR: is the log's first word"],
        ["error", "there is no tool named `missing`"],
    ]);
    assert_eq!(Value::from_iter(results.map(|it| json!([it["status"], it["content"]]))), expected);

    runtime.configure(&(runtime.provider.table() + "api_type = 'anthropic'"));
    runtime.peer.ok("session/model/set", json!({"sessionId": session, "model": "m"})).await;
    runtime.peer.start_turn(&session, "Again").await;
    let blocks = runtime.provider.next().await.body["messages"][2]["content"].take();
    assert_eq!([0, 1, 2].map(|index| blocks[index]["is_error"] == true), [true, false, true]);
}

#[tokio::test]
async fn an_accepted_steer_is_used_or_saved_however_late_it_comes() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    peer.start_turn(&session, "Hi").await;
    let _held = provider.next().await;
    peer.ok("turn/steer", json!({"sessionId": session, "input": "In French"})).await;
    peer.ok("turn/interrupt", json!({"sessionId": session})).await;
    peer.finish_turn().await;
    assert_includes(
        &peer.saved(session.clone()).await[1],
        &json!({"content": "In French", "origin": "steer"}),
    );

    // The end of the turn is still being written when these steers arrive.
    peer.start_turn(&session, "x".repeat(2 << 20)).await;
    assert_has(&provider.next().await.say("Done.")["messages"][1]["content"], "In French");
    peer.event("turn_usage").await;
    let late = peer.err("turn/steer", json!({"sessionId": session, "input": "Too late"})).await;
    assert_has(late, "no running turn");
}

#[tokio::test]
async fn a_model_that_repeats_a_call_is_stopped_at_the_limit_which_its_subagents_share() {
    let runtime = &mut Runtime::ready().await;
    runtime.configure(&(runtime.provider.table() + "[jangate]\nmax_steps = 5"));
    let Runtime { peer, provider, .. } = runtime;
    let jobs =
        json!({"subagents": vec![json!({"agent": "general", "task": "Loop"}); 3]}).to_string();
    for (asked, tool, limit) in [
        (None, "none", 5),
        (Some(2), "none", 2),
        (Some(9), "none", 5),
        (None, "dispatch_subagent", 5),
    ] {
        let session = peer.session(json!({"subagents": true})).await;
        peer.ok("turn/start", json!({"sessionId": session, "input": "Go", "maxSteps": asked}))
            .await;
        let repeating = async {
            loop {
                provider.next().await.call(&[(tool, &jobs)]);
            }
        };
        let frames = tokio::select! {
            frames = peer.finish_turn() => frames,
            () = repeating => unreachable!(),
        };
        let nested =
            events(&frames, "subagent").into_iter().filter(|it| it["event"]["type"] == "step");
        assert_eq!(events(&frames, "step").len() + nested.count(), limit);
        let ended: Vec<_> =
            events(&frames, "subagent_end").iter().map(|it| &it["run_id"]).collect();
        assert!(events(&frames, "subagent_start").iter().all(|it| ended.contains(&&it["run_id"])));
        assert_eq!(events(&frames, "error")[0]["code"], "max_steps");
        assert_has(&frames.last().unwrap()["params"]["error"], &format!("limit of {limit} steps"));
        assert_eq!(peer.saved(session.clone()).await.last().unwrap()["stop_reason"], "max_steps");
    }
}

#[tokio::test]
async fn a_subagent_has_the_profiles_prompt_and_its_calls_outlast_an_interrupt() {
    let mut provider = Provider::start().await;
    let profile = "[profiles.default]\nsystem_prompt = 'Never name a price.'\nsubagents = true";
    let gateway = Setup::new().provider(&provider).config(profile).start().await;
    let (mut peer, session) =
        gateway.client_in_session(json!({"subagents": true, "tools": [read_tool("t")]})).await;
    peer.start_turn(&session, "Go").await;
    provider
        .next()
        .await
        .call(&[("dispatch_subagent", r#"{"subagents":[{"agent":"general","task":"Refund"}]}"#)]);
    let mut requests = vec![provider.next().await, provider.next().await];
    requests.sort_by_key(|it| it.body["messages"].as_array().unwrap().len());
    let prompt = requests.remove(0).call(&[("host__t", "{}")])["messages"][0]["content"].take();
    assert!(
        prompt.as_str().unwrap().starts_with("Never name a price.\n\nYou are a subagent"),
        "{prompt}"
    );
    answer_call(&mut peer, "paid back").await;
    let _held = provider.next().await;
    peer.ok("turn/interrupt", json!({"sessionId": session})).await;

    let note = peer.saved(session.clone()).await.pop().unwrap();
    assert_eq!(
        (&note["origin"], &note["earlier_calls"][0]["result"]),
        (&json!("note"), &json!("paid back"))
    );
    assert_has(&note["content"], "paid back");
}

#[tokio::test]
async fn a_failed_turn_names_the_kind_of_its_failure() {
    let runtime = &mut Runtime::ready().await;
    runtime.configure(&(runtime.provider.table() + "max_retries = 0"));
    let Runtime { peer, provider, .. } = runtime;
    for (status, words, kind) in [
        (429, "slow down", "rate_limited"),
        (503, "overloaded", "provider_unavailable"),
        (401, "bad key", "provider_key"),
        (500, "oops", "provider_error"),
        (400, "over the context length", "context_overflow"),
        (400, "your input was flagged", "content_refused"),
        (400, "this model takes no image", "images_refused"),
    ] {
        let session = peer.session(json!({})).await;
        peer.start_turn(&session, "Hi").await;
        provider.next().await.refuse(status, "text/plain", words);
        let completed = peer.finish_turn().await.pop().unwrap();
        assert_includes(&completed["params"], &json!({"stopReason": "error", "kind": kind}));
    }

    let session = peer.session(json!({"model": "nobody/serves-this"})).await;
    peer.start_turn(&session, "Hi").await;
    assert_eq!(peer.finish_turn().await.pop().unwrap()["params"]["kind"], "misconfigured");

    let session = peer.session(json!({})).await;
    peer.ok("turn/start", json!({"sessionId": session, "input": "Hi", "maxSteps": 1})).await;
    provider.next().await.call(&[("missing", "{}")]);
    assert_eq!(peer.finish_turn().await.pop().unwrap()["params"]["kind"], "max_steps");
}
