//! `POST /v1/runs`.

use crate::support::*;

fn request(gateway: &Gateway, body: Value) -> reqwest::RequestBuilder {
    http().post(gateway.url("/v1/runs")).bearer_auth(&gateway.token).body(body.to_string())
}

async fn records(request: reqwest::RequestBuilder) -> Vec<Value> {
    let schema: Value =
        serde_json::from_str(include_str!("../../../protocol/schema.json")).unwrap();
    let text = soon("the run", async { request.send().await.unwrap().text().await.unwrap() }).await;
    let records: Vec<Value> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(records.iter().all(|record| conforms(&schema, &schema["output"], record)), "{text}");
    records
}

#[tokio::test]
async fn a_run_streams_records_or_gives_its_result_and_can_go_on_in_its_thread() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let (streamed, _) = tokio::join!(records(request(&gateway, json!({"input": "one"}))), async {
        provider.next().await.say("first")
    });
    let kinds: Vec<_> = streamed.iter().map(|record| record["type"].as_str().unwrap()).collect();
    assert_eq!(kinds.join(" "), "init step request_provenance token turn_usage done result");
    let result = streamed.last().unwrap();
    assert_includes(
        result,
        &json!({"result": "first", "is_error": false, "usage": {"total_tokens": 9}}),
    );

    let again = request(
        &gateway,
        json!({"input": "two", "threadId": result["session_id"], "stream": false}),
    );
    let (alone, asked) =
        tokio::join!(records(again), async { provider.next().await.say("second") });
    assert_eq!(
        (alone.len(), &alone[0]["result"], &asked["messages"][2]["content"]),
        (1, &json!("second"), &json!("first"))
    );
    assert_eq!(gateway.me(&gateway.token).await["usage"]["leases"], 0);

    let failing =
        records(request(&gateway, json!({"input": "three"})).header("accept", "application/json"));
    let (failed, ()) =
        tokio::join!(failing, async { provider.next().await.refuse(401, "text/plain", "bad key") });
    assert_has(&failed[0]["error"], "bad key");
}

#[tokio::test]
async fn a_run_that_cannot_start_is_an_http_error() {
    let gateway = Setup::new().set("limits.tokens_per_day", "1").start().await;
    for (body, status, words) in [
        (json!({}), 400, "input"),
        (json!({"input": " "}), 400, "blank"),
        (json!({"input": "x", "tool": []}), 400, "tools"),
        (json!({"input": "x", "model": "other/model"}), 403, "allows only"),
        (json!({"input": "x", "profile": "none"}), 403, "no profile"),
        (json!({"input": "a b", "stream": false}), 200, ""),
        (json!({"input": "x"}), 429, "tokens_per_day"),
    ] {
        let (got, answer) = HttpLease::outcome(request(&gateway, body.clone())).await;
        assert_eq!(got, status, "{body}: {answer}");
        assert_has(answer, words);
    }
}

#[tokio::test]
async fn remote_tools_run_and_prompts_are_denied_unless_approved() {
    let gateway = Setup::with_crm().start().await;
    let mut host = gateway.host(json!({"tools": [{"name": "pay"}]})).await;
    let denied = records(request(&gateway, json!({"input": "/call host__pay"}))).await;
    assert_has(&denied.last().unwrap()["result"], "denied");
    let approved = records(request(&gateway, json!({"input": "/call host__pay", "approve": true})));
    assert_eq!(
        tokio::join!(approved, answer_call(&mut host, "paid")).0.last().unwrap()["result"],
        "paid"
    );
}

#[tokio::test]
async fn only_a_run_with_a_key_outlives_its_client_and_a_repeat_runs_nothing() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let keyless = request(&gateway, json!({"input": "go"})).send().await.unwrap();
    let reply = provider.next().await;
    drop(keyless);
    reply.abandoned().await;

    let keyed = |input| request(&gateway, json!({"input": input})).header("idempotency-key", "k");
    drop(keyed("go").send().await.unwrap());
    let reply = provider.next().await;
    let (joined, _) = tokio::join!(records(keyed("go")), async { reply.say("once") });
    assert_eq!(joined.last().unwrap()["result"], "once");
    assert_eq!(records(keyed("go")).await, joined);
    assert_eq!(HttpLease::outcome(keyed("something else")).await.0, 422);
    assert_eq!(gateway.me(&gateway.token).await["usage"]["turns"], 2);

    let bobs =
        http().post(gateway.url("/v1/runs")).bearer_auth(gateway.token_for("bob", &[]).await);
    let bobs =
        records(bobs.header("idempotency-key", "k").body(json!({"input": "go"}).to_string()));
    assert_eq!(
        tokio::join!(bobs, async { provider.next().await.say("his own") }).0.last().unwrap()["result"],
        "his own"
    );
}

