//! The idle, turn and tool timeouts, pings, and ignored interrupts.

use futures_util::StreamExt;

use crate::support::*;

#[tokio::test]
async fn idle_culling_spares_a_running_turn_and_a_pending_approval() {
    let gateway = Setup::new().set("limits.idle_timeout", "1s").puppets().start().await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    // A later lease that is culled shows that the timeout has passed. Its pings do not save it.
    let outlast_timeout = async || {
        let mut idle = gateway.connect().await;
        idle.ok("gateway/ping", json!({})).await;
        assert_eq!(idle.closed().await, (4408, "the lease was idle for too long".into()));
    };
    outlast_timeout().await;
    child.say(item(json!({"type": "permission_request", "request_id": "perm-1"}))).await;
    client.event("permission_request").await;
    outlast_timeout().await;
    child.assert_quiet(&mut client).await;

    child.complete_turn("completed").await;
    assert_eq!(client.closed().await.0, 4408);
    assert_eq!(child.read_line().await, None);
}

#[tokio::test]
async fn the_turn_timeout_interrupts_says_why_and_keeps_the_lease() {
    let gateway = Setup::new().set("limits.turn_timeout", "200ms").puppets().start().await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    let interrupt = child.expect("turn/interrupt").await;
    assert_eq!(interrupt["params"], json!({"sessionId": "S"}));
    child.complete_turn("interrupted").await;
    child.reply(&interrupt, json!({})).await;

    let frames = client.finish_turn().await;
    assert_eq!(tags(&frames), "gateway/notice turn/completed");
    assert_eq!(frames[0]["params"]["kind"], "turn_timeout");
    child.assert_quiet(&mut client).await;
}

#[tokio::test]
async fn the_tool_timeout_fails_the_call_and_the_turn_goes_on() {
    let gateway = Setup::new().set("limits.tool_timeout", "200ms").start().await;
    let mut client = gateway.connect().await;
    client.handshake().await;
    let session = client.session(json!({"tools": [{"name": "t", "capability": "read"}]})).await;
    let frames = client.turn(&session, "/call host__t").await;

    let notice = frames.iter().find(|frame| frame["method"] == "gateway/notice").unwrap();
    assert_eq!(notice["params"]["kind"], "tool_timeout");
    assert_eq!(events(&frames, "tool_request_cancelled")[0]["reason"], "timeout");
    assert_eq!(text(&frames), "ERROR: the tool call timed out; it may still have run");
    assert!(!tags(&frames).contains("response"));
    let late = client.err("tool/respond", json!({"requestId": "host-1", "content": "x"})).await;
    assert_eq!(kind(&late), (-32602, "not_pending"));
}

#[tokio::test]
async fn a_child_that_ignores_an_interrupt_is_ended() {
    let setup = Setup::new().set("pool.interrupt_grace", "200ms").set("pool.exit_grace", "100ms");
    let gateway = setup.puppets().start().await;
    let (mut client, child) = gateway.puppet_in_turn().await;
    let error = client.err("turn/interrupt", json!({"sessionId": "S"})).await;
    assert_eq!(kind(&error), (-32010, "runtime_exited"));
    assert_eq!(client.finish_turn().await.pop().unwrap()["params"]["stopReason"], "error");
    assert_eq!(client.closed().await, (1011, "the runtime ignored an interrupt".into()));
    eventually("the child's end", || !process::is_running(child.pid)).await;
}

#[tokio::test]
async fn a_peer_that_stops_answering_pings_loses_its_child_and_one_that_answers_does_not() {
    let setup = Setup::new().set("server.ping_interval", "100ms").set("server.ping_timeout", "1s");
    let gateway = setup.start().await;
    let mut answering = gateway.connect().await;
    let mut vanished = gateway.connect().await;
    let pid = gateway.child(2).await;
    let mut pings = 0;
    soon("the silent peer's child to end", async {
        while process::is_running(pid) {
            // Reading is what answers pings.
            pings += u32::from(answering.socket().next().await.unwrap().unwrap().is_ping());
        }
    })
    .await;
    assert!(pings >= 3, "{pings} pings");
    answering.assert_echoes().await;
    assert_eq!(vanished.closed().await, (4408, "the client did not answer a ping".into()));
}

