//! Saved threads through the gateway: whose they are, and what policy makes of a resume.

use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn a_thread_outlives_the_gateway_and_is_its_owners_alone() {
    let gateway = Setup::with_builtins().start().await;
    let mut bench = gateway.workbench("alice").await;
    bench.call("write", json!({"path": "note", "content": "marker"})).await;
    let session = bench.session;
    process::signal(gateway.pid, Signal::KILL);
    let gateway = gateway.restart().await;

    let mut bob = gateway.workbench("bob").await.peer;
    assert_eq!(bob.ok("thread/list", json!({})).await["threads"], json!([]));
    assert_has(bob.err("session/resume", json!({"sessionId": session})).await, "unknown sessionId");
    for method in ["thread/read", "thread/delete"] {
        assert_eq!(kind(&bob.err(method, json!({"threadId": session})).await).1, "unknown_thread");
    }

    let mut peer = gateway.connect().await;
    peer.handshake().await;
    let thread = peer.ok("thread/read", json!({"threadId": session})).await;
    assert_eq!(thread["options"], json!({"cwd": "work", "builtins": true}));
    // Not awaited, so the turn is right behind it.
    peer.send("session/resume", json!({"sessionId": session})).await;
    assert_eq!(Workbench { peer, session }.call("read", json!({"path": "note"})).await, "marker");
}

#[tokio::test]
async fn a_resume_is_judged_by_the_profile_that_it_comes_through() {
    let provider = Provider::start().await;
    let profiles = "[profiles.default]\nbuiltins = true\nmodels = ['p/*']\n[profiles.strict]";
    let gateway = Setup::new().config(&provider.table()).config(profiles).start().await;
    let mut client = gateway.connect().await;
    client.handshake().await;
    for (id, builtins) in [("asked", json!(true)), ("implied", json!(null))] {
        client
            .ok("session/start", json!({"threadId": id, "builtins": builtins, "model": "p/m"}))
            .await;
        client
            .ok(
                "session/history/set",
                json!({"sessionId": id, "keep": 0, "messages": [{"role": "user", "content": "x"}]}),
            )
            .await;
    }

    let mut strict = gateway.try_connect("/v1/rpc?profile=strict", &gateway.token).await.unwrap();
    strict.handshake().await;
    assert_eq!(
        kind(&strict.err("session/resume", json!({"sessionId": "asked"})).await).1,
        "forbidden"
    );
    let own_options = json!({"sessionId": "implied", "options": {"cwd": "/", "builtins": true}});
    assert_has(strict.err("session/resume", own_options).await, "options");
    let this = json!({"sessionId": "implied"});
    assert_eq!(strict.ok("session/resume", this.clone()).await["model"], "demo/echo");
    assert_eq!(strict.ok("session/tools/get", this).await["tools"], json!([]));
}

#[tokio::test]
async fn remote_tools_are_not_saved_as_the_clients_and_come_back_at_a_resume() {
    let gateway = Setup::with_crm().start().await;
    let (mut first, session) = gateway.client_in_session(json!({"permissions": "host"})).await;
    let mut host = gateway.host(json!({})).await;
    first.turn(&session, "picks up the toolset").await;
    first.ok("session/tools/set", json!({"sessionId": session, "tools": [{"name": "own"}]})).await;
    first.turn(&session, "saves the tools").await;

    let mut second = gateway.connect().await;
    second.handshake().await;
    second.ok("session/resume", json!({"sessionId": session})).await;
    second.start_turn(&session, "/call host__lookup").await;
    answer_call(&mut host, "remote").await;
    assert_eq!(text(&second.finish_turn().await), "remote");
    second.start_turn(&session, "/call host__own").await;
    assert!(!tags(&second.until("item/tool_request").await).contains("permission_request"));
}

#[tokio::test]
async fn a_history_in_turn_start_needs_the_method_that_sets_one() {
    let profiles = "[profiles.default]\nmethods = ['session/start', 'turn/*']\n[profiles.open]";
    let gateway = Setup::new().config(profiles).start().await;
    for (route, is_allowed) in [("/v1/rpc", false), ("/v1/rpc?profile=open", true)] {
        let mut client = gateway.try_connect(route, &gateway.token).await.unwrap();
        client.handshake().await;
        let session = client.session(json!({})).await;
        let start = |history| json!({"sessionId": session, "input": "hi", "history": history});
        client.ok("turn/start", start(json!(null))).await;
        client.finish_turn().await;
        let answer = client.call("turn/start", start(json!({"keep": 0}))).await;
        if is_allowed {
            assert!(answer["result"]["turnId"].is_string(), "{answer}");
        } else {
            assert_eq!(kind(&answer["error"]), (-32010, "forbidden"));
            assert_has(&answer["error"], "`session/history/set`");
        }
    }
}

