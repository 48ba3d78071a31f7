//! Serving the console, and its link. `console/test` drives the page itself.

use crate::support::*;

async fn exchange(gateway: &Gateway, link: &str) -> (u16, Value) {
    let code = link.trim().strip_prefix(&gateway.url("/#code=")).unwrap();
    gateway.request("POST", "/v1/auth/exchange", "", json!({"code": code})).await
}

#[tokio::test]
async fn a_log_gets_the_command_that_makes_a_link_which_signs_in_once() {
    let mut gateway = Setup::new().args(&["--data-dir", "my data"]).start().await;
    let line = gateway.stdout.next_line().await.unwrap().unwrap();
    assert!(!line.contains("code="), "{line}");
    let command = line.split_once("run: jangate").unwrap().1.strip_suffix(')').unwrap();
    let (script, elsewhere) = (format!("\"$0\" {command}"), tempfile::tempdir().unwrap());
    let mut shell = isolated("sh", elsewhere.path());
    shell.args(["-c", &script, binary()]);
    let (link, unused) = (outcome(&mut shell).await.1, outcome(&mut shell).await.1);

    let forged = gateway.url(&format!("/#code={}", "7".repeat(96)));
    assert_eq!(exchange(&gateway, &forged).await.0, 401);
    let token = exchange(&gateway, &link).await.1["token"].take();
    assert_includes(
        &gateway.me(token.as_str().unwrap()).await,
        &json!({"subject": "local", "scopes": []}),
    );
    assert_eq!(exchange(&gateway, &link).await.0, 401);
    assert_eq!(exchange(&gateway, &unused).await.0, 200);
    assert!(!gateway.log().contains(link.trim().split_once('=').unwrap().1));

    let gateway = gateway.reconfigured("").await.start().await;
    let old = gateway.url(&format!("/#{}", link.split_once('#').unwrap().1));
    assert_eq!(exchange(&gateway, &old).await.0, 401);
}

#[tokio::test]
#[ignore = "needs `script`, from util-linux"]
async fn a_terminal_gets_a_link() {
    let serve = format!("exec {} serve 2>/dev/null", binary());
    let launcher = ["script", "-qefc", &serve, "/dev/null"].map(String::from);
    let mut gateway = Setup::new().launcher(launcher.into()).start().await;
    let line = gateway.stdout.next_line().await.unwrap().unwrap();
    assert_eq!(exchange(&gateway, line.strip_prefix("console at ").unwrap()).await.0, 200);
    process::signal(process::children(gateway.pid)[0], rustix::process::Signal::TERM);
    gateway.exited().await;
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
