//! One pass through all that a cluster stores, by way of PgBouncer in transaction mode.

use futures_util::future::join_all;

use super::common::*;
use crate::support::receiver::Receiver;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres, PgBouncer and nginx"]
async fn a_cluster_works_through_pgbouncer() {
    let (mut cluster, mut receiver) = (Cluster::without_nodes().await, Receiver::start().await);
    let (pooler, marks) = (PgBouncer::start(&cluster.postgres).await, Marks::new());
    cluster.store_url = pooler.url();
    cluster.grow_to(3, || with_schedules_and_webhooks(&receiver)).await;

    let words = ["a", "b", "c", "d", "e", "f"];
    let waiting = join_all(cluster.nodes.iter().cycle().zip(words).map(async |(node, word)| {
        let run = node.runs().start(marks.asking_to_add(word)).await;
        (run.pending().await, run)
    }))
    .await;
    drop(cluster.nodes.remove(0));
    let [b, c] = &cluster.nodes[..] else { unreachable!() };
    join_all(waiting.iter().map(async |(prompt, run)| {
        assert_eq!(at(b, run).steer("steered").await.0, 202);
        assert_eq!(at(c, run).decide(prompt, "allow_once").await.0, 200);
        assert_has(at(b, run).result().await, "steered");
    }))
    .await;
    assert_eq!(marks.sorted(), words);

    let id = schedule(b).await;
    make_due_in(&cluster, 0).await;
    while receiver.accept().await["data"]["scheduleId"] != id {}
    assert_eq!(c.request("DELETE", "/v1/threads/a", &c.token, Value::Null).await.0, 204);
    assert_eq!(b.runs().ids("").await.len(), words.len());
    b.admin(&["revoke", "--subject", "alice"]).await;
    until_it_says("the revocation", async || status_of(c, &c.token).await == 401).await;

    assert!(!cluster.postgres.log().contains("ERROR"), "{}", cluster.postgres.log());
}
