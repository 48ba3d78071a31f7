//! What a profile allows.

use crate::support::*;

const STRICT: &str = "[profiles.default]\nstorage = 'all'\nmodels = ['p/small*']\nsubagents = false\nclient_tools = false\nsystem_prompt = 'Only recipes.'\n\
    methods = ['session/*', 'turn/start', 'thread/list']\n[profiles.open]\nscope = 'staff'\nstorage = 'all'\nmodels = ['*']\nbuiltins = true";

#[tokio::test]
async fn every_path_to_a_model_or_a_tool_is_judged() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).config(STRICT).start().await;
    let staff = gateway.token_for("alice", &["--scope", "staff"]).await;
    let mut open = gateway.try_connect("/v1/rpc?profile=open", &staff).await.unwrap();
    open.handshake().await;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    let mut refusals = vec![
        ("session/start", json!({"model": "p/large"})),
        ("session/start", json!({"toolsets": ["crm"]})),
        ("session/start", json!({"asRequested": {}})),
        ("session/start", json!({"provider": "other"})),
        ("session/model/set", json!({"sessionId": session, "model": " p/large"})),
        ("session/tools/set", json!({"sessionId": session, "tools": [read_tool("t")]})),
        ("session/unheard_of", json!({})),
        ("thread/read", json!({"threadId": "x"})),
        ("turn/steer", json!({"sessionId": session, "input": "x"})),
    ];
    for options in [
        json!({"builtins": true}),
        json!({"subagents": true}),
        json!({"tools": [read_tool("t")]}),
        json!({"systemPrompt": "Anything."}),
    ] {
        let saved = open.session(options.clone()).await;
        open.ok(
            "session/history/set",
            json!({"sessionId": saved, "keep": 0, "messages": [{"role": "user", "content": "x"}]}),
        )
        .await;
        refusals
            .extend([("session/start", options), ("session/resume", json!({"sessionId": saved}))]);
    }
    for (method, params) in refusals {
        assert_eq!(
            kind(&client.err(method, params.clone()).await),
            (-32010, "forbidden"),
            "{method} {params}"
        );
    }
    gateway.logged(1, "does not allow subagents").await;
    assert_has(
        client.err("session/fork", json!({"sessionId": session, "model": "p/large"})).await,
        "model",
    );

    let fork = client.ok("session/fork", json!({"sessionId": session})).await["sessionId"].take();
    client.ok("session/model/set", json!({"sessionId": fork, "model": "p/small-2"})).await;
    client.start_turn(&fork, "hi").await;
    let request = provider.next().await;
    assert_eq!(
        (&request.body["messages"][0]["content"], request.body.get("tools")),
        (&json!("Only recipes."), None)
    );
    client.ok("turn/interrupt", json!({"sessionId": fork})).await;
}

#[tokio::test]
async fn a_profiles_scope_is_needed_to_lease_refresh_resume_or_post() {
    let provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).config(STRICT).start().await;
    let (plain, staff) = (&gateway.token, gateway.token_for("alice", &["--scope", "staff"]).await);
    assert_eq!(gateway.try_connect("/v1/rpc?profile=open", plain).await.err().unwrap().0, 403);
    let mut client = gateway.try_connect("/v1/rpc?profile=open", &staff).await.unwrap();
    let lease = client.resumable().await;
    assert_eq!(kind(&client.err("gateway/auth", json!({"token": plain})).await).1, "forbidden");
    let mut returning = gateway.try_connect("/v1/rpc?resume=1", plain).await.unwrap();
    assert_eq!(
        kind(&returning.err("gateway/resume", json!({"leaseId": lease})).await).1,
        "forbidden"
    );
    let route = format!("/v1/leases/{}/rpc", lease.as_str().unwrap());
    assert_has(
        gateway.request("POST", &route, plain, json!({})).await.1,
        "lacks the scope `staff`",
    );

    let profile = json!({"name": "default", "model": "p/m", "models": ["p/m"], "modelPatterns": ["p/small*"], "clientTools": false, "fixedSystemPrompt": true});
    let profiles = gateway.me(plain).await["profiles"].take();
    assert_includes(&profiles[0], &profile);
    assert_eq!(
        (profiles.get(1), &gateway.me(&staff).await["profiles"][1]["name"]),
        (None, &json!("open"))
    );
}

