//! Checkpoints and `turn/continue`, one rule at a time. `crashes.rs` has the kills at random moments.

use std::fs;

use super::host::{Host, THREAD, WRITE};
use crate::support::*;

#[tokio::test]
async fn an_approval_outlives_its_process_and_holds_only_for_the_diff_that_was_shown() {
    let mut host = Host::new(json!({"builtins": true})).await;
    host.start(json!({})).await;
    host.model().await.call(&[WRITE]);
    let prompt = host.event("permission_request").await;
    assert_includes(
        &host.last,
        &json!({"pending": ["perm-1"], "waiting": true, "parkable": true, "pausable": true}),
    );

    // Closing stdin leaves the run as it is, as a kill does.
    host.peer.hang_up().await;
    assert!(soon("the exit", host.process.wait()).await.unwrap().success());
    fs::write(host.note(), "somebody else's\n").unwrap();
    assert_eq!(host.crash_and_continue().await["pending"], json!([prompt]));
    assert_eq!(host.event("permission_request").await, prompt);
    host.peer.decide(&prompt, "allow_once").await;
    let second = host.event("permission_request").await;
    assert_eq!(second["request_id"], "perm-2");
    assert_has(&second["diff"], "-somebody else's");

    host.crash_and_continue().await;
    let stale = json!({"requestId": "perm-1", "decision": "allow_once"});
    assert_eq!(kind(&host.peer.err("permission/respond", stale).await).1, "not_pending");
    host.peer.decide(&second, "allow_once").await;
    host.model().await.say("done");
    assert_eq!(host.completed().await["stopReason"], "completed");
    assert_eq!(fs::read_to_string(host.note()).unwrap(), "new\n");
}

#[tokio::test]
async fn a_refused_checkpoint_stops_the_turn_without_acting_or_saving() {
    let mut host = Host::new(json!({"builtins": true})).await;
    host.plain_turn("before").await;
    for is_at_the_end in [false, true] {
        host.start(json!({})).await;
        if is_at_the_end {
            host.model().await.say("done");
        } else {
            host.model().await.call(&[WRITE]);
            let prompt = host.event("permission_request").await;
            host.peer.decide(&prompt, "allow_once").await;
        }
        let checkpoint = host.peer.event("checkpoint").await;
        host.answer(checkpoint, false).await;
        assert_eq!(host.completed().await["kind"], "checkpoint_refused");
        assert!(!host.note().exists());
    }
    host.plain_turn("after").await;
    assert_eq!(host.saved().await, json!(["before", "plain", "after", "plain"]));
}

