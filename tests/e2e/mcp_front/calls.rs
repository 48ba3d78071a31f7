//! Listing tools, and calls that ask nothing.

use super::client::*;
use crate::runs::common::said;
use crate::support::*;

#[tokio::test]
async fn the_tools_are_the_profiles_that_the_caller_may_run() {
    let profiles = "[profiles.default]\nmodel = 'demo/echo'\n\
                    [profiles.staff]\nmodel = 'demo/echo'\nscope = 'staff'\n\
                    [profiles.archive]\nmodel = 'demo/echo'\nmethods = ['thread/list']";
    let gateway = Setup::new().config(profiles).start().await;
    let token = gateway.token_for("alice", &["--scope", "staff"]).await;
    for revision in [OLD, NEW] {
        let client = Client::new(&gateway, revision).await;
        let staff = Client { token: token.clone(), ..client.clone() };
        for (client, expected) in [(&client, &["default"][..]), (&staff, &["default", "staff"])] {
            let listed = client.request("tools/list", json!({})).await.1["result"].take();
            let tools = listed["tools"].as_array().unwrap();
            assert_eq!(tools.iter().map(|it| &it["name"]).collect::<Vec<_>>(), expected);
            assert_eq!(listed["cacheScope"] == "private", revision == NEW);
        }

        let of = |name| json!({"name": name, "arguments": {"input": "hi"}});
        assert_eq!(answer(&staff.begin_with(of("staff")).await.result().await), "hi");
        for name in ["staff", "none"] {
            let expected = json!({"code": -32602, "message": format!("you have no tool `{name}`")});
            assert_includes(&client.request("tools/call", of(name)).await.1["error"], &expected);
        }
        let refused = client.begin_with(of("archive")).await.result().await;
        assert_has(tool_error(&refused, "forbidden"), "session/start");
    }
}

#[tokio::test]
async fn a_runtime_that_saves_no_threads_is_not_offered_one() {
    for (setup, has_threads) in [(Setup::new(), true), (Setup::new().puppets(), false)] {
        let gateway = setup.start().await;
        let (_, listed) = Client::new(&gateway, NEW).await.request("tools/list", json!({})).await;
        let arguments = &listed["result"]["tools"][0]["inputSchema"]["properties"];
        assert_eq!(
            (arguments["input"].is_object(), arguments["threadId"].is_object()),
            (true, has_threads)
        );
    }
}

#[tokio::test]
async fn a_result_has_the_answer_and_a_thread_that_the_next_call_goes_on_in() {
    let gateway = Setup::new().start().await;
    for revision in ["2025-06-18", OLD, NEW] {
        let client = Client::with(&gateway, revision, json!({})).await;
        let mut call = client.begin(json!({"input": "one\n\"1\"", "threadId": ""})).await;
        assert!(!call.is_stream());
        let result = call.result().await;
        let structured = &result["structuredContent"];
        let thread = structured["threadId"].as_str().unwrap();
        let texts = [answer(&result), &format!("threadId: {thread}")].map(String::from);
        assert_eq!(result["content"], json!(texts.map(|it| json!({"type": "text", "text": it}))));
        assert_eq!(result["resultType"] == "complete", revision == NEW);
        assert_eq!(structured["runId"], call.run_id);
        assert_eq!(call.run(&gateway).get().await["metadata"], json!({"via": "mcp"}));
        let listed = client.request("tools/list", json!({})).await.1;
        assert!(jsonschema::is_valid(&listed["result"]["tools"][0]["outputSchema"], structured));

        client.call(json!({"input": "two", "threadId": thread})).await;
        assert_eq!(said(&gateway, thread).await, json!(["one\n\"1\"", "one\n\"1\"", "two", "two"]));
    }
}

#[tokio::test]
async fn progress_comes_while_the_run_works_and_only_with_a_token() {
    let mut provider = Provider::start().await;
    let gateway = Setup::with_builtins().provider(&provider).start().await;
    for (revision, token) in [(OLD, json!("t")), (NEW, json!(0)), (OLD, Value::Null)] {
        let client = Client::new(&gateway, revision).await;
        let params = json!({"arguments": {"input": "x"}, "_meta": {"progressToken": token}});
        let mut call = client.begin_with(params).await;
        provider.next().await.call(&[("ls", "{}")]);
        let mut exchange = provider.next().await;
        for _ in 0..40 {
            exchange.token("a");
        }
        let expected =
            ["Asking the model (step 1)", "Calling ls", "Asking the model (step 2)", "Writing"];
        for (progress, message) in (1..).zip(expected).filter(|_| !token.is_null()) {
            let params = json!({"progressToken": token, "progress": progress, "message": message});
            let expected = json!({"method": "notifications/progress", "params": params});
            assert_includes(&call.next().await, &expected);
        }
        exchange.finish("length");
        let (more, response) = call.finish().await;
        assert_eq!((more, answer(&response["result"])), (vec![], &*"a".repeat(40)));
        assert_has(&response["result"]["content"][1], "cut off");
    }
}

