//! Where cost shows: `/v1/me`, metrics and `jangate admin usage`.

use super::common::*;
use crate::support::*;

const FORMULA: &str = "=SUM(A1,\"x\")";

/// Three users in two tenants spend 1, 2 + 4 and 8 cents, on two models.
pub async fn spend_fifteen_cents(gateway: &Gateway, provider: &mut RawProvider) {
    for (tenant, subject, api, cents) in [
        ("acme", "ann", Api::ChatCompletions, 1),
        ("acme", "bob", Api::ChatCompletions, 2),
        ("acme", "bob", Api::Messages, 4),
        ("@home", FORMULA, Api::Messages, 8),
    ] {
        let (caller, _lease) = Caller::leased(gateway, &member(tenant, subject, "")).await;
        for _ in 0..cents {
            caller.spend(provider, api, CENT).await;
        }
    }
    until_metric(gateway, "model_requests_total", &[("outcome", "ok")], 15).await;
}

/// Each row as its values for `keys` and its cents, sorted.
async fn rows(gateway: &Gateway, args: &str, keys: &[&str]) -> Vec<String> {
    let args: Vec<_> = ["usage", "--json"].into_iter().chain(args.split_whitespace()).collect();
    let usage: Value = serde_json::from_str(&gateway.admin(&args).await).unwrap();
    let describe = |row: &Value| {
        let charge = Charge::shown_in(row);
        let cents = charge.cost / CENT.charge().cost;
        assert_eq!(charge, CENT.charge().times(cents));
        let names: Vec<_> = keys.iter().map(|key| row[key].as_str().unwrap()).collect();
        format!("{} {cents}", names.join(" "))
    };
    let mut rows: Vec<_> = usage["usage"].as_array().unwrap().iter().map(describe).collect();
    rows.sort();
    rows
}

/// Checks each grouping and filter of what [`spend_fifteen_cents`] spent.
pub async fn assert_reports_fifteen_cents(gateway: &Gateway) {
    let formula = &*format!("{FORMULA} 8");
    for (args, keys, due) in [
        ("--by user", &["subject"][..], &[formula, "ann 1", "bob 6"][..]),
        ("--by tenant", &["tenant"], &["@home 8", "acme 7"]),
        ("--by model", &["model"], &["chat/m 3", "claude/m 12"]),
        (
            "--by tenant,model",
            &["tenant", "model"],
            &["@home claude/m 8", "acme chat/m 3", "acme claude/m 4"],
        ),
        ("--by model --subject bob", &["model"], &["chat/m 2", "claude/m 4"]),
        ("--by user --tenant acme --model claude/m", &["subject"], &["bob 4"]),
    ] {
        assert_eq!(rows(gateway, &format!("--months 1200 {args}"), keys).await, due, "{args}");
    }
}

