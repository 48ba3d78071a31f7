//! Each user's rates, sessions and token budget.

use rustix::process::Signal;

use crate::support::*;

async fn tokens(gateway: &Gateway) -> u64 {
    gateway.me(&gateway.token).await["usage"]["tokens"].as_u64().unwrap()
}

fn assert_retryable(error: &Value, expected: &str) {
    assert_eq!((kind(error), &error["data"]["retryable"]), ((-32010, expected), &json!(true)));
}

#[tokio::test]
async fn a_user_over_the_frame_rate_is_refused_everywhere_but_can_still_answer_and_stop() {
    let gateway = Setup::new().set("limits.frames_per_minute", "12").start().await;
    let mut second = gateway.connect().await;
    let (mut client, session) = gateway.client_in_session(json!({"tools": [{"name": "t"}]})).await;
    client.start_turn(&session, "/call host__t").await;
    let prompt = client.event("permission_request").await;
    client.ok("session/list", json!({"padding": "x".repeat(700_000)})).await;
    assert_retryable(&client.err("session/list", json!({})).await, "rate_limited");
    assert_retryable(&second.err("gateway/ping", json!({})).await, "rate_limited");
    assert_eq!(gateway.request("GET", "/v1/me", &gateway.token, json!(null)).await.0, 429);
    assert_eq!(gateway.try_connect("/v1/rpc", &gateway.token).await.err().unwrap().0, 429);

    assert_retryable(
        &client.err("turn/interrupt", json!({"sessionId": session, "padding": "x"})).await,
        "rate_limited",
    );
    client.decide(&prompt, "allow_once").await;
    client.event("tool_request").await;
    client.ok("turn/interrupt", json!({"sessionId": session})).await;
    gateway.connect_as("bob").await.assert_echoes().await;
}

#[tokio::test]
async fn turns_and_sessions_are_counted_over_all_of_a_users_leases() {
    let gateway = Setup::new()
        .set("limits.turns_per_minute", "2")
        .set("limits.sessions_per_user", "2")
        .start()
        .await;
    let (mut first, one) = gateway.client_in_session(json!({})).await;
    let (mut second, two) = gateway.client_in_session(json!({})).await;
    first.turn(&one, "a").await;
    second.turn(&two, "b").await;
    assert_retryable(
        &first.err("turn/start", json!({"sessionId": one, "input": "c"})).await,
        "rate_limited",
    );
    for (method, params) in [
        ("session/start", json!({})),
        ("session/fork", json!({"sessionId": one})),
        ("session/resume", json!({"sessionId": two})),
    ] {
        assert_retryable(&first.err(method, params).await, "quota_exceeded");
    }
    let me = gateway.me(&gateway.token).await;
    assert_includes(
        &me,
        &json!({"limits": {"sessions": 2}, "usage": {"sessions": 2, "leases": 2, "turns": 2, "tokens": 4}}),
    );

    first.send("session/archive", json!({"sessionId": one})).await;
    first.session(json!({})).await;
    second.close_normally().await;
    gateway.logged(1, "lease ended").await;
    first.session(json!({})).await;
    gateway.connect_as("bob").await.assert_echoes().await;
}