#[tokio::test]
async fn no_profile_lets_a_client_use_checkpoints() {
    let methods = "methods = ['*', 'turn/continue', 'checkpoint/respond', 'checkpoint/load']";
    let gateway = Setup::new().config(&format!("[profiles.default]\n{methods}")).start().await;
    let tool = json!({"name": "put", "idempotent": true});
    let (mut client, session) = gateway.client_in_session(json!({"tools": [tool]})).await;
    for (method, params) in [
        ("turn/start", json!({"sessionId": session, "input": "x", "runId": "r"})),
        ("turn/continue", json!({"sessionId": session, "runId": "r", "data": ""})),
        ("checkpoint/respond", json!({"runId": "r", "sequence": 1, "stored": true})),
        ("checkpoint/load", json!({"data": ""})),
    ] {
        let error = client.err(method, params).await;
        assert_eq!(kind(&error), (-32010, "forbidden"), "{method}");
        assert_has(error, "is for checkpoints");
    }
    let escaped =
        r#"{"jsonrpc":"2.0","id":"e","method":"turn\/start","params":{"run\u0049d":"r"}}"#;
    client.send_text(escaped).await;
    assert_has(&client.next().await["error"], "is for checkpoints");
    assert_eq!(text(&client.turn(&session, "still here").await), "still here");

    let hello = json!({"protocolVersion": 1, "clientInfo": {"name": "t", "version": "1"}});
    let announced = client.ok("initialize", hello).await["capabilities"].take();
    assert_includes(&announced, &json!({"checkpoints": false, "threads": true}));
}

#[tokio::test]
async fn a_listed_method_or_key_reaches_another_runtime() {
    let gateway =
        Setup::new().puppets().set("profiles.default.session_keys", "effort").start().await;
    let (mut client, mut child) = (gateway.connect().await, gateway.puppet(1).await);
    assert_eq!(kind(&client.err("exec", json!({})).await).1, "forbidden");
    child.assert_quiet(&mut client).await;
    client.send("session/start", json!({"effort": "high"})).await;
    assert_eq!(child.expect("session/start").await["params"]["effort"], "high");
}

#[tokio::test]
async fn no_subject_or_cwd_leaves_the_owners_folder() {
    let gateway = Setup::with_builtins().start().await;
    let users = gateway.data_dir().join("users/v1");
    let mut owners = std::collections::HashSet::new();
    for subject in ["../x", "/", "é", "e\u{301}", "a\u{202e}b\n"] {
        let mut folders = std::collections::HashSet::new();
        for cwd in ["/etc", "．．/．．/x", "\u{2025}/\u{2215}", "%2e%2e/x", "~", "C:\\a"] {
            let folder =
                Workbench::new(gateway.connect_as(subject).await, cwd).await.shell("pwd -P").await;
            let (owner, rest) =
                folder.strip_prefix(users.to_str().unwrap()).unwrap()[1..].split_once('/').unwrap();
            assert!(rest.starts_with("workspace/"), "{folder}");
            folders.insert(owner.to_owned());
        }
        assert_eq!(folders.len(), 1);
        owners.extend(folders);
    }
    assert_eq!(owners.len(), 5);
    let mut bench = gateway.workbench("alice").await;
    bench.shell("ln -s / out").await;
    for cwd in ["../x", "a\\..\\..", "work/out", "work/out/tmp", "a\0b"] {
        assert_eq!(
            bench.peer.err("session/start", json!({"cwd": cwd})).await["code"],
            -32602,
            "{cwd}"
        );
    }
}

#[tokio::test]
async fn a_profiles_frontend_tool_can_have_a_reserved_name_where_clients_declare_none() {
    let mut provider = Provider::start().await;
    let config =
        "profiles.default = { client_tools = false, frontend_tools = [{ name = 'web_search' }] }\n";
    let gateway = Setup::new().config(config).provider(&provider).start().await;
    let body = json!({"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "go"}]});
    let posting = http().post(gateway.url("/v1/ag-ui")).bearer_auth(&gateway.token);
    let model = async { provider.next().await.call(&[("host__web_search-in-frontend", "{}")]) };
    let (response, asked) = tokio::join!(posting.body(body.to_string()).send(), model);
    assert_eq!(asked["tools"][0]["function"]["name"], "host__web_search-in-frontend");
    let events = soon("the response", response.unwrap().text()).await.unwrap();
    assert_has(events, r#""toolCallName":"web_search""#);
}
