//! What SIGTERM does to runs.

use rustix::process::Signal;

use super::common::*;
use crate::support::*;

async fn draining(gateway: &Gateway) {
    process::signal(gateway.pid, Signal::TERM);
    gateway.logged(1, "draining").await;
}

fn patient() -> Setup {
    parking().set("runs.park_after", "1h").set("server.drain_timeout", "10m")
}

#[tokio::test]
async fn a_waiting_run_and_its_viewers_do_not_hold_up_the_exit() {
    let mut gateway = patient().start().await;
    let runs = gateway.runs();
    let run = runs.start(calling(json!({"threadId": "t"}))).await;
    let queued = runs.start(json!({"input": "next", "threadId": "t", "onBusy": "enqueue"})).await;
    let mut viewer = run.events(None).await;
    let request = viewer.until("tool_request").await;
    let cursor = viewer.last_id();
    assert!(gateway.stop().await.success());
    assert_includes(&viewer.until("error").await, &json!({"kind": "draining"}));

    gateway.start_again().await;
    assert_eq!(run.respond(&request, "found").await.0, 200);
    assert_eq!(shown_text(&run.events(Some(cursor)).await.rest().await), "found");
    assert_eq!(queued.result().await, "next");
}

#[tokio::test]
async fn a_background_run_stops_at_its_next_checkpoint_and_no_request_is_repeated() {
    let mut provider = Provider::start().await;
    let mut gateway = patient().provider(&provider).start().await;
    let run = gateway.runs().start(json!({"input": "go"})).await;
    // More deploys than a run may have crashes.
    for step in 0..5 {
        let mut reply = provider.next().await;
        assert_eq!(reply.conversation().as_array().unwrap().len(), 1 + 2 * step);
        draining(&gateway).await;
        let refused = gateway.runs().post(json!({"input": "new", "background": true})).await;
        assert_refused(refused, 503, "draining");
        reply.token("step ");
        reply.call(&[("any", "{}")]);
        assert!(gateway.exited().await.success());
        gateway.start_again().await;
    }
    provider.next().await.say("done");
    assert_eq!(shown_text(&run.records().await), "step step step step step done");
    assert_eq!(run.get().await["usage"]["total_tokens"], 6 * 9);
}

#[tokio::test]
async fn an_open_response_may_finish_over_several_steps() {
    let mut provider = Provider::start().await;
    let mut gateway = patient().provider(&provider).start().await;
    let (_, response) = gateway.runs().stream(json!({"input": "go"})).await;
    let reply = provider.next().await;
    draining(&gateway).await;
    reply.call(&[("any", "{}")]);
    provider.next().await.say("done");
    assert_eq!(streamed(response).await.last().unwrap()["result"], "done");
    assert!(gateway.exited().await.success());
}

#[tokio::test]
async fn at_the_deadline_a_background_run_is_left_to_the_next_start_and_a_response_fails() {
    let mut provider = Provider::start().await;
    let mut gateway = patient().set("server.drain_timeout", "1s").provider(&provider).start().await;
    let background = gateway.runs().start(json!({"input": "background"})).await;
    let (foreground, response) = gateway.runs().stream(json!({"input": "foreground"})).await;
    let _never_answered = (provider.next().await, provider.next().await);
    assert!(gateway.stop().await.success());
    assert_includes(
        streamed(response).await.last().unwrap(),
        &json!({"type": "result", "is_error": true, "error": {"kind": "draining"}}),
    );

    gateway.start_again().await;
    assert_eq!(provider.next().await.say("done")["messages"][1]["content"], "background");
    assert_eq!(background.result().await, "done");
    assert!(foreground.wait().await["error"].is_object());
}
