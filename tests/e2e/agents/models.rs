//! The broker's account of a turn counts, and not the agent's.

use super::stage::*;
use crate::support::*;

const JSON: &str = "application/json";

async fn start(change: impl FnOnce(Setup) -> Setup) -> (Script, Provider, Gateway, Client) {
    let (script, provider) = (Script::new(), Provider::start().await);
    let gateway = change(script.setup().provider(&provider)).start().await;
    let client = Client::new(&gateway).await;
    (script, provider, gateway, client)
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn every_request_gets_the_profiles_model_and_key_and_counts_in_the_turns_usage() {
    let (_script, mut provider, gateway, mut client) = start(|it| it).await;
    client.start("model(); say([model(), model(web_search_options={}), model()])").await;
    for _ in 0..3 {
        let request = provider.next().await;
        assert_eq!(request.headers["authorization"], format!("Bearer {}", Provider::KEY));
        assert_eq!(request.say("Hi")["model"], "m");
    }
    let frames = client.peer.finish_turn().await;
    assert_eq!(text(&frames), "[200, 403, 200]");
    assert_includes(
        &events(&frames, "done")[0]["usage"],
        &json!({"prompt_tokens": 21, "completion_tokens": 6}),
    );
    assert_eq!(gateway.me(&gateway.token).await["usage"]["tokens"], 27);
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_refusal_fails_a_turn_that_the_agent_calls_complete() {
    let (_script, mut provider, _gateway, mut client) = start(|it| it).await;
    let wrong_key =
        json!({"error": {"message": format!("Wrong key {}", Provider::KEY)}}).to_string();
    client.start("say(model())").await;
    provider.next().await.refuse(401, JSON, &wrong_key);
    let failure = client.failure().await;
    assert!(failure.starts_with("provider_key: ") && !failure.contains(Provider::KEY), "{failure}");

    client.start("say(model())").await;
    let mut request = provider.next().await;
    request
        .token("So")
        .chunk(json!({"error": {"message": "too long", "code": "context_length_exceeded"}}));
    drop(request);
    assert_has(client.failure().await, "context_overflow: ");
    assert_eq!(client.peer.saved(client.session.clone()).await[3]["stop_reason"], "error");

    client.start("model(); say(model())").await;
    provider.next().await.refuse(503, JSON, "{}");
    provider.next().await.say("A retry worked");
    assert_eq!(ending(&client.peer.finish_turn().await)["stopReason"], "completed");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn an_agent_that_keeps_retrying_is_cancelled() {
    let (_script, mut provider, _gateway, mut client) = start(|it| it).await;
    client.start("model(); model(); model(); until_cancelled()").await;
    for _ in 0..3 {
        provider.next().await.refuse(429, JSON, r#"{"error": {"code": "insufficient_quota"}}"#);
    }
    assert_has(client.failure().await, "provider_credit: ");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn the_step_limit_counts_requests_that_the_agent_does_not_report() {
    let (_script, mut provider, _gateway, mut client) =
        start(|it| it.set("limits.max_steps", "2")).await;
    // The last of these would reset the count, if the sandbox could ask for that.
    let reset =
        r#"sh('curl -s -X POST -H "Authorization: Bearer $OPENAI_API_KEY" 127.0.0.1:7100/.turn')"#;
    for _ in 0..2 {
        client.start(&format!("model(); model(); {reset}; assert model() == 403")).await;
        provider.next().await.say("1");
        provider.next().await.say("2");
        assert_has(client.failure().await, "max_steps: the turn has made 2 requests");
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_spent_budget_stops_the_turn_and_fails_a_run() {
    let (_script, mut provider, gateway, mut client) =
        start(|it| it.set("limits.tokens_per_day", "500")).await;
    let code = "model(); say(model())";
    let spend = async |provider: &mut Provider| {
        provider.next().await.finish_with("stop", Some(Usage { input: 600, output: 1 }));
    };
    client.start(code).await;
    spend(&mut provider).await;
    let frames = client.peer.finish_turn().await;
    assert_has(json!(frames), "quota_exceeded");
    assert_eq!(ending(&frames)["stopReason"], "interrupted");

    let run =
        gateway.runs_with(&gateway.token_for("bob", &[]).await).start(json!({"input": code})).await;
    spend(&mut provider).await;
    assert_has(run.reaches("failed").await, "quota_exceeded");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn another_model_starts_the_agent_again_with_its_placeholders_filled_in() {
    let keys = "profiles.default.models = ['p/*']
profiles.default.env.SETTINGS = '${config}/a/b.json'
profiles.default.config_files = {'a/b.json' = '${model} at ${base_url} ${other}'}";
    let (script, provider) = (Script::new(), Provider::start().await);
    let gateway = script.setup().config(keys).provider(&provider).start().await;
    let mut client = Client::new(&gateway).await;
    let read = "cat $SETTINGS; echo changed >$SETTINGS 2>&-";
    assert_has(client.sh(read).await, "m at http://127.0.0.1:7100/p/v1 ${other}");
    assert_has(client.sh(read).await, "Read-only");
    let set = |model| json!({"sessionId": client.session, "model": model});
    let (other, quoted) = (set("p/other"), set("p/a\"b"));
    assert_has(client.peer.err("session/model/set", quoted).await, "quotes");
    client.peer.ok("session/model/set", other).await;
    assert_has(client.sh(read).await, "other at ");
    assert_eq!(client.value("len(session['heard'])").await, "4");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn no_model_is_asked_before_a_leases_first_turn() {
    let (script, provider) = (Script::new(), Provider::start().await);
    let gateway = script
        .with("AT_START", "print('it got', model(), file=sys.stderr)")
        .provider(&provider)
        .start()
        .await;
    let _client = Client::new(&gateway).await;
    gateway.logged(1, "it got 403").await;
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_session_on_another_provider_gets_its_address() {
    let (script, provider) = (Script::new(), Provider::start().await);
    let setup = script
        .setup()
        .provider(&provider)
        .config(&provider.table().replace("providers.p", "providers.q"));
    let gateway = setup.profile("models", "q/m").start().await;
    let mut client = Client::of(&gateway, "alice", json!({"model": "q/m"})).await;
    assert_eq!(
        client.sh("echo $OPENAI_BASE_URL $OPENAI_MODEL").await,
        "http://127.0.0.1:7100/q/v1 m\n"
    );
}
