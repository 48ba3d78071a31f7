//! Runs on a real full disk.

use std::fs;
use std::path::PathBuf;

use super::common::*;
use crate::gateway::full_disk::on_a_small_disk;
use crate::support::*;

/// More than any room that the store has kept for itself.
fn long(word: &str) -> String {
    word.repeat((160 << 10) / word.len())
}

/// Returns the file that takes up the room.
fn fill(gateway: &Gateway) -> PathBuf {
    let filler = format!("/proc/{}/root{}/filler", gateway.pid, gateway.data_dir().display());
    assert!(fs::write(&filler, vec![0; 4 << 20]).is_err());
    filler.into()
}

fn setup() -> Setup {
    on_a_small_disk().set("runs.park_after", "1ms")
}

#[tokio::test]
#[ignore = "needs `unshare` and the right to make a user namespace"]
async fn new_runs_are_refused_while_reading_sockets_and_ephemeral_runs_go_on() {
    let admin = free_address();
    let gateway = setup().set("server.admin_listen", &admin.to_string()).start().await;
    let runs = gateway.runs();
    let ended = runs.start(json!({"input": "kept", "threadId": "kept"})).await;
    let spare = runs.start(json!({"input": "spare", "threadId": "spare"})).await;
    assert_eq!((ended.result().await, spare.result().await), ("kept".into(), "spare".into()));
    let (waiting, request) = parked(&gateway, calling(json!({}))).await;
    let filler = fill(&gateway);

    for more in [json!({}), json!({"background": true})] {
        let refused = runs.post(with(json!({"input": long("new")}), more)).await;
        assert_has(assert_refused(refused, 503, "no_capacity"), "full");
    }
    assert_refused(waiting.respond(&request, &long("answer")).await, 503, "no_capacity");
    let (_, metrics) = gateway.get(format!("http://{admin}/metrics")).await;
    let errors = metrics.lines().find_map(|it| it.strip_prefix("jangate_store_errors_total "));
    assert!(errors.unwrap().parse::<u64>().unwrap() >= 3, "{metrics}");
    assert_eq!(waiting.get().await["pending"], json!([request]));
    assert_eq!(runs.ids("").await.len(), 3);
    assert_eq!(shown_text(&ended.records().await), "kept");

    let ephemeral = runs.start(calling(json!({"ephemeral": true}))).await;
    ephemeral.respond(&ephemeral.pending().await, "in memory").await;
    assert_eq!(ephemeral.result().await, "in memory");
    let (mut socket, session) = gateway.client_in_session(json!({"ephemeral": true})).await;
    assert_eq!(text(&socket.turn(&session, "still here").await), "still here");
    assert_eq!(said(&gateway, "kept").await, json!(["kept", "kept"]));
    let deleted = gateway.request("DELETE", "/v1/threads/spare", &gateway.token, Value::Null).await;
    assert!(deleted.0 < 300, "{deleted:?}");

    fs::remove_file(filler).unwrap();
    until_it_says("the deleted thread's run to go", async || spare.try_get("").await.0 == 404)
        .await;
    assert_eq!(waiting.respond(&request, "now").await.0, 200);
    assert_eq!(waiting.result().await, "now");
}

#[tokio::test]
#[ignore = "needs `unshare` and the right to make a user namespace"]
async fn an_open_run_shows_its_text_but_does_not_act_until_there_is_room() {
    let mut provider = Provider::start().await;
    let gateway = setup().provider(&provider).start().await;
    let run = gateway.runs().start(calling(json!({"threadId": "t"}))).await;
    let (mut reply, mut viewer) = (provider.next().await, run.events(None).await);
    let filler = fill(&gateway);
    reply.token(&long("text"));
    reply.call(&[("host__t", "{}")]);
    viewer.until("tool_call").await;
    assert_includes(
        &run.try_get("?wait=500ms").await.1,
        &json!({"status": "running", "pending": []}),
    );

    fs::remove_file(filler).unwrap();
    run.respond(&viewer.until("tool_request").await, "found").await;
    provider.next().await.say("done");
    assert_eq!(run.result().await, "done");
    assert!(shown_text(&run.records().await) == long("text") + "done");
    assert!(said(&gateway, "t").await == json!(["/call host__t", long("text"), "found", "done"]));
}

#[tokio::test]
#[ignore = "needs `unshare` and the right to make a user namespace"]
async fn a_run_that_ends_or_is_cancelled_meanwhile_loses_nothing() {
    let mut provider = Provider::start().await;
    let gateway = setup().provider(&provider).start().await;
    let ending = gateway.runs().start(json!({"input": "go", "threadId": "ending"})).await;
    let mut last = provider.next().await;
    let (cancelled, response) =
        gateway.runs().stream(json!({"input": "go", "threadId": "cut"})).await;
    let mut cut = provider.next().await;
    let mut viewers = [ending.events(None).await, cancelled.events(None).await];
    let filler = fill(&gateway);
    last.token(&long("whole"));
    last.finish("stop");
    cut.token("half");
    for viewer in &mut viewers {
        viewer.until("token").await;
    }
    drop(response);
    cut.abandoned().await;
    assert_eq!(ending.try_get("?wait=500ms").await.1["status"], "running");

    fs::remove_file(filler).unwrap();
    assert!(ending.result().await == long("whole"));
    assert!(said(&gateway, "ending").await == json!(["go", long("whole")]));
    // A run that is told to stop does not wait for room in its thread's file, and says so.
    let stopped = cancelled.wait().await;
    if stopped["error"]["kind"] != "not_saved" {
        assert_ended(&stopped, "cancelled", "hung_up");
        assert_eq!(said(&gateway, "cut").await, json!(["go", "half"]));
    }
    assert_eq!(stopped["result"], "half");
    assert_eq!(shown_text(&cancelled.records().await), "half");
}

#[tokio::test]
#[ignore = "needs `unshare` and the right to make a user namespace, and takes 20 seconds"]
async fn after_a_long_wait_a_run_gives_up_its_child_and_its_viewers_and_still_goes_on() {
    let mut provider = Provider::start().await;
    let gateway = setup().provider(&provider).start().await;
    let run = gateway.runs().start(calling(json!({}))).await;
    let (mut reply, mut viewer) = (provider.next().await, run.events(None).await);
    let filler = fill(&gateway);
    reply.token(&long("text"));
    reply.call(&[("host__t", "{}")]);
    assert_eq!(viewer.until("error").await["kind"], "no_capacity");
    until_no_lease(&gateway).await;

    fs::remove_file(filler).unwrap();
    let answering = async {
        loop {
            let request = provider.next().await;
            // The reply is asked for again if it was its text that could not be stored.
            match request.conversation().as_array().unwrap().len() {
                1 => request.call(&[("host__t", "{}")]),
                _ => request.say("done"),
            };
        }
    };
    let finishing = async {
        assert_eq!(run.respond(&run.pending().await, "found").await.0, 200);
        assert_eq!(run.result().await, "done");
    };
    tokio::select! { () = finishing => {}, () = answering => {} }
    let rest = run.events(Some(viewer.last_id())).await.rest().await;
    assert_eq!(count(&rest, "tool_request"), 1);
    let shown = shown_text(viewer.seen.iter().map(|it| &it.1).chain(&rest));
    assert!(shown == shown_text(&run.records().await));
}
