//! The audit log.

use crate::support::*;

async fn stop_and_read(mut gateway: Gateway, name: &str) -> (String, Vec<Value>) {
    gateway.stop().await;
    let text = std::fs::read_to_string(gateway.data_dir().join(name)).unwrap();
    let lines = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    (text, lines)
}

#[tokio::test]
async fn it_says_who_did_what_and_holds_no_content() {
    let gateway = Setup::new().with_admin().start().await;
    let subject = "eve\n{\"event\":\"forged\"}";
    let token = gateway.token_for(subject, &[]).await;
    let mut client = gateway.try_connect("/v1/rpc", &token).await.unwrap();
    client.handshake().await;
    client.err("session/start", json!({"builtins": true})).await;
    client.err("session/start", json!({"builtins": "marker in a bad frame"})).await;
    let session =
        client.session(json!({"tools": [{"name": "pay"}], "systemPrompt": "marker"})).await;
    client.start_turn(&session, r#"/call host__pay {"to": "marker"}"#).await;
    let prompt = client.event("permission_request").await;
    client.decide(&prompt, "allow_once").await;
    answer_call(&mut client, "marker").await;
    client.finish_turn().await;
    gateway.me("nonsense").await;
    gateway.admin(&["revoke", "--subject", "mallory"]).await;
    drop(client);

    let (text, lines) = stop_and_read(gateway, "audit.jsonl").await;
    let expected = [
        json!({"event": "sign_in", "subject": subject, "issuer": "jangate", "via": "lease"}),
        json!({"event": "refusal", "subject": subject, "kind": "forbidden", "cause": "the profile `default` does not allow built-in tools"}),
        json!({"event": "refusal", "kind": "invalid"}),
        json!({"event": "turn_started", "subject": subject, "session": session, "profile": "default"}),
        json!({"event": "tool_call", "subject": subject, "tool": "host__pay"}),
        json!({"event": "permission", "tool": "host__pay", "decision": "allow_once", "by": "client"}),
        json!({"event": "turn_ended", "stopReason": "completed", "tokens": 10}),
        json!({"event": "refusal", "kind": "unauthenticated"}),
        json!({"event": "sign_in", "subject": "local", "via": "http"}),
        json!({"event": "revoked", "subject": "local", "target": {"subject": "mallory"}}),
    ];
    assert_eq!(lines.len(), expected.len(), "{text}");
    for (line, expected) in lines.iter().zip(expected) {
        assert_includes(line, &expected);
        assert!(line["time"].as_str().unwrap().ends_with('Z'));
    }
    assert!(
        !text.contains("marker") && !text.contains(token.rsplit('.').next().unwrap()),
        "{text}"
    );
}

#[tokio::test]
async fn a_flood_of_refusals_is_counted_and_not_written() {
    let gateway = Setup::new().start().await;
    let mut client = gateway.connect().await;
    for _ in 0..1500 {
        client.err("nonsense", json!({})).await;
    }
    drop(client);
    let (_, lines) = stop_and_read(gateway, "audit.jsonl").await;
    let written = lines.iter().filter(|line| line["event"] == "refusal").count() as u64;
    let lost: u64 = lines.iter().filter_map(|line| line["count"].as_u64()).sum();
    assert!(lost > 0 && written + lost == 1500, "{written} + {lost}");
}

#[tokio::test]
async fn it_is_rotated_by_size() {
    let gateway = Setup::new().set("audit.max_size", "1KiB").start().await;
    let file = |age: u32| gateway.data_dir().join(format!("audit.jsonl.{age}"));
    soon("five rotations", async {
        while !file(5).exists() {
            gateway.me("nonsense").await;
        }
    })
    .await;
    assert!(!stop_and_read(gateway, "audit.jsonl.1").await.1.is_empty());
}
