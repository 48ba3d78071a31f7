//! Webhooks, as a receiver and an operator see them.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::support::receiver::*;
use crate::support::*;

const NEW_KEY: &[u8] = b"another key, which is just as long";
const HOUR_MICROS: u64 = 3_600_000_000;

fn setup(tables: &str) -> Setup {
    let setup = Setup::new().with_admin().config(tables);
    fs::write(setup.home.path().join("hook"), secret(KEY) + "\n").unwrap();
    setup
}

async fn reload(gateway: &Gateway, tables: &str) {
    fs::write(gateway.home().join(Setup::CONFIG_FILE), tables).unwrap();
    gateway.admin(&["reload"]).await;
}

async fn queue_reaches(gateway: &Gateway, count: u64) {
    until_it_says("the queue's length", async || gateway.gauge("webhooks_queued").await == count)
        .await;
}

fn asking() -> Value {
    json!({"input": "/call host__t", "tools": [read_tool("t")]})
}

#[tokio::test]
async fn each_change_goes_to_those_who_asked_for_it_and_holds_no_content() {
    let (mut all, mut of_failures) = (Receiver::start().await, Receiver::start().await);
    let mut provider = Provider::start().await;
    let tables = format!("{}{}events = ['run.failed']", all.table(), of_failures.table());
    let gateway = setup(&tables).provider(&provider).start().await;
    let runs = gateway.runs();

    let metadata = json!({"ticket": "é\n\"7\""});
    let body = json!({"input": "private", "tools": [read_tool("t")], "metadata": metadata});
    let run = runs.start(body).await;
    provider.next().await.call(&[("host__t", "{}")]);
    let post = all.next().await;
    assert_eq!(post.header("content-type"), "application/json");
    let waiting = post.answer(200);
    let shown = run.get().await;
    let owner = json!({"issuer": "jangate", "tenant": null, "subject": "alice"});
    let mut data = json!({
        "runId": run.id, "threadId": shown["threadId"], "status": "waiting", "metadata": metadata, "owner": owner,
    });
    assert_eq!(
        waiting,
        json!({"type": "run.waiting", "timestamp": waiting["timestamp"], "data": data})
    );
    assert!(waiting["timestamp"].as_str().is_some_and(|it| it.len() == 24 && it.ends_with('Z')));
    run.respond(&shown["pending"][0], "private").await;
    provider.next().await.say("private");
    data["status"] = json!("completed");
    assert_includes(&all.accept().await, &json!({"type": "run.completed", "data": data}));

    let run = runs.start(json!({"input": "x"})).await;
    let _reply = provider.next().await;
    run.cancel().await;
    assert_includes(
        &all.accept().await,
        &json!({"type": "run.cancelled", "data": {"runId": run.id}}),
    );

    let (run, _response) = runs.stream(json!({"input": "x", "ephemeral": true})).await;
    provider.next().await.refuse(401, "text/plain", "private");
    let failed = all.accept().await;
    assert_includes(
        &failed,
        &json!({"type": "run.failed", "data": {"runId": run.id, "threadId": null}}),
    );
    assert_eq!(of_failures.accept().await, failed);
    queue_reaches(&gateway, 0).await;
    assert_eq!(gateway.gauge(r#"webhook_attempts_total{outcome="delivered"}"#).await, 5);
}

#[tokio::test]
#[ignore = "needs Python with tests/manual/requirements.txt: set JANGATE_TEST_PYTHON"]
async fn the_standardwebhooks_library_accepts_each_secret_and_refuses_anything_else() {
    const VERIFY: &str = "import json, sys, standardwebhooks
secret, body, headers = sys.argv[1:]
print(standardwebhooks.Webhook(secret).verify(body, json.loads(headers))['type'])";
    let mut receiver = Receiver::start().await;
    let setup = setup(&receiver.table());
    let both = format!("{}\r\n{}\r\n", secret(KEY), secret(NEW_KEY));
    fs::write(setup.home.path().join("hook"), both).unwrap();
    let gateway = setup.start().await;
    gateway.runs().start(json!({"input": "x", "metadata": {"note": "ünï 😀"}})).await;
    let post = receiver.next().await;
    let headers = post.headers.keys().map(|name| (name.as_str(), post.header(name.as_str())));
    let headers = Value::from_iter(headers).to_string();
    let verify = async |key: &[u8], body: &str| {
        let mut python = isolated(needed("JANGATE_TEST_PYTHON"), gateway.home());
        let (_, stdout, stderr) =
            outcome(python.args(["-c", VERIFY, &secret(key), body, &headers])).await;
        stdout + &stderr
    };
    for key in [KEY, NEW_KEY] {
        assert_eq!(verify(key, &post.body).await, "run.completed\n");
    }
    assert_has(verify(&[7; 32], &post.body).await, "No matching signature");
    assert_has(verify(KEY, &post.body.replace("alice", "bob")).await, "No matching signature");
}

#[tokio::test]
async fn a_retry_comes_within_seconds_with_the_same_id_also_after_a_deploy_or_a_crash() {
    let mut receiver = Receiver::start().await;
    let table =
        receiver.table().replace("http://", "http://me:hush@").replace("/hook'", "/hush?k=hush'");
    let mut gateway = setup(&table).env("RUST_LOG", "trace").start().await;
    gateway.runs().start(json!({"input": "x"})).await;
    let first = receiver.next().await;
    assert_eq!(first.header("authorization"), format!("Basic {}", STANDARD.encode("me:hush")));
    let sent = (first.header("webhook-id"), first.body.clone());
    let mut again = async || {
        let post = receiver.next().await;
        assert_eq!((post.header("webhook-id"), post.body.clone()), sent);
        assert!(post.uri == "/hush?k=hush" && post.is_signed_with(KEY), "{}", post.uri);
        post
    };
    let refused_at = Instant::now();
    first.answer(307);
    let _unanswered = again().await;
    assert!((Duration::from_secs(1)..Duration::from_secs(10)).contains(&refused_at.elapsed()));
    assert_has(gateway.logged(1, "will be sent again").await, "redirects are not followed");

    gateway.stop().await;
    for private in ["hush", "its own words", &STANDARD.encode(KEY), &STANDARD.encode("me:hush")] {
        assert!(!gateway.log().contains(private), "{private} is in the log");
    }
    gateway.start_again().await;
    let _unanswered = again().await;
    gateway.kill().await;
    // The dead gateway's claim would run out by itself in twenty seconds.
    assert_eq!(
        edit_records(&gateway, "UPDATE deliveries SET due_micros = due_micros - 20000000"),
        1
    );
    gateway.start_again().await;
    again().await.answer(200);
    queue_reaches(&gateway, 0).await;
}

#[tokio::test]
async fn a_receiver_that_hangs_has_few_requests_open_and_delays_no_other() {
    let (mut hanging, mut live) = (Receiver::start().await, Receiver::start().await);
    let gateway = setup(&(hanging.table() + &live.table())).start().await;
    let has_timed_out = async || {
        gateway
            .get(gateway.admin_url("/metrics"))
            .await
            .1
            .contains(r#"attempts_total{outcome="failed"}"#)
    };
    let mut ids = BTreeSet::new();
    for nth in 0..18 {
        let run = gateway.runs().start(json!({"input": "x"})).await;
        assert_eq!(live.accept().await["data"]["runId"], run.id);
        assert!(nth > 1 || !has_timed_out().await, "it waited for the other receiver");
        ids.insert(run.id);
    }
    queue_reaches(&gateway, 18).await;
    eventually("16 requests", || hanging.posts.len() >= 16).await;
    // On a slow machine the first attempts may have timed out by now, which makes room for more.
    assert!(hanging.posts.len() == 16 || has_timed_out().await);
    while !ids.is_empty() {
        ids.remove(hanging.accept().await["data"]["runId"].as_str().unwrap());
    }
}

#[tokio::test]
async fn a_reload_adds_receivers_changes_secrets_and_drops_what_was_removed() {
    let (mut old, mut new) = (Receiver::start().await, Receiver::start().await);
    let gateway = setup("").start().await;
    gateway.runs().start(json!({"input": "before any receiver"})).await.result().await;
    reload(&gateway, &old.table()).await;
    let run = gateway.runs().start(json!({"input": "x"})).await;
    let first = old.next().await;

    fs::write(gateway.home().join("hook"), "whsec_short").unwrap();
    let (code, _, error) = crate::support::run(gateway.home(), &["admin", "reload"]).await;
    assert!(code == 1 && error.contains("webhooks[0].secret_file"), "{error}");
    fs::write(gateway.home().join("hook"), secret(NEW_KEY)).unwrap();
    reload(&gateway, &(new.table() + &old.table())).await;
    assert_eq!(first.answer(500)["data"]["runId"], run.id);
    let retry = old.next().await;
    assert!(retry.is_signed_with(NEW_KEY) && !retry.is_signed_with(KEY));

    reload(&gateway, &new.table()).await;
    assert_has(gateway.logged(1, "a receiver that was removed").await, "count=1");
    let run = gateway.runs().start(json!({"input": "x"})).await;
    assert_eq!(new.next().await.answer(200)["data"]["runId"], run.id);
    queue_reaches(&gateway, 0).await;
    assert!(old.posts.is_empty());
}

#[tokio::test]
async fn after_a_day_the_gateway_gives_up_and_says_so() {
    let table = format!("[[webhooks]]\nurl = 'http://{}'\nsecret_file = 'hook'", free_address());
    let mut gateway = setup(&table).start().await;
    let run = gateway.runs().start(json!({"input": "x"})).await;
    assert_has(gateway.logged(1, "will be sent again").await, "refused");
    gateway.stop().await;
    let age = format!(
        "UPDATE deliveries SET queued_micros = queued_micros - {}, due_micros = 0",
        24 * HOUR_MICROS
    );
    assert_eq!(edit_records(&gateway, &age), 1);
    gateway.start_again().await;
    let line = gateway.logged(1, "gave up on a webhook").await;
    assert!(
        line.contains("ERROR") && line.contains(&run.id) && line.contains("webhooks[0]"),
        "{line}"
    );
    queue_reaches(&gateway, 0).await;
    assert_eq!(gateway.gauge("webhooks_given_up_total").await, 1);
}

#[tokio::test]
async fn deleting_a_thread_withdraws_its_runs_call_for_an_answer_and_reports_the_end() {
    let mut receiver = Receiver::start().await;
    let gateway = setup(&receiver.table()).start().await;
    let run = gateway.runs().start(asking()).await;
    let waiting = receiver.next().await;
    let thread = format!("/v1/threads/{}", run.get().await["threadId"].as_str().unwrap());
    gateway.request("DELETE", &thread, &gateway.token, Value::Null).await;
    assert_eq!(run.try_get("").await.0, 404);
    let ended = receiver.accept().await;
    assert_includes(&ended, &json!({"type": "run.cancelled", "data": {"runId": run.id}}));
    assert_eq!(waiting.answer(503)["type"], "run.waiting");
    queue_reaches(&gateway, 0).await;
    assert!(receiver.posts.is_empty());
}
