//! Spans, as a collector decodes them, and the ids in the log.

use axum::body::Bytes;
use axum::http::HeaderMap;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::support::*;

pub const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

pub fn traceparent() -> String {
    format!("00-{TRACE}-{CALLER}-01")
}

pub struct Collector(mpsc::UnboundedReceiver<(HeaderMap, Bytes)>);

impl Collector {
    pub async fn start(setup: Setup) -> (Self, Gateway) {
        let (sender, exports) = mpsc::unbounded_channel();
        let receive =
            async move |headers: HeaderMap, body: Bytes| drop(sender.send((headers, body)));
        let routes = axum::Router::new().route("/v1/traces", axum::routing::post(receive));
        let endpoint = format!("http://{}", serve(routes).await);
        let setup = setup
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)
            .env("OTEL_BSP_SCHEDULE_DELAY", "20");
        let setup =
            setup.env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=k1").env("OTEL_SERVICE_NAME", "agents");
        (Self(exports), setup.start().await)
    }

    /// Every span up to the lease's, in the order that they ended.
    pub async fn spans(&mut self) -> Vec<Span> {
        let mut spans: Vec<Span> = Vec::new();
        while spans.last().is_none_or(|span| span.name != "lease") {
            let (headers, body) = soon("an export", self.0.recv()).await.unwrap();
            assert_eq!(headers["x-key"], "k1");
            assert!(!String::from_utf8_lossy(&body).contains("private"));
            for batch in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
                assert_eq!(
                    attribute(&batch.resource.unwrap().attributes, "service.name"),
                    "agents"
                );
                spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans));
            }
        }
        spans
    }
}

pub fn attribute(attributes: &[KeyValue], key: &str) -> Value {
    match attributes.iter().rfind(|it| it.key == key).and_then(|it| it.value.clone()?.value) {
        Some(Any::StringValue(text)) => json!(text),
        Some(Any::IntValue(number)) => json!(number),
        _ => json!(null),
    }
}

fn names(spans: &[Span]) -> Vec<&str> {
    spans.iter().map(|span| span.name.as_str()).collect()
}

