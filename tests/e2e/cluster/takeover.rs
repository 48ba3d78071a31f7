//! The runs of a node that is killed or paused go on elsewhere.

use rustix::process::Signal;

use super::common::*;
use crate::runs::common::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_killed_nodes_runs_go_on_elsewhere_and_no_acting_call_is_repeated() {
    let (mut provider, marks) = (Provider::start().await, Marks::new());
    let mut cluster = Cluster::start(|| acting().provider(&provider)).await;
    let mut doomed = cluster.nodes.remove(0);
    let [b, c] = &cluster.nodes[..] else { unreachable!() };

    let talking = start_named(&doomed, "talking").await;
    let mut viewers = [at(b, &talking).events(None).await, at(c, &talking).events(None).await];
    let (mut cut_off, mut half) = (talking.events(None).await, provider.next().await);
    half.token("half an ans");
    for viewer in viewers.iter_mut().chain([&mut cut_off]) {
        viewer.until("token").await;
    }

    let acts = start_named(&doomed, "acting").await;
    provider.next().await.call(&[("shell", &marks.adding("ran"))]);
    provider.next().await.call(&[("shell", &marks.adding_and("running", "sleep 20"))]);
    eventually("the second command", || marks.sorted().len() == 2).await;

    let asking = doomed.runs().start(json!({"input": "asking", "approve": "ask"})).await;
    provider.next().await.call(&[("shell", &marks.adding("allowed"))]);
    let prompt = asking.pending().await;

    let (tied, _open) = doomed.runs().stream(json!({"input": "tied", "threadId": "tied"})).await;
    let keyed = |node: &Gateway| {
        node.runs().posting(&json!({"input": "keyed"})).header("idempotency-key", "k").send()
    };
    let _cut = (provider.next().await, keyed(&doomed).await.unwrap(), provider.next().await);

    doomed.kill().await;
    assert_eq!(at(c, &asking).decide(&prompt, "allow_once").await.0, 200);
    let repeated = keyed(b).await.unwrap();
    let again = requests(&mut provider, 4).await;
    assert_eq!(again.keys().collect::<Vec<_>>(), ["acting", "asking", "keyed", "talking"]);
    assert_has(&again["acting"].conversation()[4], "may have");
    again.into_values().for_each(|request| drop(request.say("done")));

    for viewer in &mut viewers {
        assert_eq!(viewer.rest().await.last().unwrap()["result"], "done");
        assert_eq!(viewer.text(), "done");
        assert!(viewer.seen.is_sorted_by(|one, next| one.0 < next.0), "{:?}", viewer.seen);
    }
    let rest = at(c, &talking).events(Some(cut_off.last_id())).await.rest().await;
    assert_eq!(shown_text(cut_off.seen.iter().map(|it| &it.1).chain(&rest)), "done");
    assert_eq!(streamed(repeated).await.last().unwrap()["result"], "done");
    for run in [&acts, &asking] {
        assert_eq!(at(b, run).result().await, "done");
    }
    assert_ended(&at(b, &tied).reaches("cancelled").await, "cancelled", "hung_up");
    assert_eq!(marks.sorted(), ["allowed", "ran", "running"]);
    assert_eq!(said(c, "talking").await, json!(["talking", "done"]));
    assert_eq!(said(c, "tied").await, json!(["tied"]));
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_paused_gateway_loses_its_runs_and_neither_acts_nor_saves_afterwards() {
    pause_a_node(|gateway| vec![gateway]).await;
}

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_gateway_paused_with_its_children_neither_acts_nor_saves_afterwards() {
    pause_a_node(|gateway| [vec![gateway], process::children(gateway)].concat()).await;
}

/// While the node is paused, the model tells two of its runs to act, and gives two their last reply.
/// When it wakes, one of each has ended elsewhere, and the other is still open there.
async fn pause_a_node(processes: impl Fn(i32) -> Vec<i32>) {
    const NAMES: [&str; 4] = ["acts-ended", "acts-open", "saves-ended", "saves-open"];
    let (mut provider, marks) = (Provider::start().await, Marks::new());
    let cluster = Cluster::start(|| acting().provider(&provider)).await;
    let [paused, b, c] = &cluster.nodes[..] else { unreachable!() };
    let mut runs = Vec::new();
    for name in NAMES {
        runs.push(start_named(paused, name).await);
    }
    let stale = requests(&mut provider, NAMES.len()).await;
    let mut viewers = Vec::new();
    for run in &runs {
        assert_eq!(claimer(&cluster, run).await, 0);
        viewers.extend([run.events(None).await, at(b, run).events(None).await]);
    }

    let processes = processes(paused.pid);
    processes.iter().for_each(|pid| process::signal(*pid, Signal::STOP));
    for (name, mut request) in stale {
        request.token("stale");
        match name.starts_with("acts") {
            true => request.call(&[("shell", &marks.adding("stale"))]),
            false => request.finish("stop"),
        };
    }
    for (name, request) in requests(&mut provider, NAMES.len()).await {
        request.call(&[("shell", &marks.adding(&name))]);
    }
    let mut last = requests(&mut provider, NAMES.len()).await;
    for index in [0, 2] {
        last.remove(NAMES[index]).unwrap().say("fresh");
        assert_eq!(at(c, &runs[index]).result().await, "fresh");
    }

    processes.iter().for_each(|pid| process::signal(*pid, Signal::CONT));
    paused.logged(NAMES.len(), "lease ended").await;
    last.into_values().for_each(|request| drop(request.say("fresh")));
    for (run, name) in runs.iter().zip(NAMES) {
        assert_eq!(at(c, run).result().await, "fresh");
        assert_eq!(shown_text(&at(c, run).records().await), "fresh");
        let saved = said(c, name).await;
        assert!(saved.as_array().unwrap().len() == 4 && saved[3] == "fresh", "{saved}");
    }
    for viewer in &mut viewers {
        assert_eq!(viewer.rest().await.last().unwrap()["result"], "fresh");
        assert_eq!(viewer.text(), "fresh");
    }
    assert_eq!(marks.sorted(), NAMES);

    paused.logged(1, WAS_REMOVED).await;
    cluster.whole().await;
    let later = start_named(paused, "later").await;
    let reply = provider.next().await;
    assert_eq!(claimer(&cluster, &later).await, 0);
    assert_eq!(reply.say("back")["messages"][1]["content"], "later");
    assert_eq!(later.result().await, "back");
}