#[tokio::test]
async fn a_run_ends_at_its_step_limit_or_the_gateways_and_says_so() {
    let mut provider = Provider::start().await;
    let gateway =
        Setup::with_builtins().provider(&provider).set("limits.max_steps", "3").start().await;
    for (asked, steps) in [(json!(2), 2), (json!(50), 3), (Value::Null, 3)] {
        let running =
            records(request(&gateway, json!({"input": "go", "maxSteps": asked, "stream": false})));
        let (ended, ()) = tokio::join!(running, async {
            for _ in 0..steps {
                provider.next().await.call(&[("ls", "{}")]);
            }
        });
        assert_includes(
            &ended[0],
            &json!({"is_error": true, "num_turns": steps, "error": {"code": "max_steps"}}),
        );
        assert_has(&ended[0]["error"]["message"], &format!("{steps} steps"));
    }
    let (status, refusal) =
        HttpLease::outcome(request(&gateway, json!({"input": "go", "maxSteps": 0}))).await;
    assert_eq!(status, 400);
    assert_has(refusal, "maxSteps");
}

#[tokio::test]
async fn another_runtimes_run_ends_at_its_step_limit_too() {
    let script =
        format!(r#"{} cli agent rpc | sed -u 's/"maxSteps":true/"other":true/'"#, binary());
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).script(&script).start().await;
    let running =
        records(request(&gateway, json!({"input": "go", "maxSteps": 1, "stream": false})));
    let (ended, _) = tokio::join!(running, async { provider.next().await.call(&[("any", "{}")]) });
    assert_includes(&ended[0], &json!({"is_error": true, "error": {"code": "max_steps"}}));
}

#[tokio::test]
async fn a_run_in_a_chats_thread_does_not_wait_for_the_pages_tools() {
    let gateway = Setup::new().start().await;
    let question = json!({"role": "user", "parts": [{"type": "text", "text": "hi"}]});
    let chat = json!({"id": "c", "message": question, "tools": {"pick": {}}});
    gateway.request("POST", "/v1/ai-sdk/chat", &gateway.token, chat).await;
    let run = json!({"input": "/call host__pick", "threadId": "c", "stream": false});
    assert_has(&records(request(&gateway, run)).await[0]["result"], "is not connected");
}

/// Starts a run on the gateway's first puppet, which accepts its turn.
async fn run_on_puppet(gateway: &Gateway) -> (reqwest::Response, Puppet) {
    let (response, child) = tokio::join!(request(gateway, json!({"input": "go"})).send(), async {
        let mut child = gateway.puppet(1).await;
        let hello = child.expect("initialize").await;
        child.reply(&hello, json!({})).await;
        child.expect("initialized").await;
        for (method, result) in
            [("session/start", json!({"sessionId": "S"})), ("turn/start", json!({"turnId": "T"}))]
        {
            let request = child.expect(method).await;
            child.reply(&request, result).await;
        }
        child
    });
    (response.unwrap().error_for_status().unwrap(), child)
}

#[tokio::test]
async fn a_hang_up_interrupts_the_turn_and_ends_a_runtime_that_ignores_that() {
    for has_unconfirmed_reply in [false, true] {
        let gateway = Setup::new().set("pool.interrupt_grace", "100ms").puppets().start().await;
        let (response, mut child) = run_on_puppet(&gateway).await;
        if has_unconfirmed_reply {
            child.request_tool("r").await;
            child.expect("tool/respond").await;
        }
        drop(response);
        child.expect("turn/interrupt").await;
        until_it_says("the lease to end", async || {
            gateway.me(&gateway.token).await["usage"]["leases"] == 0
        })
        .await;
    }
}

#[tokio::test]
async fn a_run_goes_on_when_its_runtime_refuses_a_reply() {
    let gateway = Setup::new().puppets().start().await;
    let (response, mut child) = run_on_puppet(&gateway).await;
    child.request_tool("r").await;
    let reply = child.expect("tool/respond").await;
    child.refuse(&reply).await;
    child.complete_turn("completed").await;
    assert_eq!(child.read_line().await, None);
    drop(child);
    let lines = response.text().await.unwrap();
    let result: Value = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
    assert_includes(&result, &json!({"type": "result", "is_error": false}));
}
