//! New versions of a toolset, and draining hosts.

use crate::support::*;

fn version(argument: &str) -> Value {
    let parameters = json!({"type": "object", "required": [argument]});
    json!({"tools": [{"name": "lookup", "capability": "read", "parameters": parameters}]})
}

async fn assert_nothing_came(host: &mut Peer) {
    let id = host.send("gateway/ping", json!({})).await;
    assert_eq!(host.next().await["id"], id);
}

#[tokio::test]
async fn a_changed_schema_rolls_out_with_no_failed_call() {
    let mut provider = Provider::start().await;
    let gateway = Setup::with_crm().provider(&provider).start().await;
    let mut old = gateway.host(version("name")).await;
    let (mut early, session) = gateway.client_in_session(json!({})).await;
    let (mut idle, idle_session) = gateway.client_in_session(json!({})).await;
    early.start_turn(&session, "go").await;
    let thinking = provider.next().await;

    let mut new = gateway.host(version("email")).await;
    let drain = old.send("gateway/tools/drain", json!({})).await;
    assert_nothing_came(&mut old).await;

    // A later turn gets the new schema, and the new host.
    let mut new_turn = async |client: &mut Peer, session: &Value, provider: &mut Provider| {
        client.start_turn(session, "go").await;
        let body = provider.next().await.call(&[("host__lookup", r#"{"email":"a@b"}"#)]);
        assert_eq!(body["tools"][0]["function"]["parameters"]["required"], json!(["email"]));
        answer_call(&mut new, "new").await;
        provider.next().await.say("done");
        let frames = client.finish_turn().await;
        assert_eq!(events(&frames, "tool_result")[0]["content"], "new");
        assert!(!tags(&frames).contains("response"));
    };
    new_turn(&mut idle, &idle_session, &mut provider).await;

    // The turn that was already running keeps the old schema, and so the draining host.
    thinking.call(&[("host__lookup", r#"{"name":"Ada"}"#)]);
    assert_eq!(answer_call(&mut old, "old").await["args"], json!({"name": "Ada"}));
    let answering = provider.next().await;
    assert_nothing_came(&mut old).await;
    answering.say("done");
    assert_eq!(events(&early.finish_turn().await, "tool_result")[0]["content"], "old");
    assert_eq!(old.response(drain).await["result"], json!({}));
    old.hang_up().await;
    new_turn(&mut early, &session, &mut provider).await;
}

#[tokio::test]
async fn a_draining_replica_with_a_twin_finishes_its_call_and_gets_no_more() {
    let gateway = Setup::with_crm().start().await;
    let mut leaving = gateway.host(json!({})).await;
    let (mut first, _) = gateway.client_calling("lookup").await;
    let held = leaving.event("tool_request").await;
    let mut twin = gateway.host(json!({})).await;
    let drain = leaving.send("gateway/tools/drain", json!({})).await;
    assert_nothing_came(&mut leaving).await;

    let mut others = Vec::new();
    for _ in 0..3 {
        others.push(gateway.client_calling("lookup").await);
        twin.event("tool_request").await;
    }
    leaving.respond(&held, "finished").await;
    assert_eq!(leaving.next().await["id"], drain);
    assert_eq!(text(&first.finish_turn().await), "finished");
}

#[tokio::test]
async fn a_session_starts_with_no_host_and_follows_registrations_and_rollbacks() {
    let gateway = Setup::with_crm().start().await;
    let (mut client, session) =
        gateway.client_in_session(json!({"tools": [read_tool("mine")]})).await;
    let mut tools_after_a_turn = async || {
        client.turn(&session, "hi").await;
        client.ok("session/tools/get", json!({"sessionId": session})).await["tools"].take()
    };
    assert_eq!(tools_after_a_turn().await, json!(["host__mine"]));
    let _old = gateway.host(json!({})).await;
    assert_eq!(tools_after_a_turn().await, json!(["host__mine", "host__lookup"]));
    // A name that the session had first stays the session's.
    let mut new = gateway.host(json!({"tools": [read_tool("mine"), read_tool("search")]})).await;
    assert_eq!(tools_after_a_turn().await, json!(["host__mine", "host__search"]));
    new.hang_up().await;
    gateway.logged(1, "tool host left").await;
    assert_eq!(tools_after_a_turn().await, json!(["host__mine", "host__lookup"]));
}
