//! How runs share leases, sessions and the pool with sockets and with each other.

use futures_util::future::join_all;

use super::common::*;
use crate::support::*;

/// Each setting that can leave alice without room, and the status that she then gets.
const LIMITS: [(&str, u16); 3] =
    [("limits.leases_per_user", 429), ("limits.sessions_per_user", 429), ("pool.max", 503)];

/// Runs park only when they are asked to, and nobody waits long for a full pool.
fn limited(key: &str, limit: usize) -> Setup {
    let setup = Setup::new().set("runs.park_after", "1h").set("pool.wait_timeout", "1ms");
    setup.set(key, &limit.to_string())
}

async fn waiting(gateway: &Gateway) -> (Run, Value) {
    let run = gateway.runs().start(calling(json!({}))).await;
    let request = run.pending().await;
    (run, request)
}

async fn finish((run, request): (Run, Value)) {
    assert_eq!(run.respond(&request, &run.id).await.0, 200);
    assert_eq!(run.result().await, run.id);
}

fn has_parked(gateway: &Gateway, run: &Run) -> bool {
    gateway.log().lines().any(|line| line.contains("lease ended") && line.contains(&run.id))
}

/// The text of the request's first question.
fn question(request: &Exchange) -> String {
    request.conversation()[0][1].as_str().unwrap().into()
}

#[tokio::test]
async fn a_socket_takes_the_room_of_the_run_that_has_waited_longest() {
    for (key, _) in LIMITS {
        let gateway = limited(key, 2).start().await;
        let runs = [waiting(&gateway).await, waiting(&gateway).await];
        let mut socket = gateway.connect_as(if key == "pool.max" { "bob" } else { "alice" }).await;
        socket.assert_echoes().await;
        gateway.logged(1, "lease ended").await;
        assert_eq!(
            runs.each_ref().map(|(run, _)| has_parked(&gateway, run)),
            [true, false],
            "{key}"
        );
        // The first can go on only in the room of the second.
        for run in runs {
            finish(run).await;
        }
    }
}

#[tokio::test]
async fn neither_a_working_run_nor_another_users_gives_way() {
    for (key, status) in LIMITS {
        let mut provider = Provider::start().await;
        let gateway = limited(key, 1).provider(&provider).start().await;
        let mut bobs = None;
        if key != "pool.max" {
            let run = gateway.runs_of("bob").await.start(calling(json!({}))).await;
            provider.next().await.call(&[("host__t", "{}")]);
            run.pending().await;
            bobs = Some(run);
        }
        let working = gateway.runs().start(json!({"input": "go"})).await;
        let reply = provider.next().await;
        assert_eq!(gateway.runs().post(json!({"input": "now"})).await.0, status, "{key}");
        assert!(bobs.iter().chain([&working]).all(|run| !has_parked(&gateway, run)), "{key}");
        reply.say("done");
        assert_eq!(working.result().await, "done");
    }
}

#[tokio::test]
async fn sockets_that_come_together_each_get_a_waiting_runs_room() {
    for key in ["limits.leases_per_user", "pool.max"] {
        let gateway = limited(key, 4).set("pool.wait_timeout", "30s").start().await;
        let runs = join_all([(); 4].map(|()| waiting(&gateway))).await;
        let mut sockets = join_all([(); 4].map(|()| gateway.connect())).await;
        join_all(sockets.iter_mut().map(Peer::assert_echoes)).await;

        // An answered run has to wait for a socket to leave.
        let (run, request) = &runs[0];
        run.respond(request, "at last").await;
        assert_eq!(run.get().await["status"], "queued", "{key}");
        drop(sockets);
        assert_eq!(run.result().await, "at last");
        join_all(runs.into_iter().skip(1).map(finish)).await;
    }
}

#[tokio::test]
async fn an_answer_that_races_a_socket_for_the_one_lease_is_never_lost() {
    let gateway = limited("limits.leases_per_user", 1).without_rates().start().await;
    for _ in 0..8 {
        let (run, request) = waiting(&gateway).await;
        let (answered, socket) = tokio::join!(
            run.respond(&request, &run.id),
            gateway.try_connect("/v1/rpc", &gateway.token)
        );
        assert_eq!(answered.0, 200);
        match socket {
            Ok(mut socket) => socket.assert_echoes().await,
            Err(refused) => drop(assert_refused(refused, 429, "quota_exceeded")),
        }
        assert_eq!(run.result().await, run.id);
    }
}

