//! Serving the console, and its link. `console/test` drives the page itself.

use crate::support::*;

#[tokio::test]
async fn the_printed_link_signs_the_local_user_in_once() {
    let mut gateway = Setup::new().start().await;
    let line = gateway.stdout.next_line().await.unwrap().unwrap();
    let code = line.strip_prefix(&format!("console at {}#code=", gateway.url("/"))).unwrap();
    let exchange = async |code: &str| {
        gateway.request("POST", "/v1/auth/exchange", "", json!({"code": code})).await
    };
    assert_eq!(exchange(&"0".repeat(32)).await.0, 401);
    let token = exchange(code).await.1["token"].take();
    assert_includes(
        &gateway.me(token.as_str().unwrap()).await,
        &json!({"subject": "local", "scopes": []}),
    );
    assert_eq!(exchange(code).await.0, 401);
    assert!(!gateway.log().contains(code));
}

#[tokio::test]
async fn its_files_come_under_a_strict_policy_unless_it_is_off() {
    let gateway = Setup::new().start().await;
    for (route, kind) in [("/", "text/html"), ("/sdk/js/src/index.js", "javascript")] {
        let response = http().get(gateway.url(route)).send().await.unwrap();
        let header = |name: &str| response.headers()[name].to_str().unwrap().to_owned();
        assert_has(header("content-type"), kind);
        assert_has(header("content-security-policy"), "default-src 'none'; script-src 'self';");
        let again = http()
            .get(gateway.url(route))
            .header("if-none-match", header("etag"))
            .send()
            .await
            .unwrap();
        assert_eq!(again.status(), 304);
    }
    assert_eq!(gateway.get(gateway.url("/console/src/..%2f..%2fCargo.toml")).await.0, 404);
    let gateway = Setup::new().set("server.console", "false").start().await;
    assert_eq!(gateway.get(gateway.url("/")).await.0, 404);
}
