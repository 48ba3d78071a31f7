//! Chat completions, as the provider and the caller see them.

use base64::Engine;

use super::common::*;
use crate::runs::common::files_with;
use crate::strict::{pdf_part, png};
use crate::support::*;

fn delta(chunk: &Value) -> &Value {
    &chunk["choices"][0]["delta"]
}

#[tokio::test]
async fn the_models_are_the_callers_profiles() {
    let gateway =
        Setup::new().config("[profiles.default]\n[profiles.staff]\nscope = 'staff'").start().await;
    let staff =
        Caller::with_token(&gateway, &gateway.token_for("bob", &["--scope", "staff"]).await);
    let caller = Caller::of(&gateway);
    for (caller, names) in [(&caller, json!(["default"])), (&staff, json!(["default", "staff"]))] {
        let list = caller.call("GET", "models").await.1;
        assert_eq!(
            Value::from_iter(list["data"].as_array().unwrap().iter().map(|it| it["id"].clone())),
            names
        );
    }
    assert_eq!(
        (staff.call("GET", "models/staff").await.0, caller.call("GET", "models/staff").await.0),
        (200, 404)
    );
    refused(
        caller.send(CHAT, with(asking("hi"), json!({"model": "staff"}))),
        404,
        "model_not_found",
        false,
    )
    .await;
    assert_eq!(
        message(&staff.post(CHAT, with(asking("hi"), json!({"model": "staff"}))).await)["content"],
        "hi"
    );
}

