//! Keys on two nodes, and while Postgres is down.

use super::common::*;
use super::endings::Admitted;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_key_works_and_ends_on_every_node_and_a_known_one_outlasts_an_outage() {
    let mut cluster = Cluster::without_nodes().await;
    cluster.grow_to(2, setup).await;
    let [a, b] = &cluster.nodes[..] else { unreachable!() };
    let (key, used, unused) = (Key::new(a).await, Key::new(a).await, Key::new(a).await);
    let admitted = Admitted::by(&key, b).await;
    let mut lease = HttpLease::create(&b.url(""), &used.secret).await;
    lease.url = lease.url.replace(&b.url(""), &a.url(""));
    lease.ok("gateway/auth", json!({"token": used.secret})).await;
    assert_eq!(key.revoke(a, &a.token).await.0, 204);
    admitted.assert_revoked(b, "revoked").await;
    assert_refused(key.try_it(b).await, 401, "revoked");

    cluster.stop_postgres().await;
    let [a, b] = &cluster.nodes[..] else { unreachable!() };
    let mut socket = used.socket(b, "/v1/rpc").await;
    socket.handshake().await;
    assert_eq!(unused.try_it(a).await.0, 200);
    assert_refused(key.try_it(b).await, 401, "revoked");
    assert_refused(sign_in(b, &unused.secret[..40]).await, 401, "mistyped");
    for (status, problem) in [
        unused.try_it(b).await,
        ask(a, &a.token, json!({"name": "x"})).await,
        used.revoke(a, &a.token).await,
    ] {
        assert_eq!((status, &problem["retryable"]), (503, &json!(true)), "{problem}");
        assert_has(problem, "store of API keys");
    }
    a.admin(&["revoke", "--token-id", &used.id]).await;
    assert_closes(&mut socket, "revoked").await;

    cluster.postgres.start_again().await;
    cluster.whole().await;
    assert_eq!(unused.try_it(&cluster.nodes[1]).await.0, 200);
}
