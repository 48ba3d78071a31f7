//! Whom a run works for: its grant outlasts the token, and ends with a revocation or a change of config.

use jsonwebtoken::Algorithm::ES256;

use super::common::*;
use crate::support::*;

const ACTING: &str = "auth.act_as = true\n";

async fn reload(gateway: &Gateway, config: &str) {
    std::fs::write(gateway.home().join(Setup::CONFIG_FILE), config).unwrap();
    gateway.admin(&["reload"]).await;
}

async fn id_of(gateway: &Gateway, token: &str) -> String {
    gateway.me(token).await["tokenId"].as_str().unwrap().into()
}

/// The token of the back end `app`, and one that it has got for alice.
async fn acting_for_alice(gateway: &Gateway) -> [String; 2] {
    let own = gateway.token_for("app", &["--scope", "act-as"]).await;
    let (_, issued) =
        gateway.request("POST", "/v1/tokens", &own, json!({"subject": "alice"})).await;
    [own, issued["token"].as_str().unwrap().into()]
}

/// The operator can see this even where the run's user no longer can.
async fn until_cancelled(gateway: &Gateway, runs: &[&Run]) {
    let admin = gateway.token_for("operator", &["--scope", "admin"]).await;
    until_it_says("the runs' end", async || {
        let listing = http().get(gateway.admin_url("/admin/runs?status=cancelled"));
        let listed = HttpLease::outcome(listing.bearer_auth(&admin)).await.1.to_string();
        runs.iter().all(|run| listed.contains(&run.id))
    })
    .await;
}

async fn parked_by_model(
    gateway: &Gateway,
    runs: &Runs,
    model: &mut Provider,
    thread: &str,
) -> Run {
    let run = runs.start(calling(json!({"threadId": thread}))).await;
    model.next().await.call(&[("host__t", "{}")]);
    run.pending().await;
    until_no_lease(gateway).await;
    run
}

#[tokio::test]
async fn a_revocation_cancels_running_parked_and_queued_runs_and_saves_their_turns() {
    for revoked in ["user", "token", "back end", "back end's token"] {
        let mut provider = Provider::start().await;
        let gateway = parking().with_admin().config(ACTING).provider(&provider).start().await;
        let [app, acted] = acting_for_alice(&gateway).await;
        let own = gateway.token_for("alice", &[]).await;
        let (token, flag, name) = match revoked {
            "user" => (&own, "--subject", "alice".into()),
            "token" => (&own, "--token-id", id_of(&gateway, &own).await),
            "back end" => (&acted, "--subject", "app".into()),
            _ => (&acted, "--token-id", id_of(&gateway, &app).await),
        };
        let others = if revoked == "user" { gateway.runs_of("bob").await } else { gateway.runs() };
        let spared = parked_by_model(&gateway, &others, &mut provider, "spared").await;
        let runs = gateway.runs_with(token);
        let parked = parked_by_model(&gateway, &runs, &mut provider, "parked").await;
        let running = runs.start(json!({"input": "first", "threadId": "busy"})).await;
        let mut reply = provider.next().await;
        reply.token("half");
        running.events(None).await.until("token").await;
        let queued = json!({"input": "second", "threadId": "busy", "onBusy": "enqueue"});
        let queued = runs.start(queued).await;

        gateway.admin(&["revoke", flag, &name]).await;
        reply.abandoned().await;
        until_cancelled(&gateway, &[&running, &parked, &queued]).await;
        gateway.admin(&["unrevoke", flag, &name]).await;
        for run in [running, parked, queued] {
            assert_ended(&run.get().await, "cancelled", "revoked");
        }
        assert_eq!(said(&gateway, "busy").await, json!(["first", "half"]), "{revoked}");
        assert_eq!(messages(&gateway, "parked").await[2]["status"], "interrupted", "{revoked}");
        assert_eq!(spared.get().await["status"], "waiting", "{revoked}");
    }
}

