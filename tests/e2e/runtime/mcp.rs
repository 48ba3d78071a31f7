//! MCP servers, through the gateway. The working ones are built on the official SDK.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::support::*;

fn stdio_server(more: &str) -> String {
    let script = in_repository("tests/node/mcp-server.mjs");
    format!("[profiles.default.mcp.calc]\ncommand = ['node', {script:?}]\nwait = '60s'\n{more}")
}

async fn tools(bench: &mut Workbench) -> String {
    bench.peer.ok("session/tools/get", json!({"sessionId": bench.session})).await["tools"]
        .to_string()
}

#[tokio::test]
#[ignore = "needs Node 22 and `npm install`"]
async fn tools_work_over_stdio_and_http() {
    let (_server, port) = node_server("mcp-server.mjs", &["http"]).await;
    let http = |path| {
        format!(
            "[profiles.default.mcp.calc]\nurl = 'http://127.0.0.1:{port}/{path}'\nwait = '60s'\nheaders = {{ x-key = 'mcp-secret-key' }}"
        )
    };
    for config in [stdio_server(""), http("mcp"), http("json")] {
        let gateway = Setup::with_builtins()
            .config(&config)
            .set("profiles.default.deny", "mcp__calc__cr*")
            .start()
            .await;
        let mut bench = gateway.workbench("alice").await;
        let frames = bench.frames("mcp__calc__add", json!({"a": 2, "b": 3})).await;
        let covers = "any call of `mcp__calc__add`, with any arguments, for the rest of this turn";
        assert_includes(
            events(&frames, "permission_request")[0],
            &json!({"prompt_kind": "mcp", "capability": "run", "always_covers": covers}),
        );
        assert_eq!(text(&frames), "5");
        assert_eq!(bench.call("mcp__calc__cut", json!({})).await, "Great trip \u{fffd}");
        let frames = bench.frames("mcp__calc__add", json!({"a": 2, "b": "3"})).await;
        assert_eq!(
            text(&frames),
            r#"ERROR: invalid arguments: args/b: "3" is not of type "number""#
        );
        assert_eq!(bench.call("mcp__calc__fail", json!({})).await, "ERROR: it broke");
        let names = tools(&mut bench).await;
        assert!(!names.contains("crash"));
        let picture =
            names.split('"').find(|name| name.starts_with("mcp__calc__take_picture_")).unwrap();
        assert_eq!(bench.call(picture, json!({})).await, "(image)");

        let plain = bench.peer.ok("session/start", json!({"builtins": false})).await;
        assert_eq!(plain["tools"], json!([]));
        assert!(!gateway.log().contains("mcp-secret-key"));
    }
}

#[tokio::test]
#[ignore = "needs Node 22 and `npm install`"]
async fn a_stdio_server_gets_its_own_variables_can_change_and_crash_and_ends_with_the_lease() {
    let setup = Setup::with_builtins()
        .config(&stdio_server("env = { OWN = 'granted' }"))
        .env("PASSED", "withheld");
    let gateway = setup.set("profiles.default.pass_env", "PASSED").start().await;
    let mut bench = gateway.workbench("alice").await;
    let env = bench.call("mcp__calc__env", json!({})).await;
    assert!(env.contains("granted") && !env.contains("withheld"), "{env}");

    bench.call("mcp__calc__grow", json!({})).await;
    soon("the new tool", async { while !tools(&mut bench).await.contains("grown") {} }).await;
    assert_has(
        bench.call("mcp__calc__crash", json!({})).await,
        "ERROR: the MCP server `calc` failed",
    );
    soon("the loss", async { while tools(&mut bench).await.contains("mcp__") {} }).await;
    assert_eq!(bench.call("mcp__calc__add", json!({"a": 1, "b": 1})).await, "2");

    let servers = process::children(gateway.child(1).await);
    assert!(servers.iter().any(|pid| process::is_running(*pid)));
    drop(bench);
    eventually("the server's end", || !servers.iter().any(|pid| process::is_running(*pid))).await;
}

