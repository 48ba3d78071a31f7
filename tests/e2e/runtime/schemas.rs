//! The generated schemas with real traffic against them, and tools' own schemas.

use std::collections::{BTreeSet, HashMap};

use crate::support::*;

#[tokio::test]
async fn the_commands_give_the_committed_schemas() {
    let home = tempfile::tempdir().unwrap();
    let read = |path| std::fs::read_to_string(path).unwrap();
    let printed = run(home.path(), &["agent", "rpc-schema"]).await.1;
    assert!(printed == read(in_repository("protocol/rpc-schema.json")));
    run(home.path(), &["cli", "agent", "schema", "--out", "s.json"]).await;
    assert!(read(home.path().join("s.json")) == read(in_repository("protocol/schema.json")));
}

#[tokio::test]
async fn recorded_traffic_of_every_method_conforms_to_the_served_schema() {
    let gateway = Setup::with_crm().start().await;
    let schema: Value =
        serde_json::from_str(&gateway.get(gateway.url("/v1/schema/rpc")).await.1).unwrap();
    let (mut client, mut host) = (gateway.connect().await, gateway.connect_host("crm").await);
    (client.recording, host.recording) = (Some(vec![]), Some(vec![]));
    host.ok("gateway/tools/register", json!({"toolset": "crm", "tools": [read_tool("lookup")]}))
        .await;
    client.handshake().await;
    let lease = client.resumable().await;
    let session = client
        .session(json!({"subagents": true, "toolsets": ["crm"], "tools": [{"name": "act"}]}))
        .await;
    let job = json!({"subagents": [{"agent": "general", "task": "/call host__lookup"}]});
    client.start_turn(&session, format!("/call dispatch_subagent {job}")).await;
    answer_call(&mut host, "found").await;
    client.finish_turn().await;
    client.start_turn(&session, "/call host__act").await;
    let prompt = client.event("permission_request").await;
    client.decide(&prompt, "allow_once").await;
    client.event("tool_request").await;
    let this = json!({"sessionId": session});
    client.err("session/reset", this.clone()).await;
    for (method, params) in [
        ("turn/steer", json!({"sessionId": session, "input": "more"})),
        ("gateway/resume", json!({"leaseId": lease})),
        ("turn/interrupt", this.clone()),
        ("gateway/auth", json!({"token": gateway.token})),
        ("gateway/ack", json!({"received": 1})),
        ("session/tools/set", json!({"sessionId": session, "tools": []})),
        ("session/model/set", json!({"sessionId": session, "model": "demo/echo"})),
        ("session/history/set", json!({"sessionId": session, "keep": 1})),
        ("thread/list", json!({"limit": 1})),
        ("thread/read", json!({"threadId": session})),
        ("thread/update", json!({"threadId": session, "title": "new"})),
    ] {
        client.ok(method, params).await;
    }
    for method in [
        "gateway/ping",
        "session/list",
        "session/resume",
        "session/fork",
        "session/tools/get",
        "session/reset",
        "session/archive",
    ] {
        client.ok(method, this.clone()).await;
    }
    client.ok("thread/delete", json!({"threadId": session})).await;
    host.ok("gateway/tools/drain", json!({})).await;

    let mut answered = BTreeSet::new();
    for frames in [client.recording.unwrap(), host.recording.unwrap(), frames_of_a_run().await] {
        let mut asked = HashMap::new();
        for frame in &frames {
            let (envelope, part, body) = match (frame["method"].as_str(), frame["id"].as_u64()) {
                (Some(method), Some(id)) => (
                    "request",
                    &schema["requests"][*asked.entry(id).or_insert(method)],
                    &frame["params"],
                ),
                (Some(method), None) if method.starts_with("item/") => {
                    ("notification", &schema["events"][method], &frame["params"])
                }
                (Some(method), None) => {
                    ("notification", &schema["notifications"][method], &frame["params"])
                }
                (None, _) if frame.get("error").is_some() => {
                    ("error", &schema["envelope"]["error"], frame)
                }
                (None, id) => {
                    answered.insert(asked[&id.unwrap()].to_owned());
                    ("response", &schema["responses"][asked[&id.unwrap()]], &frame["result"])
                }
            };
            assert!(
                conforms(&schema, &schema["envelope"][envelope], frame)
                    && conforms(&schema, part, body),
                "{frame}"
            );
        }
    }
    assert_eq!(answered, schema["responses"].as_object().unwrap().keys().cloned().collect());
    assert!(!conforms(
        &schema,
        &schema["requests"]["turn/start"],
        &json!({"sessionId": "s", "input": 3})
    ));
    assert!(!conforms(
        &schema,
        &schema["events"]["item/token"],
        &json!({"sessionId": "s", "turnId": "t", "event": {"type": "token"}})
    ));
}

