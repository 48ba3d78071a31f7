//! What becomes of sockets and leases when nodes are replaced or killed.

use std::process::Stdio;

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres, nginx and Node 22"]
async fn sdk_clients_talk_through_a_rolling_restart_with_no_failed_turn() {
    let mut cluster = Cluster::start(|| Setup::with_crm().without_rates()).await;
    let host_token = cluster.nodes[0].token_for("service", &["--scope", "tools:crm"]).await;
    let mut command = isolated("node", &in_repository("tests/node"));
    command.args(["talkers.mjs", &cluster.url, &cluster.nodes[0].token, &host_token]);
    let mut talkers = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdin, mut lines) =
        (talkers.stdin.take().unwrap(), BufReader::new(talkers.stdout.take().unwrap()).lines());
    let mut each_takes_more_turns = async || {
        stdin.write_all(b"\n").await.unwrap();
        assert_eq!(
            soon("more turns", lines.next_line()).await.unwrap().as_deref(),
            Some("went on")
        );
    };
    each_takes_more_turns().await;
    for index in 0..cluster.nodes.len() {
        cluster.replace(index).await;
        each_takes_more_turns().await;
    }
    drop(stdin);
    assert_eq!(
        soon("the threads", lines.next_line()).await.unwrap().as_deref(),
        Some("every turn is saved")
    );
    assert!(soon("the talkers", talkers.wait()).await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_killed_nodes_leases_are_retryable_and_then_unknown_and_its_turns_are_kept() {
    let mut cluster = Cluster::start(|| Setup::new().set("limits.leases_per_user", "1")).await;
    let mut doomed = cluster.nodes.remove(0);
    let (mut client, session) = doomed.client_in_session(json!({})).await;
    let lease = client.resumable().await;
    client.turn(&session, "finished").await;
    let survivor = &cluster.nodes[0];
    until_it_says("the usage", async || survivor.me(&survivor.token).await["usage"]["turns"] == 1)
        .await;
    assert_eq!(survivor.try_connect("/v1/rpc", &survivor.token).await.err().unwrap().0, 429);

    let mut resuming = survivor.try_connect("/v1/rpc?resume=1", &survivor.token).await.unwrap();
    process::signal(doomed.pid, Signal::KILL);
    doomed.exited().await;
    let error = resuming.err("gateway/resume", json!({"leaseId": lease})).await;
    assert_eq!((kind(&error).1, &error["data"]["retryable"]), ("no_capacity", &json!(true)));

    cluster.whole().await;
    let mut resuming = survivor.try_connect("/v1/rpc?resume=1", &survivor.token).await.unwrap();
    assert_eq!(
        kind(&resuming.err("gateway/resume", json!({"leaseId": lease})).await).1,
        "unknown_lease"
    );
    let mut client = survivor.connect().await;
    client.handshake().await;
    assert_has(client.ok("thread/read", json!({"threadId": session})).await, "finished");
    assert_eq!(survivor.me(&survivor.token).await["usage"]["turns"], 1);
}
