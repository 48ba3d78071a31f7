//! What `jangate admin` and the metrics show on one node is the whole cluster.

use super::common::*;
use crate::runs::common::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn each_view_covers_every_node_and_names_one_that_does_not_answer() {
    let mut cluster = Cluster::without_nodes().await;
    // A killed node is then still a member when the views are asked for.
    cluster.heartbeat = "3s";
    cluster
        .grow_to(3, || Setup::with_crm().set("pool.max", "7").set("runs.park_after", "1ms"))
        .await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let column = |rows: &Value, key: &str| -> Vec<Value> {
        rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
    };
    let _host = b.host(json!({"maxConcurrent": 3})).await;
    for node in [b, c] {
        node.runs().start(json!({"input": "hello"})).await.result().await;
    }
    parked(c, calling(json!({}))).await;
    let runs = admin_json(a, &["runs"]).await;
    assert_eq!(column(&runs["runs"], "status"), ["waiting", "completed", "completed"]);
    assert_eq!(a.gauge(r#"runs_open{status="waiting"}"#).await, 1);
    until_it_says("the usage", async || {
        column(&admin_json(a, &["usage"]).await["usage"], "turns") == [3]
    })
    .await;

    until_it_says("the host", async || a.gauge("tool_replicas").await == 1).await;
    let hosts = admin_json(a, &["tool-hosts"]).await;
    assert_eq!(column(&hosts["toolsets"][0]["replicas"], "maxConcurrent"), [3]);

    let (mut bobs, _carols) = (b.connect_as("bob").await, c.connect_as("carol").await);
    let mut listed = admin_json(a, &["leases"]).await;
    listed["leases"].as_array_mut().unwrap().sort_by_key(|row| row["subject"].to_string());
    assert_eq!(column(&listed["leases"], "subject"), ["bob", "carol"]);
    let nodes = column(&listed["leases"], "node");
    assert!(nodes[0].is_string() && nodes[0] != nodes[1], "{listed}");
    assert_eq!(listed["unreachableNodes"], json!([]));
    let pool = admin_json(a, &["pool"]).await;
    assert_includes(&pool, &json!({"max": 21, "unreachableNodes": []}));
    a.admin(&["end", listed["leases"][0]["leaseId"].as_str().unwrap()]).await;
    assert_eq!(bobs.closed().await.0, 4403);

    cluster.nodes[2].kill().await;
    for view in ["leases", "pool"] {
        let partial = admin_json(&cluster.nodes[0], &[view]).await;
        assert_eq!(partial["unreachableNodes"], json!([nodes[1]]), "{partial}");
    }
}