#[tokio::test]
async fn a_callers_trace_runs_through_lease_turn_request_and_tool_to_the_host() {
    let mut provider = Provider::start().await;
    let (mut collector, gateway) =
        Collector::start(Setup::with_crm().provider(&provider).set("log.format", "json")).await;
    let mut host = gateway.host(json!({})).await;
    let headers =
        [("authorization", &*format!("Bearer {}", gateway.token)), ("traceparent", &traceparent())];
    let mut client = gateway.upgrade("/v1/rpc", &headers).await.unwrap();
    client.handshake().await;
    let session = client.session(json!({"systemPrompt": "private rules"})).await;
    client.start_turn(&session, "private question").await;
    provider.next().await.call(&[("host__lookup", r#"{"q":"private argument"}"#)]);
    let call = host.next().await["params"].take();
    host.respond(&call["event"], "private result").await;
    let mut reply = provider.next().await;
    (0..200).for_each(|_| _ = reply.token("private "));
    reply.finish("stop");
    client.finish_turn().await;
    client.hang_up().await;

    let spans = collector.spans().await;
    assert_eq!(
        names(&spans),
        ["chat m", "execute_tool host__lookup", "chat m", "invoke_agent default", "lease"]
    );
    assert!(
        spans.iter().all(|span| hex::encode(&span.trace_id) == TRACE && span.events.is_empty())
    );
    let [chat, tool, _, turn, lease] = &spans[..] else { unreachable!() };
    assert_eq!(hex::encode(&lease.parent_span_id), CALLER);
    assert!(
        turn.parent_span_id == lease.span_id
            && spans[..3].iter().all(|it| it.parent_span_id == turn.span_id)
    );
    assert_eq!(call["traceparent"], format!("00-{TRACE}-{}-01", hex::encode(&tool.span_id)));
    for (span, key, expected) in [
        (chat, "gen_ai.operation.name", json!("chat")),
        (chat, "gen_ai.provider.name", json!("p")),
        (chat, "gen_ai.request.model", json!("m")),
        (chat, "gen_ai.usage.input_tokens", json!(7)),
        (chat, "gen_ai.usage.output_tokens", json!(2)),
        (tool, "gen_ai.tool.call.id", json!("c1")),
        (turn, "gen_ai.conversation.id", session),
    ] {
        assert_eq!(attribute(&span.attributes, key), expected, "{key}");
    }

    let line: Value = serde_json::from_str(&gateway.logged(1, "turn ended").await).unwrap();
    assert_eq!(
        (&line["trace_id"], &line["lease"]),
        (&json!(TRACE), &attribute(&lease.attributes, "jangate.lease.id"))
    );
    assert!(
        gateway
            .log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok() && !line.contains("private"))
    );
}

#[tokio::test]
async fn spans_come_from_the_frames_of_any_runtime_subagents_and_failures_included() {
    let (mut collector, gateway) = Collector::start(Setup::new().puppets()).await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    let nested =
        |event| json!({"type": "subagent", "run_id": "sub-1", "name": "n", "event": event});
    for event in [
        json!({"type": "step", "index": 1}),
        json!({"type": "tool_call", "id": "a", "name": "shell", "args": "private"}),
        nested(json!({"type": "request_provenance", "model": "small"})),
        json!({"type": "tool_result", "id": "a", "is_error": true, "content": "private"}),
        nested(json!({"type": "turn_usage", "usage": {"prompt_tokens": 5}})),
        json!({"type": "request_provenance", "model": "large"}),
        json!({"type": "error", "message": "HTTP 429: private"}),
    ] {
        child.say(item(event)).await;
    }
    child.complete_turn("error").await;
    client.finish_turn().await;
    drop(child);

    let spans = collector.spans().await;
    let failures: Vec<_> = spans
        .iter()
        .map(|span| json!([span.name, attribute(&span.attributes, "error.type")]))
        .collect();
    let expected = json!([
        ["chat", null],
        ["execute_tool shell", "tool_error"],
        ["chat small", null],
        ["chat large", "provider_error"],
        ["invoke_agent default", "turn_error"],
        ["lease", "runtime_exited"],
    ]);
    assert_eq!(json!(failures), expected);
    assert_has(gateway.logged(1, "a turn failed").await, "http_status=429");
}

#[tokio::test]
async fn a_posted_turn_continues_its_own_trace() {
    let (mut collector, gateway) = Collector::start(Setup::new()).await;
    let lease = HttpLease::create(&gateway.url(""), &gateway.token).await;
    let session = lease.start_turn(json!({}), "first").await;
    let mut stream = lease.events(None).await;
    stream.until("turn/completed").await;
    let start = json!({"jsonrpc": "2.0", "id": 1, "method": "turn/start", "params": {"sessionId": session, "input": "second"}});
    HttpLease::outcome(
        lease
            .request(reqwest::Method::POST, "/rpc")
            .header("traceparent", traceparent())
            .body(start.to_string()),
    )
    .await;
    stream.until("turn/completed").await;
    HttpLease::outcome(lease.request(reqwest::Method::DELETE, "")).await;

    let spans = collector.spans().await;
    let in_callers_trace: Vec<bool> =
        spans.iter().map(|span| hex::encode(&span.trace_id) == TRACE).collect();
    assert_eq!(in_callers_trace, [false, false, true, true, false], "{:?}", names(&spans));
}

#[tokio::test]
async fn with_no_exporter_a_traceparent_is_still_handed_on_and_logged() {
    let gateway = Setup::with_crm().start().await;
    let mut host = gateway.host(json!({})).await;
    for (sent, expected) in
        [(traceparent(), json!(traceparent())), ("nonsense".into(), json!(null))]
    {
        let mut client = gateway
            .try_connect(&format!("/v1/rpc?traceparent={sent}"), &gateway.token)
            .await
            .unwrap();
        client.handshake().await;
        let session = client.session(json!({})).await;
        client.start_turn(&session, "/call host__lookup").await;
        assert_eq!(
            host.until("item/tool_request").await.pop().unwrap()["params"]["traceparent"],
            expected
        );
    }
    assert_has(gateway.logged(1, "lease started").await, TRACE);
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_turns_nor_the_exit() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let setup = Setup::new()
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{}", silent.local_addr().unwrap()));
    // An export now takes longer than the test waits, and the queue is soon full.
    let setup =
        setup.env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000").env("OTEL_BSP_SCHEDULE_DELAY", "1");
    let mut gateway = setup.env("OTEL_BSP_MAX_QUEUE_SIZE", "8").start().await;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    client.turn(&session, "first").await;
    let _stuck_export = soon("an export", silent.accept()).await.unwrap();
    for _ in 0..30 {
        assert_eq!(text(&client.turn(&session, "more").await), "more");
    }
    drop(client);
    assert!(gateway.stop().await.success());
}

#[tokio::test]
async fn an_unsupported_protocol_is_named_at_start() {
    let setup =
        Setup::new().env("OTEL_TRACES_EXPORTER", "otlp").env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    let (code, _, stderr) = outcome(&mut setup.command()).await;
    assert_eq!(code, 1);
    assert_has(stderr, "use http/protobuf");
}