#[tokio::test]
#[ignore = "needs Node 22 and `npm install`"]
async fn a_call_that_hangs_times_out_and_is_cancelled_at_the_server() {
    let gateway = Setup::with_builtins().config(&stdio_server("timeout = '1s'")).start().await;
    let (mut bench, note) = (gateway.workbench("alice").await, gateway.home().join("note"));
    assert_has(
        bench.call("mcp__calc__hang", json!({"note": note})).await,
        "did not answer in time",
    );
    eventually("the cancellation", || note.exists()).await;
}

#[tokio::test]
async fn servers_that_are_down_or_slow_cost_only_their_tools() {
    let closed = free_localhost_address();
    let config = format!(
        "[profiles.default.mcp]\nmissing.command = ['no-such-program']\nquits.command = ['true']\n\
         slow = {{ command = ['sleep', '1000'], wait = '100ms' }}\nclosed.url = 'http://{closed}/mcp?key=url-secret'"
    );
    let gateway = Setup::with_builtins().config(&config).start().await;
    let frames = gateway.workbench("alice").await.frames("ls", json!({})).await;
    assert_eq!(text(&frames), "(the folder is empty)");
    let notices = json!(events(&frames, "notice")).to_string();
    for name in ["missing", "quits", "slow", "closed"] {
        assert_has(&notices, &format!("the MCP server `{name}`"));
    }
    assert!(!notices.contains("url-secret"), "{notices}");
}

/// Its tool `say` answers with half a surrogate pair, escaped and raw, in the way that `as` names.
/// `forget` ends the session, as a restart would.
fn scripted_answer(session: &AtomicU32, headers: &HeaderMap, request: &Value) -> Response {
    let current = session.load(Ordering::Relaxed).to_string();
    let (method, form) =
        (request["method"].as_str().unwrap(), &request["params"]["arguments"]["as"]);
    let result: Vec<u8> = match method {
        "initialize" => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "scripted", "version": "1"},
        })
        .to_string()
        .into(),
        _ if headers["mcp-session-id"] != current => return StatusCode::NOT_FOUND.into_response(),
        "tools/list" => {
            br#"{"tools":[{"name":"say","description":"\udc00","inputSchema":{"type":"object"}}]}"#
                .into()
        }
        "tools/call" => {
            b"{\"content\":[{\"type\":\"text\",\"text\":\"a\\ud83d b\xed\xa0\xbd\"}]}".into()
        }
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    let start = format!(r#"{{"jsonrpc":"2.0","id":{},"result":"#, request["id"]);
    let message = [start.as_bytes(), &result, b"}"].concat();
    let (kind, body) = match form.as_str() {
        Some("events") => {
            ("text/event-stream", [b": hi\r\ndata: ", &*message, b"\r\n\r\n"].concat())
        }
        Some("refusal") => return (StatusCode::BAD_REQUEST, "no such thing").into_response(),
        _ => ("application/json", message),
    };
    session.fetch_add((form == "forget").into(), Ordering::Relaxed);
    ([("content-type", kind), ("mcp-session-id", &current)], body).into_response()
}

#[tokio::test]
async fn a_server_on_loopback_is_reached_past_a_proxy_and_its_broken_text_is_mended() {
    let session = Arc::new(AtomicU32::new(0));
    let answer = move |headers: HeaderMap, axum::Json(request): axum::Json<Value>| {
        std::future::ready(scripted_answer(&session, &headers, &request))
    };
    let routes = axum::Router::new().route("/mcp", axum::routing::post(answer));
    let address = serve(routes).await;
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();

    let home = tempfile::tempdir().unwrap();
    configure(home.path(), &format!("[jangate.mcp.s]\nurl = 'http://{address}/mcp'\nwait = '30s'"));
    let mut command = agent(home.path(), "rpc");
    let (peer, _process) =
        on_pipes(command.env("HTTP_PROXY", format!("http://{}", proxy.local_addr().unwrap())));
    let mut bench = Workbench::new(peer, home.path()).await;
    for form in ["json", "events", "forget", "json"] {
        let said = bench.call("mcp__s__say", json!({"as": form})).await;
        assert_eq!(said, "a\u{fffd} b\u{fffd}\u{fffd}\u{fffd}", "{form}");
    }
    assert_has(
        bench.call("mcp__s__say", json!({"as": "refusal"})).await,
        "400 Bad Request: no such thing",
    );
    assert!(proxy.accept().is_err());
}
