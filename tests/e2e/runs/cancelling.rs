//! Stopping a run, and what a new run does when its thread has an open one.

use super::common::*;
use crate::support::*;

fn on_thread(input: &str, on_busy: &str) -> Value {
    json!({"input": input, "threadId": "t", "onBusy": on_busy})
}

#[tokio::test]
async fn cancelling_a_running_run_stops_the_model_and_saves_what_it_said() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let (run, response) = gateway.runs().stream(on_thread("go", "reject")).await;
    let (mut viewer, mut reply) = (run.events(None).await, provider.next().await);
    reply.token("so far");
    viewer.until("token").await;

    let (status, cancelled) = run.cancel().await;
    assert_eq!((status, &cancelled["result"]), (200, &json!("so far")));
    assert_ended(&cancelled, "cancelled", "cancelled");
    let last = messages(&gateway, "t").await.pop().unwrap();
    assert_includes(&last, &json!({"content": "so far", "stop_reason": "interrupted"}));
    reply.abandoned().await;
    assert_eq!(streamed(response).await.last(), Some(&viewer.until("result").await));
    assert_eq!(run.cancel().await, (200, cancelled));
}

#[tokio::test]
async fn cancelling_a_waiting_run_saves_its_turn_and_frees_its_thread() {
    for (is_parked, setup) in parked_and_not() {
        let mut gateway = setup.start().await;
        let run = gateway.runs().start(paying(json!({"threadId": "t"}))).await;
        let prompt = run.pending().await;
        if is_parked {
            until_no_lease(&gateway).await;
            gateway.crash_and_restart().await;
        }
        assert_ended(&run.cancel().await.1, "cancelled", "cancelled");
        assert_refused(run.decide(&prompt, "allow_once").await, 409, "not_pending");
        assert_refused(run.steer("more").await, 409, "run_ended");
        let saved = messages(&gateway, "t").await;
        assert_eq!((saved.len(), &saved[2]["status"]), (3, &json!("interrupted")), "{saved:?}");
        assert_eq!(count(&run.records().await, "tool_request"), 0);
        assert_eq!(gateway.runs().start(on_thread("next", "reject")).await.result().await, "next");
    }
}

#[tokio::test]
async fn a_cancelled_queued_run_never_starts_and_an_ended_run_stays_as_it_is() {
    let gateway = parking().start().await;
    let runs = gateway.runs();
    let (first, request) = parked(&gateway, calling(json!({"threadId": "t"}))).await;
    let second = runs.start(on_thread("second", "enqueue")).await;
    let third = runs.start(on_thread("third", "enqueue")).await;
    assert_ended(&second.cancel().await.1, "cancelled", "cancelled");
    assert_eq!(types(&second.records().await), "error result");
    assert_eq!(third.get().await["status"], "queued");

    first.respond(&request, "found").await;
    let completed = third.reaches("completed").await;
    assert_eq!(third.cancel().await, (200, completed));
    assert!(!said(&gateway, "t").await.to_string().contains("second"));
}

#[tokio::test]
async fn a_hang_up_cancels_a_foreground_run_even_while_it_is_parked() {
    let gateway = parking().start().await;
    let (run, response) = gateway.runs().stream(calling(json!({"threadId": "t"}))).await;
    run.pending().await;
    until_no_lease(&gateway).await;
    drop(response);
    assert_ended(&run.reaches("cancelled").await, "cancelled", "hung_up");
    assert_eq!(said(&gateway, "t").await[0], "/call host__t");
}

#[tokio::test]
async fn a_busy_thread_refuses_a_run_by_default_and_nothing_is_stored() {
    for (is_parked, setup) in parked_and_not() {
        let gateway = setup.start().await;
        let runs = gateway.runs();
        let first = runs.start(calling(json!({"threadId": "t"}))).await;
        let request = first.pending().await;
        if is_parked {
            until_no_lease(&gateway).await;
        }
        for more in [json!({}), json!({"background": true}), json!({"onBusy": "reject"})] {
            let body = with(json!({"input": "x", "threadId": "t"}), more);
            assert_refused(runs.post(body).await, 409, "busy");
        }
        assert_eq!(runs.ids("").await, std::slice::from_ref(&first.id));
        first.respond(&request, "undisturbed").await;
        assert_eq!(first.result().await, "undisturbed");
    }
}

