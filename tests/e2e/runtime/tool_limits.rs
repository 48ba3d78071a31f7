//! Tools whose schemas or number a provider would refuse.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::support::*;

async fn start(api: &str, more_config: &str, params: Value) -> (Runtime, Value) {
    let mut runtime = Runtime::ready().await;
    runtime.configure(&format!("{}api_type = '{api}'\n{more_config}", runtime.provider.table()));
    let session = runtime.peer.session(params).await;
    runtime.peer.start_turn(&session, "go").await;
    (runtime, session)
}

fn tool_with(name: &str, schema: Value) -> Value {
    json!({"name": name, "parameters": schema, "capability": "read"})
}

/// The name and schema of each tool in a request, in any API.
fn tools_in(body: &Value) -> Vec<(&str, &Value)> {
    let list = body["tools"][0].get("functionDeclarations").unwrap_or(&body["tools"]);
    let tools = list.as_array().unwrap().iter().map(|it| it.get("function").unwrap_or(it));
    let keys = ["parameters", "input_schema", "parametersJsonSchema"];
    tools
        .map(|it| (it["name"].as_str().unwrap(), keys.iter().find_map(|key| it.get(key)).unwrap()))
        .collect()
}

#[tokio::test]
async fn each_api_is_shown_objects_and_calls_are_checked_against_the_declared_schema() {
    let needs = |name: &str| json!({"properties": {name: {"type": "string"}}, "required": [name]});
    let ordinary = json!({"properties": {"z": {"type": "string"}, "a": {}}, "type": "object"});
    let tools = json!([
        tool_with("either", json!({"anyOf": [needs("id"), needs("name")]})),
        tool_with("list", json!({"type": "array"})),
        tool_with("ordinary", ordinary.clone()),
    ]);
    for api in ["openai", "openai-responses", "anthropic", "google"] {
        let (Runtime { peer, provider, .. }, _) =
            &mut start(api, "", json!({"tools": tools})).await;
        let calls = [
            ("host__either", "{}"),
            ("host__either", r#"{"id":"a"}"#),
            ("host__list", r#"{"value":[1]}"#),
        ];
        let first = provider.next().await.call(&calls);
        let shown = tools_in(&first);
        assert_eq!(
            shown[0].1["properties"],
            json!({"id": {"type": "string"}, "name": {"type": "string"}})
        );
        assert!(shown[0].1["type"] == "object" && shown[0].1.get("anyOf").is_none(), "{api}");
        assert_eq!(shown[1].1["properties"], json!({"value": {"type": "array", "items": {}}}));
        assert_eq!(shown[2].1.to_string(), ordinary.to_string());

        assert_has(&peer.event("tool_result").await["content"], "fits none of its forms");
        assert_eq!(answer_call(peer, "ok").await["args"], json!({"id": "a"}));
        assert_eq!(answer_call(peer, "ok").await["args"], json!([1]));
        assert_eq!(
            provider.next().await.say("done")["tools"].to_string(),
            first["tools"].to_string()
        );
    }
}

#[tokio::test]
async fn only_the_provider_sees_a_renamed_or_wrapped_argument() {
    let schema = json!({"type": "object", "properties": {"filter[id]": {}, "n": {}}, "required": ["filter[id]"]});
    let tools =
        [tool_with("t", schema), tool_with("list", json!({"type": "array"})), read_tool("plain")];
    let (Runtime { peer, provider, .. }, _) =
        &mut start("anthropic", "", json!({"tools": tools})).await;
    let request = provider.next().await;
    let shown = tools_in(&request.body)[0].1;
    let name = shown["required"][0].as_str().unwrap();
    assert!(name.starts_with("arg_filter_id_"), "{name}");
    assert_eq!(shown["properties"], json!({name: {}, "n": {}}));
    let written = [json!({name: 7, "n": 1}), json!({"value": [1]}), json!({"value": [2]})];
    let [renamed, wrapped, plain] = written.each_ref().map(Value::to_string);
    request.call(&[("host__t", &renamed), ("host__list", &wrapped), ("host__plain", &plain)]);

    let declared = [json!({"filter[id]": 7, "n": 1}), json!([1]), json!({"value": [2]})];
    let mut streamed = String::new();
    let first_call = loop {
        let event = peer.next().await["params"]["event"].take();
        match event["type"].as_str() {
            Some("tool_call_args_delta") => streamed += event["delta"].as_str().unwrap(),
            Some("tool_call") => break event,
            _ => {}
        }
    };
    assert_eq!(streamed, plain);
    let calls = [first_call, peer.event("tool_call").await, peer.event("tool_call").await];
    assert_eq!(calls.map(|mut it| it["args"].take()), declared);
    for args in declared {
        assert_eq!(answer_call(peer, "ok").await["args"], args);
    }
    let body = provider.next().await.say("done");
    let sent = body["messages"][1]["content"].as_array().unwrap().iter().map(|it| &it["input"]);
    assert_eq!(Vec::from_iter(sent), written.each_ref());
}

/// An MCP server with as many tools as its path says, and no `properties` in their schemas.
async fn listing_server(
    Path(count): Path<usize>,
    axum::Json(request): axum::Json<Value>,
) -> Response {
    let tool = |n| json!({"name": format!("t{n}"), "inputSchema": {"type": "object"}});
    let result = match request["method"].as_str().unwrap() {
        "initialize" => {
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}})
        }
        "tools/list" => json!({"tools": Value::from_iter((0..count).map(tool))}),
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    axum::Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).into_response()
}

