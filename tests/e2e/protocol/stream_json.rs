//! `agent run`. Every record that is read here is checked against the committed schema.

use std::sync::LazyLock;

use crate::support::*;

static SCHEMA: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../protocol/schema.json")).unwrap());

async fn start(flags: &[&str]) -> Runtime {
    let formats = [
        "--output-format",
        "stream-json",
        "--input-format",
        "stream-json",
        "--host-tools",
        "tools.json",
    ];
    Runtime::on_pipes("run", &[&formats, flags, &["Sum up @notes.txt, @nobody"]].concat(), |home| {
        let tools = json!([read_tool("look"), {"name": "poke"}, {"name": "move", "capability": "actuator"}]);
        std::fs::write(home.join("tools.json"), tools.to_string()).unwrap();
        std::fs::write(home.join("notes.txt"), "tea at five").unwrap();
    })
    .await
}

trait StreamJson {
    async fn records_until(&mut self, tag: &str) -> Vec<Value>;
    async fn record(&mut self, tag: &str) -> Value;
    async fn input(&mut self, record: Value);
    async fn exit_code(&mut self) -> i32;
}

impl StreamJson for Runtime {
    async fn records_until(&mut self, tag: &str) -> Vec<Value> {
        let mut records: Vec<Value> = Vec::new();
        while records.last().is_none_or(|record| record["type"] != tag) {
            records.push(self.peer.next().await);
            assert!(conforms(&SCHEMA, &SCHEMA["output"], records.last().unwrap()), "{records:?}");
        }
        records
    }

    async fn record(&mut self, tag: &str) -> Value {
        self.records_until(tag).await.pop().unwrap()
    }

    async fn input(&mut self, record: Value) {
        assert!(conforms(&SCHEMA, &SCHEMA["input"], &record));
        self.peer.send_text(&record.to_string()).await;
    }

    async fn exit_code(&mut self) -> i32 {
        soon("the exit", self.process.as_mut().unwrap().wait()).await.unwrap().code().unwrap()
    }
}

