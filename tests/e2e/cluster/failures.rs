//! Nodes that are replaced or killed, and Valkey that goes away.

use std::process::Stdio;

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::*;

#[tokio::test]
#[ignore = "needs valkey-server, nginx and Node 22"]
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
#[ignore = "needs valkey-server and nginx"]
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

#[tokio::test]
#[ignore = "needs valkey-server and nginx"]
async fn without_valkey_work_goes_on_and_an_empty_one_is_filled_again() {
    let mut cluster = Cluster::start(|| Setup::new().set("limits.leases_per_user", "1")).await;
    let [bob, carol] = [
        cluster.nodes[0].token_for("bob", &[]).await,
        cluster.nodes[0].token_for("carol", &[]).await,
    ];
    cluster.nodes[0].admin(&["revoke", "--subject", "bob"]).await;
    let (mut client, session) = cluster.nodes[0].client_in_session(json!({})).await;
    let lease = client.resumable().await;
    cluster.kill_valkey().await;

    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    client.reset();
    let (mut client, _) = c.resume(json!({"leaseId": lease, "received": 0})).await;
    assert_eq!(text(&client.turn(&session, "goes on").await), "goes on");
    let mut second = b.connect().await;
    second.assert_echoes().await;
    assert_eq!(b.try_connect("/v1/rpc", &b.token).await.err().unwrap().0, 429);
    let mut carols = c.try_connect("/v1/rpc", &carol).await.unwrap();
    assert_has(a.admin(&["revoke", "--subject", "carol"]).await, "Valkey");

    cluster.start_valkey().await;
    cluster.whole().await;
    assert_eq!(carols.closed().await.0, 4401);
    let late =
        cluster.join(Setup::new().set("limits.leases_per_user", "1"), free_address()).start().await;
    for token in [&bob, &carol] {
        assert_eq!(late.try_connect("/v1/rpc", token).await.err().unwrap().0, 401);
    }
    until_it_says("the shares", async || {
        let usage = late.me(&late.token).await["usage"].take();
        usage["leases"] == 2 && usage["turns"] == 2
    })
    .await;
    assert_eq!(late.try_connect("/v1/rpc", &late.token).await.err().unwrap().0, 429);
}

#[tokio::test]
#[ignore = "needs valkey-server and nginx"]
async fn a_valkey_that_hangs_holds_nobody_up_for_long() {
    let cluster = Cluster::start(Setup::new).await;
    cluster.signal_valkey(Signal::STOP);
    cluster.nodes[0].connect().await.assert_echoes().await;
    let late = cluster.join(Setup::new(), free_address()).start().await;
    late.connect().await.assert_echoes().await;
    cluster.signal_valkey(Signal::CONT);
    until_it_says("the node to join", async || cluster.nodes[0].gauge("cluster_nodes").await == 4)
        .await;
}

#[tokio::test]
#[ignore = "needs valkey-server and nginx"]
async fn without_valkey_a_dead_node_still_lapses_and_a_new_one_is_not_ready() {
    let mut cluster = Cluster::start(Setup::new).await;
    let lease = cluster.nodes[0].connect().await.resumable().await;
    cluster.kill_valkey().await;
    drop(cluster.nodes.remove(0));
    let (node, route) = (&cluster.nodes[0], format!("/v1/leases/{}/rpc", lease.as_str().unwrap()));
    until_it_says("the lapse", async || {
        node.request("POST", &route, &node.token, json!({})).await.1["kind"] == "unknown_lease"
    })
    .await;

    let known = cluster.nodes.remove(1);
    process::signal(known.pid, Signal::TERM);
    let (known, new) =
        tokio::join!(known.restart(), cluster.join(Setup::new(), free_address()).start());
    assert_eq!(known.get(known.url("/readyz")).await.0, 200);
    assert_has(new.get(new.url("/readyz")).await.1, "knows no revocations");
    cluster.start_valkey().await;
    until_it_says("readiness", async || new.get(new.url("/readyz")).await.0 == 200).await;
}

#[tokio::test]
#[ignore = "needs valkey-server and nginx"]
async fn a_subscription_that_dies_in_silence_is_made_again() {
    use tokio::io::AsyncReadExt;
    let cluster = Cluster::start(Setup::new).await;
    let (proxy, valkey) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), cluster.valkey_address);
    let url = format!("redis://{}", proxy.local_addr().unwrap());
    let (silence, silenced) = tokio::sync::watch::channel(false);
    tokio::spawn(async move {
        // A node connects for commands first, and then for its subscription.
        for number in 1.. {
            let (mut node, mut silenced) = (proxy.accept().await.unwrap().0, silenced.clone());
            tokio::spawn(async move {
                let mut valkey = tokio::net::TcpStream::connect(valkey).await.unwrap();
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut node, &mut valkey) => {}
                    _ = async { silenced.wait_for(|it| *it).await.map(drop) }, if number == 2 => drop(node.read_to_end(&mut Vec::new()).await),
                }
            });
        }
    });
    let behind = cluster.join(Setup::new(), free_address()).set("cluster.url", &url).start().await;
    let mut client = behind.connect().await;
    silence.send_replace(true);
    cluster.nodes[0].admin(&["revoke", "--subject", "alice"]).await;
    assert_eq!(client.closed().await.0, 4401);
}