#[tokio::test]
async fn mcp_tools_give_way_first_and_one_notice_a_turn_names_those_left_out() {
    let address =
        serve(axum::Router::new().route("/{count}", axum::routing::post(listing_server))).await;
    let server = |name, count| {
        format!("[jangate.mcp.{name}]\nurl = 'http://{address}/{count}'\nwait = '30s'\n")
    };
    let config =
        format!("[jangate]\ndeny = ['mcp__big__t0']\n{}{}", server("big", 131), server("small", 3));
    let params = json!({"builtins": true, "tools": [read_tool("t")]});
    for (api, table, is_capped) in [
        ("openai", "", true),
        ("anthropic", "", false),
        ("openai", "[models.'*']\nmax_tools = 1000", false),
        ("anthropic", "[models.'*']\nmax_tools = 128", true),
    ] {
        let config = format!("{config}{table}");
        let (Runtime { peer, provider, .. }, _) = &mut start(api, &config, params.clone()).await;
        let body = provider.next().await.call(&[("mcp__big__t130", "{}")]);
        provider.next().await.say("done");
        let frames = peer.until("turn/completed").await;
        assert_has(&events(&frames, "tool_result")[0]["content"], "there is no tool named");

        let tools = tools_in(&body);
        assert!(tools.iter().all(|(_, schema)| schema["properties"].is_object()));
        let is_offered = |name: &str| tools.iter().any(|it| it.0 == name);
        for name in ["read", "dispatch_subagent", "host__t", "mcp__small__t2", "mcp__big__t1"] {
            assert!(is_offered(name), "{api}: {name}");
        }
        assert_eq!((tools.len() == 128, is_offered("mcp__big__t128")), (is_capped, !is_capped));
        let [notice] = events(&frames, "notice")[..] else { panic!("{frames:?}") };
        let notice = notice["text"].as_str().unwrap();
        assert_has(notice, "128 tools, so these are left out: mcp__big__t129, mcp__big__t130. ");
        for name in (1..131).map(|n| format!("mcp__big__t{n}")) {
            let is_named = notice.split([' ', ',', '.']).any(|word| word == name);
            assert_ne!(is_named, is_offered(&name), "{name}: {notice}");
        }
    }
}
