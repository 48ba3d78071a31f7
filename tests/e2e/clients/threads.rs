//! `/v1/threads`.

use std::time::Duration;

use rustix::process::Signal;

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
async fn what_a_runtime_without_threads_cannot_do_is_refused_on_every_route() {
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
    for route in super::chats::ROUTES {
        assert_has(post(route, body(1)).await, r#""delta":"hi""#);
        let (status, problem) = gateway.request("POST", route, &gateway.token, body(2)).await;
        assert_eq!((status, &problem["kind"]), (501, &json!("unsupported")));
        assert_has(&problem["detail"], "runtime has no saved threads");
    }
}

/// Lists the threads of the token's user, and returns the child of that lease, which is the `nth`.
async fn child_of_list(gateway: &Gateway, token: &str, nth: usize) -> i32 {
    assert_eq!(gateway.request("GET", "/v1/threads", token, Value::Null).await.0, 200);
    gateway.child(nth).await
}

#[tokio::test]
async fn one_child_serves_a_users_requests_about_threads_and_nobody_elses() {
    let gateway = Setup::new().set("limits.leases_per_user", "1").start().await;
    let call = async |method, route: &str, body| {
        gateway.request(method, route, &gateway.token, body).await.0
    };
    let kept = child_of_list(&gateway, &gateway.token, 1).await;
    assert_eq!(gateway.me(&gateway.token).await["usage"]["leases"], 0);
    assert_eq!(call("POST", "/v1/runs", json!({"input": "hi", "threadId": "t"})).await, 200);
    assert_ne!(gateway.child(2).await, kept);
    let requests = [
        ("GET", "/v1/threads/t", Value::Null, 200),
        ("GET", "/v1/threads/t?format=ai-sdk", Value::Null, 200),
        ("PATCH", "/v1/threads/t", json!({"title": "New"}), 200),
        ("DELETE", "/v1/threads/t", Value::Null, 204),
        ("GET", "/v1/threads/t?format=ag-ui", Value::Null, 404),
        ("GET", "/v1/threads", Value::Null, 200),
    ];
    for (nth, (method, route, body, status)) in (3..).zip(requests) {
        let got = call(method, route, body).await;
        assert_eq!((got, gateway.child(nth).await), (status, kept), "{method} {route}");
    }
    assert_ne!(child_of_list(&gateway, &gateway.token_for("bob", &[]).await, 9).await, kept);

    process::signal(kept, Signal::KILL);
    gateway.logged(1, "a child failed").await;
    assert_ne!(child_of_list(&gateway, &gateway.token, 10).await, kept);
}

#[tokio::test]
async fn a_kept_child_ends_at_a_revocation_a_reload_or_a_drain_and_when_the_pool_is_full() {
    let setup = Setup::new().with_admin().config("pool = { max = 4, wait_timeout = '1ms' }");
    let mut gateway = setup.env("RUST_LOG", "debug").start().await;
    // Its own time would end it too, but only after this.
    let ends = async |gateway: &Gateway, child: i32| {
        let exit = format!("a child exited pid={child}");
        let wait = tokio::time::timeout(Duration::from_secs(20), gateway.logged(1, &exit));
        wait.await.expect("the kept child to end");
    };
    let bobs = child_of_list(&gateway, &gateway.token_for("bob", &[]).await, 1).await;
    gateway.admin(&["revoke", "--subject", "bob"]).await;
    ends(&gateway, bobs).await;

    let old = child_of_list(&gateway, &gateway.token, 2).await;
    gateway.admin(&["reload"]).await;
    ends(&gateway, old).await;

    let evicted = child_of_list(&gateway, &gateway.token, 3).await;
    let mut sockets = Vec::new();
    for _ in 0..4 {
        assert!(process::is_running(evicted));
        sockets.push(gateway.connect().await);
    }
    ends(&gateway, evicted).await;
    drop(sockets);

    let spares_alone = async || {
        gateway.gauge("pool_children").await
            == gateway.gauge(r#"pool_warm{profile="default"}"#).await
    };
    until_it_says("the sockets' children to end", spares_alone).await;
    let last = child_of_list(&gateway, &gateway.token, 8).await;
    assert!(gateway.stop().await.success());
    ends(&gateway, last).await;
}
