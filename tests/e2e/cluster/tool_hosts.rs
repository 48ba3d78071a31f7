//! A tool host serves the sessions of every node.

use rustix::process::Signal;

use crate::support::*;

async fn offered(cluster: &Cluster, replicas: u64) {
    for node in &cluster.nodes {
        until_it_says("the host", async || node.gauge("tool_replicas").await == replicas).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_host_serves_all_nodes_within_its_limit_and_drains_them_all() {
    let cluster = Cluster::start(Setup::with_crm).await;
    let mut host = cluster.nodes[0].host(json!({"maxConcurrent": 1})).await;
    offered(&cluster, 1).await;
    let (mut first, _) = cluster.nodes[1].client_calling("lookup").await;
    let params = host.next().await["params"].take();
    assert_eq!(params["caller"]["subject"], "alice");
    let mut others = [
        cluster.nodes[2].client_calling("lookup").await.0,
        cluster.nodes[0].client_calling("lookup").await.0,
    ];
    let drain = host.send("gateway/tools/drain", json!({})).await;
    let ping = host.send("gateway/ping", json!({})).await;
    assert_eq!(host.next().await["id"], ping);

    host.respond(&params["event"], "first").await;
    assert_eq!(text(&first.finish_turn().await), "first");
    for _ in &others {
        answer_call(&mut host, "later").await;
    }
    for client in &mut others {
        assert_eq!(text(&client.finish_turn().await), "later");
    }
    assert_eq!(host.response(drain).await["result"], json!({}));
    host.hang_up().await;
    offered(&cluster, 0).await;
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn each_side_learns_when_the_other_is_lost() {
    let mut cluster = Cluster::start(Setup::with_crm).await;
    let mut host = cluster.nodes[0].host(json!({})).await;
    offered(&cluster, 1).await;
    let (mut client, session) = cluster.nodes[1].client_calling("lookup").await;
    host.event("tool_request").await;
    client.ok("turn/interrupt", json!({"sessionId": session})).await;
    assert_eq!(host.event("tool_request_cancelled").await["reason"], "interrupted");

    let _doomed = cluster.nodes[2].client_calling("lookup").await;
    let request = host.event("tool_request").await;
    drop(cluster.nodes.pop());
    assert_eq!(host.event("tool_request_cancelled").await["request_id"], request["request_id"]);

    let (mut client, _) = cluster.nodes[1].client_calling("lookup").await;
    host.event("tool_request").await;
    process::signal(cluster.nodes[0].pid, Signal::KILL);
    assert_eq!(client.event("tool_result").await["is_error"], true);
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn calls_wait_for_a_host_whose_node_is_replaced() {
    let mut cluster = Cluster::start(Setup::with_crm).await;
    let mut host = cluster.nodes[0].host(json!({})).await;
    offered(&cluster, 1).await;
    tokio::join!(cluster.replace(0), host.closed());
    let (mut client, _) = cluster.nodes[1].client_calling("lookup").await;
    let mut host = cluster.nodes[2].host(json!({})).await;
    answer_call(&mut host, "moved").await;
    assert_eq!(text(&client.finish_turn().await), "moved");
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_replica_that_is_full_with_other_nodes_calls_is_passed_over() {
    let cluster = Cluster::start(Setup::with_crm).await;
    let mut first = cluster.nodes[0].host(json!({"maxConcurrent": 1})).await;
    offered(&cluster, 1).await;
    let _held = cluster.nodes[1].client_calling("lookup").await;
    first.event("tool_request").await;
    let mut second = cluster.nodes[0].host(json!({"maxConcurrent": 1})).await;
    offered(&cluster, 2).await;
    let (mut client, _) = cluster.nodes[2].client_calling("lookup").await;
    answer_call(&mut second, "at once").await;
    assert_eq!(text(&client.finish_turn().await), "at once");
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_host_whose_node_stops_takes_calls_until_it_holds_none() {
    let cluster = Cluster::start(Setup::with_crm).await;
    let mut host = cluster.nodes[0].host(json!({})).await;
    offered(&cluster, 1).await;
    let (mut slow, _) = cluster.nodes[1].client_calling("lookup").await;
    let held = host.event("tool_request").await;
    process::signal(cluster.nodes[0].pid, Signal::TERM);
    until_it_says("the node to leave", async || cluster.nodes[2].gauge("cluster_nodes").await == 2)
        .await;
    let (mut quick, _) = cluster.nodes[2].client_calling("lookup").await;
    answer_call(&mut host, "quick").await;
    assert_eq!(text(&quick.finish_turn().await), "quick");
    host.respond(&held, "slow").await;
    assert_eq!((text(&slow.finish_turn().await), host.closed().await.0), ("slow".into(), 1012));
}
