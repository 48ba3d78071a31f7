//! Postgres commits, and its reply never arrives: at each commit of a run in turn.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;

use futures_util::future::join_all;

use super::common::*;
use super::proxy::{Network, Proxy};
use crate::runs::common::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn each_request_succeeds_once_whichever_reply_is_lost() {
    lose_each_reply(Network::Working, 2).await;
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn nothing_happens_twice_though_postgres_then_stays_away() {
    lose_each_reply(Network::Cutting, 6).await;
}

/// The commits are shared out among `nodes`, each a cluster of its own, so that their waits overlap.
async fn lose_each_reply(afterwards: Network, nodes: usize) {
    let (cluster, commits) = (Cluster::without_nodes().await, Cell::new(0));
    let lost = join_all((0..nodes).map(async |index| {
        let proxy = Proxy::start(cluster.postgres.address).await;
        let schema = format!("node{index}");
        let setup = cluster.join(acting(), free_address()).set("store.url", &proxy.url());
        let users = cluster.folder.path().join(&schema);
        let setup =
            setup.set("store.schema", &schema).set("server.users_dir", users.to_str().unwrap());
        let (node, marks) = (setup.start().await, Marks::new());
        let (request_is_open, played) = Default::default();
        let mut scene = Scene { node, proxy, marks, afterwards, request_is_open, played };
        let play_until_no_commit_is_left = async {
            loop {
                commits.set(commits.get() + 1);
                scene.proxy.lose_reply(commits.get(), afterwards);
                scene.play(&format!("commit-{:03}", commits.get())).await;
                let was_past_the_last = scene.proxy.spare_reply();
                scene.until_postgres_is_back().await;
                if was_past_the_last {
                    break;
                }
            }
        };
        tokio::select! {
            () = play_until_no_commit_is_left => {}
            () = scene.bring_postgres_back(), if afterwards != Network::Working => {}
        }
        let runs = scene.played.borrow().len();
        scene.assert_each_thing_happened_once().await;
        // A node stores all its usage before it exits.
        scene.node.stop().await;
        let totals =
            format!("SELECT count(*), (SELECT sum(turns) FROM {schema}.usage) FROM {schema}.runs");
        assert_eq!(cluster.postgres.sql(&totals).await, format!("{runs}|{runs}"));
        scene.proxy.replies_lost()
    }))
    .await;
    // The admission, the claim, the steer, the answer, four checkpoints and the end, at least.
    assert!(lost.iter().sum::<usize>() >= 9, "{lost:?}");
}

struct Scene {
    node: Gateway,
    proxy: Proxy,
    marks: Marks,
    afterwards: Network,
    /// Whether the client waits for the response to a write.
    request_is_open: Cell<bool>,
    played: RefCell<Vec<Played>>,
}

struct Played {
    name: String,
    run: Run,
    /// How many steers its thread may have.
    steers: RangeInclusive<usize>,
}

impl Scene {
    /// Sees a run through a steer and an approval, and checks that each thing happened once.
    async fn play(&self, name: &str) {
        let runs = self.node.runs();
        let body = with(self.marks.asking_to_add(name), json!({"background": true}));
        let run = loop {
            let start = HttpLease::outcome(runs.posting(&body).header("idempotency-key", name));
            if let Some(run) = self.write(start).await {
                break runs.run(run["runId"].as_str().unwrap());
            }
        };
        let waiting = self.read(&run, "?wait=1m").await;
        assert_eq!(waiting["status"], "waiting", "{name}: {waiting}");
        // A steer has no key, so one that may have happened is not sent again.
        let steers = if self.write(run.steer("be brief")).await.is_some() { 1..=1 } else { 0..=1 };
        while self.write(run.decide(&waiting["pending"][0], "allow_once")).await.is_none()
            && self.read(&run, "").await["pending"] != json!([])
        {}
        let ended = self.read(&run, "?wait=1m").await;
        assert_eq!(ended["status"], "completed", "{name}: {ended}");
        self.played.borrow_mut().push(Played { name: name.into(), run, steers });
    }

    /// The body, or `None` if the write may or may not have happened.
    async fn write(&self, request: impl Future<Output = (u16, Value)>) -> Option<Value> {
        self.request_is_open.set(true);
        let (status, body) = request.await;
        self.request_is_open.set(false);
        if status == 503 && self.afterwards != Network::Working {
            self.until_postgres_is_back().await;
            return None;
        }
        assert!(matches!(status, 200 | 202), "{status}: {body}");
        Some(body)
    }

    async fn read(&self, run: &Run, query: &str) -> Value {
        loop {
            match run.try_get(query).await {
                (200, run) => return run,
                (503, _) if self.afterwards != Network::Working => {
                    self.until_postgres_is_back().await
                }
                other => panic!("{other:?}"),
            }
        }
    }

    async fn until_postgres_is_back(&self) {
        eventually("the network", || self.proxy.network() == Network::Working).await;
        until_it_says("Postgres", async || self.node.gauge("postgres_up").await == 1).await;
    }

    /// Keeps Postgres away until the node has noticed, and has given up on any write. Never returns.
    async fn bring_postgres_back(&self) {
        loop {
            eventually("an outage", || self.proxy.network() != Network::Working).await;
            until_it_says("the node to give up", async || {
                self.node.gauge("postgres_up").await == 0 && !self.request_is_open.get()
            })
            .await;
            self.proxy.set(Network::Working);
        }
    }

    async fn assert_each_thing_happened_once(&self) {
        let played = self.played.take();
        for Played { name, run, steers } in &played {
            let records = run.records().await;
            for kind in ["init", "permission_request", "tool_call", "tool_result", "result"] {
                assert_eq!(count(&records, kind), 1, "{kind} in {name}: {}", types(&records));
            }
            // Only a long outage makes a run give up its process.
            let log = self.node.log();
            let leases =
                log.lines().filter(|it| it.contains("lease started") && it.contains(&run.id));
            assert!(leases.count() == 1 || self.afterwards != Network::Working, "{name}");
            let saved = messages(&self.node, name).await;
            let steered = saved.iter().filter(|it| it["origin"] == "steer").count();
            assert!(steers.contains(&steered), "{name}: {saved:?}");
            let answers = saved.iter().filter(|it| it["role"] == "assistant");
            let text: String = answers.filter_map(|it| it["content"].as_str()).collect();
            assert_eq!(shown_text(&records), text, "{name}");
        }
        let names: Vec<_> = played.into_iter().map(|it| it.name).collect();
        assert_eq!(self.marks.sorted(), names);
    }
}
