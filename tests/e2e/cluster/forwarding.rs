//! Requests that land on a node that does not have their lease.

use reqwest::Method;

use crate::support::*;

/// A new lease on `home`, whose requests go to `other`.
async fn forwarded_lease(home: &Gateway, other: &Gateway) -> HttpLease {
    let lease = HttpLease::create(&home.url(""), &home.token).await;
    HttpLease { url: lease.url.replace(&home.url(""), &other.url("")), ..lease }
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_turn_is_resumed_through_each_other_node_with_nothing_lost() {
    let mut provider = Provider::start().await;
    let cluster = Cluster::start(|| Setup::new().provider(&provider)).await;
    let (mut client, session) = cluster.nodes[0].client_in_session(json!({})).await;
    let lease = client.resumable().await;
    client.start_turn(&session, "go").await;
    let mut reply = provider.next().await;
    for index in [1, 2, 0, 1] {
        let received = client.frames_read;
        client.reset();
        reply.token(&format!("while away from {index}"));
        client =
            cluster.nodes[index].resume(json!({"leaseId": lease, "received": received})).await.0;
        assert_eq!(client.event("token").await["text"], format!("while away from {index}"));
    }
    let large = "é".repeat(1 << 20);
    reply.say(&large);
    assert_eq!(text(&client.finish_turn().await), large);

    let bob = cluster.nodes[2].token_for("bob", &[]).await;
    let mut bob = cluster.nodes[2].try_connect("/v1/rpc?resume=1", &bob).await.unwrap();
    assert_eq!(
        kind(&bob.err("gateway/resume", json!({"leaseId": lease})).await).1,
        "unknown_lease"
    );
    client.close_normally().await;
    cluster.nodes[0].logged(1, "lease ended").await;
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn an_http_lease_works_through_round_robin() {
    let cluster = Cluster::start(Setup::new).await;
    let token = &cluster.nodes[0].token;
    let lease = HttpLease::create(&cluster.url, token).await;
    let session = lease.start_turn(json!({}), "one two").await;
    let mut last_id = None;
    for _ in &cluster.nodes {
        let mut events = lease.events(last_id).await;
        assert_eq!(text(&events.until("turn/completed").await), "one two");
        last_id = Some(events.last_id);
        lease.ok("turn/start", json!({"sessionId": session, "input": "one two"})).await;
    }
    let bobs = HttpLease { token: cluster.nodes[0].token_for("bob", &[]).await, ..lease.clone() };
    for node in &cluster.nodes {
        assert_eq!(
            node.request("GET", "/v1/leases", token, Value::Null).await.1["leases"][0]["leaseId"],
            lease.id
        );
        assert_eq!(HttpLease::outcome(bobs.request(Method::DELETE, "")).await.0, 404);
    }
    assert_eq!(HttpLease::outcome(lease.request(Method::DELETE, "")).await.0, 204);
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_chat_is_answered_resumed_and_stopped_on_any_node() {
    let mut provider = Provider::start().await;
    let cluster = Cluster::start(|| Setup::new().provider(&provider)).await;
    let token = &cluster.nodes[0].token;
    let ask = |node: usize, method: Method, route: &str, body: Value| {
        let url = cluster.nodes[node].url(&format!("/v1/ai-sdk/chat{route}"));
        let request = http().request(method, url).bearer_auth(token).body(body.to_string());
        async { soon("a response", request.send()).await.unwrap() }
    };
    let question =
        json!({"id": "u1", "role": "user", "parts": [{"type": "text", "text": "when?"}]});
    let post = |messages| json!({"id": "c", "messages": messages, "tools": {"pick": {}}});
    let first = ask(0, Method::POST, "", post(json!([question]))).await;
    provider.next().await.call(&[("host__pick", "{}")]);
    let first = soon("the call", first.text()).await.unwrap();
    let call = first.split(r#""toolCallId":""#).nth(1).unwrap().split('"').next();

    let part = json!({"type": "tool-pick", "toolCallId": call, "state": "output-available", "input": {}, "output": "Monday"});
    let answer = json!({"id": "a1", "role": "assistant", "parts": [part]});
    let mut second = ask(1, Method::POST, "", post(json!([question, answer]))).await;
    let mut reply = provider.next().await;
    assert_has(reply.conversation(), "Monday");
    reply.token("so far");
    while !String::from_utf8_lossy(&soon("text", second.chunk()).await.unwrap().unwrap())
        .contains("so far")
    {}
    let leases = cluster.nodes.iter().map(|node| node.log().matches("lease started").count());
    assert_eq!(leases.collect::<Vec<_>>(), [1, 0, 0]);

    let replay = ask(2, Method::GET, "/c/stream", Value::Null).await;
    assert_eq!(ask(1, Method::POST, "/c/stop", Value::Null).await.status(), 204);
    reply.abandoned().await;
    assert_has(soon("the replay", replay.text()).await.unwrap(), "so far");
    assert_has(
        cluster.nodes[2].request("GET", "/v1/threads/c", token, Value::Null).await.1,
        "so far",
    );

    let run = http().post(cluster.nodes[0].url("/v1/runs")).bearer_auth(token);
    let _run = run.body(json!({"input": "go", "threadId": "r"}).to_string()).send().await.unwrap();
    let reply = provider.next().await;
    assert_eq!(ask(1, Method::POST, "/r/stop", Value::Null).await.status(), 204);
    reply.abandoned().await;
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_keyed_run_runs_once_wherever_it_is_repeated() {
    let mut cluster = Cluster::start(Setup::new).await;
    let run = |node: &Gateway, key: &str, input: &str| {
        let request = http()
            .post(node.url("/v1/runs"))
            .bearer_auth(&node.token)
            .header("idempotency-key", key);
        HttpLease::outcome(request.body(json!({"input": input, "stream": false}).to_string()))
    };
    let results =
        futures_util::future::join_all(cluster.nodes.iter().map(|node| run(node, "k", "once")))
            .await;
    assert_eq!(results[0].1["result"], "once");
    assert!(results.iter().all(|result| *result == results[0]), "{results:?}");

    assert_eq!(run(&cluster.nodes[0], "refused", " ").await.0, 400);
    let ran = run(&cluster.nodes[0], "ran", "once").await;
    assert_eq!(ran.0, 200);
    cluster.replace(0).await;
    assert_eq!(run(&cluster.nodes[1], "refused", "now").await.0, 200);
    assert_eq!(run(&cluster.nodes[1], "ran", "once").await, ran);
    assert_eq!(run(&cluster.nodes[2], "ran", "another").await.0, 422);
    assert_eq!(cluster.nodes[2].runs().ids("").await.len(), 3);
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_revocation_closes_a_forwarded_socket_and_event_stream() {
    let cluster = Cluster::start(Setup::new).await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let (mut client, _) = a.client_in_session(json!({})).await;
    let lease = client.resumable().await;
    let mut client = b.resume(json!({"leaseId": lease, "received": 0})).await.0;
    let events = forwarded_lease(a, b).await.events(None).await;

    c.admin(&["revoke", "--subject", "alice"]).await;
    assert_eq!(client.closed().await.0, 4401);
    assert_has(events.response.text().await.unwrap(), r#""code":4401"#);
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_forwarded_event_stream_does_not_hold_up_a_drain() {
    let mut cluster = Cluster::start(|| Setup::new().set("server.drain_timeout", "10m")).await;
    let mut events = forwarded_lease(&cluster.nodes[0], &cluster.nodes[1]).await.events(None).await;
    cluster.replace(1).await;
    while events.response.chunk().await.unwrap().is_some() {}
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn only_nodes_with_the_secret_are_spoken_to_or_listened_to() {
    let cluster = Cluster::start(Setup::new).await;
    let node = &cluster.nodes[0];
    let run = node.runs().start(json!({"input": "private"})).await;
    let feed = format!("/v1/cluster/runs/{}", run.id);
    for (method, route) in [
        (Method::GET, "/v1/cluster/hello"),
        (Method::GET, "/v1/cluster/tools"),
        (Method::GET, &feed),
        (Method::POST, "/v1/cluster/news"),
    ] {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let request = http()
            .request(method, node.url(route))
            .bearer_auth(&node.token)
            .header("jangate-node", format!("{now}-a.00"));
        assert_eq!(HttpLease::outcome(request).await.0, 401);
    }

    // Not a lease's id, nor a header, nor even a row in Postgres can send a request to this listener.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let bait = listener.local_addr().unwrap().to_string();
    let forge = format!(
        "CREATE TEMPORARY TABLE forged AS SELECT * FROM nodes LIMIT 1;
         UPDATE forged SET id = '000000000000', address = '{bait}', alive_until = alive_until * 2;
         INSERT INTO nodes SELECT * FROM forged"
    );
    cluster.postgres.sql(&forge).await;
    // A node that joins later reads that row, and then so do the others.
    let late = cluster.join(Setup::new(), free_address()).start().await;
    until_it_says("the new node", async || node.gauge("cluster_nodes").await == 4).await;
    for (node, id) in [(node, "000000000000-x"), (&late, "000000000000-x"), (node, &bait)] {
        let request =
            http().post(node.url(&format!("/v1/leases/{id}/rpc"))).bearer_auth(&node.token);
        let request = request.header("x-forwarded-host", &bait).header("jangate-node", &bait);
        assert_eq!(HttpLease::outcome(request.body("{}")).await.0, 404);
    }
    assert!(listener.accept().is_err());
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_stranger_at_a_nodes_address_gets_no_token() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut cluster = Cluster::start(Setup::new).await;
    let mut gone = cluster.nodes.remove(0);
    let lease = HttpLease::create(&gone.url(""), &gone.token).await;
    // With Postgres away, the others go on believing in the node.
    cluster.stop_postgres().await;
    process::signal(gone.pid, rustix::process::Signal::KILL);
    gone.exited().await;
    let stranger = tokio::net::TcpListener::bind(gone.address).await.unwrap();
    let listen = async {
        let (mut stream, mut heard) = (stranger.accept().await.unwrap().0, vec![0; 4096]);
        let length = stream.read(&mut heard).await.unwrap();
        heard.truncate(length);
        stream.write_all(b"HTTP/1.1 204 No Content\r\njangate-node: 00\r\n\r\n").await.unwrap();
        stream.read_to_end(&mut heard).await.unwrap();
        String::from_utf8(heard).unwrap()
    };
    let route = format!("/v1/leases/{}", lease.id.as_str().unwrap());
    let (heard, (status, _)) = tokio::join!(
        soon("the stranger", listen),
        cluster.nodes[0].request("DELETE", &route, &gone.token, Value::Null)
    );
    assert_eq!(status, 503);
    assert!(heard.contains("/v1/cluster/hello") && !heard.contains(&gone.token), "{heard}");
}