/// A gateway refuses the methods of checkpoints, so these frames come from a runtime's own pipes.
async fn frames_of_a_run() -> Vec<Value> {
    let mut runtime = Runtime::ready().await;
    let peer = &mut runtime.peer;
    peer.recording = Some(vec![]);
    let session = peer.session(json!({"model": "demo/echo", "tools": [read_tool("look")]})).await;
    let start = json!({"sessionId": session, "input": "/call host__look", "runId": "r"});
    peer.ok("turn/start", start).await;
    let mut data = String::new();
    for (sequence, stored) in [(1, true), (2, false)] {
        data += peer.event("checkpoint").await["data"].as_str().unwrap();
        let answer = json!({"runId": "r", "sequence": sequence, "stored": stored});
        peer.ok("checkpoint/respond", answer).await;
    }
    peer.finish_turn().await;
    peer.ok("checkpoint/load", json!({"data": data})).await;
    let rest = json!({"sessionId": session, "runId": "r", "data": ""});
    assert_eq!(peer.ok("turn/continue", rest).await["pending"][0]["tool_name"], "look");
    peer.recording.take().unwrap()
}

/// What the model is told of a call, which the client answers with "ran" if it gets it.
async fn outcome_of(client: &mut Peer, session: &Value, call: String) -> String {
    client.start_turn(session, format!("/call {call}")).await;
    loop {
        let frame = client.next().await;
        if frame["method"] == "item/tool_request" {
            client.respond(&frame["params"]["event"], "ran").await;
        } else if frame["method"] == "item/tool_result" {
            client.finish_turn().await;
            return frame["params"]["event"]["content"].as_str().unwrap().into();
        }
    }
}

fn tool_with(name: &str, parameters: Value) -> Value {
    json!({"name": name, "capability": "read", "parameters": parameters})
}

#[tokio::test]
async fn arguments_are_checked_through_refs_and_choices_and_nothing_is_fetched() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let gateway = Setup::with_crm().start().await;
    let file = gateway.home().join("never.json");
    std::fs::write(&file, "false").unwrap();
    // As Pydantic writes `to: Address | None`.
    let schema = json!({
        "$defs": {"Address": {"type": "object", "required": ["zip"]}},
        "properties": {"to": {"anyOf": [{"$ref": "#/$defs/Address"}, {"type": "null"}]}},
    });
    let mut remote = schema.clone();
    let url = format!("http://{}/schema.json", server.local_addr().unwrap());
    remote["$schema"] = json!(url);
    remote["allOf"] = json!([{"$ref": url}, {"$ref": format!("file://{}", file.display())}]);
    let mut host = gateway.host(json!({"tools": [tool_with("hosted", schema.clone())]})).await;
    let tools = [tool_with("own", schema), tool_with("remote", remote)];
    let (mut client, session) = gateway.client_in_session(json!({"tools": tools})).await;
    for tool in ["own", "remote", "hosted"] {
        let told =
            outcome_of(&mut client, &session, format!(r#"host__{tool} {{"to":{{}}}}"#)).await;
        assert_has(
            told,
            r#"invalid arguments: args/to fits none of its forms (args/to: "zip" is a required"#,
        );
    }
    for call in [r#"host__own {"to":null}"#, r#"host__remote {"to":{"zip":1}}"#] {
        assert_eq!(outcome_of(&mut client, &session, call.into()).await, "ran");
    }
    client.start_turn(&session, r#"/call host__hosted {"to":{"zip":1}}"#).await;
    assert_eq!(answer_call(&mut host, "ran").await["args"], json!({"to": {"zip": 1}}));
    assert!(server.accept().is_err());
}

#[tokio::test]
async fn a_schema_that_is_costly_to_check_fails_only_its_call() {
    let chain = |length: usize, link: &dyn Fn(Value) -> Value| {
        let next = |index: usize| json!({"$ref": format!("#/$defs/d{}", index + 1)});
        let mut defs: Value = (0..length).map(|it| (format!("d{it}"), link(next(it)))).collect();
        defs[format!("d{length}")] = json!({"type": "string"});
        json!({"$ref": "#/$defs/d0", "$defs": defs})
    };
    let patterns: Vec<Value> =
        (0..2000).map(|it| json!({"pattern": format!("\\p{{L}}{{99}}{it}")})).collect();
    let tools = [
        tool_with("doubling", chain(60, &|next| json!({"anyOf": [next, next]}))),
        tool_with("long", chain(5000, &|next| json!({"allOf": [next]}))),
        tool_with("patterns", json!({"properties": {"a": {"allOf": patterns}}})),
        tool_with("backtracking", json!({"properties": {"a": {"pattern": "^(?=a)(a|aa)+\\1$"}}})),
        tool_with("circular", json!({"$ref": "#", "required": ["b"]})),
        tool_with("plain", json!({"required": ["a"]})),
    ];
    let gateway = Setup::new().start().await;
    let (mut client, session) = gateway.client_in_session(json!({"tools": tools})).await;
    let args = json!({"a": "a".repeat(200) + "!"});
    for tool in tools {
        let name = tool["name"].as_str().unwrap();
        let told = outcome_of(&mut client, &session, format!("host__{name} {args}")).await;
        let is_refused = told.contains("invalid arguments") || told.contains("within 2 seconds");
        assert!(if name == "plain" { told == "ran" } else { is_refused }, "{name}: {told}");
    }
    assert!(process::children(gateway.child(1).await).is_empty());
}
