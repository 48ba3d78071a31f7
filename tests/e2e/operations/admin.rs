//! The admin listener, `jangate admin`, readiness and health.

use crate::support::*;

#[tokio::test]
async fn an_administrator_lists_and_ends_leases_and_sees_hosts_and_the_pool() {
    let gateway = Setup::with_crm().with_admin().set("pool.max", "7").start().await;
    let mut host = gateway.host(json!({"maxConcurrent": 3})).await;
    let (mut client, _) = gateway.client_calling("lookup").await;
    let _hostile = gateway.connect_as("\x1b[2J\nroot").await;
    host.event("tool_request").await;
    gateway.logged(3, "a child is warm").await;
    let admin = async |args: &[&str]| {
        let (code, stdout, stderr) = run(gateway.home(), &[&["admin"], args].concat()).await;
        assert_eq!((code, &*stderr), (0, ""));
        stdout
    };
    let words = |table: String| table.split_whitespace().collect::<Vec<_>>().join(" ");

    assert!(words(admin(&["tool-hosts"]).await).ends_with("crm 0 service 1 3 false"));
    assert_eq!(
        words(admin(&["pool"]).await),
        "3 of at most 7 children name warm starting waiting failing default 1 0 0 false"
    );
    let table = admin(&["leases"]).await;
    assert!(table.lines().count() == 3 && !table.contains('\x1b'), "{table}");
    let listed: Value = serde_json::from_str(&admin(&["leases", "--json"]).await).unwrap();
    assert_eq!(listed["leases"][0]["subject"], "alice");

    let id = listed["leases"][0]["leaseId"].as_str().unwrap();
    admin(&["end", id]).await;
    assert_eq!(client.closed().await, (4403, "an administrator ended this lease".into()));
    assert_eq!(host.event("tool_request_cancelled").await["reason"], "client_gone");
    assert_has(run(gateway.home(), &["admin", "end", id]).await.2, "404");
}

#[tokio::test]
async fn admin_routes_need_the_scope_and_exist_only_on_their_own_listener() {
    let gateway = Setup::new().with_admin().start().await;
    let admin = gateway.token_for("root", &["--scope", "admin"]).await;
    let status = async |request: reqwest::RequestBuilder| HttpLease::outcome(request).await.0;
    for (method, route) in [
        ("GET", "/admin/leases"),
        ("DELETE", "/admin/leases/x"),
        ("GET", "/admin/tool-hosts"),
        ("GET", "/admin/pool"),
    ] {
        let request = |url| http().request(method.parse().unwrap(), url);
        assert_eq!(status(request(gateway.admin_url(route))).await, 401);
        assert_eq!(
            status(request(gateway.admin_url(route)).bearer_auth(&gateway.token)).await,
            403
        );
        assert_eq!(status(request(gateway.url(route)).bearer_auth(&admin)).await, 404);
    }
    assert_eq!(status(http().get(gateway.url("/metrics"))).await, 404);
    assert_eq!(
        status(http().get(gateway.admin_url("/metrics")).header("host", "rebound.test")).await,
        403
    );

    let without = Setup::new().start().await;
    assert_has(run(without.home(), &["admin", "pool"]).await.2, "server.admin_listen");
}

#[tokio::test]
async fn readiness_fails_while_no_child_can_start_and_recovers_with_no_traffic() {
    let script = format!(r#"[ -e "$0/mended" ] || exit 1; {ANSWER_PROBE}; exec cat"#);
    let mut gateway = Setup::new().set("pool.warm", "0").script(&script).start().await;
    assert!(gateway.try_connect("/v1/rpc", &gateway.token).await.is_err());
    assert_eq!(gateway.get(gateway.url("/readyz")).await, (503, "no runtime can start\n".into()));
    assert_eq!(run(gateway.home(), &["health"]).await.0, 0);

    std::fs::write(gateway.home().join("mended"), "").unwrap();
    soon("readiness", async { while gateway.get(gateway.url("/readyz")).await.0 != 200 {} }).await;
    gateway.kill().await;
    assert_eq!(run(gateway.home(), &["health"]).await.0, 1);
}

#[tokio::test]
async fn a_node_is_not_ready_before_its_first_child_has_answered() {
    let gateway =
        Setup::new().set("pool.start_timeout", "10m").script("exec sleep 100").start().await;
    eventually("a child", || !process::children(gateway.pid).is_empty()).await;
    assert_eq!(gateway.get(gateway.url("/readyz")).await.0, 503);
}
