//! The broker's own errors read as those of a direct connection do, and never as a provider's words.

use axum::http::StatusCode;

use crate::support::*;

/// The `retry` and `error` events of a turn, without their random waits, and its kind.
async fn failure(peer: &mut Peer) -> (Vec<Value>, Value) {
    let session = peer.session(json!({"model": "p/m"})).await;
    let frames = peer.turn(&session, "hi").await;
    let told = [events(&frames, "retry"), events(&frames, "error")].concat();
    let told =
        told.iter().map(|it| json!([it["type"], it["reason"], it["message"], it["unreachable"]]));
    (told.collect(), frames.last().unwrap()["params"]["kind"].clone())
}

async fn behind_gateway(config: &str) -> (Gateway, Peer) {
    let gateway = Setup::new().config(config).set("profiles.default.model", "p/m").start().await;
    let mut peer = gateway.connect().await;
    peer.handshake().await;
    (gateway, peer)
}

#[tokio::test]
async fn a_provider_that_is_gone_or_silent_fails_alike_with_and_without_the_broker() {
    let (silent, mut runtime) = (Provider::start().await, Runtime::ready().await);
    for (address, stall, events) in [(free_address(), "1m", 2), (silent.address, "300ms", 1)] {
        let config = format!(
            "[providers.p]\nbase_url = 'http://{address}/v1'\nmax_retries = 1\nstall_timeout = '{stall}'\n"
        );
        runtime.configure(&config);
        let (_gateway, mut peer) = behind_gateway(&config).await;
        let (direct, brokered) = tokio::join!(failure(&mut runtime.peer), failure(&mut peer));
        assert_eq!(brokered, direct);
        assert_eq!((direct.0.len(), direct.1), (events, json!("provider_unavailable")));
    }
}

/// The broker has the child's stall timeout too, and cuts the stream when its own ends first.
#[tokio::test]
async fn a_stream_that_falls_silent_has_timed_out_and_is_not_retried() {
    let mut provider = Provider::start().await;
    let (_gateway, mut peer) = behind_gateway(&(provider.table() + "stall_timeout = '2s'\n")).await;
    let stalling = async {
        let mut reply = provider.next().await;
        reply.delta(json!({"role": "assistant"}));
        reply.abandoned().await;
    };
    let (told, _) = tokio::join!(failure(&mut peer), stalling).0;
    assert_eq!(told, [json!(["error", null, "provider `p`: the stream timed out", null])]);
}

#[tokio::test]
async fn a_provider_that_keeps_failing_is_not_retried_and_its_fallback_is_asked_at_once() {
    let mut provider = Provider::start().await;
    let config = provider.table()
        + "max_failures = 1\nmax_retries = 1\ncooldown = '1m'\n[models.'p/m']\nfallback = ['demo/echo']\n";
    let (_gateway, mut peer) = behind_gateway(&config).await;
    let session = peer.session(json!({})).await;
    peer.start_turn(&session, "one").await;
    provider.next().await.refuse(503, "text/plain", "down");
    assert_eq!(text(&peer.finish_turn().await), "one");
    let frames = peer.turn(&session, "two").await;
    let [retry] = events(&frames, "retry")[..] else { panic!("{frames:?}") };
    assert_includes(retry, &json!({"delay_ms": 0, "unreachable": true}));
    assert_has(&retry["reason"], "Trying demo/echo");
    assert_eq!(text(&frames), "two");
}

/// A stand-in for the broker, since a well-behaved child never meets most of these. Each has a
/// status and words that would mean something else from a provider.
#[tokio::test]
async fn each_kind_is_judged_by_its_header_alone() {
    let mut runtime = Runtime::ready().await;
    let (once, retried, fell_back) = (1, 2, 2);
    for (header, status, fallback, kind, events) in [
        ("credential", 401, "'p/n'", "internal", once),
        ("budget", 402, "'p/n'", "quota_exceeded", once),
        ("budget", 429, "'p/n'", "quota_exceeded", once),
        ("too_large", 413, "'p/n'", "context_overflow", once),
        ("model", 403, "'p/n'", "misconfigured", fell_back),
        ("forbidden", 403, "", "misconfigured", once),
        ("not_found", 404, "", "misconfigured", once),
        ("invalid", 400, "", "misconfigured", once),
        ("busy", 503, "", "provider_unavailable", retried),
        ("failing", 503, "", "provider_unavailable", once),
        ("unreachable", 502, "", "provider_unavailable", retried),
        ("timed_out", 504, "", "provider_unavailable", once),
        // A provider's own `x-should-retry` is not the broker's.
        ("", 503, "", "provider_unavailable", retried),
    ] {
        let should_retry = if ["busy", "unreachable"].contains(&header) { "true" } else { "false" };
        let name = if header.is_empty() { "x-other" } else { "jangate-error" };
        let headers = [(name, header), ("x-should-retry", should_retry), ("retry-after", "0")];
        let words = if header.is_empty() { "down" } else { "insufficient_quota for this api key" };
        let body = json!({"error": {"message": words}}).to_string();
        let refusal = (StatusCode::from_u16(status).unwrap(), headers, body);
        let address = serve(axum::Router::new().fallback(refusal)).await;
        runtime.configure(&format!(
            "[providers.p]\nbase_url = 'http://{address}/v1'\nmax_retries = 1\n[models.'p/m']\nfallback = [{fallback}]\n"
        ));
        let (told, failed) = failure(&mut runtime.peer).await;
        assert_eq!((told.len(), failed), (events, json!(kind)), "{header}: {told:?}");
        let told = json!(told).to_string();
        assert!(!told.contains("api_key") && !told.contains("credit"), "{told}");
    }
}