#[tokio::test]
async fn queued_runs_take_their_thread_in_order_across_a_restart_and_a_failure() {
    let mut provider = Provider::start().await;
    let mut gateway = parking().provider(&provider).start().await;
    let runs = gateway.runs();
    let mut queue = Vec::new();
    for input in ["one", "two", "three"] {
        queue.push(runs.start(on_thread(input, "enqueue")).await);
    }
    let _cut = provider.next().await;
    assert_eq!(runs.ids("status=queued").await, [&*queue[2].id, &queue[1].id]);
    gateway.crash_and_restart().await;
    let (_, foreground) = runs.stream(on_thread("four", "enqueue")).await;

    provider.next().await.say("1");
    provider.next().await.refuse(401, "text/plain", "no");
    provider.next().await.say("3");
    provider.next().await.say("4");
    assert_eq!(streamed(foreground).await.last().unwrap()["result"], "4");
    assert_eq!(runs.ids("status=failed").await, [&*queue[1].id]);
    assert_eq!(said(&gateway, "t").await, json!(["one", "1", "two", "three", "3", "four", "4"]));
}

#[tokio::test]
async fn a_queued_run_waits_for_a_sockets_turn_too() {
    let gateway = Setup::new().start().await;
    let options = json!({"threadId": "t", "tools": [read_tool("t")]});
    let (mut client, session) = gateway.client_in_session(options).await;
    client.start_turn(&session, "/call host__t").await;
    let call = client.event("tool_request").await;
    assert_refused(gateway.runs().post(on_thread("x", "reject")).await, 409, "busy");
    let run = gateway.runs().start(on_thread("after", "enqueue")).await;
    assert_eq!(run.try_get("?wait=200ms").await.1["result"], Value::Null);
    client.respond(&call, "first").await;
    assert_eq!(text(&client.finish_turn().await), "first");
    assert_eq!(run.result().await, "after");
}

#[tokio::test]
async fn interrupt_replaces_every_open_run_of_the_thread() {
    for is_background in [false, true] {
        let gateway = parking().start().await;
        let runs = gateway.runs();
        let (first, _) = parked(&gateway, calling(json!({"threadId": "t"}))).await;
        let queued = runs.start(on_thread("never", "enqueue")).await;

        let forbidden = with(
            on_thread("x", "interrupt"),
            json!({"builtins": true, "background": is_background}),
        );
        assert_refused(runs.post(forbidden).await, 403, "forbidden");
        let blank = with(on_thread(" ", "interrupt"), json!({"background": is_background}));
        assert_eq!(runs.post(blank).await.0, 400);
        assert_eq!(first.get().await["status"], "waiting");

        let body = with(on_thread("instead", "interrupt"), json!({"background": is_background}));
        let response = runs.posting(&body).send().await.unwrap();
        assert_eq!(runs.run_of(&response).result().await, "instead");
        for replaced in [first, queued] {
            assert_ended(&replaced.get().await, "cancelled", "replaced");
        }
        let saved = messages(&gateway, "t").await;
        let questions = saved.iter().filter(|it| it["role"] == "user").map(|it| &it["content"]);
        assert_eq!(questions.collect::<Vec<_>>(), ["/call host__t", "instead"]);
    }
}

#[tokio::test]
async fn a_cancel_overtakes_a_run_that_waits_for_room_and_keeps_a_result_that_was_accepted() {
    let gateway = parking().set("limits.leases_per_user", "1").start().await;
    let (older, first) = parked(&gateway, calling(json!({}))).await;
    let (newer, second) = parked(&gateway, calling(json!({"threadId": "t"}))).await;
    let socket = gateway.connect().await;
    assert_eq!(older.respond(&first, "one").await.0, 200);
    assert_eq!(newer.respond(&second, "two").await.0, 200);

    assert_ended(&newer.cancel().await.1, "cancelled", "cancelled");
    assert_eq!(said(&gateway, "t").await[2], "two");
    assert_eq!(older.get().await["status"], "queued");
    drop(socket);
    assert_eq!(older.result().await, "one");
}
