//! `/v1/threads`.

use crate::support::*;

#[tokio::test]
async fn threads_are_listed_read_renamed_and_deleted_over_http() {
    let gateway = Setup::new().start().await;
    let call = async |method, route: &str, body| {
        gateway.request(method, route, &gateway.token, body).await
    };
    for id in ["first", "a/b c"] {
        call("POST", "/v1/runs", json!({"input": "hi", "threadId": id})).await;
    }
    let page = call("GET", "/v1/threads?limit=1", json!(null)).await.1;
    assert_eq!(page["threads"][0]["threadId"], "a/b c");
    let rest = call(
        "GET",
        &format!("/v1/threads?cursor={}", page["nextCursor"].as_str().unwrap()),
        json!(null),
    )
    .await
    .1;
    assert_eq!(rest["threads"][0]["threadId"], "first");

    let route = "/v1/threads/a%2Fb%20c";
    assert_eq!(call("PATCH", route, json!({"title": "New"})).await.1["title"], "New");
    for (query, expected) in [
        ("offset=1", json!({"role": "assistant", "content": "hi"})),
        ("format=ai-sdk", json!({"role": "user", "parts": [{"type": "text", "text": "hi"}]})),
        ("format=ag-ui", json!({"role": "user", "content": "hi"})),
    ] {
        assert_includes(
            &call("GET", &format!("{route}?{query}"), json!(null)).await.1["messages"][0],
            &expected,
        );
    }
    for (method, route, status) in
        [("GET", "/v1/threads/first?format=x", 400), ("DELETE", route, 204), ("GET", route, 404)]
    {
        assert_eq!(call(method, route, json!(null)).await.0, status);
    }
}

/// The embedded runtime, with `threads` taken out of its handshake.
#[tokio::test]
async fn what_a_runtime_without_threads_cannot_do_is_said_in_each_protocols_form() {
    let script = format!(r#"{} agent rpc | sed -u 's/"threads":true/"other":true/'"#, binary());
    let gateway = Setup::new().script(&script).start().await;
    let post = async |route, body: Value| {
        http()
            .post(gateway.url(route))
            .bearer_auth(&gateway.token)
            .body(body.to_string())
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    assert_eq!(gateway.request("GET", "/v1/threads", &gateway.token, json!(null)).await.0, 501);
    assert_has(post("/v1/runs", json!({"input": "hi"})).await, r#""result":"hi""#);
    assert_has(post("/v1/runs", json!({"input": "hi", "threadId": "t"})).await, r#""status":501"#);

    let said = json!({"role": "user", "content": "hi", "parts": [{"type": "text", "text": "hi"}]});
    let body =
        |count| json!({"id": "c", "threadId": "c", "runId": "r", "messages": vec![&said; count]});
    for (route, error) in [
        ("/v1/ai-sdk/chat", r#""type":"error","errorText":"this"#),
        ("/v1/ag-ui", r#""type":"RUN_ERROR","message":"this"#),
    ] {
        assert_has(post(route, body(1)).await, r#""delta":"hi""#);
        assert_has(
            post(route, body(2)).await,
            &format!("{error} profile's runtime has no saved threads"),
        );
    }
}
