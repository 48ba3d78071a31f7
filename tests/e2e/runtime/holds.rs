//! How the runtime honours a thread's hold. `runs/holds.rs` has the holds that the gateway places.

use std::fs;

use super::host::{Host, THREAD, WRITE};
use crate::support::*;

/// The SHA-256 of [`THREAD`].
const HOLD_NAME: &str = "e3b98a4da31a127d4bde6e43033f66ba274cab0eb7eb1c70ec41402bf6273dd8";

/// It holds the thread for the run `r`, until the year 2100.
fn stored_hold() -> String {
    fs::read_to_string(in_repository("tests/formats/hold-v1.json")).unwrap()
}

fn place(host: &Host, hold: &str) {
    let folder = host.home.path().join(".local/share/jangate/holds");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(HOLD_NAME), hold).unwrap();
}

#[tokio::test]
async fn a_held_thread_can_be_read_and_is_changed_only_by_its_run() {
    for has_file in [false, true] {
        let mut host = Host::new(json!({"builtins": true})).await;
        if has_file {
            host.plain_turn("before").await;
        }
        place(&host, &stored_hold());
        host.start(json!({})).await;
        host.model().await.call(&[WRITE]);
        let prompt = host.event("permission_request").await;
        host.peer.hang_up().await;
        soon("the exit", host.process.wait()).await.unwrap();
        host.restart().await;

        for (method, params) in [
            ("turn/start", json!({"sessionId": THREAD, "input": "me too"})),
            ("turn/start", json!({"sessionId": THREAD, "input": "me too", "runId": "other"})),
            ("session/history/set", json!({"sessionId": THREAD, "keep": 0})),
            ("session/reset", json!({"sessionId": THREAD})),
            ("thread/update", json!({"threadId": THREAD, "title": "new"})),
            ("thread/delete", json!({"threadId": THREAD})),
        ] {
            let error = host.peer.err(method, params).await;
            assert_includes(&error, &json!({"code": -32001, "data": {"retryable": true}}));
        }
        let listed = host.peer.ok("thread/list", json!({})).await;
        assert_eq!(listed["threads"].as_array().unwrap().len(), usize::from(has_file));
        match has_file {
            true => assert_eq!(host.saved().await, json!(["before", "plain"])),
            false => host.assert_nothing_is_saved().await,
        }

        place(&host, &stored_hold().replace("\"r\"", "\"other\""));
        assert_eq!(host.peer.err("turn/continue", host.continuation()).await["code"], -32001);
        place(&host, &stored_hold());
        host.peer.ok("turn/continue", host.continuation()).await;
        host.peer.decide(&prompt, "deny").await;
        host.model().await.say("done");
        assert_eq!(host.completed().await["stopReason"], "completed");
    }
}

#[tokio::test]
async fn a_torn_damaged_or_expired_hold_holds_nothing() {
    let (mut host, whole) = (Host::new(json!({})).await, stored_hold());
    let expired = whole.replace("4102444800000", "1700000000000");
    for hold in ["", &whole[..whole.len() - 4], &"\0".repeat(1 << 20), "[]\n", &expired] {
        place(&host, hold);
        host.plain_turn("go").await;
    }
    assert_eq!(host.peer.saved(THREAD).await.len(), 10);
}

#[tokio::test]
async fn a_process_that_lags_keeps_no_other_from_its_run_and_saves_nothing_twice() {
    for is_deleted in [false, true] {
        let mut host = Host::new(json!({})).await;
        place(&host, &stored_hold());
        host.start(json!({})).await;
        host.model().await.say("done");
        let last =
            host.peer.until("item/checkpoint").await.pop().unwrap()["params"]["event"].take();
        host.data += last["data"].as_str().unwrap();

        let (peer, process) = on_pipes(&mut agent(host.home.path(), "rpc"));
        let mut old = std::mem::replace(&mut host.peer, peer);
        let _old_process = std::mem::replace(&mut host.process, process);
        host.peer.handshake().await;
        host.peer.session(host.options.clone()).await;
        host.peer.ok("turn/continue", host.continuation()).await;
        assert_eq!(host.completed().await["stopReason"], "completed");
        place(&host, "");
        if is_deleted {
            host.peer.ok("thread/delete", json!({"threadId": THREAD})).await;
        }

        let answer = json!({"runId": "r", "sequence": last["sequence"], "stored": true});
        old.ok("checkpoint/respond", answer).await;
        let ended = old.finish_turn().await.pop().unwrap()["params"].take();
        if is_deleted {
            assert_eq!(ended["kind"], "thread_changed");
            host.assert_nothing_is_saved().await;
        } else {
            assert_eq!(ended["stopReason"], "completed");
            assert_eq!(host.saved().await, json!(["go", "done"]));
        }
    }
}
