//! Approvals, as elicitations.

use super::client::*;
use crate::runs::common::{assert_ended, files_with, until_no_lease};
use crate::support::*;

#[tokio::test]
async fn only_a_form_that_says_so_allows_a_call() {
    let gateway = Setup::with_builtins().without_rates().start().await;
    let denial =
        json!({"action": "accept", "content": {"decision": "deny", "reason": "not today"}});
    for revision in [OLD, NEW] {
        let client = Client::new(&gateway, revision).await;
        for (result, told) in [
            (denial.clone(), "not today"),
            (json!({"action": "decline", "content": {"decision": "allow_once"}}), "denied"),
            (json!({"action": "cancel"}), "denied"),
            (json!({"action": "accept", "content": {}}), "denied"),
            (form("yes"), "denied"),
        ] {
            let mut call = client.begin(writing()).await;
            let question = call.question().await;
            client.reply(&mut call, &question, result).await;
            assert_has(answer(&call.result().await), told);
        }
    }
    let client = Client::new(&gateway, OLD).await;
    let mut call = client.begin(writing()).await;
    let (id, error) = (call.question().await["id"].take(), json!({"code": -1, "message": "no"}));
    client.send(&json!({"jsonrpc": "2.0", "id": id, "error": error})).await;
    assert_has(answer(&call.result().await), "denied");
    assert!(!has_written(&gateway));
}

