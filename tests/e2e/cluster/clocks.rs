//! Time is the database's, whatever the nodes' clocks say.

use std::fs;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use super::common::*;
use crate::runs::common::*;
use crate::support::*;

pub fn libfaketime() -> PathBuf {
    let folders = fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
    let mut files =
        folders.chain(["/usr/lib".into()]).map(|it| it.join("faketime/libfaketimeMT.so.1"));
    files.find(|file| file.exists()).expect("libfaketime is not installed")
}

/// How many seconds the `Date` of the node's responses is ahead of the real time.
async fn lead_of(node: &Gateway) -> i64 {
    let response = http().get(node.url("/healthz")).send().await.unwrap();
    let time = response.headers()["date"].to_str().unwrap().split(' ').nth(4).unwrap();
    let seconds = time.split(':').fold(0, |sum, part| sum * 60 + part.parse::<i64>().unwrap());
    (seconds - UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + 43_200).rem_euclid(86_400) - 43_200
}

#[tokio::test]
#[ignore = "needs Postgres, nginx and libfaketime"]
async fn nodes_a_minute_ahead_and_a_minute_behind_agree_on_everything() {
    let mut cluster = Cluster::without_nodes().await;
    for (index, lead) in [60, 0, -60].into_iter().enumerate() {
        let setup = || {
            acting()
                .env("LD_PRELOAD", libfaketime().to_str().unwrap())
                .env("FAKETIME", &format!("{lead:+}"))
                .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
                .set("runs.answer_timeout", "50s")
                .set("profiles.default.schedules", "true")
        };
        cluster.grow_to(index + 1, setup).await;
        assert!((lead_of(&cluster.nodes[index]).await - lead).abs() < 10);
    }
    let marks = Marks::new();
    let [ahead, exact, behind] = &cluster.nodes[..] else { unreachable!() };

    // By its own clock, the node ahead would find both of these overdue.
    let route = format!("/v1/schedules/{}", schedule(behind).await);
    make_due_in(&cluster, 50_000).await;
    let mut runs = Vec::new();
    for (node, name) in [(ahead, "ahead"), (exact, "exact"), (behind, "behind")] {
        let before = UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        let run = node.runs().start(marks.asking_to_add(name)).await;
        let created_at = run.get().await["createdAt"].as_u64().unwrap();
        assert!(created_at.abs_diff(before) < 10_000, "{name}: {created_at}, not {before}");
        runs.insert(0, (at(exact, &run), run.pending().await));
    }
    let newest_first: Vec<_> = runs.iter().map(|(run, _)| run.id.clone()).collect();
    assert_eq!(ahead.runs().ids("").await, newest_first);

    for (home, other) in [(ahead, behind), (behind, ahead)] {
        let lease = home.connect().await.resumable().await;
        other.resume(json!({"leaseId": lease})).await.0.assert_echoes().await;
    }
    let bob = exact.token_for("bob", &[]).await;
    for (node, change, status) in [(ahead, "revoke", 401), (behind, "unrevoke", 200)] {
        node.admin(&[change, "--subject", "bob"]).await;
        for node in &cluster.nodes {
            until_it_says(change, async || status_of(node, &bob).await == status).await;
        }
    }
    assert_none_was_removed(&cluster);

    // This takes five heartbeats, in which the others also look at every timer.
    drop(cluster.nodes.pop());
    cluster.whole().await;
    assert!(cluster.nodes[0].read(&route).await["lastRunId"].is_null());
    for (run, prompt) in &runs {
        assert_eq!(run.decide(prompt, "allow_once").await.0, 200);
        assert_eq!(count(&run.records().await, "permission_request"), 1);
        run.result().await;
    }
    assert_eq!(marks.sorted(), ["ahead", "behind", "exact"]);
}