#[tokio::test]
async fn a_run_goes_on_and_a_queued_one_starts_after_their_token_has_expired() {
    let mut provider = Provider::start().await;
    let setup = Setup::with_crm().set("auth.expiry_grace", "1ms");
    let gateway = setup.provider(&provider).start().await;
    let mut host = gateway.host(json!({})).await;
    let token = gateway.token_for("alice", &["--ttl", "5s", "--scope", "gold"]).await;
    let (brief, body) =
        (gateway.runs_with(&token), json!({"input": "go", "threadId": "t", "onBusy": "enqueue"}));
    let runs = [brief.start(body.clone()).await, brief.start(body).await];
    until_it_says("the token's expiry", async || runs[0].try_get("").await.0 == 401).await;

    for run in runs {
        provider.next().await.call(&[("host__lookup", "{}")]);
        let call = host.next().await["params"].take();
        assert_includes(&call["caller"], &json!({"subject": "alice", "scopes": ["gold"]}));
        host.respond(&call["event"], "found").await;
        provider.next().await.say("done");
        assert_eq!(gateway.runs().run(&run.id).result().await, "done");
    }
}

#[tokio::test]
async fn an_answer_gives_the_run_its_senders_grant() {
    for (parks, setup) in parked_and_not() {
        let mut provider = Provider::start().await;
        let setup = setup.with_admin().config(ACTING).set("profiles.default.toolsets", "crm");
        let gateway = setup.provider(&provider).start().await;
        let mut host = gateway.host(json!({})).await;
        let [_, acted] = acting_for_alice(&gateway).await;
        let run = gateway.runs_with(&acted).start(calling(json!({}))).await;
        provider.next().await.call(&[("host__t", "{}")]);
        let request = run.pending().await;
        if parks {
            until_no_lease(&gateway).await;
        }
        let own = gateway.token_for("alice", &["--scope", "gold"]).await;
        assert_eq!(gateway.runs_with(&own).run(&run.id).respond(&request, "yes").await.0, 200);

        let reply = provider.next().await;
        gateway.admin(&["revoke", "--subject", "app"]).await;
        reply.call(&[("host__lookup", "{}")]);
        let caller = host.next().await["params"]["caller"].take();
        assert_eq!((&caller["scopes"], caller.get("actor")), (&json!(["gold"]), None));
        let run = gateway.runs().run(&run.id);
        assert_eq!(run.get().await["status"], "running");

        gateway.admin(&["revoke", "--token-id", &id_of(&gateway, &own).await]).await;
        assert_eq!(host.event("tool_request_cancelled").await["reason"], "interrupted");
        assert_ended(&run.reaches("cancelled").await, "cancelled", "revoked");
    }
}

#[tokio::test]
async fn a_reload_that_would_refuse_its_token_cancels_a_parked_run() {
    let key = SigningKey::new(ES256, "k");
    let issuer = Issuer::start(json!([key.jwk])).await;
    let local = "auth.local = true\n";
    let table = |tenants| format!("{}\ntenant_claim = 'org'\ntenants = {tenants}", issuer.table());
    let config = format!("{local}{ACTING}{}", table("['acme', 'globex']"));
    let gateway = parking().with_admin().config(&config).start().await;
    let of_tenant = |tenant| key.sign(with(issuer.claims("ada"), json!({"org": tenant})));
    let [_, acted] = acting_for_alice(&gateway).await;
    let mut runs = Vec::new();
    for token in [acted, of_tenant("acme"), of_tenant("globex"), gateway.token.clone()] {
        let run = gateway.runs_with(&token).start(calling(json!({}))).await;
        run.pending().await;
        runs.push(run);
    }

    let without_acting = format!("{local}{}", table("['acme', 'globex']"));
    let without_acme = format!("{local}{}", table("['globex']"));
    for (ended, narrower) in [&without_acting, &without_acme, local].into_iter().enumerate() {
        assert_eq!(runs[ended].get().await["status"], "waiting");
        reload(&gateway, narrower).await;
        until_cancelled(&gateway, &[&runs[ended]]).await;
    }
    reload(&gateway, &config).await;
    for (run, why) in runs.iter().zip(["may no longer act", "tenant", "issuer"]) {
        let ended = run.get().await;
        assert_ended(&ended, "cancelled", "revoked");
        assert_has(&ended["error"]["message"], why);
    }
    assert_eq!(runs[3].get().await["status"], "waiting");
}

