//! Moving from SQLite to Postgres, alone or as a cluster.

use std::fs;
use std::path::Path;

use super::common::*;
use crate::runs::common::*;
use crate::support::receiver::Receiver;
use crate::support::*;
use crate::upgrade::assert_is_releases_usage;

fn answers_of(sample: &Path) -> Value {
    serde_json::from_slice(&fs::read(sample.join("answers.json")).unwrap()).unwrap()
}

/// The usage is the sample's, and of its tokens just those named in `revoked` are refused.
async fn assert_knows(node: &Gateway, answers: &Value, revoked: &[&str]) {
    assert_is_releases_usage(
        &admin_json(node, &["usage", "--days", "36500"]).await,
        &answers["usage"],
    );
    for (name, token) in answers["tokens"].as_object().unwrap() {
        let due = if revoked.contains(&name.as_str()) { 401 } else { 200 };
        let what = format!("{name} to get {due}");
        until_it_says(&what, async || status_of(node, token.as_str().unwrap()).await == due).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn one_node_of_210534b_moves_once_and_then_keeps_everything_in_postgres() {
    let (postgres, sample) =
        (Postgres::start_unsynced().await, in_repository("tests/formats/release-210534b"));
    let answers = answers_of(&sample);
    let setup = restore_data(&sample.join("data"), acting().restartable(), |_| true);
    let setup = setup.set("cluster.heartbeat", "500ms");
    let mut gateway = setup.with_admin().set("store.url", &postgres.url()).start().await;
    assert_knows(&gateway, &answers, &["bobsLost", "eve"]).await;

    // The file still has eve's revocation, which a second import would bring back.
    gateway.admin(&["unrevoke", "--subject", "eve"]).await;
    gateway.crash_and_restart().await;
    assert_knows(&gateway, &answers, &["bobsLost"]).await;
    let records = |folder: &Path| fs::read(folder.join("records.sqlite")).unwrap();
    assert!(records(&gateway.data_dir()) == records(&sample.join("data")));

    let (marks, ada) = (Marks::new(), answers["tokens"]["ada"].as_str().unwrap());
    assert_has(gateway.request("GET", "/v1/threads/cabin", ada, Value::Null).await.1, "messages");
    let run = gateway.runs().start(marks.asking_to_add("once")).await;
    let prompt = run.pending().await;
    gateway.kill().await;
    fs::remove_file(gateway.data_dir().join("records.sqlite")).unwrap();
    gateway.start_again().await;
    assert_eq!(run.decide(&prompt, "allow_once").await.0, 200);
    run.result().await;
    assert_eq!(marks.sorted(), ["once"]);
    assert_eq!(status_of(&gateway, answers["tokens"]["bobsLost"].as_str().unwrap()).await, 401);
    assert!(!gateway.data_dir().join("records.sqlite").exists());
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_cluster_of_210534b_moves_in_either_order_and_counts_nothing_twice() {
    let sample = in_repository("tests/formats/release-210534b-cluster");
    let answers = answers_of(&sample);
    let mut cluster = Cluster::without_nodes().await;
    fs::copy(sample.join("secret"), cluster.folder.path().join("secret")).unwrap();
    // The third node has a copy of the first one's folder, as after a restore.
    for order in [["a", "b", "a"], ["b", "a", "b"]] {
        cluster.nodes.clear();
        for (index, name) in order.into_iter().enumerate() {
            let setup = || Setup::new().set("store.schema", &format!("first_{}", order[0]));
            cluster
                .grow_to(index + 1, || restore_data(&sample.join(name), setup(), |_| true))
                .await;
        }
        for is_restarted in [false, true] {
            if is_restarted {
                cluster.replace(0).await;
                cluster.replace(1).await;
            }
            for node in &cluster.nodes {
                assert_knows(node, &answers, &["bobsLost", "eve", "mallory"]).await;
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_node_brings_its_open_runs_keys_schedules_webhooks_and_usage_into_a_cluster() {
    let (mut cluster, mut receiver) = (Cluster::without_nodes().await, Receiver::start().await);
    let (users, marks) = (cluster.folder.path().join("users"), Marks::new());
    let setup = with_schedules_and_webhooks(&receiver).set("runs.park_after", "1ms");
    let setup = setup.set("server.users_dir", users.to_str().unwrap());
    let mut alone = setup.clone().start().await;
    let body = with(marks.asking_to_add("moved"), json!({"background": true}));
    let keyed = |node: &Gateway| {
        HttpLease::outcome(node.runs().posting(&body).header("idempotency-key", "k"))
    };
    let run = alone.runs().run(keyed(&alone).await.1["runId"].as_str().unwrap());
    let prompt = run.pending().await;
    let behind = json!({"input": "behind", "threadId": "moved", "onBusy": "enqueue"});
    let behind = alone.runs().start(behind).await;
    let id = schedule(&alone).await;
    let undelivered = receiver.next().await.answer(500);
    until_no_lease(&alone).await;
    alone.stop().await;

    // The node moves, and leaves for good.
    cluster.grow_to(1, || setup.clone()).await;
    cluster.nodes.remove(0).stop().await;
    cluster.grow_to(2, || with_schedules_and_webhooks(&receiver)).await;
    let [a, b] = &cluster.nodes[..] else { unreachable!() };
    assert_eq!(a.me(&a.token).await["usage"]["turns"], 1);
    assert_eq!(keyed(a).await.1["runId"], run.id);
    assert_eq!(at(b, &run).decide(&prompt, "allow_once").await.0, 200);
    assert_eq!(at(a, &behind).result().await, "behind");
    assert_eq!(marks.sorted(), ["moved"]);

    make_due_in(&cluster, 0).await;
    let (mut is_delivered, mut has_fired) = (false, false);
    while !(is_delivered && has_fired) {
        let event = receiver.accept().await;
        is_delivered |= event == undelivered;
        has_fired |= event["data"]["scheduleId"] == id;
    }
    assert_eq!(b.runs().ids("status=completed").await.len(), 3);
}
