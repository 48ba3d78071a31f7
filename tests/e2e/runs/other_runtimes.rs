//! Runs on a runtime that has no checkpoints, such as `jan`.

use super::common::*;
use crate::support::*;

/// A background run on the gateway's first puppet, which waits for the call `r`.
async fn waiting_on_puppet(setup: Setup) -> (Gateway, Run, Value, Puppet) {
    let gateway = setup.puppets().start().await;
    let runs = gateway.runs();
    let (run, mut child) = tokio::join!(runs.start(calling(json!({}))), async {
        let mut child = gateway.puppet(1).await;
        let hello = child.expect("initialize").await;
        child.reply(&hello, json!({})).await;
        child.expect("initialized").await;
        let session = child.expect("session/start").await;
        child.reply(&session, json!({"sessionId": "S"})).await;
        let turn = child.expect("turn/start").await;
        assert_eq!(turn["params"].get("runId"), None);
        child.reply(&turn, json!({"turnId": "T"})).await;
        child
    });
    child.request_tool("r").await;
    let request = run.pending().await;
    (gateway, run, request, child)
}

#[tokio::test]
async fn it_keeps_its_child_while_it_waits_and_is_steered_and_answered() {
    let (_gateway, run, request, mut child) = waiting_on_puppet(parking()).await;
    assert_eq!(run.steer("be brief").await.0, 202);
    let steer = child.expect("turn/steer").await;
    assert_eq!(steer["params"]["input"], "be brief");
    child.reply(&steer, json!({})).await;

    assert_eq!(run.respond(&request, "found").await.0, 200);
    let answer = child.expect("tool/respond").await;
    assert_includes(&answer["params"], &json!({"requestId": "r", "content": "found"}));
    child.reply(&answer, json!({})).await;
    child.say(item(json!({"type": "token", "text": "done"}))).await;
    child.complete_turn("completed").await;
    assert_eq!(child.read_line().await, None);
    drop(child);
    assert_eq!(run.result().await, "done");
}

#[tokio::test]
async fn it_fails_when_its_child_or_its_gateway_dies() {
    for is_gateway_killed in [false, true] {
        let (mut gateway, run, request, child) = waiting_on_puppet(parking()).await;
        if is_gateway_killed {
            gateway.crash_and_restart().await;
        }
        drop(child);
        assert_ended(&run.reaches("failed").await, "failed", "runtime_exited");
        assert_refused(run.respond(&request, "late").await, 409, "not_pending");
        assert_eq!(count(&run.records().await, "tool_request"), 1);
    }
}

#[tokio::test]
async fn it_waits_only_as_long_as_a_socket_does() {
    let setup = parking().set("limits.answer_timeout", "2s");
    let (_gateway, run, _, mut child) = waiting_on_puppet(setup).await;
    let interrupt = child.expect("turn/interrupt").await;
    child.complete_turn("interrupted").await;
    child.reply(&interrupt, json!({})).await;
    assert_eq!(child.read_line().await, None);
    drop(child);
    assert_ended(&run.reaches("failed").await, "failed", "answer_timeout");
}

#[tokio::test]
async fn it_is_cancelled_even_if_its_child_dies_of_the_interrupt() {
    let (_gateway, run, _, mut child) = waiting_on_puppet(parking()).await;
    let dying = async move { child.expect("turn/interrupt").await };
    let ((_, ended), _) = tokio::join!(run.cancel(), dying);
    assert_ended(&ended, "cancelled", "cancelled");
}
