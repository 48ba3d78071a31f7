//! What goes to a provider, and what its failures become.

use sha2::{Digest, Sha256};

use crate::support::*;

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[tokio::test]
async fn provenance_can_be_recomputed_from_what_the_provider_received() {
    let runtime = &mut Runtime::ready().await;
    runtime.configure(&format!("{}headers = {{ X-Team = 'a' }}", runtime.provider.table()));
    let Runtime { peer, provider, .. } = runtime;
    let schema = json!({"type": "object", "properties": {"é": {"minimum": 0.1}, "Z": {}, "a": {}}});
    let session =
        peer.session(json!({"model": "p/m", "tools": [{"name": "t", "parameters": schema}]})).await;
    peer.start_turn(
        &session,
        json!([{"type": "text", "text": "What is \"this\"?"}, image(b"pixels")]),
    )
    .await;

    let Exchange { path, headers, mut body, .. } = provider.next().await;
    assert_eq!(path, "/v1/chat/completions");
    assert_eq!(headers["authorization"], format!("Bearer {}", Provider::KEY));
    assert_eq!(headers["x-team"], "a");
    assert_eq!(headers["x-client-request-id"], format!("jan-{}", session.as_str().unwrap()));
    let fields = body.as_object_mut().unwrap();
    assert_eq!(fields.remove("stream"), Some(json!(true)));
    assert_eq!(fields.remove("stream_options"), Some(json!({"include_usage": true})));
    body.sort_all_objects();
    let expected = json!({
        "type": "request_provenance", "session_id": session, "provider": "p", "model": "m",
        "request_sha256": sha256(body.to_string()), "body_bytes": body.to_string().len(),
        "tools_sha256": sha256(body["tools"].to_string()),
        "images": [{"sha256": sha256("pixels"), "mime_type": "image/png", "bytes": 6}],
    });
    assert_eq!(peer.event("request_provenance").await, expected);
}

#[track_caller]
fn assert_failed(frames: &[Value], words: &str) {
    let [.., error, completed] = frames else { panic!("{frames:?}") };
    let message = &completed["params"]["error"];
    let mut expected = json!({"type": "error", "code": "error", "message": message});
    if words.contains("cannot be reached") {
        expected["unreachable"] = json!(true);
    }
    assert_eq!(error["params"]["event"], expected);
    assert_eq!(completed["params"]["stopReason"], "error");
    assert_has(message, words);
    assert!(!message.to_string().contains(Provider::KEY));
}

#[tokio::test]
async fn a_failure_ends_the_turn_in_the_providers_words_and_the_next_turn_works() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    const JSON: &str = "application/json";
    type Script = fn(Exchange);
    let failures: [(Script, &str); 9] = [
        (
            |it| it.refuse(400, JSON, r#"{"error":{"message":"context is full"}}"#),
            "400 Bad Request: context is full",
        ),
        (
            |it| {
                it.refuse(
                    401,
                    JSON,
                    &json!({"error": format!("bad key {}", Provider::KEY)}).to_string(),
                )
            },
            "bad key [secret]",
        ),
        (|it| it.refuse(403, "text/plain", "go away"), "go away"),
        (|it| it.refuse(200, "text/html", "<h1>Sign in</h1>"), "not an event stream"),
        (
            |mut it| _ = it.token("a").chunk(json!({"error": {"message": "overloaded"}})),
            "overloaded",
        ),
        (|mut it| _ = it.token("a").raw("error: {\"message\":\"slot lost\"}\n\n"), "slot lost"),
        (|mut it| _ = it.token("a").raw("data: {oops\n\n"), "cannot be read"),
        (|mut it| _ = it.token("a"), "ended before the reply did"),
        (|mut it| _ = it.raw(&"x".repeat(17 << 20)), "event of over"),
    ];
    for (script, words) in failures {
        peer.start_turn(&session, "hi").await;
        script(provider.next().await);
        assert_failed(&peer.finish_turn().await, words);
    }
    peer.start_turn(&session, "hi").await;
    let mut reply = provider.next().await;
    reply.token("a");
    peer.event("token").await;
    reply.cut();
    assert_failed(&peer.finish_turn().await, "broke off");

    peer.start_turn(&session, "hi").await;
    provider.next().await.say("fine");
    assert_eq!(text(&peer.finish_turn().await), "fine");
}

#[tokio::test]
async fn a_provider_that_is_down_fails_only_the_turn() {
    // Bound, so that no other test takes the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let runtime = &mut Runtime::ready().await;
    let down = format!("[providers.down]\nbase_url = 'http://{}'\n", socket.local_addr().unwrap());
    runtime.configure(&(down + &runtime.provider.table()));
    let Runtime { peer, provider, .. } = runtime;
    let session = peer.session(json!({"model": "down/m"})).await;
    assert_failed(
        &peer.turn(&session, "hi").await,
        "provider `down`: cannot be reached: Connection refused",
    );

    peer.ok("session/model/set", json!({"sessionId": session, "model": "m"})).await;
    peer.start_turn(&session, "hi").await;
    provider.next().await.say("up");
    assert_eq!(text(&peer.finish_turn().await), "up");
}

#[tokio::test]
async fn the_model_is_told_the_local_date_and_reached_on_loopback_despite_a_proxy() {
    let Runtime { provider, home, .. } = &mut Runtime::ready().await;
    let proxy = Provider::start().await;
    // At any hour, one of these has another date than UTC.
    for (zone, offset) in [("<+14>-14", "+14:00"), ("<-12>12", "-12:00")] {
        let today =
            async || outcome(isolated("date", home.path()).env("TZ", zone).arg("+%F")).await.1;
        let mut command = agent(home.path(), "rpc");
        let (mut peer, _process) =
            on_pipes(command.env("TZ", zone).env("HTTP_PROXY", &proxy.base_url));
        peer.handshake().await;
        let session = peer.session(json!({})).await;
        let before = today().await;
        peer.start_turn(&session, "What day is it?").await;
        let prompt = provider.next().await.body["messages"][0]["content"].to_string();
        assert!(
            [before, today().await].iter().any(|date| prompt.contains(date.trim())),
            "{prompt}"
        );
        assert_has(prompt, offset);
    }
}