#[tokio::test]
async fn a_shared_file_is_a_link_that_needs_no_token_even_after_a_question() {
    let mut provider = Provider::start().await;
    let setup = Setup::with_builtins().provider(&provider).set("profiles.default.files", "true");
    let gateway = setup.start().await;
    gateway.request("PUT", "/v1/files/b.txt", &gateway.token, json!(1234)).await;
    let share = [("share_file", r#"{"path": "b.txt"}"#)];

    let client = Client::new(&gateway, NEW).await;
    let mut call = client.begin(json!({"input": "x"})).await;
    provider.next().await.call(&share);
    provider.next().await.call(&[("shell", r#"{"command": "true"}"#)]);
    let question = call.question().await;
    client.reply(&mut call, &question, form("deny")).await;
    provider.next().await.say("here");
    let link = call.result().await["content"][2].take();
    assert_includes(&link, &json!({"type": "resource_link", "name": "b.txt", "size": 4}));
    assert_has(&link["mimeType"], "text/plain");
    assert_eq!(gateway.get(link["uri"].as_str().unwrap().into()).await, (200, "1234".into()));

    // The first revision has only text.
    let mut call = Client::new(&gateway, "2025-03-26").await.begin(json!({"input": "x"})).await;
    provider.next().await.call(&share);
    provider.next().await.say("here");
    let result = call.result().await;
    assert_eq!((result.get("structuredContent"), result["content"].get(2)), (None, None));
    let line = result["content"][1]["text"].as_str().unwrap().lines().next().unwrap();
    assert_eq!(gateway.get(line.strip_prefix("File b.txt: ").unwrap().into()).await.1, "1234");
}

#[tokio::test]
async fn a_failure_a_refusal_and_bad_arguments_are_the_tools_errors() {
    let mut provider = Provider::start().await;
    let gateway =
        Setup::new().provider(&provider).set("limits.turns_per_minute", "2").start().await;
    let (old, new) = (Client::new(&gateway, OLD).await, Client::new(&gateway, NEW).await);
    for (arguments, cause) in [
        (json!({}), "missing field `input`"),
        (json!({"input": 1}), "input"),
        (json!({"input": " "}), "blank"),
        (json!({"input": "x", "approve": true}), "unknown field `approve`"),
        (json!({"input": "x", "threadId": "\0"}), "threadId"),
        (json!(["x"]), "object"),
    ] {
        assert_has(tool_error(&new.call(arguments).await, "invalid_request"), cause);
    }

    let arguments = json!({"input": "x", "threadId": "t"});
    for client in [&old, &new] {
        let mut call = client.begin(arguments.clone()).await;
        let exchange = provider.next().await;
        if client.revision == OLD {
            assert_has(tool_error(&new.call(arguments.clone()).await, "busy"), "thread");
        }
        exchange.refuse(401, "application/json", r#"{"error": {"message": "bad key"}}"#);
        let (result, run) = (call.result().await, call.run(&gateway).get().await);
        let text = tool_error(&result, run["error"]["kind"].as_str().unwrap());
        assert_eq!(
            text,
            format!("The agent failed: {}", run["error"]["message"].as_str().unwrap())
        );
        assert_eq!(result["content"][1]["text"], "threadId: t");
    }
    assert_has(tool_error(&old.call(arguments).await, "rate_limited"), "turns");
}

#[tokio::test]
async fn a_call_that_is_sent_twice_in_a_session_runs_once() {
    let gateway = Setup::new().start().await;
    let client = Client::new(&gateway, OLD).await;
    let mut message =
        client.message("tools/call", json!({"name": "default", "arguments": {"input": "x"}}));
    let first = client.begin_message(&message).await.result().await;
    assert_eq!(client.begin_message(&message).await.result().await, first);
    let other = Client::new(&gateway, OLD).await.begin_message(&message).await.result().await;
    assert_ne!(other, first);
    message["params"]["arguments"]["input"] = json!("y");
    assert_has(&client.send(&message).await.1["error"], "has used this id");
    assert_eq!(gateway.runs().ids("").await.len(), 2);
}
