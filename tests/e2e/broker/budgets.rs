//! Budgets in money, for users, tenants and plans.

use std::fs;

use super::common::*;
use crate::cluster::clocks::libfaketime;
use crate::support::*;

const CHAT: Api = Api::ChatCompletions;

/// How many more requests of a cent this user is served, one after another.
async fn cents_left(gateway: &Gateway, provider: &mut RawProvider, token: &str) -> u64 {
    let (caller, _lease) = Caller::leased(gateway, token).await;
    spend_together(provider, &[caller]).await
}

#[tokio::test]
async fn a_plan_replaces_the_limit_and_a_tenants_users_share_theirs() {
    let mut provider = RawProvider::start().await;
    let setup = with_tenants(brokering(provider.address, "")).config(
        "[limits]\ncost_per_day = 0.02\n[tenant_limits]\ncost_per_month = 0.07\n\
         [plans.pro]\nscope = 'pro'\ncost_per_day = 0.04\nleases_per_user = 3\n\
         [plans.team]\nscope = 'team'\ncost_per_day = 0.03\nleases_per_user = 5\n\
         [plans.staff]\nscope = 'staff'\ncost_per_day = 0\ntokens_per_day = 40000",
    );
    let gateway = setup.start().await;
    let (bob, cy) = (member("acme", "bob", "team pro"), member("acme", "cy", "pro"));
    let staff = gateway.token_for("dee", &["--scope", "staff"]).await;
    for (token, cents) in [(&member("acme", "ann", ""), 2), (&bob, 4), (&cy, 1), (&staff, 9)] {
        assert_eq!(cents_left(&gateway, &mut provider, token).await, cents);
    }
    let (namesake, _lease) = Caller::leased(&gateway, &member("other", "cy", "")).await;
    namesake.spend(&mut provider, CHAT, CENT).await;

    let me = gateway.me(&bob).await;
    assert_includes(
        &me,
        &json!({
            "plans": ["pro", "team"], "limits": {"costPerDay": 0.04, "leases": 5},
            "usage": {"cost": 0.04, "monthCost": 0.04},
            "tenantBudget": {"limits": {"costPerMonth": 0.07}, "usage": {"tokens": 31_500, "cost": 0.07, "monthCost": 0.07}},
        }),
    );
    let me = gateway.me(&gateway.token).await;
    assert!(me["tenantBudget"].is_null() && me["plans"] == json!([]), "{me}");
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_days_budget_returns_at_midnight_and_a_months_on_the_first() {
    let test = async |table: &str, next_day: [&str; 3]| {
        let mut provider = RawProvider::start().await;
        let setup = with_tenants(brokering(provider.address, ""));
        let clock = setup.home.path().join("clock");
        let set_clock = |time: &str| {
            fs::write(clock.with_extension("new"), format!("@{time}")).unwrap();
            fs::rename(clock.with_extension("new"), &clock).unwrap();
        };
        set_clock("2024-02-28 23:00:00");
        let setup = setup
            .config(&format!("{table}\ncost_per_day = 0.03\ncost_per_month = 0.05"))
            .env("LD_PRELOAD", libfaketime().to_str().unwrap())
            .env("FAKETIME_TIMESTAMP_FILE", clock.to_str().unwrap())
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .env("TZ", "UTC");
        let gateway = setup.start().await;
        let [first, second, third] = next_day.map(|subject| member("acme", subject, "pro"));
        assert_eq!(cents_left(&gateway, &mut provider, &first).await, 3, "{table}");
        set_clock("2024-02-29 23:00:00");
        assert_eq!(cents_left(&gateway, &mut provider, &second).await, 2, "{table}");
        let usage = json!({"cost": 0.02, "month": "2024-02"});
        assert_includes(&gateway.me(&second).await["usage"], &usage);

        // A request belongs to the day on which it began.
        let late = member("other", "late", "");
        let (caller, _lease) = Caller::leased(&gateway, &late).await;
        let serve = async |call: Call| {
            set_clock("2024-03-01 00:00:10");
            call.reply(200, whole(CHAT, "hi", Some(CENT))).await;
        };
        caller.ask(CHAT, false).served(&mut provider, serve).await;
        assert_eq!(cents_left(&gateway, &mut provider, &third).await, 3, "{table}");
        assert_includes(
            &gateway.me(&third).await["usage"],
            &json!({"monthCost": 0.03, "month": "2024-03"}),
        );
        assert_eq!(charged(&gateway, &late).await, Charge::default());

        let months = http().get(gateway.admin_url("/admin/usage?months=2&by=month"));
        let months =
            HttpLease::outcome(months.bearer_auth(member("acme", "root", "admin"))).await.1;
        let rows = months["usage"].as_array().unwrap_or_else(|| panic!("{months}")).iter();
        let mut rows: Vec<_> =
            rows.map(|row| format!("{} {}", row["month"], row["cost"])).collect();
        rows.sort();
        assert_eq!(rows, [r#""2024-02" 0.06"#, r#""2024-03" 0.03"#]);
    };
    tokio::join!(
        test("[limits]", ["ann"; 3]),
        test("[plans.pro]\nscope = 'pro'", ["ann"; 3]),
        test("[tenant_limits]", ["ann", "bob", "cy"]),
    );
}

#[tokio::test]
async fn concurrent_callers_overshoot_by_at_most_a_request_each_and_a_crash_gives_nothing_back() {
    let test = async |table: &str, subjects: [&str; 3]| {
        let mut provider = RawProvider::start().await;
        let setup = with_tenants(brokering(provider.address, ""));
        let mut gateway = setup.config(&format!("[{table}]\ncost_per_day = 0.3")).start().await;
        let (mut callers, mut leases) = (Vec::new(), Vec::new());
        for subject in subjects {
            let (caller, lease) = Caller::leased(&gateway, &member("acme", subject, "")).await;
            callers.extend([caller.clone(), caller]);
            leases.push(lease);
        }
        let served = spend_together(&mut provider, &callers).await;
        assert!((30..36).contains(&served), "{table}: {served}");

        // Nothing has asked for the usage, which would store it. The refusals took a second.
        gateway.kill().await;
        let gateway = gateway.restart().await;
        let usage = gateway.admin(&["usage", "--by", "tenant", "--json"]).await;
        let usage: Value = serde_json::from_str(&usage).unwrap();
        assert_eq!(Charge::shown_in(&usage["usage"][0]), CENT.charge().times(served));
        assert_eq!(cents_left(&gateway, &mut provider, &member("acme", "ann", "")).await, 0);
    };
    tokio::join!(test("limits", ["ann"; 3]), test("tenant_limits", ["ann", "bob", "cy"]));
}

#[tokio::test]
async fn a_spent_budget_interrupts_the_turn_says_which_it_is_and_refuses_the_next() {
    let budgets = ["limits", "tenant_limits"]
        .into_iter()
        .flat_map(|table| [(table, "cost_per_day", false), (table, "cost_per_month", true)]);
    for (api, (table, key, is_mid_stream)) in APIS.into_iter().zip(budgets) {
        let mut provider = Provider::start().await;
        let setup = with_tenants(brokering(provider.address, ""));
        let gateway = setup.config(&format!("[{table}]\n{key} = 0.01")).start().await;
        let token = member("acme", "ann", "");
        let mut client = gateway.try_connect("/v1/rpc", &token).await.unwrap();
        client.handshake().await;
        let options =
            json!({"model": format!("{}/m", provider_of(api)), "tools": [read_tool("t")]});
        let session = client.session(options).await;
        client.start_turn(&session, "go").await;
        let mut reply = provider.next().await;
        if is_mid_stream {
            reply.token(&"word".repeat(2000));
        } else {
            // Another of the user's children spends it all while this turn waits for its tool.
            reply.call(&[("host__t", "{}")]);
            let request = client.event("tool_request").await;
            let (other, _lease) = Caller::leased(&gateway, &token).await;
            let asked = other.ask(CHAT, false);
            reply = provider.next().await;
            reply.raw(&streamed(CHAT, "hi", Some(CENT)));
            drop(reply);
            asked.outcome().await;
            client.respond(&request, "found").await;
        }
        let frames = client.finish_turn().await;
        let notices: Vec<_> = frames.iter().filter(|it| it["method"] == "gateway/notice").collect();
        assert_eq!(notices.len(), 1, "{frames:?}");
        assert_eq!(notices[0]["params"]["kind"], "quota_exceeded");
        assert_has(notices[0], key);
        assert_eq!(notices[0].to_string().contains("tenant"), table != "limits", "{}", notices[0]);
        assert_eq!(frames.last().unwrap()["params"]["stopReason"], "interrupted", "{frames:?}");
        let next = client.err("turn/start", json!({"sessionId": session, "input": "more"})).await;
        assert_eq!(kind(&next).1, "quota_exceeded");
        let (status, problem) = gateway.runs_with(&token).post(json!({"input": "more"})).await;
        assert_eq!((status, &problem["kind"]), (429, &json!("quota_exceeded")), "{problem}");
    }
}
