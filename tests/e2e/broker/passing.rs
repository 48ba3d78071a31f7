//! Bytes pass unchanged, on pooled connections, and each side's end reaches the other.

use super::common::*;
use crate::support::*;

async fn leased(more: &str) -> (RawProvider, Gateway, Caller, Peer) {
    let provider = RawProvider::start().await;
    let gateway = brokering(provider.address, more).start().await;
    let (caller, lease) = Caller::leased(&gateway, &gateway.token).await;
    (provider, gateway, caller, lease)
}

/// Reads a stream until it has given `text`.
async fn read_until(response: &mut reqwest::Response, text: &str) {
    let mut read = Vec::new();
    while !String::from_utf8_lossy(&read).contains(text) {
        read.extend(soon(text, response.chunk()).await.unwrap().unwrap());
    }
}

#[tokio::test]
async fn each_apis_requests_and_replies_pass_byte_for_byte_streamed_or_not() {
    let (mut provider, _gateway, caller, _lease) = leased("headers = { x-team = 'ours' }").await;
    // Parsing this and writing it again would change it.
    let odd = r#"{ "z" : 1.50, "big":123456789012345678901234567890,	"a":"\u00e9é\/😀", "#;
    for (api, is_streamed) in APIS.into_iter().flat_map(|api| [(api, false), (api, true)]) {
        for (text, size) in [("é😀".into(), 1), ("é😀 ".repeat(40_000), 50_001)] {
            let (path, body) = question(api, "m", is_streamed, &text);
            let body = body.to_string().replacen('{', odd, 1) + "\n";
            let request = caller.post(api, &path, &body).header("anthropic-beta", "a,b");
            let mut asked = Asked::new(request.header("x-team", "mine"));
            let mut call = asked.arrival(&mut provider).await;
            assert_eq!(call.line, format!("POST {path}"));
            assert!(call.body == body.as_bytes(), "{api:?}");
            let (name, key) = key_header(api, KEY);
            let host = provider.address.to_string();
            for (name, due) in
                [(name, &*key), ("anthropic-beta", "a,b"), ("x-team", "ours"), ("host", &host)]
            {
                assert_eq!(Vec::from_iter(call.headers.get_all(name)), [due]);
            }

            let mut reply = body_of(api, is_streamed, &text, Some(CENT)).replacen('{', odd, 1);
            let kind =
                if is_streamed { "text/event-stream; charset=utf-8" } else { "application/json" };
            if is_streamed {
                reply = format!(": ping\n\n{reply}id: 7\rdata: no JSON\r\n\r\ndata: unfinished");
            }
            let serve = async {
                call.begin(200, &[&format!("content-type: {kind}"), "x-request-id: r1"]).await;
                for piece in reply.as_bytes().chunks(size) {
                    call.piece(piece).await;
                }
                call.end().await;
            };
            let read = async {
                let response = asked.head().await;
                (response.headers().clone(), response.bytes().await.unwrap())
            };
            let (headers, bytes) = tokio::join!(read, serve).0;
            assert_eq!([&headers["content-type"], &headers["x-request-id"]], [kind, "r1"]);
            assert!(bytes == reply.as_bytes(), "{api:?}, streamed: {is_streamed}");
        }
    }
}

