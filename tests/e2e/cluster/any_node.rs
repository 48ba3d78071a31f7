//! Any node takes any request for any run.

use futures_util::future::join_all;
use reqwest::Method;

use super::common::*;
use super::proxy::{Network, Proxy};
use crate::runs::common::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_working_run_is_followed_steered_and_cancelled_from_other_nodes() {
    let mut provider = Provider::start().await;
    // With no beat during the test, all that happens here comes from the nodes' word to each other.
    let mut cluster = Cluster::without_nodes().await;
    let proxy = Proxy::start(cluster.postgres.address).await;
    (cluster.store_url, cluster.heartbeat) = (proxy.url(), "5m");
    cluster.grow_to(3, || acting().provider(&provider)).await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };

    let run = start_named(a, "followed").await;
    let mut reply = provider.next().await;
    assert_eq!(claimer(&cluster, &run).await, 0);
    let (on_b, on_c) = (at(b, &run), at(c, &run));
    let mut viewer = on_b.events(None).await;
    reply.token("one ");
    viewer.until("token").await;
    let after_one = viewer.last_id();

    proxy.set(Network::Stalled);
    reply.token("unstored ");
    assert_eq!(viewer.until("token").await["text"], "unstored ");
    let stored = cluster.postgres.sql("SELECT body FROM run_pieces").await;
    assert!(!stored.contains("unstored"), "{stored}");
    proxy.set(Network::Working);

    let mut resumed = on_c.events(Some(after_one)).await;
    let finish = async {
        assert_eq!(on_b.steer("be brief").await.0, 202);
        let mut request = reply;
        while !request.conversation().to_string().contains("be brief") {
            request.call(&[("any", "{}")]);
            request = provider.next().await;
        }
        request.say("two");
    };
    let (ended, ()) = tokio::join!(on_c.wait(), finish);
    assert_includes(&ended, &json!({"status": "completed", "result": "two"}));
    assert_eq!(shown_text(&resumed.rest().await), "unstored two");
    viewer.rest().await;
    assert_eq!(viewer.text(), "one unstored two");
    let past_the_end = on_c.request(Method::GET, &format!("/events?after={}", viewer.last_id()));
    assert_eq!(HttpLease::outcome(past_the_end).await.0, 204);

    let cancelled = start_named(b, "cancelled").await;
    let mut reply = provider.next().await;
    reply.token("so far");
    at(a, &cancelled).events(None).await.until("token").await;
    assert_ended(&at(c, &cancelled).cancel().await.1, "cancelled", "cancelled");
    reply.abandoned().await;
    assert_eq!(said(a, "cancelled").await, json!(["cancelled", "so far"]));

    let replaced = start_named(c, "busy").await;
    let reply = provider.next().await;
    let next = |on_busy| json!({"input": on_busy, "threadId": "busy", "onBusy": on_busy});
    assert_refused(a.runs().post(next("reject")).await, 409, "busy");
    let interrupting = a.runs().start(next("interrupt")).await;
    reply.abandoned().await;
    assert_ended(&replaced.reaches("cancelled").await, "cancelled", "replaced");
    let reply = provider.next().await;
    let queued = b.runs().start(next("enqueue")).await;
    reply.say("first");
    assert_has(provider.next().await.say("second"), "first");
    assert_eq!(at(c, &queued).result().await, "second");

    let all = [queued, interrupting, replaced, cancelled, run].map(|run| run.id);
    for node in &cluster.nodes {
        assert_eq!(node.runs().ids("").await, all);
        assert_refused(
            node.runs_of("bob").await.run(&all[0]).try_get("").await,
            404,
            "unknown_run",
        );
    }
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_waiting_run_is_answered_once_or_deleted_from_other_nodes_parked_or_not() {
    for is_parked in [false, true] {
        let park_after = if is_parked { "1ms" } else { "1h" };
        let cluster = Cluster::start(|| acting().set("runs.park_after", park_after)).await;
        let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
        let waiting = async |body| {
            let run = a.runs().start(body).await;
            let request = at(b, &run).pending().await;
            if is_parked {
                until_no_lease(a).await;
            }
            (run, request)
        };

        let marks = Marks::new();
        let (run, prompt) = waiting(marks.asking_to_add("paid")).await;
        assert_eq!(c.runs().ids("status=waiting").await, std::slice::from_ref(&run.id));
        let everywhere = [c, b, c, b].map(|node| at(node, &run));
        let answers =
            join_all(everywhere.iter().map(|run| run.decide(&prompt, "allow_once"))).await;
        let mut statuses: Vec<_> = answers.iter().map(|answer| answer.0).collect();
        statuses.sort();
        assert_eq!(statuses, [200, 409, 409, 409]);
        at(c, &run).result().await;
        assert_eq!(marks.sorted(), ["paid"]);

        let (open, _) = waiting(calling(json!({"threadId": "paid"}))).await;
        let mut socket = b.connect().await;
        socket.handshake().await;
        assert_eq!(kind(&socket.err("thread/delete", json!({"threadId": "paid"})).await).0, -32001);
        socket.close_normally().await;
        assert_eq!(c.request("DELETE", "/v1/threads/paid", &c.token, Value::Null).await.0, 204);
        for node in &cluster.nodes {
            for run in [&run, &open] {
                assert_refused(at(node, run).try_get("").await, 404, "unknown_run");
            }
            assert_eq!(node.read("/v1/threads/paid").await["status"], 404);
        }
        until_no_lease(a).await;
        let left = "SELECT body FROM run_texts UNION ALL SELECT body FROM run_pieces
            UNION ALL SELECT body FROM run_checkpoints";
        until_it_says("the text to go", async || cluster.postgres.sql(left).await.is_empty()).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn an_ephemeral_run_is_reached_through_any_node_and_goes_with_its_own() {
    let mut cluster = Cluster::start(Setup::new).await;
    let body =
        calling(json!({"ephemeral": true, "background": true, "metadata": {"a": "private"}}));
    let post = |node: &Gateway| {
        HttpLease::outcome(node.runs().posting(&body).header("idempotency-key", "k"))
    };
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let (status, started) = post(a).await;
    assert_eq!(status, 202, "{started}");
    let run = b.runs().run(started["runId"].as_str().unwrap());
    let other = a.runs().posting(&json!({"ephemeral": true, "input": "other"}));
    assert_eq!(HttpLease::outcome(other.header("idempotency-key", "k")).await.0, 422);
    assert_eq!(post(c).await.1["runId"], run.id);

    let mut viewer = at(c, &run).events(None).await;
    let request = run.pending().await;
    assert_eq!(at(c, &run).respond(&request, "private").await.0, 200);
    assert_eq!(run.result().await, "private");
    assert_eq!(shown_text(&viewer.rest().await), "private");
    assert_eq!(a.runs().ids("").await, std::slice::from_ref(&run.id));
    assert_eq!(b.runs().ids("").await, [""; 0]);
    assert_refused(b.runs_of("bob").await.run(&run.id).try_get("").await, 404, "unknown_run");
    let everything = cluster.postgres.sql("SELECT schema_to_xml('jangate', true, true, '')").await;
    assert!(everything.contains("alice") && !everything.contains("private"), "{everything}");

    cluster.replace(0).await;
    assert_refused(run.try_get("").await, 404, "unknown_run");
    assert_eq!(post(&cluster.nodes[1]).await.0, 410);
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn full_nodes_leave_a_queued_run_to_one_with_room() {
    let mut provider = Provider::start().await;
    let cluster = Cluster::start(|| acting().provider(&provider).set("pool.max", "1")).await;
    let [a, b, _] = &cluster.nodes[..] else { unreachable!() };
    let (_fills_a, mut fills_b) = (a.connect_as("bob").await, b.connect_as("bob").await);

    let first = start_named(a, "first").await;
    let fills_c = provider.next().await;
    assert_eq!(claimer(&cluster, &first).await, 2);

    let second = start_named(a, "second").await;
    assert_eq!(second.try_get("?wait=1s").await.1["status"], "queued");
    fills_b.close_normally().await;
    let reply = provider.next().await;
    assert_eq!(claimer(&cluster, &second).await, 1);
    for (reply, run) in [(reply, second), (fills_c, first)] {
        reply.say("done");
        assert_eq!(run.result().await, "done");
    }
}