#[tokio::test]
async fn reported_usage_replaces_estimates_for_subagents_and_compaction_too_and_is_stored() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).with_admin().start().await;
    let (mut client, session) = gateway.client_in_session(json!({"subagents": true})).await;
    client.start_turn(&session, "word ".repeat(1000)).await;
    provider.next().await.ask_to_wait("0");
    provider
        .next()
        .await
        .call(&[("dispatch_subagent", r#"{"subagents": [{"agent": "general", "task": "x"}]}"#)]);
    let [first, second] = [provider.next().await, provider.next().await];
    let (parent, child) =
        if first.body.get("tools").is_some() { (first, second) } else { (second, first) };
    parent.say("waiting");
    client.event("parked").await;
    child.say("done");
    provider.next().await.refuse(400, "text/plain", "over the context length");
    provider.next().await.say("gist");
    provider.next().await.say("answer");
    client.finish_turn().await;
    // Five requests were answered, and each reported 9.
    assert_eq!(tokens(&gateway).await, 45);

    process::signal(gateway.pid, Signal::TERM);
    let gateway = gateway.restart().await;
    assert_eq!(tokens(&gateway).await, 45);
    let usage: Value = serde_json::from_str(
        &gateway.admin(&["usage", "--json", "--days", "2", "--subject", "alice"]).await,
    )
    .unwrap();
    assert_includes(&usage["usage"][0], &json!({"subject": "alice", "tokens": 45, "turns": 1}));
}

#[tokio::test]
async fn a_request_that_never_reached_the_provider_costs_nothing() {
    // The port is bound, so that no other test takes it, but nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let config = format!(
        "[providers.down]\nbase_url = '{url}'\nmax_retries = 1\n[profiles.default]\nmodel = 'down/m'"
    );
    let gateway = Setup::new().config(&config).start().await;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    let frames = client.turn(&session, "word ".repeat(1000)).await;
    assert_has(tags(&frames), "request_provenance retry request_provenance error");
    assert_eq!(events(&frames, "retry")[0]["unreachable"], true);
    assert_eq!(tokens(&gateway).await, 0);
}

#[tokio::test]
async fn neither_an_interrupt_nor_a_disconnect_makes_a_request_free() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    for (round, is_interrupt) in [(1, true), (2, false)] {
        let (mut client, session) = gateway.client_in_session(json!({})).await;
        client
            .start_turn(
                &session,
                json!([{"type": "text", "text": "word".repeat(1000)}, image(&[0; 300_000])]),
            )
            .await;
        let mut reply = provider.next().await;
        reply.token(&"word".repeat(500));
        client.event("token").await;
        if is_interrupt {
            client.ok("turn/interrupt", json!({"sessionId": session})).await;
        }
        client.reset();
        gateway.logged(round, "turn ended").await;
        // 1000 for the text, 1000 for the image and 500 for the output, with a little for the rest.
        let each = tokens(&gateway).await / round as u64;
        assert!((2500..2600).contains(&each), "{each}");
    }
}

#[tokio::test]
async fn going_over_the_budget_interrupts_the_turn_says_why_and_refuses_the_next() {
    for by_subagent in [false, true] {
        let mut provider = Provider::start().await;
        let gateway =
            Setup::new().provider(&provider).set("limits.tokens_per_day", "3000").start().await;
        let (mut client, session) = gateway.client_in_session(json!({"subagents": true})).await;
        client.start_turn(&session, "go").await;
        let mut open = vec![provider.next().await];
        if by_subagent {
            open.remove(0).call(&[(
                "dispatch_subagent",
                r#"{"subagents": [{"agent": "general", "task": "x"}]}"#,
            )]);
            open = vec![provider.next().await, provider.next().await];
            open.sort_by_key(|request| request.body.get("tools").is_some());
        }
        open[0].token(&"word".repeat(3000));
        let frames = client.finish_turn().await;
        let notice = frames.iter().find(|frame| frame["method"] == "gateway/notice").unwrap();
        assert_eq!(
            (&notice["params"]["kind"], &frames.last().unwrap()["params"]["stopReason"]),
            (&json!("quota_exceeded"), &json!("interrupted"))
        );
        open[0].abandoned().await;
        assert_retryable(
            &client.err("turn/start", json!({"sessionId": session, "input": "more"})).await,
            "quota_exceeded",
        );
    }
}

#[tokio::test]
async fn a_user_can_have_only_so_much_arriving_over_http() {
    use tokio::io::AsyncWriteExt;
    let gateway = Setup::new()
        .set("limits.max_frame", "64KiB")
        .set("limits.max_history", "64KiB")
        .start()
        .await;
    let head = format!(
        "POST /v1/runs HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\ncontent-length: 65536\r\n\r\n",
        gateway.token
    );
    let mut unfinished = Vec::new();
    for _ in 0..2 {
        let mut stream = tokio::net::TcpStream::connect(gateway.address).await.unwrap();
        stream.write_all((head.clone() + &" ".repeat(65_535)).as_bytes()).await.unwrap();
        unfinished.push(stream);
    }
    let run = async |token: &str| {
        gateway.request("POST", "/v1/runs", token, json!({"input": "x", "stream": false})).await.0
    };
    until_it_says("a refusal", async || run(&gateway.token).await == 429).await;
    assert_eq!(run(&gateway.token_for("bob", &[]).await).await, 200);
    drop(unfinished);
    until_it_says("room", async || run(&gateway.token).await == 200).await;
}
