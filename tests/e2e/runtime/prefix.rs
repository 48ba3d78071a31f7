//! A request begins with all of the one before, so that a provider can serve that from its cache.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use tokio::sync::watch;

use crate::support::*;

async fn turn(peer: &mut Peer, provider: &mut Provider, id: &str, said: [&str; 2]) -> Vec<Value> {
    peer.start_turn(&json!(id), said[0]).await;
    let messages = provider.next().await.say(said[1])["messages"].take();
    peer.finish_turn().await;
    serde_json::from_value(messages).unwrap()
}

#[tokio::test]
async fn a_new_day_is_told_with_its_question() {
    let Runtime { provider, home, .. } = &mut Runtime::ready().await;
    let mut requests = Vec::new();
    // These zones never share a date.
    for zone in ["<-12>12", "<+14>-14", "<+14>-14"] {
        let (mut peer, _process) = on_pipes(agent(home.path(), "rpc").env("TZ", zone));
        peer.handshake().await;
        peer.session(json!({"threadId": "t"})).await;
        requests.push(turn(&mut peer, provider, "t", ["Which day?", "This one."]).await);
    }
    assert!(requests[1].starts_with(&requests[0]) && requests[2].starts_with(&requests[1]));
    let has = |zone| requests[2].iter().map(|it| it.to_string().contains(zone)).collect::<Vec<_>>();
    assert_eq!(has("UTC-12:00"), [true, false, false, false, false, false]);
    assert_eq!(has("UTC+14:00"), [false, false, false, true, false, false]);
}

#[tokio::test]
async fn a_summary_keeps_its_days_and_a_clients_own_prompt_gets_none() {
    let Runtime { provider, home, .. } = &mut Runtime::ready().await;
    let open = async |zone: &str, options: Value| {
        let (mut peer, process) = on_pipes(agent(home.path(), "rpc").env("TZ", zone));
        peer.handshake().await;
        peer.session(options).await;
        (peer, process)
    };
    let (mut peer, _process) = open("<-12>12", json!({"threadId": "t"})).await;
    turn(&mut peer, provider, "t", ["Which day?", "This one."]).await;
    let (mut peer, _process) = open("<+14>-14", json!({"threadId": "t"})).await;
    turn(&mut peer, provider, "t", ["Which day?", "The next."]).await;
    peer.start_turn(&json!("t"), "And now?").await;
    provider.next().await.refuse(400, "text/plain", "prompt is too long");
    provider.next().await.say("They spoke of days.");
    let summarised = provider.next().await.say("The same.")["messages"].take();
    peer.finish_turn().await;

    let (mut peer, _process) = open("<+14>-14", json!({"threadId": "t"})).await;
    let next = turn(&mut peer, provider, "t", ["Sure?", "Yes."]).await;
    assert!(next.starts_with(summarised.as_array().unwrap()), "{next:?}");
    assert_has(&next[1], "UTC+14:00");

    let (mut peer, _process) = open("UTC", json!({"threadId": "t", "systemPrompt": "Hi."})).await;
    let undated = json!(turn(&mut peer, provider, "t", ["Sure?", "Yes."]).await).to_string();
    assert!(!undated.contains("Today is"), "{undated}");
}

#[tokio::test]
async fn what_was_recalled_stays_in_place_until_its_thread_is_deleted() {
    let runtime = &mut Runtime::ready().await;
    let (mut later, _process) = runtime.sibling().await;
    let Runtime { peer, provider, home, .. } = runtime;
    for (id, said) in [("a", ["lighthouse", "viridian"]), ("b", ["harbour", "frozen"])] {
        peer.session(json!({"threadId": id})).await;
        turn(peer, provider, id, said).await;
    }
    peer.session(json!({"threadId": "t"})).await;
    let first = turn(peer, provider, "t", ["lighthouse?", "Yes."]).await;
    later.session(json!({"threadId": "t"})).await;
    let second = turn(&mut later, provider, "t", ["lighthouse, harbour?", "Yes."]).await;
    assert!(second.starts_with(&first));
    let counts = |messages: &[Value]| {
        ["viridian", "frozen"].map(|fact| json!(messages).to_string().matches(fact).count())
    };
    assert_eq!((counts(&first), counts(&second)), ([1, 0], [1, 1]));

    let file = home.path().join(".local/share/jangate/threads/t.jsonl");
    assert!(!std::fs::read_to_string(file).unwrap().contains("viridian"));
    peer.ok("thread/delete", json!({"threadId": "a"})).await;
    assert_eq!(counts(&turn(&mut later, provider, "t", ["And?", "No."]).await), [0, 1]);
}

#[tokio::test]
async fn mcp_tools_are_sorted_and_a_late_server_joins_at_the_next_turn() {
    let (open, is_open) = watch::channel(false);
    let answer = move |axum::Json(request): axum::Json<Value>| {
        let mut is_open = is_open.clone();
        async move {
            is_open.wait_for(|it| *it).await.unwrap();
            let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
            let result = match request["method"].as_str().unwrap() {
                "initialize" => json!({
                    "protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "late", "version": "1"},
                }),
                "tools/list" => json!({"tools": [tool("b"), tool("a")]}),
                _ => return StatusCode::ACCEPTED.into_response(),
            };
            axum::Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
                .into_response()
        }
    };
    let address = serve(axum::Router::new().route("/mcp", axum::routing::post(answer))).await;
    let runtime = &mut Runtime::ready().await;
    let server = format!("[jangate.mcp.s]\nurl = 'http://{address}/mcp'\nwait = '10ms'");
    runtime.configure(&(runtime.provider.table() + &server));
    let Runtime { peer, provider, .. } = runtime;
    let options = json!({"builtins": true});
    let (session, idle) = (peer.session(options.clone()).await, peer.session(options).await);

    peer.start_turn(&session, "Go").await;
    let first = provider.next().await;
    open.send_replace(true);
    soon("the server's tools", async {
        let params = json!({"sessionId": idle});
        while !peer.ok("session/tools/get", params.clone()).await.to_string().contains("mcp__") {}
    })
    .await;
    let first = first.call(&[("missing", "{}")]);
    assert_eq!(provider.next().await.say("Done.")["tools"], first["tools"]);
    peer.finish_turn().await;

    peer.start_turn(&session, "Again").await;
    let tools = provider.next().await.body["tools"].take();
    let names = tools.as_array().unwrap().iter().map(|it| it["function"]["name"].as_str().unwrap());
    let of_server: Vec<_> = names.filter(|it| it.starts_with("mcp__")).collect();
    assert_eq!(of_server, ["mcp__s__a", "mcp__s__b"]);
}
