//! Limits, budgets and revocations hold on every node.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn leases_and_sessions_are_counted_over_all_nodes() {
    let setup =
        || Setup::new().set("limits.leases_per_user", "2").set("limits.sessions_per_user", "2");
    let cluster = Cluster::start(setup).await;
    let tries =
        cluster.nodes.iter().cycle().take(12).map(|node| node.try_connect("/v1/rpc", &node.token));
    let (admitted, refused): (Vec<_>, Vec<_>) =
        join_all(tries).await.into_iter().partition(Result::is_ok);
    assert_eq!(admitted.len(), 2);
    assert!(refused.into_iter().all(|refusal| refusal.err().unwrap().0 == 429));
    for client in admitted {
        client.unwrap().close_normally().await;
    }
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    until_it_says("the leases to end", async || c.me(&c.token).await["usage"]["leases"] == 0).await;

    let ((_first, _), (mut second, _)) =
        (a.client_in_session(json!({})).await, b.client_in_session(json!({})).await);
    until_it_says("both sessions", async || b.me(&b.token).await["usage"]["sessions"] == 2).await;
    assert_eq!(kind(&second.err("session/start", json!({})).await).1, "quota_exceeded");
    c.connect_as("bob").await.assert_echoes().await;
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_budget_spent_on_one_node_is_spent_on_all() {
    let mut provider = Provider::start().await;
    let cluster =
        Cluster::start(|| Setup::new().provider(&provider).set("limits.tokens_per_day", "2000"))
            .await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let (mut slow, session) = b.client_in_session(json!({})).await;
    slow.start_turn(&session, "go").await;
    let mut trickle = provider.next().await;

    let (mut spender, session) = a.client_in_session(json!({})).await;
    spender.start_turn(&session, "go").await;
    let mut torrent = provider.next().await;
    torrent.token(&"word ".repeat(4000));
    assert_has(json!(spender.finish_turn().await), "tokens_per_day");

    // The turn that was running elsewhere is stopped too.
    let keep_talking = until_it_says("the interrupt", async || {
        trickle.token("a");
        false
    });
    tokio::select! {
        frames = slow.finish_turn() => assert_has(json!(frames), "tokens_per_day"),
        () = keep_talking => {}
    }
    let (mut late, session) = c.client_in_session(json!({})).await;
    assert_eq!(
        kind(&late.err("turn/start", json!({"sessionId": session, "input": "x"})).await).1,
        "quota_exceeded"
    );
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_revocation_reaches_every_node_and_those_that_join_later() {
    let cluster = Cluster::start(Setup::new).await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let mut clients = [b.connect().await, c.connect().await];
    a.admin(&["revoke", "--subject", "alice"]).await;
    for client in &mut clients {
        assert_eq!(client.closed().await.0, 4401);
    }
    let late = cluster.join(Setup::new(), free_address()).start().await;
    assert_eq!(late.try_connect("/v1/rpc", &a.token).await.err().unwrap().0, 401);

    c.admin(&["unrevoke", "--subject", "alice"]).await;
    for node in [a, b, &late] {
        until_it_says("the ban to be lifted", async || {
            node.me(&a.token).await["subject"] == "alice"
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_revoked_subjects_forwarded_stream_and_socket_close_with_4401() {
    let cluster = Cluster::start(|| Setup::new().set("auth.timeout", "10m")).await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let lease = HttpLease::create(&a.url(""), &a.token).await;
    lease.start_turn(json!({}), "hi").await;
    let url = lease.url.replace(&a.url(""), &b.url(""));
    let mut stream = HttpLease { url, ..lease }.events(None).await;
    stream.until("turn/completed").await;
    let id = a.connect().await.resumable().await;
    let forwarded = b.resume(json!({"leaseId": id})).await.0;
    let waiting = b.try_connect("/v1/rpc?resume=1", &a.token).await.unwrap();

    c.admin(&["revoke", "--subject", "alice"]).await;
    assert_eq!(stream.closed().await, 4401);
    for mut socket in [forwarded, waiting] {
        assert_eq!(socket.closed().await.0, 4401);
    }
}
