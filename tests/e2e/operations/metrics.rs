//! Metrics: their values, their labels, and real Prometheus.

use crate::support::*;

/// A gateway on which everything that is counted has happened, with one lease still open.
async fn after_some_traffic() -> (Gateway, Peer) {
    let mut provider = Provider::start().await;
    let gateway = Setup::with_crm().with_admin().provider(&provider).start().await;
    let mut host = gateway.host(json!({})).await;
    let (mut client, session) =
        gateway.client_in_session(json!({"tools": [read_tool("own-name")]})).await;
    client.resumable().await;
    client.start_turn(&session, "one").await;
    provider.next().await.call(&[("host__lookup", "{}"), ("made-up-name", "{}")]);
    answer_call(&mut host, "found").await;
    provider.next().await.say("done");
    client.finish_turn().await;

    client.start_turn(&session, "two").await;
    provider.next().await.call(&[("host__own-name", "{}")]);
    client.event("tool_request").await;
    client.err("turn/start", json!({"sessionId": session, "input": "busy"})).await;
    client.ok("turn/interrupt", json!({"sessionId": session})).await;
    client.err("session/start", json!({"model": "p/made-up-name"})).await;
    assert!(gateway.try_connect("/v1/rpc", "bad").await.is_err());
    gateway.logged(2, "a child is warm").await;
    (gateway, client)
}

#[tokio::test]
async fn metrics_count_what_happened_under_labels_that_no_client_chose() {
    let (gateway, _client) = after_some_traffic().await;
    let (_, page) = gateway.get(gateway.admin_url("/metrics")).await;
    for sample in [
        r#"leases{profile="default"} 1"#,
        r#"pool_warm{profile="default"} 1"#,
        "pool_children 2",
        r#"child_wait_seconds_count{profile="default"} 1"#,
        r#"time_to_first_token_seconds_count{profile="default"} 2"#,
        r#"turns_total{profile="default",outcome="completed"} 1"#,
        r#"turns_total{profile="default",outcome="interrupted"} 1"#,
        r#"turns_total{profile="default",outcome="error"} 0"#,
        r#"tokens_total{profile="default",kind="input"} 21"#,
        r#"tokens_total{profile="default",kind="output"} 6"#,
        r#"tool_calls_total{answerer="host",outcome="ok"} 1"#,
        r#"tool_calls_total{answerer="runtime",outcome="error"} 1"#,
        r#"tool_calls_total{answerer="client",outcome="cancelled"} 1"#,
        r#"tool_cancellations_total{reason="interrupted"} 1"#,
        r#"refusals_total{kind="busy"} 1"#,
        r#"refusals_total{kind="forbidden"} 1"#,
        r#"refusals_total{kind="unauthenticated"} 1"#,
    ] {
        assert_has(&page, &format!("\njangate_{sample}\n"));
    }
    assert!(
        page.contains("\njangate_buffered_bytes ")
            && !page.contains("\njangate_buffered_bytes 0\n")
    );
    assert!(!page.contains("-name") && !page.contains("alice"));
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn prometheus_scrapes_them_and_has_data_for_every_panel_and_alert() {
    let (gateway, _client) = after_some_traffic().await;
    let target = gateway.admin_url("").replace("http://", "");
    let config = json!({
        "global": {"scrape_interval": "200ms"},
        "scrape_configs": [{"job_name": "jangate", "static_configs": [{"targets": [target]}]}],
    });
    std::fs::write(gateway.home().join("prometheus.yml"), config.to_string()).unwrap();
    let address = free_localhost_address();
    let mut command = isolated("prometheus", gateway.home());
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--log.level=error"]);
    let _prometheus = command.arg(format!("--web.listen-address={address}")).spawn().unwrap();
    let first_value = async |query: &str| {
        let url = reqwest::Url::parse_with_params(
            &format!("http://{address}/api/v1/query"),
            [("query", query)],
        );
        let body = http().get(url.unwrap()).send().await.ok()?.text().await.ok()?;
        Some(
            serde_json::from_str::<Value>(&body).ok()?["data"]["result"][0]["value"][1]
                .as_str()?
                .to_owned(),
        )
    };
    let has_rate = async || first_value("rate(jangate_turns_total[1m])").await.is_some();
    until_it_says("two scrapes", has_rate).await;
    assert_eq!(first_value(r#"sum(jangate_tokens_total)"#).await.as_deref(), Some("27"));

    let dashboard: Value =
        serde_json::from_str(include_str!("../../../deploy/grafana/dashboard.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    let panels =
        targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m"));
    let words = include_str!("../../../deploy/prometheus/alerts.yml")
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    // A lone node on SQLite has no Postgres. The cluster's tests wait on that gauge.
    let metrics =
        words.filter(|word| word.starts_with("jangate_") && *word != "jangate_postgres_up");
    for query in panels.chain(metrics.map(String::from)) {
        assert!(first_value(&query).await.is_some(), "no data for {query}");
    }
}