#[tokio::test]
async fn admin_usage_groups_and_filters_as_json_a_table_and_csv() {
    let mut provider = RawProvider::start().await;
    let gateway = with_tenants(brokering(provider.address, "")).start().await;
    spend_fifteen_cents(&gateway, &mut provider).await;
    assert_reports_fifteen_cents(&gateway).await;
    let me = gateway.me(&member("acme", "bob", "")).await["usage"].take();
    assert_eq!((Charge::shown_in(&me), &me["monthCost"]), (CENT.charge().times(6), &json!(0.06)));
    for key in ["day", "month"] {
        let due = format!("{} 15", me[key].as_str().unwrap());
        assert_eq!(rows(&gateway, &format!("--by {key}"), &[key]).await, [due]);
    }
    let cut: Value =
        serde_json::from_str(&gateway.admin(&["usage", "--limit", "2", "--json"]).await).unwrap();
    assert_eq!((cut["usage"].as_array().unwrap().len(), &cut["truncated"]), (2, &json!(true)));

    let (day, month) = (me["day"].as_str().unwrap(), me["month"].as_str().unwrap());
    for (by, name, tokens, cost) in [
        ("user", "bob", "27000", 0.06),
        ("tenant", "acme", "31500", 0.07),
        ("model", "claude/m", "54000", 0.12),
        ("day", day, "67500", 0.15),
        ("month", month, "67500", 0.15),
    ] {
        for (flags, separator) in [(&[][..], ' '), (&["--csv"], ',')] {
            let text = gateway.admin(&[&["usage", "--by", by], flags].concat()).await;
            assert_has(text.lines().next().unwrap().to_lowercase(), "cost");
            let line = text.lines().find(|line| line.contains(name)).unwrap();
            let cells: Vec<_> = line.split(separator).collect();
            let is_cost = |cell: &&str| cell.trim_start_matches('$').parse() == Ok(cost);
            assert!(cells.contains(&tokens) && cells.iter().any(is_cost), "{text}");
        }
    }
    let csv = gateway.admin(&["usage", "--csv"]).await;
    assert_has(&csv, r#","'=SUM(A1,""x"")",'@home,"#);
    assert_eq!(csv.lines().count(), 4, "{csv}");

    let admin = member("acme", "root", "admin");
    let get = |query: &str| {
        http().get(gateway.admin_url(&format!("/admin/usage?{query}"))).bearer_auth(&admin)
    };
    let response = get("format=csv").send().await.unwrap();
    assert_has(response.headers()["content-type"].to_str().unwrap(), "text/csv");
    assert_eq!(response.text().await.unwrap(), csv);
    for (query, cause) in
        [("by=colour", "colour"), ("format=xml", "xml"), ("days=1&months=1", "months")]
    {
        let (status, problem) = HttpLease::outcome(get(query)).await;
        assert_eq!(status, 400, "{query}: {problem}");
        assert_has(problem, cause);
    }
}

#[tokio::test]
async fn metrics_have_cost_and_tokens_for_each_model_that_the_config_names() {
    let mut provider = RawProvider::start().await;
    let setup =
        brokering(provider.address, "").config(&format!("[models.'chat/*']\nprice = {PRICE}"));
    let gateway = setup.set("profiles.default.models", "chat/*,claude/m").start().await;
    let (caller, _lease) = Caller::leased(&gateway, &gateway.token).await;
    caller.spend(&mut provider, Api::Messages, Count { cached: 0, written: 400, ..CENT }).await;
    let api = Api::ChatCompletions;
    for (model, status) in [("made-up-1", 200), ("made-up-2", 200), ("m", 429)] {
        let serve = async |call: Call| call.reply(status, whole(api, "hi", Some(CENT))).await;
        caller.ask_for(api, model, false, "hello").served(&mut provider, serve).await;
    }
    caller.ask_for(Api::Messages, "made-up-3", false, "hello").refused(403, "model").await;

    for (provider, outcome, count) in [
        ("claude", "ok", 1),
        ("chat", "ok", 2),
        ("chat", "provider_error", 1),
        ("claude", "model", 1),
    ] {
        until_metric(
            &gateway,
            "model_requests_total",
            &[("provider", provider), ("outcome", outcome)],
            count,
        )
        .await;
    }
    for (provider, model, cost, tokens) in
        [("claude", "m", 0.01, [2400, 0, 500]), ("chat", "other", 0.02, [4000, 4000, 1000])]
    {
        let labels = [("profile", "default"), ("provider", provider), ("model", model)];
        assert_eq!(metric(&gateway, "cost_dollars_total", &labels).await, cost);
        for (kind, count) in ["input", "cached", "output"].into_iter().zip(tokens) {
            until_metric(
                &gateway,
                "model_tokens_total",
                &[&labels[..], &[("kind", kind)]].concat(),
                count,
            )
            .await;
        }
    }
    assert!(!gateway.get(gateway.admin_url("/metrics")).await.1.contains("made-up"));
}
