//! Schedules and webhooks, which every node looks after.

use std::collections::BTreeSet;

use super::common::*;
use crate::support::receiver::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn each_schedule_fires_once_and_each_webhook_is_delivered_once() {
    const COUNT: usize = 15;
    let mut receiver = Receiver::start().await;
    let cluster = Cluster::start(|| with_schedules_and_webhooks(&receiver)).await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let mut schedules = BTreeSet::new();
    for node in cluster.nodes.iter().cycle().take(COUNT + 1) {
        schedules.insert(schedule(node).await);
    }
    let paused = format!("/v1/schedules/{}", schedules.pop_first().unwrap());
    assert_eq!(b.request("PATCH", &paused, &b.token, json!({"paused": true})).await.0, 200);
    assert_eq!(c.read(&paused).await["paused"], true);

    // They fall due together, at a moment that all the nodes have had time to read.
    make_due_in(&cluster, 1500).await;
    let mut posts = Vec::new();
    for _ in 0..COUNT {
        posts.push(receiver.next().await);
    }
    // No post has had its answer, so each node has had the chance to send the others' too.
    for node in &cluster.nodes {
        assert_eq!(node.gauge("webhooks_queued").await, COUNT as u64);
    }
    assert!(posts.iter().all(|post| post.is_signed_with(KEY)));
    let events: Vec<_> = posts.into_iter().map(|post| post.answer(204)).collect();
    let named = events.iter().map(|it| it["data"]["scheduleId"].as_str().unwrap().to_owned());
    assert_eq!(named.collect::<BTreeSet<_>>(), schedules);
    until_it_says("the queue to empty", async || a.gauge("webhooks_queued").await == 0).await;
    assert!(receiver.posts.is_empty());
    assert_eq!(c.runs().ids("").await.len(), COUNT);
    assert_eq!(c.runs().ids("status=completed").await.len(), COUNT);
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn another_node_sends_the_webhook_and_fires_the_schedule_of_one_that_has_gone() {
    let mut receiver = Receiver::start().await;
    let mut cluster = Cluster::without_nodes().await;
    cluster.grow_to(1, || with_schedules_and_webhooks(&receiver)).await;
    let mut first = cluster.nodes.remove(0);
    let id = schedule(&first).await;
    first.runs().start(json!({"input": "hello"})).await;
    let refused = receiver.next().await;
    let sent = (refused.header("webhook-id"), refused.answer(500));
    first.stop().await;

    cluster.grow_to(2, || with_schedules_and_webhooks(&receiver)).await;
    let again = receiver.next().await;
    assert_eq!((again.header("webhook-id"), again.answer(204)), sent);
    make_due_in(&cluster, 0).await;
    assert_eq!(receiver.accept().await["data"]["scheduleId"], id);
}