#[tokio::test]
async fn flooding_does_not_excuse_an_ignored_interrupt() {
    let setup =
        Setup::new().set("pool.interrupt_grace", "200ms").set("limits.lease_buffer", "4KiB");
    let started = json!({"jsonrpc": "2.0", "id": 1, "result": {"turnId": "T"}});
    let token = item(json!({"type": "token", "text": "more"}));
    let flood = format!("{ANSWER_PROBE}; read -r start; echo '{started}'; exec yes '{token}'");
    let gateway = setup.script(&flood).start().await;
    let mut client = gateway.connect().await;
    client.start_turn(&json!("S"), "go").await;
    client.send("turn/interrupt", json!({"sessionId": "S"})).await;
    assert_eq!(
        soon("the close", client.closed()).await,
        (1011, "the runtime ignored an interrupt".into())
    );
}

#[tokio::test]
async fn an_unanswered_turn_start_does_not_hold_the_lease_for_ever() {
    let gateway = Setup::new().set("limits.stall_timeout", "500ms").puppets().start().await;
    let (mut client, _child) = (gateway.connect().await, gateway.puppet(1).await);
    client.send("turn/start", json!({"sessionId": "S", "input": "go"})).await;
    let behind = client.err("turn/interrupt", json!({"sessionId": "S"})).await;
    assert_eq!(kind(&behind), (-32010, "runtime_exited"));
    assert_eq!(client.closed().await, (1011, "the runtime did not answer turn/start".into()));
}

#[tokio::test]
async fn a_prompt_or_a_call_that_nobody_answers_ends_its_turn_and_frees_the_lease() {
    let gateway = Setup::new().set("limits.answer_timeout", "200ms").start().await;
    for (capability, asked) in [("actuator", "permission_request"), ("read", "tool_request")] {
        let tools = json!([{"name": "t", "capability": capability}]);
        let (mut client, session) = gateway.client_in_session(json!({"tools": tools})).await;
        let frames = client.turn(&session, "/call host__t").await;
        assert_has(tags(&frames), &format!("{asked} gateway/notice"));
        let notice = frames.iter().find(|frame| frame["method"] == "gateway/notice").unwrap();
        assert_eq!(notice["params"]["kind"], "answer_timeout");
        assert_eq!(frames.last().unwrap()["params"]["stopReason"], "interrupted");
        assert_eq!(text(&client.turn(&session, "again").await), "again");
    }
}

#[tokio::test]
async fn a_prompt_outside_a_turn_does_not_keep_a_lease_from_being_idle() {
    let setup = Setup::new().set("limits.answer_timeout", "100ms").set("limits.idle_timeout", "2s");
    let gateway = setup.puppets().start().await;
    let (mut client, mut child) = (gateway.connect().await, gateway.puppet(1).await);
    child.say(item(json!({"type": "permission_request", "request_id": "perm-1"}))).await;
    client.event("permission_request").await;
    let notice = client.next().await;
    assert_eq!(notice["method"], "gateway/notice");
    assert_eq!(notice["params"]["kind"], "idle_timeout");
    assert_eq!(client.closed().await, (4408, "the lease was idle for too long".into()));
}

#[tokio::test]
async fn another_runtimes_turn_is_interrupted_once_at_the_step_past_max_steps() {
    let gateway = Setup::new().set("limits.max_steps", "3").puppets().start().await;
    let (mut client, mut child) = (gateway.connect().await, gateway.puppet(1).await);
    let step = json!({"type": "step", "index": 1, "max": 0});
    let of_subagent = json!({"type": "subagent", "run_id": "r", "name": "n", "event": step});
    // Each turn counts from nothing.
    for _ in 0..2 {
        child.accept_turn(&mut client).await;
        for event in [&step, &of_subagent, &step] {
            child.say(item(event.clone())).await;
            client.next().await;
        }
        child.assert_quiet(&mut client).await;

        child.write(format!("{0}\n{0}\n", item(step.clone()))).await;
        let interrupt = child.expect("turn/interrupt").await;
        child.complete_turn("interrupted").await;
        child.reply(&interrupt, json!({})).await;
        let frames = client.finish_turn().await;
        let notices: Vec<_> = frames.iter().filter(|it| it["method"] == "gateway/notice").collect();
        assert_eq!((notices.len(), &notices[0]["params"]["kind"]), (1, &json!("max_steps")));
        assert_has(notices[0], "3 requests to the model, which is limits.max_steps");
    }
}
