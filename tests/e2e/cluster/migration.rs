//! Making the tables, and the version that they have.

use futures_util::future::join_all;

use super::common::*;
use super::proxy::{Network, Proxy};
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn nodes_that_find_an_empty_database_at_once_all_start_and_a_newer_schema_is_refused() {
    let mut cluster = Cluster::without_nodes().await;
    let proxy = Proxy::start(cluster.postgres.address).await;
    cluster.store_url = proxy.url();
    proxy.set(Network::Stalled);
    let starts = join_all((0..3).map(|_| cluster.join(Setup::new(), free_address()).start()));
    let release_together = async {
        eventually("each node to connect", || proxy.connections() >= 3).await;
        proxy.set(Network::Working);
    };
    cluster.nodes = tokio::join!(starts, release_together).0;
    cluster.whole().await;
    let run = cluster.nodes[0].runs().start(json!({"input": "hello"})).await;
    assert_eq!(at(&cluster.nodes[1], &run).result().await, "hello");
    let postgres = &cluster.postgres;
    assert!(!postgres.log().contains("ERROR"), "{}", postgres.log());
    assert_eq!(postgres.sql("SELECT count(*) FROM format").await, "1");
    let elsewhere = "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'";
    assert_eq!(postgres.sql(elsewhere).await, "0");

    // Another schema of the same database is another cluster.
    let apart = cluster.join(Setup::new(), free_address()).set("store.schema", "apart");
    let apart = apart.start().await;
    assert_eq!(apart.runs().ids("").await, [""; 0]);
    assert_eq!(apart.gauge("cluster_nodes").await, 1);

    postgres.sql("UPDATE format SET version = 999").await;
    let log = refusal(cluster.join(Setup::new(), free_address())).await;
    ["store.url", "999", "newer"].iter().for_each(|word| assert_has(&log, word));
    assert_eq!(postgres.sql("SELECT version FROM format").await, "999");
}
