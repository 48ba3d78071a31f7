//! Runs that call tool hosts, and what a restart makes of a call that has had no answer.

use super::common::*;
use crate::support::*;

const LOOKUP: &[(&str, &str)] = &[("host__lookup", "{}")];

fn lookup(is_idempotent: bool) -> Value {
    json!({"tools": [{"name": "lookup", "idempotent": is_idempotent}]})
}

/// The gateway approves `lookup` itself.
fn trusting() -> Setup {
    let setup = parking().set("server.drain_timeout", "1s");
    setup.config("profiles.default = { toolsets = ['crm'], trusted_toolsets = ['crm'] }\n")
}

/// A run whose call has reached a tool host, which holds it.
async fn in_a_call(provider: &mut Provider, tools: Value) -> (Gateway, Run, Peer, Value) {
    let gateway = trusting().provider(provider).start().await;
    let mut host = gateway.host(tools).await;
    let run = gateway.runs().start(json!({"input": "go", "approve": "ask"})).await;
    provider.next().await.call(LOOKUP);
    let call = host.event("tool_request").await;
    (gateway, run, host, call)
}

async fn restart(gateway: &mut Gateway, is_crash: bool) {
    if is_crash {
        gateway.kill().await
    } else {
        gateway.stop().await
    };
    gateway.start_again().await;
    // The run is there before its tool host.
    gateway.logged(1, "lease started").await;
}

/// Answers the model's next request, and returns the result that it was given, and its tools.
async fn conclude(provider: &mut Provider, run: &Run) -> (String, String) {
    let request = provider.next().await.say("done");
    assert_eq!(run.result().await, "done");
    let records = run.records().await;
    assert_eq!(
        ["permission_request", "tool_request", "tool_result"].map(|it| count(&records, it)),
        [0, 0, 1]
    );
    let result = request["messages"].as_array().unwrap().last().unwrap();
    (result["content"].to_string(), request["tools"].to_string())
}

