//! Tokens, revisions, headers and bad messages.

use super::client::*;
use crate::support::*;

/// The status, and the JSON-RPC error's code.
async fn refusal(request: reqwest::RequestBuilder) -> (u16, i64) {
    let (status, body) = HttpLease::outcome(request).await;
    assert!(body["jsonrpc"] == "2.0" && body["error"]["message"].is_string(), "{status} {body}");
    (status, body["error"]["code"].as_i64().unwrap())
}

#[tokio::test]
async fn a_bad_request_gets_its_status_and_a_json_rpc_error() {
    let gateway = Setup::new().set("limits.max_frame", "64KiB").start().await;
    let (old, new) = (Client::new(&gateway, OLD).await, Client::new(&gateway, NEW).await);
    let ping = old.message("ping", json!({}));
    assert_eq!(old.send(&ping).await.1["result"], json!({}));

    let tokenless = http().post(&old.url).body(ping.to_string());
    let response = tokenless.try_clone().unwrap().send().await.unwrap();
    assert_eq!(response.headers()["www-authenticate"], "Bearer");
    assert_eq!(refusal(tokenless).await, (401, -32600));
    for request in [http().get(&old.url), http().delete(&old.url)] {
        let request = request.bearer_auth(&old.token);
        assert_eq!(request.try_clone().unwrap().send().await.unwrap().headers()["allow"], "POST");
        assert_eq!(refusal(request).await, (405, -32600));
    }
    assert_eq!(refusal(old.bare("").body(vec![0xff])).await.0, 400);
    let call = |params| old.message("tools/call", params).to_string();
    for (body, expected) in [
        ("{".into(), (400, -32700)),
        (format!("[{ping}]"), (400, -32600)),
        ("{}".into(), (400, -32600)),
        (r#"{"jsonrpc": "2.0", "id": {}, "method": "ping"}"#.into(), (400, -32600)),
        (r#"{"jsonrpc": "2.0", "method": "tools/call"}"#.into(), (400, -32600)),
        (r#"{"jsonrpc": "2.0", "id": 1, "result": {}}"#.into(), (400, -32600)),
        (call(json!([])), (400, -32602)),
        (call(json!({})), (200, -32602)),
        (call(json!({"name": "default", "_meta": {"progressToken": []}})), (400, -32602)),
        (call(json!({"name": "default", "requestState": "x"})), (200, -32602)),
        (call(json!({"name": "x".repeat(70_000)})), (413, -32600)),
        (old.message("initialize", json!({})).to_string(), (200, -32602)),
        (old.message("tools/list", json!({"cursor": "x"})).to_string(), (200, -32602)),
    ] {
        assert_eq!(refusal(old.bare(&body)).await, expected, "{body:.200}");
    }
    for params in [json!({"requestState": "x"}), json!({"inputResponses": {"p": form("deny")}})] {
        assert_eq!(new.begin_with(params).await.finish().await.1["error"]["code"], -32602);
    }
    for (client, method, status) in
        [(&old, "prompts/list", 200), (&new, "prompts/list", 404), (&new, "ping", 404)]
    {
        assert_eq!(
            refusal(client.post(&client.message(method, json!({})))).await,
            (status, -32601)
        );
    }
    let stranger = Client { session: Some("of another server".into()), ..old.clone() };
    assert_eq!(refusal(stranger.post(&ping)).await, (404, -32600));
    assert_eq!(gateway.runs().ids("").await.len(), 0);
}

#[tokio::test]
async fn a_revision_is_agreed_on_and_headers_have_to_match_the_body() {
    let gateway = Setup::new().start().await;
    let (old, new) = (Client::new(&gateway, OLD).await, Client::new(&gateway, NEW).await);
    for wanted in ["2024-11-05", NEW, "later"] {
        let hello = old.message("initialize", json!({"protocolVersion": wanted}));
        assert_eq!(HttpLease::outcome(old.bare(hello)).await.1["result"]["protocolVersion"], OLD);
    }
    let all = json!([NEW, OLD, "2025-06-18", "2025-03-26"]);
    let discovered = new.request("server/discover", json!({})).await.1["result"].take();
    assert_includes(&discovered, &json!({"supportedVersions": all, "capabilities": {"tools": {}}}));
    assert_eq!(discovered["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "jangate");
    let later = Client { revision: "2099-01-01", ..old.clone() };
    let (status, refused) = later.request("tools/list", json!({})).await;
    let data = json!({"supported": all, "requested": "2099-01-01"});
    assert_eq!(status, 400);
    assert_includes(&refused["error"], &json!({"code": -32022, "data": data}));

    let params = json!({"name": "default", "arguments": {"input": "hi"}});
    let message = new.message("tools/call", params.clone());
    let with_headers = |values: [&str; 3]| {
        let headers = ["mcp-protocol-version", "mcp-method", "mcp-name"].into_iter().zip(values);
        let given = headers.filter(|(_, value)| !value.is_empty());
        given.fold(new.bare(&message), |request, (name, value)| request.header(name, value))
    };
    for values in [
        ["", "tools/call", "default"],
        [OLD, "tools/call", "default"],
        [NEW, "", "default"],
        [NEW, "tools/list", "default"],
        [NEW, "tools/call", ""],
        [NEW, "tools/call", "other"],
    ] {
        assert_eq!(refusal(with_headers(values)).await, (400, -32020), "{values:?}");
    }
    assert_eq!(refusal(new.post(&message).header("mcp-name", "other")).await, (400, -32020));
    assert_eq!(refusal(new.post(&old.message("tools/call", params))).await, (400, -32602));
    let encoded = with_headers([NEW, "tools/call", "=?base64?ZGVmYXVsdA==?="]);
    let (_, response) = HttpLease::outcome(encoded.header("mcp-session-id", "ignored")).await;
    assert_eq!(answer(&response["result"]), "hi");
}

#[tokio::test]
async fn a_listed_page_may_send_and_read_the_headers_and_another_may_not() {
    const PAGE: &str = "https://app.example";
    let gateway = Setup::new().set("server.allowed_origins", PAGE).start().await;
    let client = Client::new(&gateway, OLD).await;
    let names = "authorization,mcp-method,mcp-name,mcp-protocol-version,mcp-session-id";
    let preflight = http().request(reqwest::Method::OPTIONS, &client.url).header("origin", PAGE);
    let preflight = preflight.header("access-control-request-method", "POST");
    let allowed = preflight.header("access-control-request-headers", names).send().await.unwrap();
    assert_eq!(allowed.headers()["access-control-allow-headers"], names);

    let hello = client.message("initialize", json!({"protocolVersion": OLD}));
    let from = async |page| client.bare(&hello).header("origin", page).send().await.unwrap();
    let response = from(PAGE).await;
    assert_has(
        response.headers()["access-control-expose-headers"].to_str().unwrap(),
        "mcp-session-id",
    );
    assert_eq!(from("https://other.example").await.status(), 403);
}
