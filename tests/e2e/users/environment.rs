//! The operator's variables: saved on Windows, or naming a proxy.

use axum::http::HeaderMap;
use jsonwebtoken::Algorithm::ES256;
use tokio::sync::mpsc;

use crate::support::*;

/// A server that takes any request, and passes its headers on.
async fn sink() -> (String, mpsc::UnboundedReceiver<HeaderMap>) {
    let (sender, requests) = mpsc::unbounded_channel();
    let receive = async move |headers: HeaderMap| drop(sender.send(headers));
    (format!("http://{}", serve(axum::Router::new().fallback(receive)).await), requests)
}

async fn first_childs_variable(gateway: &Gateway, name: &str) -> String {
    process::variable(gateway.child(1).await, name)
}

#[tokio::test]
async fn every_variable_may_end_in_cr() {
    let (mut provider, (collector, mut exports)) = (Provider::start().await, sink().await);
    let variables = [
        ("\u{feff}OPENAI_API_KEY", "k-1"),
        ("OPENAI_BASE_URL", &provider.base_url),
        ("JANGATE_PROFILES__DEFAULT__MODEL", "openai/x"),
        ("JANGATE_PROFILES__DEFAULT__PASS_ENV", "OTHER_KEY"),
        ("OTHER_KEY", "k-2"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=k-3"),
        ("OTEL_BSP_SCHEDULE_DELAY", "20"),
    ];
    let with_cr =
        |setup: Setup, (name, value): (&str, &str)| setup.env(name, &format!("{value}\r"));
    let gateway = variables.into_iter().fold(Setup::new(), with_cr).start().await;

    let mut peer = gateway.connect().await;
    assert_eq!(first_childs_variable(&gateway, "OTHER_KEY").await, "k-2");
    peer.hang_up().await;
    let mut chat = jangate(gateway.home());
    chat.args(["chat", "hi"]).env("JANGATE_CONFIG", "jangate.toml\r");
    chat.env("JANGATE_TOKEN", format!("{}\r", gateway.token));
    let answering = async {
        let request = provider.next().await;
        assert_eq!(request.headers["authorization"], "Bearer k-1");
        request.say("hello");
    };
    assert_eq!(tokio::join!(outcome(&mut chat), answering).0.1, "hello\n");
    assert_eq!(soon("an export", exports.recv()).await.unwrap()["x-key"], "k-3");
}

#[tokio::test]
async fn no_client_asks_a_proxy_for_loopback() {
    let ((proxy, mut proxied), (collector, mut exports)) = (sink().await, sink().await);
    let key = SigningKey::new(ES256, "k");
    let issuer = Issuer::start(json!([key.jwk])).await;
    let names = ["HTTP_PROXY", "http_proxy", "ALL_PROXY"];
    let setup = names.iter().fold(Setup::new(), |setup, name| setup.env(name, &proxy));
    let setup = setup.env("NO_PROXY", "corp.test").with_admin().config("auth.local = true");
    let setup = setup.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector);
    let gateway = setup.env("OTEL_BSP_SCHEDULE_DELAY", "20").config(&issuer.table()).start().await;

    let mut peer = gateway.try_connect("/v1/rpc", &key.sign(issuer.claims("a"))).await.unwrap();
    let for_other_runtimes = first_childs_variable(&gateway, "no_proxy").await;
    assert_eq!(for_other_runtimes, "corp.test,localhost,127.0.0.1,::1");
    peer.hang_up().await;
    for args in [&["health"][..], &["admin", "pool"], &["chat", "hi"]] {
        let mut command = jangate(gateway.home());
        let (code, _, stderr) =
            outcome(command.args(args).envs(names.map(|it| (it, &proxy)))).await;
        assert_eq!(code, 0, "{stderr}");
    }
    soon("an export", exports.recv()).await;
    assert!(proxied.try_recv().is_err());
}
