//! Regenerating and editing: nothing is discarded before its replacement exists.

use std::fs;

use crate::support::*;

/// A thread `t` whose one turn called a tool, and answered "Done.".
async fn after_a_refund() -> Runtime {
    let mut runtime = Runtime::ready().await;
    refund(&mut runtime.peer, &mut runtime.provider).await;
    runtime
}

async fn refund(peer: &mut Peer, provider: &mut Provider) {
    peer.session(json!({"threadId": "t", "tools": [read_tool("refund")]})).await;
    peer.ok("turn/start", json!({"sessionId": "t", "input": "Refund it", "messageId": "q1"})).await;
    provider.next().await.call(&[("host__refund", r#"{"order":7}"#)]);
    answer_call(peer, "paid back").await;
    provider.next().await.say("Done.");
    peer.finish_turn().await;
}

async fn regenerate(peer: &mut Peer, input: &str, history: Value) {
    peer.ok("turn/start", json!({"sessionId": "t", "input": input, "history": history})).await;
}

fn stored_bytes(runtime: &Runtime) -> String {
    let root = runtime.home.path().join(".local/share/jangate");
    let threads = fs::read_dir(root.join("threads")).unwrap().map(|it| it.unwrap().path());
    let files = threads.chain([root.join("index.sqlite")]);
    files.map(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()).collect()
}

#[tokio::test]
async fn the_old_answer_stays_until_a_new_one_exists_and_its_calls_stay_after() {
    let Runtime { peer, provider, .. } = &mut after_a_refund().await;
    let old = peer.saved("t").await;
    assert_eq!((&old[0]["id"], &old[3]["stop_reason"]), (&json!("q1"), &json!("completed")));
    let again = json!({"keep": 0, "expect": 4});

    regenerate(peer, "Refund it", again.clone()).await;
    provider.next().await.refuse(403, "text/plain", "no");
    peer.finish_turn().await;
    regenerate(peer, "Refund it", again.clone()).await;
    let mut reply = provider.next().await;
    reply.token("Half");
    peer.event("token").await;
    peer.ok("turn/interrupt", json!({"sessionId": "t"})).await;
    peer.finish_turn().await;
    regenerate(peer, "Refund it", again.clone()).await;
    provider.next().await.say("\n\n");
    peer.finish_turn().await;
    assert_eq!(peer.saved("t").await, old);

    regenerate(peer, "Refund it", again.clone()).await;
    provider.next().await.call(&[("host__refund", r#"{"order":8}"#)]);
    answer_call(peer, "paid twice").await;
    provider.next().await.refuse(403, "text/plain", "no");
    peer.finish_turn().await;
    let kept = peer.saved("t").await;
    assert_eq!((&kept[0]["earlier_calls"][0]["result"], &kept[3]), (&json!("paid twice"), &old[3]));

    regenerate(peer, "Refund it", again).await;
    let request = provider.next().await.say("It was refunded already.").to_string();
    assert!(
        request.contains("paid back")
            && request.contains("paid twice")
            && !request.contains("Done.")
    );
    peer.finish_turn().await;
    let new = peer.saved("t").await;
    assert_eq!((new.len(), new[0]["earlier_calls"].as_array().unwrap().len()), (2, 2));
}

#[tokio::test]
async fn a_stale_caller_is_refused_or_leaves_a_backup() {
    let Runtime { peer, provider, .. } = &mut after_a_refund().await;
    let old = peer.saved("t").await;
    let stale = json!({"sessionId": "t", "input": "Hi", "history": {"keep": 0, "expect": 2}});
    assert_eq!(kind(&peer.err("turn/start", stale).await), (-32602, "history_changed"));

    regenerate(peer, "Hi", json!({"keep": 0, "backup": true})).await;
    provider.next().await.say("Hello.");
    let frames = peer.finish_turn().await;
    let backup = &frames.last().unwrap()["params"]["backupThreadId"];
    assert_has(&events(&frames, "notice")[0]["text"], backup.as_str().unwrap());
    assert_eq!(peer.saved(backup.clone()).await, old);
    let listed = peer.ok("thread/list", json!({})).await;
    let titles: Vec<_> =
        listed["threads"].as_array().unwrap().iter().map(|it| &it["title"]).collect();
    assert!(
        titles.len() == 2 && titles.contains(&&json!("Refund it (earlier version)")),
        "{listed}"
    );

    let nothing_goes = json!({"sessionId": "t", "keep": 2, "backup": true});
    assert_eq!(peer.ok("session/history/set", nothing_goes).await, json!({"messages": 2}));
}

#[tokio::test]
async fn what_an_edit_or_a_reset_removed_leaves_the_disk() {
    let runtime = &mut Runtime::ready().await;
    let session = runtime.peer.session(json!({"threadId": "t", "model": "demo/echo"})).await;
    for input in ["aardvark", "bandicoot", "capybara"] {
        runtime.peer.turn(&session, input).await;
    }
    regenerate(&mut runtime.peer, "dugong", json!({"keep": 4})).await;
    runtime.peer.finish_turn().await;
    let on_disk = |runtime: &Runtime| {
        ["aardvark", "bandicoot", "capybara", "dugong"].map(|it| stored_bytes(runtime).contains(it))
    };
    assert_eq!(on_disk(runtime), [true, true, false, true]);
    runtime.peer.ok("session/history/set", json!({"sessionId": "t", "keep": 2})).await;
    assert_eq!(on_disk(runtime), [true, false, false, false]);
    runtime.peer.ok("session/reset", json!({"sessionId": "t"})).await;
    assert_eq!(on_disk(runtime), [false; 4]);
}

#[tokio::test]
async fn on_a_full_disk_a_regenerate_or_a_backup_changes_nothing() {
    let runtime = &mut Runtime::ready().await;
    let (mut peer, disk) = runtime.sibling_on_a_disk_that_fills().await;
    refund(&mut peer, &mut runtime.provider).await;
    let old = peer.saved("t").await;
    disk.limit_files_to(Some(300));
    for backup in [false, true] {
        regenerate(&mut peer, "Refund it", json!({"keep": 0, "expect": 4, "backup": backup})).await;
        runtime.provider.next().await.say("New.");
        assert_has(peer.finish_turn().await.last().unwrap(), "could not be saved");
    }
    peer.err("session/history/set", json!({"sessionId": "t", "keep": 0, "backup": true})).await;
    disk.limit_files_to(None);
    assert_eq!(peer.saved("t").await, old);
    assert_eq!(
        fs::read_dir(runtime.home.path().join(".local/share/jangate/threads")).unwrap().count(),
        1
    );
    peer.start_turn(&json!("t"), "Thanks").await;
    assert_eq!(runtime.provider.next().await.conversation()[3], json!(["assistant", "Done."]));
}

#[tokio::test]
async fn an_option_that_is_left_out_keeps_its_saved_value() {
    let runtime = &mut Runtime::ready().await;
    let first = json!({"threadId": "t", "cwd": runtime.home.path(), "systemPrompt": "Mine.", "model": "p/other"});
    runtime.peer.session(first).await;
    for (options, prompt) in
        [(json!({}), "Mine."), (json!({"systemPrompt": "New."}), "New."), (json!({}), "New.")]
    {
        runtime.peer.start_turn(&json!("t"), "Hi").await;
        runtime.provider.next().await.say("Hello.");
        runtime.peer.finish_turn().await;
        let (mut later, _process) = runtime.sibling().await;
        let mut start = options;
        start["threadId"] = json!("t");
        later.ok("session/start", start).await;
        later.start_turn(&json!("t"), "Again").await;
        let body = runtime.provider.next().await.say("Hello.");
        assert_eq!(
            (&body["model"], &body["messages"][0]["content"]),
            (&json!("other"), &json!(prompt))
        );
        later.finish_turn().await;
        let saved = later.ok("thread/read", json!({"threadId": "t"})).await;
        assert_eq!(saved["options"]["cwd"], json!(runtime.home.path()));
        runtime.peer.ok("session/start", json!({"threadId": "t"})).await;
    }
}

#[tokio::test]
async fn a_failed_attempts_calls_are_appended_so_they_need_no_room_for_a_copy() {
    let runtime = &mut after_a_refund().await;
    let path = runtime.home.path().join(".local/share/jangate/threads/t.jsonl");
    let before = fs::read(&path).unwrap();
    regenerate(&mut runtime.peer, "Refund it", json!({"keep": 0})).await;
    runtime.provider.next().await.call(&[("host__refund", r#"{"order":8}"#)]);
    answer_call(&mut runtime.peer, "paid twice").await;
    runtime.provider.next().await.say("");
    runtime.peer.finish_turn().await;
    assert!(fs::read(&path).unwrap().starts_with(&before));
    runtime.peer.ok("session/history/set", json!({"sessionId": "t", "keep": 3})).await;
    assert_eq!(runtime.peer.saved("t").await[0]["earlier_calls"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_dropped_call_is_recorded_unless_that_very_call_is_set_again() {
    for (arguments, recorded) in [(r#"{ "order": 7 }"#, false), (r#"{"order":9}"#, true)] {
        let Runtime { peer, provider, .. } = &mut after_a_refund().await;
        let mut messages = peer.saved("t").await;
        messages[1]["tool_calls"][0]["function"]["arguments"] = json!(arguments);
        regenerate(peer, "Thanks", json!({"keep": 0, "messages": messages})).await;
        provider.next().await.say("Welcome.");
        peer.finish_turn().await;
        assert_eq!(peer.saved("t").await[4].get("earlier_calls").is_some(), recorded);
    }
}