#[tokio::test]
async fn a_continued_run_gets_that_days_profile() {
    let mut provider = Provider::start().await;
    let prompt = |text| format!("profiles.default.system_prompt = '{text}'\n");
    let gateway = parking().with_admin().config(&prompt("old")).provider(&provider).start().await;
    let run = parked_by_model(&gateway, &gateway.runs(), &mut provider, "t").await;
    reload(&gateway, &(prompt("Of today.") + &provider.table())).await;
    run.respond(&run.pending().await, "found").await;
    assert_has(&provider.next().await.say("done")["messages"][0], "Of today.");
    assert_eq!(run.result().await, "done");
}

#[tokio::test]
async fn a_continued_run_that_is_now_forbidden_or_over_a_limit_fails_and_keeps_its_turn() {
    for (config, kind, cause) in [
        ("profiles.default.client_tools = false", "forbidden", "declare tools"),
        ("profiles.default.methods = ['thread/*']", "forbidden", "session/start"),
        ("limits.tokens_per_day = 1", "quota_exceeded", "tokens_per_day"),
        ("limits.max_steps = 1", "max_steps", "limit of 1 steps"),
    ] {
        let mut provider = Provider::start().await;
        let gateway = parking().with_admin().provider(&provider).start().await;
        let run = parked_by_model(&gateway, &gateway.runs(), &mut provider, "t").await;
        reload(&gateway, &format!("{config}\n{}", provider.table())).await;
        assert_eq!(run.respond(&run.pending().await, "found").await.0, 200);
        let ended = tokio::select! {
            ended = run.reaches("failed") => ended,
            _ = provider.next() => panic!("the model was asked in spite of {config}"),
        };
        assert_ended(&ended, "failed", kind);
        assert_has(&ended["error"]["message"], cause);
        assert_eq!(messages(&gateway, "t").await.len(), 3, "{config}");
    }
}

#[tokio::test]
async fn a_queued_run_whose_profile_now_needs_a_scope_never_starts() {
    let mut provider = Provider::start().await;
    let setup = parking().with_admin().set("profiles.default.storage", "all");
    let gateway = setup.provider(&provider).start().await;
    let body = json!({"input": "go", "threadId": "t", "onBusy": "enqueue"});
    let (first, reply) = (gateway.runs().start(body.clone()).await, provider.next().await);
    let second = gateway.runs().start(body).await;
    reload(&gateway, &format!("profiles.default.scope = 'pro'\n{}", provider.table())).await;
    reply.say("done");

    let runs = gateway.runs_with(&gateway.token_for("alice", &["--scope", "pro"]).await);
    assert_eq!(runs.run(&first.id).result().await, "done");
    assert_ended(&runs.run(&second.id).reaches("failed").await, "failed", "forbidden");
}

#[tokio::test]
async fn the_logs_name_the_run_and_do_not_take_parking_for_a_failure() {
    let mut gateway = parking().start().await;
    let (run, request) = parked(&gateway, calling(json!({}))).await;
    assert_has(gateway.logged(1, "turn paused").await, &run.id);
    run.respond(&request, "found").await;
    run.result().await;
    assert_has(gateway.logged(1, "turn ended").await, &run.id);
    gateway.stop().await;
    assert!(!gateway.log().contains("a turn failed"));

    let audit = std::fs::read_to_string(gateway.data_dir().join("audit.jsonl")).unwrap();
    let mut lines = json_lines(&audit);
    lines.retain(|line| line["lease"].is_string());
    assert!(lines.iter().all(|line| line["run"] == run.id), "{audit}");
    let endings: Vec<_> = lines.iter().filter_map(|line| line["stopReason"].as_str()).collect();
    assert_eq!(endings, ["paused", "completed"]);
    assert_eq!(files_with(&gateway, gateway.token.rsplit('.').next().unwrap()).len(), 0);
}