#[tokio::test]
async fn an_option_that_is_left_out_keeps_its_saved_value_and_is_still_judged() {
    let mut provider = Provider::start().await;
    let profiles = "[profiles.default]\nmodels = ['p/*']\n\
        [profiles.strict]\nmodel = 'p/m'\nclient_tools = false";
    let gateway = Setup::new().provider(&provider).config(profiles).start().await;
    let mut sent_with = async |route, options: Value| {
        let mut client = gateway.try_connect(route, &gateway.token).await.unwrap();
        client.handshake().await;
        // Not awaited, so the turn is right behind it.
        client.send("session/start", options).await;
        client.start_turn(&json!("trip"), "hi").await;
        let body = provider.next().await.say("ok");
        client.finish_turn().await;
        let saved = client.ok("thread/read", json!({"threadId": "trip"})).await["options"].take();
        let (prompt, tool) =
            (&body["messages"][0]["content"], &body["tools"][0]["function"]["name"]);
        json!([
            body["model"],
            prompt.as_str().unwrap().starts_with("Be brief."),
            tool,
            saved["cwd"]
        ])
    };
    let first = json!({"threadId": "trip", "cwd": "a/b", "model": "p/other",
        "systemPrompt": "Be brief.", "tools": [read_tool("t")]});
    for options in [first, json!({"threadId": "trip"})] {
        assert_eq!(sent_with("/v1/rpc", options).await, json!(["other", true, "host__t", "a/b"]));
    }
    let changed = json!({"threadId": "trip", "cwd": "c", "systemPrompt": null});
    assert_eq!(sent_with("/v1/rpc", changed).await, json!(["other", false, "host__t", "c"]));

    let route = "/v1/rpc?profile=strict";
    let mut strict = gateway.try_connect(route, &gateway.token).await.unwrap();
    strict.handshake().await;
    let asked_again = json!({"threadId": "trip", "tools": [read_tool("t")]});
    assert_eq!(kind(&strict.err("session/start", asked_again).await).1, "forbidden");
    // The saved model and tool are forbidden here, so both give way.
    let only_saved = json!({"threadId": "trip"});
    assert_eq!(sent_with(route, only_saved).await, json!(["m", false, null, "c"]));
}

#[tokio::test]
async fn a_saved_cwd_follows_the_data_folder_to_another_path() {
    let mut first = Setup::with_builtins().start().await;
    let mut bench = first.workbench("alice").await;
    bench.call("write", json!({"path": "note", "content": "marker"})).await;
    let session = bench.session;
    process::signal(first.pid, Signal::TERM);
    first.exited().await;

    let setup = Setup::with_builtins();
    let restored = setup.home.path().join(".local/share/jangate");
    std::fs::create_dir_all(restored.parent().unwrap()).unwrap();
    std::fs::rename(first.data_dir(), restored).unwrap();
    let gateway = setup.start().await;
    let mut peer = gateway.connect().await;
    peer.handshake().await;
    peer.ok("session/start", json!({"threadId": session})).await;
    assert_eq!(Workbench { peer, session }.call("read", json!({"path": "note"})).await, "marker");
}

#[tokio::test]
async fn the_child_of_a_thread_route_gives_way_to_that_of_a_client() {
    let gateway = Setup::new().puppets().start().await;
    let niceness = |pid| rustix::process::getpriority_process(rustix::process::Pid::from_raw(pid));
    let (_client, live) = (gateway.connect().await, gateway.puppet(1).await);
    let errand = async {
        let mut child = gateway.puppet(2).await;
        child.expect("initialize").await;
        niceness(child.pid).unwrap()
    };
    let list = gateway.request("GET", "/v1/threads", &gateway.token, Value::Null);
    let usual = niceness(gateway.pid).unwrap();
    assert_eq!((tokio::join!(list, errand).1, niceness(live.pid).unwrap()), (usual.max(10), usual));
}

#[tokio::test]
async fn a_command_has_saved_threads_exactly_if_it_announces_them() {
    for (announced, has_threads) in [("threads", true), ("other", false)] {
        let rename = format!(r#"sed -u 's/"threads":true/"{announced}":true/'"#);
        let gateway = Setup::new().script(&format!("{} agent rpc | {rename}", binary()));
        let gateway = gateway.start().await;
        let (mut client, thread) = gateway.client_in_session(json!({"model": "demo/echo"})).await;
        client.turn(&thread, "hello").await;
        let me = gateway.request("GET", "/v1/me", &gateway.token, json!(null)).await.1;
        assert_eq!(me["profiles"][0]["threads"], has_threads);

        client.ok("session/archive", json!({"sessionId": thread})).await;
        let id = client.send("session/resume", json!({"sessionId": thread})).await;
        let resumed = client.response(id).await;
        assert_eq!(resumed["result"]["turns"] == 1, has_threads, "{resumed}");
    }
}
