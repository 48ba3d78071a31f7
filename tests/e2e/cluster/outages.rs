//! Postgres restarts, drops its connections, or cannot be reached.

use std::time::{Duration, Instant};

use super::common::*;
use super::proxy::{Network, Proxy};
use crate::runs::common::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn runs_go_on_where_they_are_when_postgres_restarts_crashes_or_drops_its_connections() {
    let (mut provider, marks) = (Provider::start().await, Marks::new());
    let mut cluster = Cluster::start(|| acting().provider(&provider)).await;
    let faults = ["crash", "drop", "restart"];
    for (index, fault) in faults.into_iter().enumerate() {
        let run = start_named(&cluster.nodes[index], fault).await;
        let elsewhere = at(&cluster.nodes[(index + 1) % 3], &run);
        let (mut viewer, mut reply) = (elsewhere.events(None).await, provider.next().await);
        reply.token("before, ");
        viewer.until("token").await;
        let postgres = &mut cluster.postgres;
        match fault {
            "crash" => postgres.crash().await,
            "restart" => postgres.stop().await,
            _ => {
                let dropping = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
                    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
                assert!(postgres.sql(dropping).await.parse::<u32>().unwrap() >= 3);
                // Postgres is there, so a dead connection in the pool is no reason to refuse.
                for node in &cluster.nodes {
                    assert_eq!(at(node, &run).get().await["status"], "running");
                }
            }
        }
        reply.token("during, ");
        reply.call(&[("shell", &marks.adding(fault))]);
        if fault != "drop" {
            cluster.misses_postgres().await;
            assert_eq!(marks.sorted(), faults[..index]);
            cluster.postgres.start_again().await;
        }
        provider.next().await.say("after");
        assert_eq!(count(&viewer.rest().await, "step_restarted"), 0);
        assert_eq!(viewer.text(), "before, during, after", "{fault}: {:?}", viewer.seen);
        cluster.whole().await;
        assert_eq!(shown_text(&elsewhere.records().await), viewer.text());
    }
    assert_eq!(marks.sorted(), faults);
    assert_none_was_removed(&cluster);
    for node in &cluster.nodes {
        until_it_says("the usage", async || node.me(&node.token).await["usage"]["turns"] == 3)
            .await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres and nginx, and takes over a minute"]
async fn a_minute_without_postgres_loses_no_run_and_moves_none() {
    let (mut provider, marks) = (Provider::start().await, Marks::new());
    let setup = || acting().provider(&provider).set("profiles.default.models", "p/m,demo/echo");
    let (cluster, proxy) = behind_proxy(setup).await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let ended = start_named(a, "ended").await;
    provider.next().await.say("saved");
    ended.result().await;
    let asking = c.runs().start(json!({"input": "asking", "approve": "ask"})).await;
    provider.next().await.call(&[("shell", &marks.adding("allowed"))]);
    let prompt = asking.pending().await;
    let acts = start_named(b, "acting").await;
    let (mut waits, about_to_act) = (acts.events(None).await, provider.next().await);
    let talking = start_named(a, "talking").await;
    let (mut viewer, mut speech) = (at(b, &talking).events(None).await, provider.next().await);
    speech.token(".");
    viewer.until("token").await;

    proxy.set(Network::Swallowing);
    let began = Instant::now();
    about_to_act.call(&[("shell", &marks.adding("acted"))]);
    let keep_talking = async {
        while began.elapsed() < Duration::from_secs(60) {
            tokio::time::sleep(Duration::from_millis(500)).await;
            speech.token(".");
            viewer.until("token").await;
        }
    };
    let try_the_rest = async {
        // This one is sent before any node knows that Postgres has gone.
        let new = json!({"input": "new", "background": true});
        assert_refused(c.runs().post(new.clone()).await, 503, "no_capacity");
        assert!(began.elapsed() < Duration::from_secs(20), "{:?}", began.elapsed());
        cluster.misses_postgres().await;
        for node in &cluster.nodes {
            let (run, asked_at) = (at(node, &asking), Instant::now());
            for answer in [
                node.runs().post(new.clone()).await,
                run.try_get("").await,
                run.try_get("/events").await,
                run.decide(&prompt, "deny").await,
                run.steer("lost").await,
                run.cancel().await,
            ] {
                assert_refused(answer, 503, "no_capacity");
            }
            assert!(asked_at.elapsed() < Duration::from_secs(6), "{:?}", asked_at.elapsed());
            assert_eq!(node.get(node.url("/readyz")).await.0, 200);
            assert_eq!(said(node, "ended").await, json!(["ended", "saved"]));
        }
        let ephemeral = json!({"input": "hi", "ephemeral": true, "model": "demo/echo"});
        assert_eq!(at(b, &c.runs().start(ephemeral).await).result().await, "hi");
        let (mut client, session) = c.client_in_session(json!({"model": "demo/echo"})).await;
        assert_eq!(text(&client.turn(&session, "goes on").await), "goes on");
        assert_eq!(waits.until("error").await["kind"], "no_capacity");
    };
    tokio::join!(keep_talking, try_the_rest);
    assert_eq!(marks.sorted(), [""; 0]);

    proxy.set(Network::Working);
    cluster.whole().await;
    let after_the_call = provider.next().await;
    assert_eq!(after_the_call.conversation()[2], json!(["tool", "(no output)"]));
    after_the_call.say("done");
    assert_eq!(acts.result().await, "done");
    assert_eq!(at(a, &asking).decide(&prompt, "allow_once").await.0, 200);
    assert!(!provider.next().await.say("done").to_string().contains("\"lost\""));
    assert_eq!(asking.result().await, "done");
    assert_eq!(claimer(&cluster, &talking).await, 0);
    speech.say("!");
    assert_eq!(count(&viewer.rest().await, "step_restarted"), 0);
    assert_eq!(talking.result().await, viewer.text());
    assert_eq!(shown_text(&at(c, &talking).records().await), viewer.text());
    assert_eq!(marks.sorted(), ["acted", "allowed"]);
    assert_none_was_removed(&cluster);
    assert_eq!(cluster.postgres.sql("SELECT count(*) FROM runs").await, "4");
    until_it_says("the usage", async || a.me(&a.token).await["usage"]["turns"] == 6).await;
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn without_postgres_sockets_go_on_and_what_happened_is_stored_when_it_returns() {
    let setup = || Setup::new().set("limits.leases_per_user", "1");
    let mut cluster = Cluster::start(setup).await;
    let first = &cluster.nodes[0];
    let [bob, carol] = [first.token_for("bob", &[]).await, first.token_for("carol", &[]).await];
    first.admin(&["revoke", "--subject", "bob"]).await;
    let (mut client, session) = first.client_in_session(json!({})).await;
    let lease = client.resumable().await;
    cluster.stop_postgres().await;

    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    client.reset();
    let (mut client, _) = c.resume(json!({"leaseId": lease, "received": 0})).await;
    assert_eq!(text(&client.turn(&session, "goes on").await), "goes on");
    let mut second = b.connect().await;
    second.assert_echoes().await;
    assert_eq!(b.try_connect("/v1/rpc", &b.token).await.err().unwrap().0, 429);
    assert_eq!(status_of(c, &bob).await, 401);
    let mut carols = c.try_connect("/v1/rpc", &carol).await.unwrap();
    assert_has(a.admin(&["revoke", "--subject", "carol"]).await, "Postgres");
    assert_eq!(carols.closed().await.0, 4401);

    cluster.postgres.start_again().await;
    cluster.whole().await;
    let stored = async || cluster.postgres.sql("SELECT count(*) FROM revocations").await == "2";
    until_it_says("the revocation to be stored", stored).await;
    let late = cluster.join(setup(), free_address()).start().await;
    for token in [&bob, &carol] {
        assert_eq!(status_of(&late, token).await, 401);
    }
    until_it_says("the shares", async || {
        let usage = late.me(&late.token).await["usage"].take();
        usage["leases"] == 2 && usage["turns"] == 2
    })
    .await;
    assert_eq!(late.try_connect("/v1/rpc", &late.token).await.err().unwrap().0, 429);
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_postgres_that_hangs_holds_no_socket_up_and_a_dead_node_still_lapses() {
    let (mut cluster, proxy) = behind_proxy(Setup::new).await;
    let lease = cluster.nodes[0].connect().await.resumable().await;
    proxy.set(Network::Stalled);
    let began = Instant::now();
    cluster.nodes[1].connect().await.assert_echoes().await;
    assert!(began.elapsed() < Duration::from_secs(5), "{:?}", began.elapsed());

    drop(cluster.nodes.remove(0));
    let late = cluster.join(Setup::new(), free_address()).start().await;
    assert_eq!(late.get(late.url("/readyz")).await.0, 503);
    cluster.nodes.push(late);
    let (node, route) = (&cluster.nodes[0], format!("/v1/leases/{}/rpc", lease.as_str().unwrap()));
    let call = async || node.request("POST", &route, &node.token, json!({})).await.1["kind"].take();
    assert_eq!(call().await, "no_capacity");
    until_it_says("the dead node to lapse", async || call().await == "unknown_lease").await;

    proxy.set(Network::Working);
    cluster.whole().await;
    cluster.nodes[2].connect().await.assert_echoes().await;
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_revocation_on_a_node_that_is_cut_off_is_stored_by_the_others() {
    let mut cluster = Cluster::without_nodes().await;
    cluster.grow_to(1, Setup::new).await;
    let proxy = Proxy::start(cluster.postgres.address).await;
    let cut_off = cluster.join(Setup::new(), free_address()).set("store.url", &proxy.url());
    let cut_off = cut_off.start().await;
    proxy.set(Network::Stalled);
    assert_has(cut_off.admin(&["revoke", "--subject", "alice"]).await, "once Postgres is back");
    let stored = async || cluster.postgres.sql("SELECT count(*) FROM revocations").await == "1";
    until_it_says("the revocation", stored).await;
}