#[tokio::test]
async fn waiting_runs_never_keep_queued_ones_from_starting() {
    for (key, _) in LIMITS {
        let gateway = limited(key, 2).start().await;
        let runs = join_all([(); 6].map(|()| waiting(&gateway))).await;
        join_all(runs.into_iter().map(finish)).await;
    }
}

#[tokio::test]
async fn a_socket_in_the_pools_queue_gets_the_room_of_a_run_that_begins_to_wait() {
    let mut provider = Provider::start().await;
    let setup = limited("pool.max", 1).set("pool.wait_timeout", "50s");
    let gateway = setup.provider(&provider).start().await;
    let run = gateway.runs().start(calling(json!({}))).await;
    let reply = provider.next().await;
    let begin_to_wait = async {
        let is_queued = async || gateway.me(&gateway.token).await["usage"]["leases"] == 2;
        until_it_says("the socket's admission", is_queued).await;
        reply.call(&[("host__t", "{}")]);
    };
    tokio::join!(gateway.connect(), begin_to_wait).0.handshake().await;
    assert_eq!(run.get().await["status"], "waiting");
}

#[tokio::test]
async fn background_runs_leave_an_eighth_to_the_foreground() {
    for key in ["limits.leases_per_user", "pool.max"] {
        let mut provider = Provider::start().await;
        let gateway = limited(key, 8).provider(&provider).start().await;
        let mut replies = Vec::new();
        for _ in 0..7 {
            gateway.runs().start(json!({"input": "early"})).await;
            replies.push(provider.next().await);
        }
        let last = gateway.runs().start(json!({"input": "last"})).await;
        let _foreground = gateway.runs().stream(json!({"input": "now"})).await;
        let reply = provider.next().await;
        assert_eq!((&*question(&reply), &last.get().await["status"]), ("now", &json!("queued")));
        reply.say("done");
        replies.remove(0).say("done");
        provider.next().await.say("in the end");
        assert_eq!(last.result().await, "in the end", "{key}");
    }
}

#[tokio::test]
async fn a_long_queue_of_one_users_does_not_hold_up_anothers() {
    let mut provider = Provider::start().await;
    let gateway = limited("pool.max", 2).provider(&provider).start().await;
    for (name, count) in [("alice", 6), ("bob", 2), ("cy", 2)] {
        let runs = gateway.runs_of(name).await;
        for number in 1..=count {
            runs.start(json!({"input": format!("{name} {number}")})).await;
        }
    }
    // One of alice's runs stays at work throughout, so each of the others' goes before her next.
    let (_held, mut reply) = (provider.next().await, provider.next().await);
    let mut order = Vec::new();
    for _ in 0..8 {
        reply.say("done");
        reply = provider.next().await;
        order.push(question(&reply));
    }
    order[..2].sort();
    order[2..4].sort();
    let expected = ["bob 1", "cy 1", "bob 2", "cy 2", "alice 3", "alice 4", "alice 5", "alice 6"];
    assert_eq!(order, expected);
}

#[tokio::test]
async fn a_parked_run_is_cancelled_and_saved_while_its_user_has_no_room() {
    let gateway = limited("limits.leases_per_user", 1).set("limits.sessions_per_user", "1");
    let gateway = gateway.start().await;
    let run = gateway.runs().start(calling(json!({"threadId": "t"}))).await;
    run.pending().await;
    let _socket = gateway.client_in_session(json!({})).await;
    assert_ended(&run.cancel().await.1, "cancelled", "cancelled");
    assert_eq!(messages(&gateway, "t").await[2]["status"], "interrupted");
}

#[tokio::test]
async fn a_runs_frames_and_checkpoints_use_none_of_its_users_frame_rate() {
    let mut provider = Provider::start().await;
    let setup = Setup::with_crm().set("limits.frames_per_minute", "10");
    let gateway = setup.provider(&provider).start().await;
    let mut host = gateway.host(json!({})).await;
    let run = gateway.runs().start(json!({"input": "go"})).await;
    for _ in 0..12 {
        provider.next().await.call(&[("host__lookup", "{}")]);
        answer_call(&mut host, "found").await;
    }
    provider.next().await.say("done");
    assert_eq!(run.wait().await["result"], "done");
}