#[tokio::test]
async fn an_idempotent_call_is_sent_again_under_its_key_once_its_host_is_back() {
    for is_crash in [true, false] {
        let mut provider = Provider::start().await;
        let (mut gateway, run, _host, first) = in_a_call(&mut provider, lookup(true)).await;
        restart(&mut gateway, is_crash).await;
        let second = answer_call(&mut gateway.host(lookup(true)).await, "found").await;
        assert_has(&first["idempotencyKey"], &run.id);
        assert_eq!(first["idempotencyKey"], second["idempotencyKey"]);
        assert_eq!(conclude(&mut provider, &run).await.0, r#""found""#);
    }
}

#[tokio::test]
async fn any_other_call_is_not_and_the_model_hears_that_it_may_have_run() {
    for (is_crash, was_idempotent, is_idempotent) in
        [(true, false, false), (false, false, false), (true, true, false), (true, false, true)]
    {
        let mut provider = Provider::start().await;
        let (mut gateway, run, _host, _) = in_a_call(&mut provider, lookup(was_idempotent)).await;
        restart(&mut gateway, is_crash).await;
        // A tool that has only now become idempotent is given up on at its timeout.
        let mut host =
            gateway.host(with(lookup(is_idempotent), json!({"timeoutSeconds": 1}))).await;
        host.recording = Some(Vec::new());
        let (result, tools) = conclude(&mut provider, &run).await;
        assert_has(result, "have run");
        assert_has(tools, "host__lookup");
        host.ok("gateway/ping", json!({})).await;
        assert!(events(&host.recording.unwrap(), "tool_request").is_empty());
    }
}

#[tokio::test]
async fn a_call_whose_toolset_has_gone_may_have_run_too() {
    let mut provider = Provider::start().await;
    let (gateway, run, _host, _) = in_a_call(&mut provider, lookup(true)).await;
    let address = gateway.address;
    let _gateway = gateway.reconfigured(&provider.table()).await.listen(address).start().await;
    let (result, tools) = conclude(&mut provider, &run).await;
    assert_has(result, "may have run");
    assert!(!tools.contains("host__lookup"), "{tools}");
}

#[tokio::test]
async fn a_queued_run_waits_for_its_tool_host_after_a_restart() {
    let mut provider = Provider::start().await;
    let setup = trusting().set("limits.leases_per_user", "1");
    let mut gateway = setup.provider(&provider).start().await;
    let _connected = (gateway.host(json!({})).await, gateway.connect().await);
    let run = gateway.runs().start(json!({"input": "go"})).await;
    restart(&mut gateway, true).await;
    let _host = gateway.host(json!({})).await;
    assert_has(&provider.next().await.say("done")["tools"], "host__lookup");
    assert_eq!(run.result().await, "done");
}

#[tokio::test]
async fn a_run_does_not_park_while_a_tool_host_has_its_call() {
    let mut provider = Provider::start().await;
    let setup = trusting().set("limits.leases_per_user", "1");
    let gateway = setup.provider(&provider).start().await;
    let mut host = gateway.host(json!({})).await;
    let run = gateway.runs().start(calling(json!({}))).await;
    provider.next().await.call(&[("host__lookup", "{}"), ("host__t", "{}")]);
    let (call, request) = (host.event("tool_request").await, run.pending().await);
    assert_eq!(gateway.try_connect("/v1/rpc", &gateway.token).await.err().unwrap().0, 429);

    host.respond(&call, "the host's").await;
    until_no_lease(&gateway).await;
    run.respond(&request, "the client's").await;
    let results = provider.next().await.say("done")["messages"].to_string();
    assert_has(&results, "the host's");
    assert_has(&results, "the client's");
    assert_eq!(run.result().await, "done");
}

#[tokio::test]
async fn an_approval_that_is_given_after_a_crash_calls_the_host_once() {
    let mut gateway = parking().set("profiles.default.toolsets", "crm").start().await;
    let _host = gateway.host(lookup(false)).await;
    let body = json!({"input": "/call host__lookup", "approve": "ask"});
    let (run, prompt) = parked(&gateway, body).await;
    gateway.crash_and_restart().await;
    assert_eq!(run.decide(&prompt, "allow_once").await.0, 200);
    gateway.logged(1, "lease started").await;
    answer_call(&mut gateway.host(lookup(false)).await, "found").await;
    assert_eq!(run.result().await, "found");
}

#[tokio::test]
async fn a_prompt_that_has_become_trusted_is_no_longer_pending_but_its_denial_holds() {
    for is_denied in [true, false] {
        let mut provider = Provider::start().await;
        // Only a run that has not parked is continued with no answer.
        let setup = parking().set("runs.park_after", if is_denied { "1ms" } else { "1h" });
        let setup = setup.set("profiles.default.toolsets", "crm").provider(&provider);
        let mut gateway = setup.start().await;
        let _host = gateway.host(lookup(false)).await;
        let run = gateway.runs().start(json!({"input": "go", "approve": "ask"})).await;
        provider.next().await.call(LOOKUP);
        let prompt = run.pending().await;
        if is_denied {
            until_no_lease(&gateway).await;
        }
        gateway.change_setup(|setup| setup.set("profiles.default.trusted_toolsets", "crm"));
        gateway.crash_and_restart().await;

        let mut host = gateway.host(lookup(false)).await;
        if is_denied {
            assert_eq!(run.decide(&prompt, "deny").await.0, 200);
        } else {
            answer_call(&mut host, "found").await;
        }
        let reply = tokio::select! {
            reply = provider.next() => reply,
            call = host.next() => panic!("an unexpected call: {call}"),
        };
        assert_includes(&run.get().await, &json!({"status": "running", "pending": []}));
        reply.say("done");
        assert_eq!(run.result().await, "done");
    }
}

#[tokio::test]
async fn a_runtime_without_checkpoints_is_not_told_that_a_tool_is_idempotent() {
    for has_toolset in [false, true] {
        let setup = if has_toolset { Setup::with_crm() } else { Setup::new() };
        let gateway = setup.puppets().start().await;
        let _host = gateway.host(lookup(true)).await;
        let body = json!({"input": "go", "tools": [{"name": "own", "idempotent": true}]});
        let _posting = tokio::spawn(gateway.runs().posting(&body).send());
        let mut child = gateway.puppet(1).await;
        let hello = child.expect("initialize").await;
        child.reply(&hello, json!({})).await;
        child.expect("initialized").await;
        let declared = [json!({"name": "own"}), json!({"name": "lookup"})];
        let expected = json!(declared[..=usize::from(has_toolset)]);
        assert_eq!(child.expect("session/start").await["params"]["tools"], expected);
    }
}
