//! The generated schemas, and real traffic against them.

use std::collections::{BTreeSet, HashMap};

use crate::support::*;

#[tokio::test]
async fn the_committed_schemas_are_current() {
    let home = tempfile::tempdir().unwrap();
    assert_no_drift(
        "protocol/rpc-schema.json",
        &run(home.path(), &["agent", "rpc-schema"]).await.1,
    );
    run(home.path(), &["cli", "agent", "schema", "--out", "s.json"]).await;
    assert_no_drift(
        "protocol/schema.json",
        &std::fs::read_to_string(home.path().join("s.json")).unwrap(),
    );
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
    for frames in [client.recording.unwrap(), host.recording.unwrap()] {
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
