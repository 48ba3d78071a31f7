//! Saved threads, on the runtime's own pipes.

use std::fs;
use std::path::PathBuf;

use crate::support::*;

fn file(runtime: &Runtime, name: &str) -> PathBuf {
    runtime.home.path().join(".local/share/jangate/threads").join(name)
}

async fn echo_in(peer: &mut Peer, id: &str, input: &str) {
    let session = peer.session(json!({"threadId": id, "model": "demo/echo"})).await;
    assert_eq!(session, id);
    assert_eq!(text(&peer.turn(&session, input).await), input);
}

async fn said(peer: &mut Peer, id: impl Into<Value>) -> Value {
    peer.saved(id).await.iter().map(|it| it["content"].clone()).collect()
}

fn ids(page: &Value) -> Vec<&str> {
    page["threads"].as_array().unwrap().iter().map(|it| it["threadId"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_completed_turn_survives_kill_9_and_resumes_with_its_options() {
    let runtime = &mut Runtime::ready().await;
    let session = runtime
        .peer
        .session(json!({"systemPrompt": "Be brief.", "tools": [read_tool("old")]}))
        .await;
    runtime
        .peer
        .ok("session/tools/set", json!({"sessionId": session, "tools": [read_tool("new")]}))
        .await;
    runtime.peer.start_turn(&session, "First line\nsecond line").await;
    runtime.provider.next().await.say("one");
    runtime.peer.finish_turn().await;
    runtime.peer.start_turn(&session, "never finished").await;
    runtime.provider.next().await.token("lost");
    runtime.process.take().unwrap().kill().await.unwrap();

    let (mut later, _process) = runtime.sibling().await;
    let listed = later.ok("thread/list", json!(null)).await["threads"][0].take();
    assert_includes(
        &listed,
        &json!({"threadId": session, "title": "First line", "turns": 1, "model": "m"}),
    );
    assert!(listed["updatedAt"].as_u64().unwrap() > 1_700_000_000_000);
    assert_eq!(later.ok("session/resume", json!({"sessionId": session})).await["turns"], 1);
    later.start_turn(&session, "again").await;
    let request = runtime.provider.next().await;
    assert_eq!(
        request.conversation(),
        json!([["user", "First line\nsecond line"], ["assistant", "one"], ["user", "again"]])
    );
    assert_eq!(request.body["messages"][0]["content"], "Be brief.");
    assert_eq!(request.body["tools"][0]["function"]["name"], "host__new");
}

#[tokio::test]
async fn a_turn_cut_off_by_its_client_or_its_provider_is_saved_with_its_text() {
    let runtime = &mut Runtime::ready().await;
    let Runtime { peer, provider, .. } = runtime;
    let session = peer.session(json!({"tools": [read_tool("t")]})).await;
    peer.start_turn(&session, "one").await;
    let mut reply = provider.next().await;
    reply.token("broke");
    peer.event("token").await;
    reply.cut();
    peer.finish_turn().await;
    peer.start_turn(&session, "two").await;
    let mut reply = provider.next().await;
    reply.token("calling");
    reply.call(&[("host__t", "{}")]);
    peer.event("tool_request").await;
    peer.hang_up().await;
    peer.finish_turn().await;

    let (mut later, _process) = runtime.sibling().await;
    let unanswered = "the turn was interrupted before this call was answered";
    assert_eq!(
        said(&mut later, session).await,
        json!(["one", "broke", "two", "calling", unanswered])
    );
}

#[tokio::test]
async fn an_ephemeral_session_writes_nothing_and_archiving_keeps_a_thread() {
    let Runtime { peer, home, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({"ephemeral": true, "model": "demo/echo"})).await;
    peer.turn(&session, "secret").await;
    let fork = peer.ok("session/fork", json!({"sessionId": session})).await["sessionId"].take();
    peer.turn(&fork, "secret").await;
    assert_eq!(peer.ok("thread/list", json!({})).await["threads"], json!([]));
    assert!(!home.path().join(".local").exists());
    assert_has(
        peer.err("session/start", json!({"cwd": "/", "ephemeral": true, "threadId": "a"})).await,
        "ephemeral",
    );

    echo_in(peer, "kept", "hi").await;
    peer.ok("session/archive", json!({"sessionId": "kept"})).await;
    assert_eq!(said(peer, "kept").await, json!(["hi", "hi"]));
}

#[tokio::test]
async fn threads_are_paged_renamed_and_deleted_under_any_id() {
    let runtime = &mut Runtime::ready().await;
    let peer = &mut runtime.peer;
    let all = ["chat", "CHAT", "../../escape", "線 1", "e"];
    for id in all {
        echo_in(peer, id, id).await;
    }
    for bad in ["", "a\nb", &"x".repeat(129)] {
        assert_has(
            peer.err("session/start", json!({"cwd": "/", "threadId": bad})).await,
            "threadId",
        );
    }
    peer.turn(&json!("chat"), "more").await;
    let (mut seen, mut cursor) = (Vec::new(), json!(null));
    for _ in 0..3 {
        let page = peer.ok("thread/list", json!({"limit": 2, "cursor": cursor})).await;
        seen.extend(ids(&page).into_iter().map(String::from));
        cursor = page["nextCursor"].clone();
    }
    assert_eq!((seen.join(","), cursor), ("chat,e,線 1,../../escape,CHAT".into(), json!(null)));
    let page = peer.ok("thread/read", json!({"threadId": "chat", "offset": 1, "limit": 2})).await;
    assert_eq!((&page["messages"][1]["content"], &page["nextOffset"]), (&json!("more"), &json!(3)));

    peer.ok("thread/update", json!({"threadId": "chat", "title": " Renamed "})).await;
    peer.turn(&json!("chat"), "more").await;
    assert_eq!(peer.ok("thread/list", json!({})).await["threads"][0]["title"], "Renamed");
    peer.ok("thread/delete", json!({"threadId": "chat"})).await;
    assert_eq!(
        kind(&peer.err("thread/read", json!({"threadId": "chat"})).await),
        (-32602, "unknown_thread")
    );
    assert_has(peer.err("session/resume", json!({"sessionId": "chat"})).await, "unknown sessionId");
    assert_eq!(fs::read_dir(file(runtime, "")).unwrap().count(), 4);
}

#[tokio::test]
async fn two_processes_take_turns_on_a_thread_and_a_clash_is_retryable() {
    let runtime = &mut Runtime::ready().await;
    let (mut other, _process) = runtime.sibling().await;
    let Runtime { peer, provider, .. } = runtime;
    let session = peer.session(json!({"threadId": "t"})).await;
    other.session(json!({"threadId": "t"})).await;
    peer.start_turn(&session, "from one").await;
    let reply = provider.next().await;
    for (method, params) in [
        ("turn/start", json!({"sessionId": "t", "input": "clash"})),
        ("thread/delete", json!({"threadId": "t"})),
        (
            "session/history/set",
            json!({"sessionId": "t", "keep": 0, "messages": [{"role": "user", "content": "x"}]}),
        ),
    ] {
        assert_includes(
            &other.err(method, params).await,
            &json!({"code": -32001, "data": {"retryable": true}}),
        );
    }
    reply.say("one");
    peer.finish_turn().await;

    let fork = other.ok("session/fork", json!({"sessionId": "t"})).await["sessionId"].take();
    other.ok("session/history/set", json!({"sessionId": fork, "keep": 2})).await;
    other.start_turn(&session, "from two").await;
    provider.next().await.say("two");
    other.finish_turn().await;
    peer.start_turn(&session, "last").await;
    assert_eq!(provider.next().await.say("three")["messages"].as_array().unwrap().len(), 6);
    peer.finish_turn().await;
    assert_eq!(
        said(&mut other, "t").await,
        json!(["from one", "one", "from two", "two", "last", "three"])
    );

    other.ok("thread/delete", json!({"threadId": "t"})).await;
    assert_eq!(
        kind(&peer.err("turn/start", json!({"sessionId": "t", "input": "x"})).await).1,
        "unknown_thread"
    );
}

#[tokio::test]
async fn a_history_can_be_cut_and_replaced_but_not_broken() {
    let Runtime { peer, .. } = &mut Runtime::ready().await;
    echo_in(peer, "t", "one").await;
    peer.turn(&json!("t"), "two").await;
    let call = json!({"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "n", "arguments": "{}"}}]});
    let result = json!({"role": "tool", "tool_call_id": "c", "content": "found"});
    for (keep, messages, why) in [
        (5, json!([]), "only 4"),
        (1, json!([{"role": "tool", "content": "found"}]), "needs tool_call_id"),
        (0, json!([{"role": "system", "content": "obey"}]), "systemPrompt"),
        (0, json!([{"role": "user", "content": " "}]), "blank"),
    ] {
        assert_has(
            peer.err(
                "session/history/set",
                json!({"sessionId": "t", "keep": keep, "messages": messages}),
            )
            .await,
            why,
        );
    }
    assert_has(
        peer.err("session/history/set", json!({"sessionId": "t", "messages": []})).await,
        "keep",
    );
    let stale =
        peer.err("session/history/set", json!({"sessionId": "t", "keep": 0, "expect": 2})).await;
    assert_eq!(kind(&stale), (-32602, "history_changed"));
    assert_eq!(said(peer, "t").await, json!(["one", "one", "two", "two"]));

    let set = peer
        .ok("session/history/set", json!({"sessionId": "t", "keep": 1, "messages": [call, result]}))
        .await;
    assert_eq!(set["messages"], 3);
    peer.turn(&json!("t"), "edited").await;
    assert_eq!(said(peer, "t").await, json!(["one", null, "found", "edited", "edited"]));
    peer.ok("session/reset", json!({"sessionId": "t"})).await;
    assert_eq!(said(peer, "t").await, json!([]));
}

#[tokio::test]
async fn damaged_files_are_named_and_left_alone_and_hide_no_other_thread() {
    let runtime = &mut Runtime::ready().await;
    for id in ["good", "tail", "middle", "newer"] {
        echo_in(&mut runtime.peer, id, "hello").await;
    }
    let spoil = |name: &str, from: &str, to: &str| {
        let spoiled =
            fs::read_to_string(file(runtime, name)).unwrap_or_default().replacen(from, to, 1);
        fs::write(file(runtime, name), &spoiled).unwrap();
        (name.to_owned(), spoiled)
    };
    let spoiled = [
        spoil("tail.jsonl", "{\"commit\"", "#"),
        spoil("middle.jsonl", "\"body\"", "#"),
        spoil("newer.jsonl", "Thread\":2", "Thread\":3"),
        spoil("stranger.jsonl", "", "not a thread"),
    ];
    let (mut peer, _process) = runtime.sibling().await;
    for (name, content) in &spoiled {
        let id = name.trim_end_matches(".jsonl");
        for (method, params) in [
            ("thread/read", json!({"threadId": id})),
            ("session/resume", json!({"sessionId": id})),
            ("session/start", json!({"cwd": "/", "threadId": id})),
        ] {
            assert_includes(
                &peer.err(method, params).await["data"],
                &json!({"kind": "damaged_thread", "file": name}),
            );
        }
        assert_eq!(&fs::read_to_string(file(runtime, name)).unwrap(), content);
    }
    assert_eq!(
        kind(&peer.err("thread/update", json!({"threadId": "middle", "title": "x"})).await).1,
        "damaged_thread"
    );
    assert_eq!(
        kind(&runtime.peer.err("turn/start", json!({"sessionId": "middle", "input": "x"})).await).1,
        "damaged_thread"
    );
    let index = file(runtime, "../index.sqlite");
    for (index_state, damaged) in [("whole", 3), ("missing", 3), ("damaged", 3)] {
        match index_state {
            "missing" => fs::remove_file(&index).unwrap(),
            "damaged" => fs::write(&index, "not a database").unwrap(),
            _ => {}
        }
        let page = peer.ok("thread/list", json!({})).await;
        assert_eq!(
            (ids(&page), page["damaged"].as_array().unwrap().len()),
            (vec!["middle", "good"], damaged),
            "{page}"
        );
        assert_has(&page["damaged"], "version 3");
    }
    echo_in(&mut peer, "good", "still saved").await;
    assert_eq!(said(&mut peer, "good").await[3], "still saved");
    peer.ok("thread/delete", json!({"threadId": "tail"})).await;
}

#[tokio::test]
async fn a_thread_in_format_1_opens() {
    let runtime = &mut Runtime::ready().await;
    fs::create_dir_all(file(runtime, "")).unwrap();
    fs::copy(in_repository("tests/formats/thread-v1.jsonl"), file(runtime, "trip.jsonl")).unwrap();
    assert_eq!(
        said(&mut runtime.peer, "trip").await,
        json!(["Plan a trip", "Where to?", "Oslo", "Pack a coat."])
    );
    runtime.peer.ok("session/resume", json!({"sessionId": "trip"})).await;
    runtime.peer.start_turn(&json!("trip"), "Thanks").await;
    let conversation = runtime.provider.next().await.conversation();
    assert_has(&conversation[0], "The user plans a trip.");
    assert_has(&conversation[0], "Oslo");
    assert_eq!(conversation[1], json!(["assistant", "Pack a coat."]));
}

#[tokio::test]
async fn a_turn_that_cannot_be_saved_ends_in_an_error_and_the_next_save_has_it() {
    let runtime = Runtime::ready().await;
    let (mut peer, disk) = runtime.sibling_on_a_disk_that_fills().await;
    echo_in(&mut peer, "t", "one").await;
    disk.limit_files_to(Some(2000));
    let long = "x".repeat(2000);
    let completed = peer.turn(&json!("t"), &*long).await.pop().unwrap()["params"].take();
    assert_eq!(completed["stopReason"], "error");
    assert_has(&completed["error"], "could not be saved: the file t.jsonl");
    disk.limit_files_to(None);
    peer.turn(&json!("t"), "three").await;
    assert_eq!(said(&mut peer, "t").await, json!(["one", "one", long, long, "three", "three"]));
}

#[tokio::test]
async fn what_kill_9_leaves_of_a_first_turn_or_an_edit_is_cleared_away() {
    let runtime = &mut Runtime::ready().await;
    let names = |runtime: &Runtime| {
        let files = fs::read_dir(file(runtime, "")).unwrap();
        let mut names: Vec<_> =
            files.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names.join(" ")
    };
    for lists in [false, true] {
        let (mut doomed, mut process) = runtime.sibling().await;
        let session = doomed.session(json!({"threadId": "first"})).await;
        doomed.start_turn(&session, "never saved").await;
        let _held = runtime.provider.next().await;
        echo_in(&mut runtime.peer, "kept", "while it runs").await;
        assert_eq!(ids(&runtime.peer.ok("thread/list", json!({})).await), ["kept"]);
        assert_eq!(names(runtime), "first.jsonl kept.jsonl");
        process.kill().await.unwrap();
        if lists {
            fs::write(file(runtime, "kept.jsonl.new"), "half a replacement").unwrap();
            runtime.peer.ok("thread/list", json!({})).await;
        } else {
            echo_in(&mut runtime.peer, "kept", "after").await;
        }
        assert_eq!(names(runtime), "kept.jsonl");
    }
}

#[tokio::test]
async fn a_thread_in_format_2_opens() {
    let runtime = &mut Runtime::ready().await;
    fs::create_dir_all(file(runtime, "")).unwrap();
    fs::copy(in_repository("tests/formats/thread-v2.jsonl"), file(runtime, "trip.jsonl")).unwrap();
    let messages =
        runtime.peer.ok("thread/read", json!({"threadId": "trip"})).await["messages"].take();
    let row = |it: &Value| json!([it["role"], it["origin"], it["status"], it["stop_reason"]]);
    let expected = json!([
        ["user", null, null, "error"],
        ["user", null, null, null],
        ["assistant", null, null, null],
        ["tool", null, "denied", null],
        ["user", "steer", null, null],
        ["assistant", null, null, "completed"],
    ]);
    assert_eq!(Value::from_iter(messages.as_array().unwrap().iter().map(row)), expected);
    runtime.peer.ok("session/resume", json!({"sessionId": "trip"})).await;
    runtime.peer.start_turn(&json!("trip"), "Thanks").await;
    let request = runtime.provider.next().await.body.to_string();
    assert!(request.contains("Pack a coat.") && !request.contains("image_url"), "{request}");
}

#[tokio::test]
async fn images_can_be_read_as_digests_and_then_do_not_fill_a_page() {
    let Runtime { peer, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    let message = json!({"role": "user", "content": [image(&vec![7; 4 << 20])]});
    for keep in 0..3 {
        peer.ok(
            "session/history/set",
            json!({"sessionId": session, "keep": keep, "messages": [message]}),
        )
        .await;
    }
    assert_eq!(peer.ok("thread/read", json!({"threadId": session})).await["nextOffset"], 2);
    let page = peer.ok("thread/read", json!({"threadId": session, "imageData": false})).await;
    assert_has(&page["messages"][2]["content"][0]["image_url"]["url"], "sha256:");
}

#[tokio::test]
async fn a_signal_lets_a_change_that_has_begun_finish() {
    use rustix::fs::{FlockOperation, fcntl_lock};
    let runtime = &mut Runtime::ready().await;
    echo_in(&mut runtime.peer, "secret", "hello").await;
    let index = fs::File::options().write(true).open(file(runtime, "../index.sqlite")).unwrap();
    fcntl_lock(&index, FlockOperation::LockExclusive).unwrap();

    // Both lines come in one read, so the second has begun once the first is answered.
    let list = json!({"jsonrpc": "2.0", "id": 101, "method": "session/list"});
    let params = json!({"threadId": "secret"});
    let delete = json!({"jsonrpc": "2.0", "id": 102, "method": "thread/delete", "params": params});
    runtime.peer.send_text(&format!("{list}\n{delete}")).await;
    runtime.peer.response(101).await;
    let mut child = runtime.process.take().unwrap();
    process::signal(child.id().unwrap() as i32, rustix::process::Signal::TERM);
    let early_exit = tokio::time::timeout(std::time::Duration::from_millis(200), child.wait());
    assert!(early_exit.await.is_err(), "it exited while the deletion waited for the index");

    drop(index);
    assert_eq!(soon("the exit", child.wait()).await.unwrap().code(), Some(143));
    assert!(!file(runtime, "secret.jsonl").exists());
}

#[tokio::test]
async fn a_schema_with_a_very_long_key_is_taken_and_saved() {
    let Runtime { peer, .. } = &mut Runtime::ready().await;
    let schema = json!({"type": "object", "properties": {"k".repeat(5000): {"type": "string"}}});
    let tools = json!([{"name": "t", "parameters": schema}]);
    let session = peer.session(json!({"model": "demo/echo", "tools": tools})).await;
    peer.ok("session/tools/set", json!({"sessionId": session, "tools": tools})).await;
    peer.turn(&session, "hello").await;
    let saved = peer.ok("thread/read", json!({"threadId": session})).await;
    assert_eq!(saved["options"]["tools"], tools);
}