#[tokio::test]
async fn a_question_shows_all_that_it_allows_and_its_answer_wakes_a_parked_run() {
    let mut provider = Provider::start().await;
    let setup = Setup::with_builtins().provider(&provider).set("runs.park_after", "1ms");
    let gateway = setup.set("profiles.default.toolsets", "crm").start().await;
    let mut host =
        gateway.host(json!({"tools": [{"name": "pay", "capability": "actuator"}]})).await;
    let command = format!("true {}\necho $((6 * 7))x >a.txt", "x".repeat(5000));
    for revision in [OLD, NEW] {
        let client = Client::new(&gateway, revision).await;
        let mut call = client.begin(json!({"input": "x"})).await;
        let write = |path: &str| json!({"path": format!("{revision}{path}"), "content": "a line"});
        for (tool, arguments, decision, shown) in [
            ("shell", json!({"command": command}), "allow_once", &*command),
            ("write", write("one"), "allow_always", "+a line"),
            ("host__pay", json!({"amount": 12}), "allow_once", r#"{"amount":12}"#),
        ] {
            provider.next().await.call(&[(tool, &arguments.to_string())]);
            let question = call.question().await;
            assert_has(question["params"]["message"].as_str().unwrap(), shown);
            let schema = &question["params"]["requestedSchema"];
            assert!(jsonschema::is_valid(schema, &form(decision)["content"]));
            until_no_lease(&gateway).await;
            client.reply(&mut call, &question, form(decision)).await;
            if decision == "allow_always" {
                assert_has(&question["params"]["message"], "any file in the project");
                provider.next().await.call(&[("write", &write("two").to_string())]);
            }
        }
        answer_call(&mut host, "paid").await;
        provider.next().await.say("done");
        assert_eq!(answer(&call.result().await), "done");
        assert!(has_written(&gateway));
    }
}

#[tokio::test]
async fn a_client_that_cannot_ask_has_approvals_denied_and_is_told() {
    let gateway = Setup::with_builtins().start().await;
    let (forms, links) =
        (json!({"elicitation": {"form": {}}}), json!({"elicitation": {"url": {}}}));
    for (revision, capabilities) in [(OLD, json!({})), (NEW, links), ("2025-03-26", forms.clone())]
    {
        let result = Client::with(&gateway, revision, capabilities).await.call(writing()).await;
        assert_has(&result["content"][0], "denied");
        assert_has(&result["content"][1], "cannot ask its user for approval: shell");
    }
    // Plain JSON has no room for a question before the response.
    let client = Client::with(&gateway, OLD, forms).await;
    let message = client.message("tools/call", json!({"name": "default", "arguments": writing()}));
    let (_, response) =
        HttpLease::outcome(client.post(&message).header("accept", "application/json")).await;
    assert_has(answer(&response["result"]), "denied");
    assert!(!has_written(&gateway));
}

#[tokio::test]
async fn the_first_answer_wins_from_any_device() {
    let gateway = Setup::with_builtins().start().await;
    for revision in [OLD, NEW] {
        let client = Client::new(&gateway, revision).await;
        let mut call = client.begin(writing()).await;
        let (question, run) = (call.question().await, call.run(&gateway));
        assert_eq!(run.decide(&run.pending().await, "deny").await.0, 200);
        if revision == OLD {
            let params = json!({"requestId": question["id"]});
            assert_includes(
                &call.next().await,
                &json!({"method": "notifications/cancelled", "params": params}),
            );
        }
        client.reply(&mut call, &question, form("allow_once")).await;
        assert_has(answer(&call.result().await), "denied");
    }
    assert!(!has_written(&gateway));
}

#[tokio::test]
async fn a_round_that_is_repeated_or_lacks_its_answer_allows_nothing_new() {
    let mut provider = Provider::start().await;
    let gateway = Setup::with_builtins().provider(&provider).start().await;
    let client = Client::new(&gateway, NEW).await;
    let params = json!({"arguments": {"input": "x"}, "_meta": {"progressToken": 1}});
    let mut call = client.begin_with(params).await;
    provider.next().await.call(&[("shell", r#"{"command": "true"}"#)]);
    let first = call.question().await;
    let mut unanswered = call.again(&first, form("allow_once"));
    unanswered["inputResponses"] = json!({"unknown": form("allow_once")});
    assert_eq!(client.begin_with(unanswered).await.question().await, first);

    client.reply(&mut call, &first, form("allow_once")).await;
    assert_includes(&call.next().await["params"], &json!({"progress": 3}));
    provider.next().await.call(&[("shell", r#"{"command": "false"}"#)]);
    let second = call.question().await;
    client.reply(&mut call, &first, form("allow_once")).await;
    assert_eq!(call.question().await, second);

    client.reply(&mut call, &second, form("deny")).await;
    provider.next().await.say("done");
    assert_eq!(answer(&call.result().await), "done");
    client.reply(&mut call, &second, form("deny")).await;
    assert_eq!(answer(&call.result().await), "done");
    assert_eq!(gateway.runs().ids("").await.len(), 1);
}

#[tokio::test]
async fn a_new_call_takes_the_thread_from_an_unanswered_call_but_from_no_other_run() {
    let gateway = Setup::with_builtins().start().await;
    let client = Client::new(&gateway, NEW).await;
    let (input, next) = (writing()["input"].take(), json!({"input": "next", "threadId": "t"}));
    let mut call = client.begin(json!({"input": input, "threadId": "t"})).await;
    call.question().await;
    call.run(&gateway).pending().await;
    assert_eq!(answer(&client.call(next.clone()).await), "next");
    assert_ended(&call.run(&gateway).get().await, "cancelled", "replaced");

    let run =
        gateway.runs().start(json!({"input": input, "threadId": "t", "approve": "ask"})).await;
    let question = json!({"id": run.pending().await["request_id"], "requestState": run.id});
    tool_error(&client.call(next).await, "busy");
    let (_, refusal) =
        client.request("tools/call", call.again(&question, form("allow_once"))).await;
    assert_eq!(refusal["error"]["code"], -32602);
    assert_eq!(run.get().await["status"], "waiting");
}

#[tokio::test]
async fn another_user_can_neither_answer_nor_cancel() {
    let gateway = Setup::with_builtins().start().await;
    let token = gateway.token_for("bob", &[]).await;
    for revision in [OLD, NEW] {
        let alice = Client::new(&gateway, revision).await;
        let bob = Client { token: token.clone(), ..alice.clone() };
        let mut call = alice.begin(writing()).await;
        let question = call.question().await;
        let (status, refusal) = match revision {
            NEW => bob.request("tools/call", call.again(&question, form("deny"))).await,
            _ => {
                bob.send(&json!({"jsonrpc": "2.0", "id": question["id"], "result": form("deny")}))
                    .await
            }
        };
        assert_eq!(status, if revision == NEW { 200 } else { 400 });
        assert_has(&refusal["error"]["message"], "you have no");
        bob.cancel(&call.id).await;
        // Nor can her own other client, whose ids are its own.
        Client::new(&gateway, revision).await.cancel(&call.id).await;

        alice.reply(&mut call, &question, form("allow_once")).await;
        assert_has(answer(&call.result().await), "42x");
    }
}

#[tokio::test]
async fn subagents_that_ask_at_once_each_get_their_own_answer() {
    let setup = Setup::with_builtins().set("profiles.default.subagents", "true");
    let gateway = setup.start().await;
    let job = |command: &str| {
        let task = format!("/call shell {}", json!({"command": command}));
        json!({"agent": "general", "task": task})
    };
    for revision in [OLD, NEW] {
        let allowed = format!("echo $((6 * 7)){revision} >a.txt");
        let jobs = json!({"subagents": [job(&allowed), job("echo $((6 * 9))x >b.txt")]});
        let client = Client::new(&gateway, revision).await;
        let mut call =
            client.begin(json!({"input": format!("/call dispatch_subagent {jobs}")})).await;
        for _ in 0..2 {
            let question = call.question().await;
            let is_allowed = question["params"]["message"].as_str().unwrap().contains(&allowed);
            client
                .reply(&mut call, &question, form(if is_allowed { "allow_once" } else { "deny" }))
                .await;
        }
        answer(&call.result().await);
        let has_file_with = |text: &str| {
            files_with(&gateway, text).iter().any(|it| it.extension() == Some("txt".as_ref()))
        };
        assert!(has_file_with(&format!("42{revision}")) && !has_file_with("54x"));
    }
}

#[tokio::test]
async fn a_message_that_is_sent_again_asks_only_what_is_still_open() {
    let gateway = Setup::with_builtins().start().await;
    let client = Client::new(&gateway, OLD).await;
    let message = client.message("tools/call", json!({"name": "default", "arguments": writing()}));
    let mut call = client.begin_message(&message).await;
    let question = call.question().await;
    assert_eq!(client.begin_message(&message).await.question().await, question);
    client.reply(&mut call, &question, form("allow_once")).await;
    call.finish().await;
    let (before, response) = client.begin_message(&message).await.finish().await;
    assert_eq!(before, Vec::<Value>::new());
    assert_has(answer(&response["result"]), "42x");
}
