//! `/v1/schedules`. A test makes a schedule due by changing its time in a stopped gateway's file.

use std::fs;
use std::time::SystemTime;

use jsonwebtoken::Algorithm::ES256;

use crate::support::*;

/// It is never due by itself while a test runs.
const LEAP_DAY: &str = "7 3 29 2 +SUN";
const ALLOWED: &str = "[profiles.default]\nschedules = true";
const DAY_MICROS: u64 = 86_400_000_000;

fn setup(config: &str) -> Setup {
    Setup::new().with_admin().config(config)
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

async fn post(gateway: &Gateway, token: &str, body: Value) -> (u16, Value) {
    gateway.request("POST", "/v1/schedules", token, body).await
}

/// Returns its route.
async fn create(gateway: &Gateway, token: &str, run: Value) -> String {
    let (status, schedule) = post(gateway, token, json!({"cron": LEAP_DAY, "run": run})).await;
    assert_eq!(status, 201, "{schedule}");
    format!("/v1/schedules/{}", schedule["scheduleId"].as_str().unwrap())
}

async fn set_paused(gateway: &Gateway, route: &str, paused: bool) -> (u16, Value) {
    gateway.request("PATCH", route, &gateway.token, json!({"paused": paused})).await
}

/// Crashes the gateway, and starts it again with each schedule that is not paused ten years overdue.
async fn make_due(gateway: &mut Gateway) {
    gateway.kill().await;
    edit_records(gateway, "UPDATE schedules SET next_at = 1400000000000 WHERE next_at IS NOT NULL");
    gateway.start_again().await;
}

async fn reload(gateway: &Gateway, config: &str) {
    fs::write(gateway.home().join(Setup::CONFIG_FILE), config).unwrap();
    gateway.admin(&["reload"]).await;
}

#[tokio::test]
async fn a_user_makes_lists_pauses_and_deletes_schedules_that_nobody_else_sees() {
    let gateway = setup(ALLOWED).set("limits.schedules", "3").start().await;
    let (alice, bob) = (&gateway.token, &gateway.token_for("bob", &[]).await);
    let run = json!({"input": "Sum up the day", "metadata": {"n": 1}});
    let body = json!({"cron": "15 9 * * *", "timeZone": "asia/kolkata", "run": run});
    let (status, made) = post(&gateway, alice, body).await;
    let expected = json!({
        "scheduleId": made["scheduleId"], "cron": "15 9 * * *", "timeZone": "Asia/Kolkata", "profile": "default",
        "run": run, "paused": false, "createdAt": made["createdAt"], "nextAt": made["nextAt"],
        "lastRunId": null, "lastRunAt": null, "error": null,
    });
    assert_eq!((status, &made), (201, &expected));
    let (next_at, day) = (made["nextAt"].as_u64().unwrap(), DAY_MICROS / 1000);
    assert_eq!(next_at % day, (3 * 60 + 45) * 60_000);
    assert!(next_at - made["createdAt"].as_u64().unwrap() <= day);

    let route = &format!("/v1/schedules/{}", made["scheduleId"].as_str().unwrap());
    let unknown = gateway.request("GET", "/v1/schedules/%00", alice, Value::Null).await;
    assert_eq!((unknown.0, &unknown.1["kind"]), (404, &json!("unknown_schedule")));
    for verb in ["GET", "PATCH", "DELETE"] {
        assert_eq!(gateway.request(verb, route, bob, json!({"paused": true})).await, unknown);
    }
    let his = gateway.request("GET", "/v1/schedules", bob, Value::Null).await.1;
    assert_eq!(his, json!({"schedules": [], "nextCursor": null}));
    assert_eq!(gateway.read(route).await, made);

    for _ in 0..2 {
        let paused = set_paused(&gateway, route, true).await.1;
        assert_includes(&paused, &json!({"paused": true, "nextAt": null}));
    }
    let second = create(&gateway, alice, json!({"input": "2"})).await;
    create(&gateway, alice, json!({"input": "3"})).await;
    let (status, refusal) = post(&gateway, alice, json!({"cron": "@daily", "run": run})).await;
    assert_eq!((status, &refusal["kind"]), (429, &json!("quota_exceeded")));
    assert_has(refusal, "limits.schedules");
    create(&gateway, bob, run.clone()).await;

    let page = gateway.read("/v1/schedules?limit=2").await;
    let inputs = page["schedules"].as_array().unwrap().iter().map(|it| &it["run"]["input"]);
    assert_eq!(inputs.collect::<Vec<_>>(), ["3", "2"]);
    assert_eq!(gateway.request("DELETE", &second, alice, Value::Null).await.0, 204);
    assert_eq!(gateway.request("DELETE", &second, alice, Value::Null).await, unknown);
    assert_eq!(set_paused(&gateway, route, false).await, (200, made.clone()));
    let rest = format!("/v1/schedules?cursor={}", page["nextCursor"].as_str().unwrap());
    assert_eq!(gateway.read(&rest).await, json!({"schedules": [made], "nextCursor": null}));

    let audit = || fs::read_to_string(gateway.data_dir().join("audit.jsonl")).unwrap();
    eventually("the audit lines", || audit().contains("schedule_resumed")).await;
    ["created", "paused", "deleted"]
        .iter()
        .for_each(|it| assert_has(audit(), &format!("schedule_{it}")));
    assert!(!audit().contains("Sum up") && !gateway.log().contains("Sum up"));
}

#[tokio::test]
async fn a_bad_request_names_its_cause_and_changes_nothing() {
    let config =
        format!("{ALLOWED}\n[profiles.plain]\n[profiles.pro]\nscope = 'pro'\nschedules = true");
    let gateway = setup(&config).start().await;
    let (alice, run) = (&gateway.token, json!({"input": "x"}));
    let with_run = |run: Value| json!({"cron": "@daily", "run": run});
    for (body, status, words) in [
        (json!(["@daily", "UTC", run]), 400, "a JSON object"),
        (json!({"run": run}), 400, "`cron`"),
        (json!({"cron": "@daily"}), 400, "`run`"),
        (json!({"cron": "@daily", "run": run, "zone": "UTC"}), 400, "`zone`"),
        (json!({"cron": "* * * * * *", "run": run}), 400, "five fields"),
        (json!({"cron": "0 25 * * *", "run": run}), 400, "the hour `25`"),
        (json!({"cron": "0 0 30 2 *", "run": run}), 400, "never fires"),
        (json!({"cron": "@daily", "timeZone": "../../etc/localtime", "run": run}), 400, "timeZone"),
        (with_run(json!("x")), 400, "run"),
        (with_run(json!({})), 400, "`input`"),
        (with_run(json!({"input": " "})), 400, "blank"),
        (with_run(json!({"input": "x", "threadId": ""})), 400, "thread"),
        (with_run(json!({"input": "x", "ephemeral": true})), 400, "ephemeral"),
        (with_run(json!({"input": "x", "model": "other/model"})), 403, "allows only"),
        (with_run(json!({"input": "x", "profile": "plain"})), 403, "schedules = true"),
        (with_run(json!({"input": "x", "profile": "pro"})), 403, "scope"),
        (with_run(json!({"input": "x".repeat(1 << 20)})), 413, "1048576 bytes"),
    ] {
        let (got, answer) = post(&gateway, alice, body).await;
        assert_eq!(got, status, "{words}: {answer}");
        assert_has(answer["detail"].as_str().unwrap(), words);
    }
    assert_eq!(gateway.read("/v1/schedules").await["schedules"], json!([]));
    for query in ["limit=0", "limit=201", "limit=x", "cursor=x", "cursor=1.x"] {
        let answer = gateway.read(&format!("/v1/schedules?{query}")).await;
        assert_includes(&answer, &json!({"status": 400, "kind": "invalid_request"}));
    }

    let route = create(&gateway, alice, run).await;
    let before = gateway.read(&route).await;
    for change in [json!({}), json!({"paused": "yes"}), json!({"paused": true, "cron": "@daily"})] {
        assert_eq!(gateway.request("PATCH", &route, alice, change).await.0, 400);
    }
    assert_eq!(gateway.read(&route).await, before);

    let pro = gateway.token_for("alice", &["--scope", "pro"]).await;
    let scoped = create(&gateway, &pro, json!({"input": "x", "profile": "pro"})).await;
    for verb in ["GET", "PATCH", "DELETE"] {
        assert_eq!(gateway.request(verb, &scoped, alice, json!({"paused": true})).await.0, 403);
    }
    assert_eq!(
        gateway.read("/v1/schedules?limit=1").await,
        json!({"schedules": [before], "nextCursor": null})
    );
}

#[tokio::test]
async fn it_fires_at_its_time_and_once_after_an_outage_but_never_beside_its_open_run() {
    let mut gateway = setup(ALLOWED).start().await;
    let body = json!({"input": "/call host__t", "tools": [read_tool("t")], "metadata": {"n": 1}});
    let route = create(&gateway, &gateway.token, body).await;
    let paused = create(&gateway, &gateway.token, json!({"input": "never"})).await;
    set_paused(&gateway, &paused, true).await;
    let made = gateway.read(&route).await;
    gateway.stop().await;
    let due_at = now() + 1500;
    edit_records(
        &gateway,
        &format!("UPDATE schedules SET next_at = {due_at} WHERE next_at IS NOT NULL"),
    );
    gateway.start_again().await;
    gateway.logged(1, "a schedule fired").await;
    let fired = gateway.read(&route).await;
    assert!(
        fired["lastRunAt"].as_u64().unwrap() >= due_at && fired["nextAt"] == made["nextAt"],
        "{fired}"
    );
    let first = gateway.runs().run(fired["lastRunId"].as_str().unwrap());
    let request = first.pending().await;
    assert_includes(
        &first.get().await,
        &json!({"scheduleId": made["scheduleId"], "metadata": {"n": 1}}),
    );

    make_due(&mut gateway).await;
    gateway.logged(1, "firing was skipped").await;
    let skipped =
        json!({"error": {"kind": "busy"}, "lastRunId": first.id, "nextAt": made["nextAt"]});
    assert_includes(&gateway.read(&route).await, &skipped);
    first.respond(&request, "found").await;
    assert_eq!(first.result().await, "found");

    make_due(&mut gateway).await;
    gateway.logged(1, "a schedule fired").await;
    assert_eq!(gateway.gauge(r#"schedule_events_total{event="fired"}"#).await, 1);
    gateway.crash_and_restart().await;
    let fired = gateway.read(&route).await;
    assert_includes(&fired, &json!({"error": null, "nextAt": made["nextAt"]}));
    let second = gateway.runs().run(fired["lastRunId"].as_str().unwrap());
    assert_eq!(gateway.request("DELETE", &route, &gateway.token, Value::Null).await.0, 204);
    second.pending().await;
    assert_eq!(gateway.runs().ids("").await, [second.id, first.id]);
}

#[tokio::test]
async fn each_schedule_fires_once_though_the_gateway_is_killed_while_they_fire() {
    const COUNT: usize = 90;
    let mut gateway = setup(ALLOWED).set("limits.leases_per_user", "1").start().await;
    for _ in 0..COUNT {
        create(&gateway, &gateway.token, json!({"input": "x"})).await;
    }
    gateway.kill().await;
    // Spread out, so that the kills come between and during firings.
    let spread = format!("UPDATE schedules SET next_at = {} + rowid * 25", now());
    assert_eq!(edit_records(&gateway, &spread), COUNT);
    let has_fired = |it: &Value| it["lastRunId"].is_string();
    let list = async |gateway: &Gateway| {
        gateway.read("/v1/schedules?limit=200").await["schedules"].as_array().unwrap().clone()
    };
    loop {
        gateway.start_again().await;
        if list(&gateway).await.iter().all(has_fired) {
            break;
        }
        gateway.logged(1, "a schedule fired").await;
        gateway.kill().await;
    }
    let schedules = list(&gateway).await;
    let mut named: Vec<_> = schedules.iter().map(|it| it["lastRunId"].as_str().unwrap()).collect();
    let mut runs = gateway.runs().ids("limit=200").await;
    named.sort();
    runs.sort();
    assert_eq!(runs, named);
}

#[tokio::test]
async fn a_firing_that_limits_or_the_config_refuse_is_skipped_and_shown() {
    let mut gateway = setup(ALLOWED).set("limits.open_runs", "1").start().await;
    let route = create(&gateway, &gateway.token, json!({"input": "hello"})).await;
    let next_at = gateway.read(&route).await["nextAt"].take();
    let open =
        gateway.runs().start(json!({"input": "/call host__t", "tools": [read_tool("t")]})).await;
    open.pending().await;
    let assert_skipped = async |gateway: &mut Gateway, kind: &str, words: &str| {
        make_due(gateway).await;
        gateway.logged(1, "firing was skipped").await;
        let schedule = gateway.read(&route).await;
        assert_includes(
            &schedule,
            &json!({"error": {"kind": kind}, "nextAt": next_at, "lastRunId": null}),
        );
        assert_has(&schedule["error"], words);
    };
    assert_skipped(&mut gateway, "quota_exceeded", "limits.open_runs").await;
    open.cancel().await;

    gateway.change_setup(|it| it.set("profiles.default.schedules", "false"));
    assert_skipped(&mut gateway, "forbidden", "schedules = true").await;
    assert_eq!(set_paused(&gateway, &route, false).await.0, 403);

    gateway.change_setup(|it| it.set("profiles.default.schedules", "true"));
    make_due(&mut gateway).await;
    gateway.logged(1, "a schedule fired").await;
    let run = gateway.runs().run(gateway.read(&route).await["lastRunId"].as_str().unwrap());
    assert_eq!(run.result().await, "hello");
}

#[tokio::test]
async fn revoking_its_token_or_its_user_stops_it_until_its_owner_resumes_it() {
    let mut gateway = setup(ALLOWED).start().await;
    let other_token = gateway.token_for("alice", &[]).await;
    let first = create(&gateway, &other_token, json!({"input": "x"})).await;
    let second = create(&gateway, &gateway.token, json!({"input": "x"})).await;
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(&other_token).unwrap();
    gateway.admin(&["revoke", "--token-id", claims["jti"].as_str().unwrap()]).await;
    gateway.logged(1, "a schedule was stopped").await;
    let revoked = json!({"paused": true, "nextAt": null, "error": {"kind": "revoked"}});
    assert_includes(&gateway.read(&first).await, &revoked);
    assert_eq!(gateway.read(&second).await["paused"], false);

    gateway.admin(&["revoke", "--subject", "alice"]).await;
    gateway.logged(2, "a schedule was stopped").await;
    gateway.admin(&["unrevoke", "--subject", "alice"]).await;
    assert_includes(
        &set_paused(&gateway, &first, false).await.1,
        &json!({"paused": false, "error": null}),
    );
    make_due(&mut gateway).await;
    gateway.logged(1, "a schedule fired").await;
    assert_includes(&gateway.read(&second).await, &revoked);
    assert_eq!(gateway.runs().ids("").await, [gateway.read(&first).await["lastRunId"].take()]);
}

#[tokio::test]
async fn it_lasts_from_its_owners_last_request_with_the_profiles_scope() {
    let config = format!("{ALLOWED}\n[profiles.pro]\nscope = 'pro'\nschedules = true");
    let mut gateway = setup(&config).start().await;
    let pro = gateway.token_for("alice", &["--scope", "pro"]).await;
    let open = create(&gateway, &pro, json!({"input": "x"})).await;
    let scoped = create(&gateway, &pro, json!({"input": "x", "profile": "pro"})).await;
    let pass_days = |gateway: &Gateway, days: u64| {
        let sql =
            format!("UPDATE schedules SET renewed_micros = renewed_micros - {}", days * DAY_MICROS);
        assert_eq!(edit_records(gateway, &sql), 2);
    };
    gateway.stop().await;
    pass_days(&gateway, 60);
    gateway.start_again().await;
    gateway.me(&gateway.token).await;
    gateway.stop().await;
    pass_days(&gateway, 31);
    edit_records(&gateway, "UPDATE schedules SET next_at = 1400000000000");
    gateway.start_again().await;
    gateway.logged(1, "a schedule fired").await;
    gateway.logged(1, "a schedule was stopped").await;

    assert_includes(&gateway.read(&open).await, &json!({"paused": false, "error": null}));
    let expired = gateway.request("GET", &scoped, &pro, Value::Null).await.1;
    assert_includes(
        &expired,
        &json!({"paused": true, "lastRunId": null, "error": {"kind": "expired"}}),
    );
    assert_has(&expired["error"], "runs.schedule_life");
    assert_eq!(gateway.request("PATCH", &scoped, &pro, json!({"paused": false})).await.0, 200);
    make_due(&mut gateway).await;
    let id = expired["scheduleId"].as_str().unwrap();
    assert_has(gateway.logged(1, id).await, "a schedule fired");
}

#[tokio::test]
async fn it_follows_its_owner_to_the_name_that_same_as_gives() {
    let key = SigningKey::new(ES256, "k");
    let issuer = Issuer::start(json!([key.jwk])).await;
    let [new, old] = ["new", "old"].map(|name| format!("{}/{name}", issuer.url));
    let table = |iss: &str| format!("[[auth.issuers]]\nissuer = '{iss}'\naudience = 'a'\n");
    let apart = format!("auth.local = true\n{ALLOWED}\n{}{}", table(&new), table(&old));
    let [as_new, as_old] =
        [&new, &old].map(|iss| key.sign(json!({"iss": iss, "aud": "a", "sub": "ada"})));
    let mut gateway = setup(&apart).start().await;
    let route = create(&gateway, &as_old, json!({"input": "hello"})).await;
    assert_eq!(gateway.request("GET", &route, &as_new, Value::Null).await.0, 404);

    let same_as = format!("same_as = '{new}'");
    reload(&gateway, &format!("{apart}{same_as}")).await;
    let listed = gateway.request("GET", "/v1/schedules", &as_new, Value::Null).await.1;
    assert_eq!(listed["schedules"][0]["run"]["input"], "hello");
    gateway.change_setup(|it| it.config(&same_as));
    make_due(&mut gateway).await;
    gateway.logged(1, "a schedule fired").await;
    let fired = gateway.request("GET", &route, &as_old, Value::Null).await.1;
    let run = gateway.runs_with(&as_new).run(fired["lastRunId"].as_str().unwrap());
    assert_eq!(run.result().await, "hello");
    assert_eq!(gateway.request("DELETE", &route, &as_new, Value::Null).await.0, 204);
}