fn types(records: &[Value]) -> String {
    records.iter().map(|record| record["type"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_run_is_init_events_done_result_and_exit_0() {
    let run = &mut start(&["--max-session-tokens", "10"]).await;
    let init = run.peer.next().await;
    assert_includes(
        &init,
        &json!({"type": "init", "protocol_version": 1, "model": "m", "input_kinds": ["user", "abort", "permission", "tool_result"], "input_content_parts": {"max_images": 8}}),
    );
    assert_eq!(init["tool_specs"].as_array().unwrap().len(), 3);
    assert_has(
        run.provider.next().await.call(&[("host__poke", "{}"), ("host__move", "{}")]),
        "tea at five",
    );

    // Without --safe only the actuator prompts.
    assert!(types(&run.records_until("tool_request").await).ends_with("tool_call tool_request"));
    run.input(json!({"type": "user", "text": "and be brief", "unknown": 1})).await;
    run.input(json!({"type": "tool_result", "request_id": "host-1", "content": "poked", "details": {"a": 1}})).await;
    assert_eq!(
        types(&run.records_until("permission_request").await),
        "tool_result tool_details permission_request"
    );
    run.input(json!({"type": "permission", "request_id": "perm-1", "decision": "deny"})).await;
    assert_eq!(run.record("permission_decision").await["decision"], "deny");
    assert_eq!(run.provider.next().await.say("Tea.")["messages"][5]["content"], "and be brief");

    let records = run.records_until("result").await;
    assert!(types(&records).ends_with("notice messages_updated done result"));
    let usage = json!({"prompt_tokens": 14, "completion_tokens": 4, "total_tokens": 18, "cached_tokens": null});
    assert_includes(
        records.last().unwrap(),
        &json!({"protocol_version": 1, "is_error": false, "result": "Tea.", "stop_reason": "stop", "model": "m", "num_turns": 2, "usage": usage}),
    );
    assert_eq!(run.exit_code().await, 0);
}

#[tokio::test]
async fn bad_input_is_reported_and_an_abort_cancels_what_is_pending() {
    let run = &mut start(&["--host-gate"]).await;
    run.provider.next().await.call(&[("host__move", "{}")]);
    run.record("tool_request").await;
    run.peer.send_text("  ").await;
    for line in [
        "{",
        r#"{"type":"nope"}"#,
        r#"{"type":"user"}"#,
        r#"{"type":"user","text":" "}"#,
        r#"{"type":"tool_result","request_id":"host-9","content":""}"#,
        r#"{"type":"tool_result","request_id":"host-1","content":[]}"#,
    ] {
        run.peer.send_text(line).await;
        assert_includes(
            &run.peer.next().await,
            &json!({"type": "input_error", "line": line, "line_truncated": false}),
        );
    }
    run.peer.send_text(&"x".repeat(17 << 20)).await;
    assert_includes(
        &run.record("input_error").await,
        &json!({"line": "x".repeat(4096), "line_truncated": true}),
    );

    run.input(json!({"type": "user", "text": "never reached"})).await;
    run.input(json!({"type": "abort"})).await;
    let records = run.records_until("result").await;
    assert_eq!(types(&records), "tool_request_cancelled input_error done result");
    assert!(
        records[0]["reason"] == "aborted"
            && records[2..].iter().all(|it| it["stop_reason"] == "aborted")
    );
    assert_eq!(run.exit_code().await, 0);
}

#[tokio::test]
async fn closing_stdin_denies_and_cancels_but_the_run_finishes() {
    let run = &mut start(&["--safe"]).await;
    run.provider.next().await.call(&[
        ("host__poke", "{}"),
        ("host__move", "{}"),
        ("host__look", "{}"),
    ]);
    run.record("permission_request").await;
    run.peer.hang_up().await;
    run.provider.next().await.say("Alone.");
    let records = run.records_until("result").await;
    let order = "permission_decision tool_result permission_request permission_decision tool_result tool_request tool_request_cancelled tool_result";
    assert!(types(&records).starts_with(order), "{}", types(&records));
    assert_eq!(
        (&records[6]["reason"], &records.last().unwrap()["result"]),
        (&json!("client_gone"), &json!("Alone."))
    );
}

#[tokio::test]
async fn each_way_to_fail_has_its_result_and_exit_code() {
    let run = &mut start(&["--max-turns", "1"]).await;
    run.provider.next().await.call(&[("unknown", "{}")]);
    assert_eq!(
        (run.record("step").await["max"].take(), run.record("result").await["is_error"].take()),
        (json!(1), json!(true))
    );
    assert_eq!(run.exit_code().await, 53);
    for (words, code) in
        [("over the context length", "context_overflow"), ("no such model", "upstream_error")]
    {
        let run = &mut start(&[]).await;
        run.provider.next().await.refuse(400, "text/plain", words);
        run.record("error").await;
        assert_includes(
            &run.peer.next().await,
            &json!({"stop_reason": "error", "error": {"code": code}}),
        );
        assert_eq!(run.exit_code().await, 1);
    }
    let run = &mut start(&["--project", "/no/such/folder"]).await;
    assert_includes(
        &run.peer.next().await,
        &json!({"type": "result", "model": "", "session_id": null, "error": {"code": "setup_error"}}),
    );
    assert_eq!(run.exit_code().await, 1);

    for flag in [
        "--host-gate",
        "--base-url=http://h",
        "--input-format=stream-json",
        "--host-tools=f",
        "--worktree",
        "--allow-escalation",
        "--max-budget-usd=1",
    ] {
        let (code, _, stderr) = outcome(agent(run.home.path(), "run").args([flag, "task"])).await;
        assert_eq!(code, 2, "{flag}");
        assert_has(stderr, flag.split('=').next().unwrap());
    }
}

#[tokio::test]
async fn flags_choose_the_provider_and_the_output_format() {
    let (mut provider, home) = (Provider::start().await, tempfile::tempdir().unwrap());
    for format in ["text", "json"] {
        let mut command = agent(home.path(), "run");
        command.args([
            "--provider",
            "x",
            "--model",
            "y",
            "--base-url",
            &provider.base_url,
            "--output-format",
            format,
            "hi",
        ]);
        if format == "text" {
            command.args(["--api-key", "k1"])
        } else {
            command.env("X_API_KEY", "k1")
        };
        let answering = async {
            let request = provider.next().await;
            assert!(
                request.headers["authorization"] == "Bearer k1" && request.body["model"] == "y"
            );
            request.say("Hello.")
        };
        let ((code, stdout, _), _) = tokio::join!(outcome(&mut command), answering);
        let answer = if format == "text" {
            json!(stdout.trim())
        } else {
            serde_json::from_str::<Value>(&stdout).unwrap()["result"].take()
        };
        assert_eq!((code, answer), (0, json!("Hello.")));
    }
}

#[tokio::test]
async fn a_client_that_writes_before_it_reads_does_not_deadlock() {
    let run = &mut start(&[]).await;
    let large = json!({"text": "x".repeat(1 << 20)}).to_string();
    run.provider.next().await.call(&[("host__look", "{}"), ("host__look", &large)]);
    run.record("tool_request").await;
    for id in ["host-1", "host-2"] {
        run.input(json!({"type": "tool_result", "request_id": id, "content": large})).await;
        run.record(if id == "host-1" { "tool_request" } else { "step" }).await;
    }
    run.provider.next().await.say("<think>hm</think> Done.");
    assert_eq!(run.record("result").await["result"], "Done.");
}
