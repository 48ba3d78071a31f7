//! `Origin` and `Host`.

use crate::support::*;

async fn status(gateway: &Gateway, header: (&'static str, &str)) -> u16 {
    let bearer = format!("Bearer {}", gateway.token);
    let upgraded = gateway.upgrade("/v1/rpc", &[("authorization", &bearer), header]).await;
    upgraded.map_or_else(|(status, _)| status, |_| 101)
}

#[tokio::test]
async fn an_unlisted_origin_is_403_before_any_child_is_leased() {
    let setup = Setup::new().set("server.allowed_origins", "https://app.test/");
    let gateway = setup.set("pool.warm", "0").start().await;
    for origin in [
        "https://evil.test",
        "null",
        "",
        "http://app.test",
        "https://app.test.evil.test",
        "http://localhost:1",
    ] {
        assert_eq!(status(&gateway, ("origin", origin)).await, 403, "{origin}");
        assert_eq!(gateway.upgrade("/v1/rpc", &[("origin", origin)]).await.err().unwrap().0, 403);
    }
    assert_eq!(process::children(gateway.pid), [0; 0]);
    assert_eq!(status(&gateway, ("origin", "https://app.test")).await, 101);
    assert_eq!(status(&gateway, ("origin", &gateway.url(""))).await, 101);
    gateway.connect().await.assert_echoes().await;
}

#[tokio::test]
async fn an_unlisted_host_is_refused_and_the_public_name_is_not() {
    let gateway = Setup::new().start().await;
    assert_eq!(status(&gateway, ("host", "agent.test")).await, 403);
    assert_eq!(status(&gateway, ("host", "localhost:8787")).await, 101);

    let gateway = Setup::new().set("server.public_url", "https://agent.test/").start().await;
    let rebound = format!("rebound.test:{}", gateway.address.port());
    let headers = [("host", &*rebound), ("origin", &format!("http://{rebound}"))];
    for headers in [&headers[..], &headers[..1]] {
        let (status, problem) = gateway.upgrade("/v1/rpc", headers).await.err().unwrap();
        assert_eq!(status, 403);
        assert_has(&problem["detail"], "server.public_url");
    }
    let proxied = [("host", "Agent.test"), ("origin", "https://agent.test")];
    let mut browser = gateway.upgrade("/v1/rpc", &proxied).await.unwrap();
    browser.ok("gateway/auth", json!({"token": gateway.token})).await;
}

#[tokio::test]
async fn healthz_needs_nothing_and_other_requests_get_a_problem() {
    let gateway = Setup::new().start().await;
    let get = async |route: &str, host: &str| {
        let response = http().get(gateway.url(route)).header("host", host).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };
    assert_eq!(get("/healthz", "pod.test").await, (200, "ok\n".into()));
    assert_eq!(get("/nothing", "pod.test").await.0, 403);
    assert_eq!(get("/nothing", "localhost").await.0, 404);
    let (status, body) = get("/v1/rpc", "localhost").await;
    assert_eq!(status, 400);
    assert_has(body, "WebSocket");
}