#[tokio::test]
async fn only_an_idempotent_client_call_is_sent_again_and_each_keeps_its_key() {
    let tools = json!([{"name": "pay"}, {"name": "put", "idempotent": true}]);
    let mut host = Host::new(json!({"tools": tools, "permissions": "host"})).await;
    host.start(json!({})).await;
    let deep = format!(r#"{{"a": {}{}}}"#, "[".repeat(122), "]".repeat(122));
    host.model().await.call(&[("host__pay", &deep), ("host__put", "{}")]);
    let pay = host.event("tool_request").await;
    assert_eq!(pay["idempotencyKey"], "r:host-1");
    assert_eq!(host.crash_and_continue().await["pending"], json!([pay]));
    host.event("checkpoint").await;
    host.peer.respond(&pay, "paid").await;
    let put = host.event("tool_request").await;
    assert_includes(&put, &json!({"tool_name": "put", "idempotencyKey": "r:host-2"}));

    host.crash_and_continue().await;
    assert_eq!(host.event("tool_request").await, put);
    host.peer.respond(&put, "put").await;
    host.model().await.say("done");
    host.completed().await;
    assert_eq!(host.saved().await, json!(["go", null, "paid", "put", "done"]));
}

#[tokio::test]
async fn a_call_that_may_have_run_is_not_repeated_and_an_interrupt_saves_the_turn_so_far() {
    let mut host = Host::new(json!({"builtins": true})).await;
    host.start(json!({})).await;
    host.model().await.call(&[WRITE]);
    let prompt = host.event("permission_request").await;
    host.peer.decide(&prompt, "allow_once").await;
    host.data += host.peer.event("checkpoint").await["data"].as_str().unwrap();

    host.crash_and_continue().await;
    let mut reply = host.model().await;
    assert_has(&reply.conversation()[2], "may have run");
    reply.token("So far");
    host.event("token").await;
    let interrupt = host.peer.send("turn/interrupt", json!({"sessionId": THREAD})).await;
    assert_eq!(host.completed().await["stopReason"], "interrupted");
    assert_includes(&host.peer.next().await, &json!({"id": interrupt, "result": {}}));
    assert_eq!(host.saved().await[3], "So far");
    assert!(!host.note().exists());
}

#[tokio::test]
async fn an_edit_its_schema_settings_and_steer_survive_and_the_saved_run_only_reports_its_end() {
    let mut host = Host::new(json!({"settings": {"temperature": 0.25}})).await;
    host.plain_turn("old").await;
    let (schema, edit) = (json!({"type": "integer"}), json!({"keep": 0, "backup": true}));
    host.start(json!({"history": edit, "outputSchema": schema, "maxSteps": 3})).await;
    let mut cut = host.model().await;
    cut.token("half a");
    host.peer.ok("turn/steer", json!({"sessionId": THREAD, "input": "larger"})).await;
    assert_eq!(host.event("checkpoint").await["steers"], 1);

    host.options["settings"] = Value::Null;
    host.crash_and_continue().await;
    assert_eq!(host.saved().await, json!(["old", "plain"]));
    assert_eq!(host.event("step_restarted").await["index"], 1);
    assert_eq!(host.model().await.say("1"), cut.body);
    assert_eq!(cut.body["temperature"], 0.25);
    assert_includes(&host.event("step").await, &json!({"index": 2, "max": 3}));
    host.model().await.say("2");
    let mut completed = host.completed().await;
    assert!(completed["output"] == 2 && completed["backupThreadId"].is_string(), "{completed}");

    host.plain_turn("later").await;
    let continued = host.crash_and_continue().await;
    assert_eq!(continued["ended"], true);
    let frames = host.peer.finish_turn().await;
    completed["turnId"] = continued["turnId"].clone();
    assert_eq!((&*tags(&frames), &frames[1]["params"]), ("done turn/completed", &completed));
    assert_eq!(host.saved().await, json!(["go", "1", "larger", "2", "later", "plain"]));
}

/// If this fails, raise the format's version: hosts have stored such checkpoints.
#[tokio::test]
async fn a_stored_checkpoint_of_version_1_is_continued() {
    let mut host = Host::new(json!({"builtins": true})).await;
    host.data = fs::read_to_string(in_repository("tests/formats/checkpoint-v1.txt")).unwrap();
    let continued = host.crash_and_continue().await;
    host.peer.decide(&continued["pending"][0], "allow_once").await;
    host.model().await.say("done");
    assert_eq!(host.completed().await["stopReason"], "completed");
    assert_eq!(fs::read_to_string(host.note()).unwrap(), "new\n");
}

#[tokio::test]
async fn a_plain_turn_needs_two_checkpoints_and_can_be_paused_at_either() {
    let mut host = Host::new(json!({})).await;
    host.start(json!({})).await;
    let mut reply = host.model().await;
    reply.token("first");
    host.event("token").await;
    assert_includes(&host.last, &json!({"sequence": 1, "pausable": true}));
    reply.say(" words");
    host.completed().await;
    assert_includes(&host.last, &json!({"sequence": 2, "pausable": true}));

    let mut host = Host::new(json!({})).await;
    host.start(json!({})).await;
    host.data += host.peer.event("checkpoint").await["data"].as_str().unwrap();
    host.crash_and_continue().await;
    host.model().await.say("once");
    host.data += host.peer.event("checkpoint").await["data"].as_str().unwrap();
    host.crash_and_continue().await;
    assert_eq!(host.completed().await["stopReason"], "completed");
    assert_eq!(host.saved().await, json!(["go", "once"]));
}

#[tokio::test]
async fn an_interrupt_right_behind_a_continue_runs_nothing_and_saves_the_turn_so_far() {
    for is_allowed in [false, true] {
        let mut host = Host::new(json!({"builtins": true})).await;
        host.start(json!({})).await;
        host.model().await.call(&[WRITE]);
        let prompt = host.event("permission_request").await;
        host.restart().await;
        host.peer.send("turn/continue", host.continuation()).await;
        if is_allowed {
            let allow = json!({"requestId": prompt["request_id"], "decision": "allow_once"});
            host.peer.send("permission/respond", allow).await;
        }
        let interrupt = host.peer.send("turn/interrupt", json!({"sessionId": THREAD})).await;
        let frames = host.until("turn/completed").await;
        assert!(frames.iter().all(|it| it["error"].is_null()), "{frames:?}");
        assert_eq!(frames.last().unwrap()["params"]["stopReason"], "interrupted");
        assert_includes(&host.peer.next().await, &json!({"id": interrupt, "result": {}}));
        let saved = host.peer.saved(THREAD).await;
        assert_eq!((saved.len(), &saved[2]["status"]), (3, &json!("interrupted")));
        assert!(!host.note().exists());
    }
}

#[tokio::test]
async fn a_continued_turn_takes_steers_and_answers_while_a_checkpoint_is_unanswered() {
    let mut host = Host::new(json!({"builtins": true, "tools": [read_tool("look")]})).await;
    host.start(json!({})).await;
    host.model().await.call(&[WRITE, ("host__look", "{}")]);
    let prompt = host.event("permission_request").await;

    host.crash_and_continue().await;
    let unanswered = host.peer.event("checkpoint").await;
    host.peer.ok("turn/steer", json!({"sessionId": THREAD, "input": "be brief"})).await;
    host.peer.decide(&prompt, "allow_once").await;
    host.answer(unanswered, true).await;
    let look = host.event("tool_request").await;

    host.crash_and_continue().await;
    let unanswered = host.peer.event("checkpoint").await;
    assert_eq!(unanswered["steers"], 1);
    host.peer.respond(&look, "seen").await;
    host.answer(unanswered, true).await;
    assert_has(host.model().await.say("done"), "be brief");
    host.completed().await;
    assert_eq!(host.saved().await.as_array().unwrap()[3..], ["seen", "be brief", "done"]);
    assert!(host.note().exists());
}

#[tokio::test]
async fn a_summary_survives() {
    let mut host = Host::new(json!({"tools": [read_tool("look")]})).await;
    host.plain_turn("long ago").await;
    host.start(json!({})).await;
    host.model().await.refuse(400, "text/plain", "exceeds the context size");
    host.model().await.say("the gist");
    host.model().await.call(&[("host__look", "{}")]);
    let look = host.event("tool_request").await;
    host.crash_and_continue().await;
    host.peer.respond(&look, "seen").await;
    let request = host.model().await.say("done").to_string();
    assert!(request.contains("the gist") && !request.contains("long ago"), "{request}");
    assert_eq!(host.completed().await["stopReason"], "completed");
}

#[tokio::test]
async fn a_turn_with_a_live_subagent_is_not_parkable_and_a_continue_stops_the_subagent() {
    let mut host = Host::new(json!({"subagents": true, "tools": [read_tool("look")]})).await;
    host.start(json!({})).await;
    let jobs = r#"{"subagents": [{"agent": "general", "task": "help"}]}"#;
    host.model().await.call(&[("dispatch_subagent", jobs)]);
    let mut replies = 0;
    while host.last["waiting"] != true {
        let frame = host.peer.next().await;
        let event = &frame["params"]["event"];
        if event["type"] == "checkpoint" {
            host.answer(event.clone(), true).await;
        } else if event.get("event").unwrap_or(event)["type"] == "request_provenance" {
            let reply = host.provider.next().await;
            replies += 1;
            match reply.conversation()[0][1] == "help" {
                true => reply.call(&[("host__look", "{}")]),
                false => reply.say("I will wait"),
            };
        }
    }
    assert_eq!((replies, &host.last["parkable"]), (2, &json!(false)));

    assert_eq!(host.crash_and_continue().await["pending"], json!([]));
    assert_eq!(host.event("subagent_end").await["error"], "it was stopped");
    assert_has(host.model().await.say("done"), "was interrupted, and may have run");
    assert_eq!(host.completed().await["stopReason"], "completed");
}

#[tokio::test]
async fn a_bad_checkpoint_is_refused_by_its_cause_and_changes_nothing() {
    let mut host = Host::new(json!({})).await;
    host.start(json!({})).await;
    let _cut = host.model().await;
    host.restart().await;
    let other = host.peer.session(json!({})).await;
    let ephemeral = host.peer.session(json!({"ephemeral": true})).await;
    let data = host.data.clone();
    for (key, value, expected, words) in [
        ("data", json!(""), "invalid_checkpoint", "no first part"),
        ("data", json!(data[..data.len() - 9]), "invalid_checkpoint", "cut short"),
        ("data", json!(data.repeat(2)), "invalid_checkpoint", "part 2 was changed"),
        ("data", json!(format!("9{data}")), "checkpoint_version", "version 91"),
        ("runId", json!("another"), "invalid_checkpoint", "another run"),
        ("sessionId", other, "invalid_checkpoint", "another thread"),
        ("sessionId", ephemeral, "invalid_checkpoint", "ephemeral"),
    ] {
        let mut params = host.continuation();
        params[key] = value;
        let error = host.peer.err("turn/continue", params).await;
        assert_eq!(kind(&error), (-32602, expected));
        assert_has(error, words);
    }
    host.assert_nothing_is_saved().await;

    let (start, rest) = data.split_at(data.len() / 2);
    host.peer.ok("checkpoint/load", json!({"data": start})).await;
    host.peer.ok("turn/continue", json!({"sessionId": THREAD, "runId": "r", "data": rest})).await;
    let _cut_again = host.model().await;
    host.restart().await;
    host.plain_turn("meanwhile").await;
    let error = host.peer.err("turn/continue", host.continuation()).await;
    assert_eq!(kind(&error), (-32602, "thread_changed"));
    assert_eq!(host.saved().await, json!(["meanwhile", "plain"]));
}

#[tokio::test]
async fn a_run_does_not_save_over_what_a_node_that_took_its_lock_has_written() {
    let mut other = Host::new(json!({})).await;
    other.plain_turn("theirs").await;
    let mut host = Host::new(json!({})).await;
    host.start(json!({})).await;
    let reply = host.model().await;
    fn file(folder: &std::path::Path) -> Option<std::path::PathBuf> {
        let mut paths = fs::read_dir(folder).ok()?.map(|it| it.unwrap().path());
        paths.find_map(|it| if it.ends_with("t.jsonl") { Some(it) } else { file(&it) })
    }
    fs::copy(file(other.home.path()).unwrap(), file(host.home.path()).unwrap()).unwrap();
    reply.say("mine");
    assert_eq!(host.completed().await["kind"], "thread_changed");
    assert_eq!(host.saved().await, json!(["theirs", "plain"]));
}

#[tokio::test]
async fn an_ephemeral_run_and_one_with_no_model_still_ask_before_they_end() {
    let mut host = Host::new(json!({})).await;
    let session = host.peer.session(json!({"ephemeral": true, "tools": [read_tool("look")]})).await;
    host.peer.ok("turn/start", json!({"sessionId": session, "input": "go", "runId": "r"})).await;
    host.model().await.call(&[("host__look", "{}")]);
    let look = host.event("tool_request").await;
    assert_includes(&host.last, &json!({"waiting": true, "parkable": false, "pausable": false}));
    host.peer.respond(&look, "seen").await;
    host.model().await.say("done");
    host.completed().await;
    assert_eq!(host.data, "");

    host.peer.session(json!({"threadId": THREAD, "model": "nobody/nothing"})).await;
    host.start(json!({})).await;
    let checkpoint = host.peer.event("checkpoint").await;
    host.answer(checkpoint, false).await;
    assert_eq!(host.completed().await["kind"], "checkpoint_refused");
    host.assert_nothing_is_saved().await;
}

#[tokio::test]
async fn the_checkpoints_of_500_steps_grow_with_the_turn_and_not_with_its_square() {
    let mut host = Host::new(json!({"subagents": true})).await;
    host.start(json!({})).await;
    let mut sizes = Vec::new();
    for _ in 1..500 {
        host.event("request_provenance").await;
        host.provider.next_unparsed().await.0.call(&[("list_subagents", "{}")]);
        sizes.push(host.data.len());
    }
    let _cut = host.model().await;
    let (early, late) = (sizes[101] - sizes[1], sizes[498] - sizes[398]);
    println!("{} bytes in all", host.data.len());
    assert!(late < early * 11 / 10, "100 steps took {early} bytes at first, and {late} at the end");
    host.crash_and_continue().await;
    host.model().await.say("done");
    assert_eq!(host.completed().await["stopReason"], "completed");
}