#[tokio::test]
async fn a_path_that_does_not_generate_passes_too_and_is_free() {
    let (mut provider, gateway, caller, _lease) = leased("").await;
    let list = caller.client.get(caller.url(Api::Responses, "/v1/models?limit=2"));
    let body = question(Api::Messages, "m", false, "hello").1;
    for (request, line) in [
        (list.bearer_auth(&caller.credential), "GET /v1/models?limit=2"),
        (
            caller.post(Api::Messages, "/v1/messages/count_tokens", body),
            "POST /v1/messages/count_tokens",
        ),
    ] {
        let serve = async |call: Call| {
            assert_eq!(call.line, line);
            call.reply(200, r#"{"input_tokens": 9}"#).await;
        };
        let outcome = Asked::new(request).served(&mut provider, serve).await;
        assert_eq!(outcome, (200, r#"{"input_tokens": 9}"#.into()));
    }
    assert_charged(&gateway, &gateway.token, Charge::default()).await;
}

#[tokio::test]
async fn children_share_connections_and_one_that_the_provider_closed_is_not_used() {
    let (mut provider, gateway, first, _lease) = leased("").await;
    let (second, _other) = Caller::leased(&gateway, &gateway.token_for("bob", &[]).await).await;
    let (api, mut used) = (Api::ChatCompletions, Vec::new());
    for (round, caller) in [&first, &second].repeat(4).into_iter().enumerate() {
        let serve = async |mut call: Call| {
            used.push(call.connection());
            match round {
                4 | 5 => {
                    call.begin_stream().await;
                    call.piece(streamed(api, "hi", None)).await;
                    call.write("0\r\n\r\n").await;
                }
                _ => send(call, round < 2, &body_of(api, round < 2, "hi", None), 99).await,
            }
        };
        assert_eq!(caller.ask(api, true).served(&mut provider, serve).await.0, 200);
        until_metric(&gateway, "provider_requests", &[], 0).await;
    }
    assert_eq!(used, [1, 1, 1, 1, 1, 2, 3, 3]);
}

#[tokio::test]
async fn a_childs_hang_up_closes_the_providers_request_before_the_head_and_mid_stream() {
    let (mut provider, gateway, caller, _lease) = leased("").await;
    for api in APIS {
        let mut asked = caller.ask(api, true);
        let call = asked.arrival(&mut provider).await;
        drop(asked);
        call.abandoned().await;

        // The provider is silent from here on, so no failed write can tell the broker.
        let mut asked = caller.ask(api, true);
        let mut call = asked.arrival(&mut provider).await;
        call.begin_stream().await;
        call.piece(delta(api, "so far")).await;
        read_until(&mut asked.head().await, "so far").await;
        call.abandoned().await;

        let mut asked = caller.ask(api, false);
        let mut call = asked.arrival(&mut provider).await;
        call.begin(200, &["content-type: application/json"]).await;
        call.piece("{").await;
        drop(asked);
        call.abandoned().await;
    }
    until_metric(&gateway, "model_requests_total", &[("outcome", "abandoned")], 12).await;
    until_metric(&gateway, "provider_requests", &[], 0).await;
}

#[tokio::test]
async fn a_providers_error_comes_back_as_it_is_and_nothing_is_tried_again() {
    let (mut provider, gateway, caller, _lease) = leased("").await;
    for (api, status) in APIS.into_iter().zip([429, 500, 529, 503]) {
        let mut asked = caller.ask(api, true);
        let mut call = asked.arrival(&mut provider).await;
        call.begin(status, &["retry-after: 0", "content-type: text/html"]).await;
        call.piece("<b>later</b>").await;
        call.end().await;
        let response = asked.head().await;
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["retry-after"], "0");
        assert!(!response.headers().contains_key("jangate-error"));
        assert_eq!(response.text().await.unwrap(), "<b>later</b>");
    }
    assert_charged(&gateway, &gateway.token, Charge::default()).await;

    // This one goes out on a pooled connection, where a client is most tempted to try again.
    let mut asked = caller.ask(Api::Gemini, true);
    drop(asked.arrival(&mut provider).await);
    asked.refused(502, "unreachable").await;
    assert!(provider.is_idle());
}

#[tokio::test]
async fn a_stream_that_is_cut_or_stalls_is_cut_for_the_child_and_its_estimate_stands() {
    let (mut provider, gateway, caller, _lease) = leased("stall_timeout = '1s'").await;
    let (prompt, answer) = ("word".repeat(1000), "word".repeat(500) + ".");
    let mut stalled = Vec::new();
    for (api, stalls) in APIS.into_iter().flat_map(|api| [(api, false), (api, true)]) {
        let mut asked = caller.ask_for(api, "m", true, &prompt);
        let mut call = asked.arrival(&mut provider).await;
        call.begin_stream().await;
        call.piece(opening(api, None) + &delta(api, &answer)).await;
        let mut response = asked.head().await;
        read_until(&mut response, "word.").await;
        stalled.push((response, stalls.then_some(call)));
    }
    for (response, call) in stalled {
        assert!(soon("the cut", response.bytes()).await.is_err(), "it ended as if whole");
        if let Some(call) = call {
            call.abandoned().await;
        }
    }
    until_metric(&gateway, "provider_requests", &[], 0).await;
    let Charge { input, output, cost, .. } = charged(&gateway, &gateway.token).await;
    assert!((8000..8400).contains(&input) && (4000..4400).contains(&output), "{input} {output}");
    assert_eq!(cost, Count { input, output, ..Count::default() }.charge().cost);
}

#[tokio::test]
async fn a_provider_that_is_silent_or_absent_gets_its_own_error_without_its_address() {
    let (mut provider, gateway, caller, _lease) = leased("stall_timeout = '300ms'").await;
    let asked = caller.ask(Api::Messages, true);
    let call = provider.next().await;
    asked.refused(504, "timed_out").await;
    call.abandoned().await;
    // The provider may have worked on it.
    assert!(charged(&gateway, &gateway.token).await.input > 0);

    // The port is bound, so that no other test takes it, but nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let gateway = brokering(socket.local_addr().unwrap(), "").start().await;
    let (caller, _lease) = Caller::leased(&gateway, &gateway.token).await;
    let refusal = caller.ask(Api::Messages, true).refused(502, "unreachable").await;
    let text = refusal.text().await.unwrap();
    assert!(text.contains("Connection refused") && !text.contains("127.0.0.1"), "{text}");
    assert_charged(&gateway, &gateway.token, Charge::default()).await;
}