#[tokio::test]
async fn the_whole_conversation_reaches_the_model_and_none_of_it_is_stored() {
    let (mut gateway, mut provider, caller) = scripted(Setup::new()).await;
    let messages = json!([
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": [{"type": "text", "text": "Be kind."}]},
        user("private one"), {"role": "assistant", "content": "first"}, user(" "), user("private two"),
    ]);
    let reply =
        caller.send(CHAT, json!({"messages": messages, "seed": 1, "user": "x", "stop": null}));
    let mut exchange = provider.next().await;
    assert_eq!(exchange.body["messages"][0]["content"], "Be brief.\n\nBe kind.");
    assert_eq!(
        exchange.conversation(),
        json!([["user", "private one"], ["assistant", "first"], ["user", "private two"]])
    );
    exchange.think("hm").token("private ").token("answer");
    exchange.finish("length");
    let completion = ok(reply).await;
    assert_includes(
        message(&completion),
        &json!({"content": "private answer", "reasoning_content": "hm"}),
    );
    assert_eq!(completion["choices"][0]["finish_reason"], "length");
    assert_includes(
        &completion["usage"],
        &json!({"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}),
    );
    assert_eq!(gateway.read("/v1/threads").await["threads"], json!([]));
    gateway.stop().await;
    assert_eq!(files_with(&gateway, "private"), Vec::<std::path::PathBuf>::new());
}

#[tokio::test]
async fn a_long_history_is_taken_whole() {
    let (_gateway, mut provider, caller) = scripted(Setup::new()).await;
    let exchange = |n| [user(format!("q{n}")), json!({"role": "assistant", "content": "a"})];
    let reply = caller.send(
        CHAT,
        json!({"messages": Value::from_iter((0..4999).flat_map(exchange).chain([user("last")]))}),
    );
    assert_eq!(provider.next().await.say("ok")["messages"].as_array().unwrap().len(), 10_000);
    ok(reply).await;
}

#[tokio::test]
async fn a_stream_has_each_token_as_it_comes_and_usage_only_if_asked_and_a_hang_up_stops_the_run() {
    let (_gateway, mut provider, caller) = scripted(Setup::new()).await;
    for has_usage in [false, true] {
        let options = json!({"stream": true, "stream_options": {"include_usage": has_usage}});
        let reply = caller.send(CHAT, with(asking("hi"), options));
        let mut exchange = provider.next().await;
        exchange.token("a\"\n😀");
        let mut chunks = Stream::of(reply).await;
        assert_eq!(delta(&chunks.next().await.unwrap())["role"], "assistant");
        assert_eq!(delta(&chunks.next().await.unwrap())["content"], "a\"\n😀");
        exchange.finish("stop");
        let rest = chunks.rest().await;
        assert_eq!(
            (&rest[0]["choices"][0]["finish_reason"], rest.last().unwrap()),
            (&json!("stop"), &json!("[DONE]"))
        );
        assert_eq!(
            (rest.len(), rest[1]["usage"]["total_tokens"] == 9),
            (2 + usize::from(has_usage), has_usage)
        );
    }
    for stream in [false, true] {
        let reply = caller.send(CHAT, with(asking("hi"), json!({"stream": stream})));
        let mut exchange = provider.next().await;
        exchange.token("a");
        reply.abort();
        drop(reply.await);
        exchange.abandoned().await;
    }
}

#[tokio::test]
async fn a_step_ends_the_run_with_all_its_calls_and_the_model_then_sees_only_their_results() {
    let (gateway, mut provider, caller) = scripted(Setup::new()).await;
    let tools = json!({"tools": [{"type": "function", "function": {"name": "web_search", "parameters": {"type": "object", "required": ["q"]}}}]});
    let reply = caller.send(CHAT, with(asking("find"), tools.clone()));
    let name = "host__web_search-in-frontend";
    provider.next().await.call(&[(name, r#"{"q":1}"#), (name, "{}"), (name, r#"{"q":2}"#)]);
    let completion = ok(reply).await;
    assert_eq!(
        (&completion["choices"][0]["finish_reason"], &message(&completion)["content"]),
        (&json!("tool_calls"), &Value::Null)
    );
    let calls = message(&completion)["tool_calls"].as_array().unwrap();
    let functions = Value::from_iter(calls.iter().map(|it| it["function"].clone()));
    assert_eq!(
        functions,
        json!([{"name": "web_search", "arguments": r#"{"q":1}"#}, {"name": "web_search", "arguments": r#"{"q":2}"#}])
    );
    assert!(calls[0]["id"] != calls[1]["id"] && calls[0]["id"].as_str().unwrap().len() <= 40);
    assert_includes(
        &gateway.runs().list("").await["runs"][0],
        &json!({"status": "completed", "pending": []}),
    );

    let messages = [vec![user("find")], answered(&completion, &["one", "two"])].concat();
    let reply = caller.send(CHAT, with(json!({"messages": messages}), tools));
    let exchange = provider.next().await;
    assert_eq!(
        exchange.conversation(),
        json!([["user", "find"], ["assistant", null], ["tool", "one"], ["tool", "two"]])
    );
    assert_eq!(exchange.body["messages"][2]["tool_calls"][0]["function"]["name"], name);
    exchange.say("found");
    assert_eq!(message(&ok(reply).await)["content"], "found");
}

#[tokio::test]
async fn tool_choice_limits_the_functions_and_a_missing_call_is_an_error() {
    let (_gateway, mut provider, caller) = scripted(Setup::new()).await;
    let send = |more| {
        caller.send(CHAT, with(with(asking("hi"), json!({"tools": functions(&["a", "b"])})), more))
    };
    let reply = send(json!({"tool_choice": "none"}));
    assert_eq!(provider.next().await.say("words")["tools"], Value::Null);
    ok(reply).await;

    let reply = send(
        json!({"tool_choice": {"type": "function", "function": {"name": "b"}}, "parallel_tool_calls": false}),
    );
    let body = provider.next().await.call(&[("host__b", "{}"), ("host__b", "{}")]);
    assert_eq!(
        (body["tools"].as_array().unwrap().len(), &body["tools"][0]["function"]["name"]),
        (1, &json!("host__b"))
    );
    assert_eq!(message(&ok(reply).await)["tool_calls"].as_array().unwrap().len(), 1);

    let reply = send(json!({"tool_choice": "required"}));
    assert_has(&provider.next().await.say("words")["messages"], "Call host__a or host__b");
    assert_has(refused(reply, 422, "invalid_output", false).await, "tool_choice");
}

#[tokio::test]
async fn the_agents_own_calls_are_not_shown_and_are_not_forgotten_in_the_next_round() {
    let (_gateway, mut provider, caller) = scripted(Setup::with_builtins()).await;
    let tools = json!({"tools": functions(&["ask_user"])});
    let reply = caller.send(CHAT, with(asking("go"), tools.clone()));
    let mut exchange = provider.next().await;
    exchange.token("Looking.");
    exchange.call(&[("write", r#"{"path":"a","content":"b"}"#)]);
    let mut exchange = provider.next().await;
    assert_has(exchange.conversation(), "denied");
    exchange.token("Asking.");
    exchange.call(&[("host__ask_user", "{}"), ("ls", "{}")]);
    let completion = ok(reply).await;
    assert_eq!(message(&completion)["content"], "Looking.\n\nAsking.");
    assert_eq!(message(&completion)["tool_calls"].as_array().unwrap().len(), 1);
    assert_eq!(completion["usage"]["total_tokens"], 18);

    let messages = [vec![user("go")], answered(&completion, &["yes"])].concat();
    let reply = caller.send(CHAT, with(json!({"messages": messages}), tools));
    let body = provider.next().await.say("done");
    let called = body["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it["tool_calls"][0]["function"]["name"].as_str());
    assert_eq!(called.collect::<Vec<_>>(), ["write", "ls", "host__ask_user"]);
    ok(reply).await;
}

#[tokio::test]
async fn a_format_gives_only_the_checked_value_and_its_schema_stays_with_the_question() {
    let (_gateway, mut provider, caller) = scripted(Setup::new()).await;
    let schema = json!({"type": "object", "required": ["n"]});
    let format = json!({"type": "json_schema", "json_schema": {"name": "x", "schema": schema}});
    let call = json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let messages = json!([user("count"), {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": "1"}]);
    let reply =
        caller.send(CHAT, json!({"messages": messages, "response_format": format, "stream": true}));
    let exchange = provider.next().await;
    let conversation = exchange.conversation();
    assert_has(&conversation[0], "JSON Schema");
    assert_eq!(
        (conversation.as_array().unwrap().len(), &conversation[2]),
        (3, &json!(["tool", "1"]))
    );
    exchange.say("{}");
    provider.next().await.say("```json\n{\"n\": 1}\n```");
    let chunks = Stream::of(reply).await.rest().await;
    assert_eq!(
        chunks.iter().filter_map(|it| delta(it)["content"].as_str()).collect::<String>(),
        r#"{"n":1}"#
    );
}

#[tokio::test]
async fn settings_and_system_messages_count_only_where_the_profile_leaves_them_to_the_caller() {
    let config = "[profiles.default]\nsystem_prompt = 'Fixed.'\n[profiles.open]\nmodel = 'p/m'\nclient_settings = true";
    let (_gateway, mut provider, caller) = scripted(Setup::new().config(config)).await;
    for (model, temperature, system) in
        [("default", Value::Null, "Fixed."), ("open", json!(0.5), "Mine.")]
    {
        let messages = json!([{"role": "system", "content": "Mine."}, user("hi")]);
        let reply = caller.send(
            CHAT,
            json!({"model": model, "messages": messages, "temperature": 0.5, "stop": "END"}),
        );
        let body = provider.next().await.say("one END two");
        assert_eq!(body["temperature"], temperature);
        assert!(body["messages"][0]["content"].as_str().unwrap().starts_with(system));
        assert_eq!(message(&ok(reply).await)["content"], "one ");
    }
}

#[tokio::test]
async fn images_and_files_reach_the_model_when_new_and_when_sent_again_and_a_shared_file_is_a_link()
{
    let (_gateway, mut provider, caller) =
        scripted(Setup::with_builtins().set("profiles.default.files", "true")).await;
    let csv = base64::engine::general_purpose::STANDARD.encode("a,b\n1,2");
    let question = user(
        json!([image(&png(2)), pdf_part(), {"type": "file", "file": {"filename": "t[1].csv", "file_data": csv}}]),
    );
    let later = json!([question, {"role": "assistant", "content": "Seen."}, user("share it")]);
    for messages in [json!([question]), later] {
        let reply = caller.send(CHAT, json!({"messages": messages}));
        let sent = provider.next().await.call(&[("share_file", r#"{"path":"uploads/t[1].csv"}"#)])
            ["messages"][1]
            .to_string();
        for part in ["data:image/png", "data:application/pdf", "t[1].csv", "1,2"] {
            assert_has(&sent, part);
        }
        provider.next().await.say("There.");
        let text = message(&ok(reply).await)["content"].as_str().unwrap().to_owned();
        let (_, link) = text.split_once(r"[t\[1\].csv](").unwrap_or_else(|| panic!("{text}"));
        let download = http().get(link.split_once(')').unwrap().0).send().await.unwrap();
        assert_eq!(download.text().await.unwrap(), "a,b\n1,2");
    }
}

#[tokio::test]
async fn a_subagent_cannot_call_the_callers_functions() {
    let (_gateway, mut provider, caller) = scripted(Setup::with_builtins()).await;
    let reply = caller.send(CHAT, with(asking("go"), json!({"tools": functions(&["f"])})));
    let jobs = json!({"subagents": [{"agent": "general", "task": "dig"}]});
    provider.next().await.call(&[("dispatch_subagent", &jobs.to_string())]);
    let mut was_refused = false;
    let mut completion = std::pin::pin!(ok(reply));
    let completion = loop {
        let exchange = tokio::select! {
            completion = &mut completion => break completion,
            exchange = provider.next() => exchange,
        };
        let conversation = exchange.conversation();
        was_refused |= conversation.to_string().contains("only the main agent");
        match conversation.as_array().unwrap().len() == 1 {
            true => exchange.call(&[("host__f", "{}")]),
            false => exchange.say("done"),
        };
    };
    assert!(was_refused && completion["choices"][0]["finish_reason"] == "stop", "{completion}");
}

#[tokio::test]
async fn a_new_file_before_the_question_is_saved_and_what_a_question_could_have_never_spoils_a_history()
 {
    let (gateway, mut provider, caller) =
        scripted(Setup::with_builtins().set("profiles.default.files", "true")).await;
    let data = base64::engine::general_purpose::STANDARD.encode("marker,".repeat(9000));
    let table = user(json!([{"type": "file", "file": {"filename": "big.csv", "file_data": data}}]));
    let pictures = user(Value::from_iter(
        (1..10).map(|side| image(&png(side))).chain([image(b"BM, a bitmap")]),
    ));
    let mut messages = vec![table, pictures];
    for _ in 0..2 {
        let reply = caller.send(CHAT, json!({"messages": messages}));
        let sent = provider.next().await.say("Seen.")["messages"].to_string();
        assert_has(&sent, "big.csv");
        assert!(sent.contains("data:image/png"));
        messages.extend([message(&ok(reply).await).clone(), user("more")]);
    }
    assert!(files_with(&gateway, "marker,marker").iter().any(|it| it.ends_with("uploads/big.csv")));
}
