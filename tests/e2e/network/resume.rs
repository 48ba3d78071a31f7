//! Resuming a lease: after a lost connection, and after a page reload.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn a_resume_takes_over_from_a_connection_that_still_looks_open() {
    let gateway = Setup::new().start().await;
    let (mut stale, session) = gateway.client_in_session(json!({})).await;
    let lease = stale.resumable().await;
    let frames = stale.turn(&session, "one two three").await;

    // As if only the response and two events had arrived.
    let (mut fresh, state) = gateway.resume(json!({"leaseId": lease, "received": 3})).await;
    assert_eq!(stale.closed().await, (4409, "another connection resumed this lease".into()));
    assert_eq!((&state["received"], &state["highestRequestId"]), (&json!(3), &json!(4)));
    assert_eq!(state["sessions"], json!([{"sessionId": session}]));
    assert_eq!(fresh.finish_turn().await, frames[2..]);
    assert_eq!(text(&fresh.turn(&session, "same child").await), "same child");
    assert!(
        process::is_running(gateway.child(1).await)
            && gateway.log().matches("lease started").count() == 1
    );
}

#[tokio::test]
async fn a_repeated_request_gets_its_first_result_and_runs_once() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    let lease = client.resumable().await;
    let start = |input| {
        json!({"jsonrpc": "2.0", "id": "t", "method": "turn/start", "params": {"sessionId": session, "input": input}}).to_string()
    };
    client.send_text(&start("once")).await;
    let first = client.next().await;
    provider.next().await.say("done");
    client.finish_turn().await;

    let (mut client, _) =
        gateway.resume(json!({"leaseId": lease, "received": client.frames_read})).await;
    client.send_text(&start("once")).await;
    assert_eq!(client.next().await, first);
    client.send_text(&start("another body")).await;
    assert_ne!(client.next().await["result"], first["result"]);
    let conversation = json!([["user", "once"], ["assistant", "done"], ["user", "another body"]]);
    assert_eq!(provider.next().await.conversation(), conversation);
}

#[tokio::test]
async fn a_reloaded_page_rebuilds_the_turn_answers_what_is_open_and_sees_the_end() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let (mut page, session) = gateway.client_in_session(json!({"tools": [{"name": "t"}]})).await;
    let lease = page.resumable().await;
    page.start_turn(&session, "earlier").await;
    provider.next().await.say("old news");
    page.finish_turn().await;
    let turn = page.start_turn(&session, "do it twice").await;
    let mut reply = provider.next().await;
    reply.token("On it. ");
    reply.call(&[("host__t", "{}"); 2]);
    let mut seen = page.until("item/permission_request").await;
    page.ok("gateway/ack", json!({"received": page.frames_read})).await;

    for (pending, until) in
        [("perm-1", "tool_request"), ("host-1", "permission_request"), ("perm-2", "")]
    {
        page.reset();
        let state;
        (page, state) = gateway.resume(json!({"leaseId": lease})).await;
        assert_eq!(
            state["activeTurn"],
            json!({"sessionId": session, "turnId": turn, "input": "do it twice"})
        );
        assert_eq!(state["pending"], json!([pending]));
        for expected in &seen {
            assert_eq!(&page.next().await, expected);
        }
        let request = json!({"request_id": pending});
        match pending {
            "perm-1" => page.decide(&request, "allow_once").await,
            "host-1" => page.respond(&request, "did it").await,
            _ => break,
        }
        seen.extend(page.until(&format!("item/{until}")).await);
    }
    let late = page.err("tool/respond", json!({"requestId": "host-1", "content": "again"})).await;
    assert_eq!(kind(&late), (-32602, "not_pending"));
    page.decide(&json!({"request_id": "perm-2"}), "deny").await;
    provider.next().await.say("Half done.");
    seen.extend(page.finish_turn().await);
    assert_eq!(text(&seen), "On it. Half done.");

    // The count goes on from the reload, and a finished turn can still be rebuilt.
    let (_, state) = gateway.resume(json!({"leaseId": lease, "received": page.frames_read})).await;
    assert_eq!((&state["activeTurn"], &state["lastTurn"]["turnId"]), (&json!(null), &turn));
    assert_eq!(gateway.resume(json!({"leaseId": lease})).await.0.finish_turn().await, seen);
}

#[tokio::test]
async fn a_reloaded_page_may_reuse_an_id_that_the_child_still_owes_the_old_page() {
    let gateway = Setup::new().puppets().start().await;
    let (mut old, mut child) = (gateway.connect().await, gateway.puppet(1).await);
    let lease = old.resumable().await;
    old.send("old", json!({})).await;
    let owed = child.expect("old").await;

    let (mut new, _) = gateway.resume(json!({"leaseId": lease})).await;
    assert_eq!(owed["id"], new.send("new", json!({})).await);
    child.reply(&owed, json!("for the old page")).await;
    let asked = child.expect("new").await;
    child.reply(&asked, json!("for the new page")).await;
    assert_eq!(new.next().await["result"], "for the new page");
}

#[tokio::test]
async fn a_count_from_before_a_reload_gets_taken_over_and_disturbs_nothing() {
    let gateway = Setup::new().start().await;
    let (mut old, session) = gateway.client_in_session(json!({})).await;
    let lease = old.resumable().await;
    old.turn(&session, "before").await;
    let (mut page, state) = gateway.resume(json!({"leaseId": lease})).await;
    page.finish_turn().await;

    let mut stale = gateway.try_connect("/v1/rpc?resume=1", &gateway.token).await.unwrap();
    let params = json!({"leaseId": lease, "received": old.frames_read});
    assert_eq!(kind(&stale.err("gateway/resume", params).await), (-32010, "taken_over"));
    assert_eq!(text(&page.turn(&session, "still mine").await), "still mine");

    // The new page's own first count is good.
    gateway.resume(json!({"leaseId": lease, "received": state["received"]})).await;
}

#[tokio::test]
async fn a_lost_or_impossible_cursor_gets_replay_gap_and_disturbs_nothing() {
    let gateway = Setup::new().set("resume.buffer", "4KiB").start().await;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    let lease = client.resumable().await;
    client.turn(&session, "word ".repeat(100)).await;
    let received = client.frames_read;
    assert_eq!(
        kind(&client.err("gateway/ack", json!({"received": received + 1})).await),
        (-32010, "replay_gap")
    );

    let mut other = gateway.try_connect("/v1/rpc?resume=1", &gateway.token).await.unwrap();
    assert_eq!(other.err("session/list", json!({})).await["code"], -32600);
    assert_eq!(
        other.err("gateway/resume", json!({"leaseId": lease, "received": -1})).await["code"],
        -32602
    );
    let mut error = json!(null);
    for cursor in [json!(0), json!(received + 1), json!(null)] {
        error = other.err("gateway/resume", json!({"leaseId": lease, "received": cursor})).await;
        assert_eq!(kind(&error), (-32010, "replay_gap"));
    }
    client.ok("gateway/ping", json!({})).await;
    other
        .ok("gateway/resume", json!({"leaseId": lease, "received": error["data"]["oldest"]}))
        .await;
    other.finish_turn().await;
}

#[tokio::test]
async fn another_users_lease_is_as_unknown_as_one_that_never_was() {
    let gateway = Setup::new().start().await;
    let owner = HttpLease::create(&gateway.url(""), &gateway.token).await;
    let mut stream = owner.events(None).await;
    let token = gateway.token_for("mallory", &[]).await;
    let mut answers = Vec::new();
    for id in [owner.id.as_str().unwrap(), "0123456789abcdef0123456789abcdef", "%ff"] {
        let lease = HttpLease {
            url: gateway.url(&format!("/v1/leases/{id}")),
            token: token.clone(),
            id: json!(id),
        };
        let mut socket = gateway.try_connect("/v1/rpc?resume=1", &token).await.unwrap();
        let mut answer = vec![(0, socket.err("gateway/resume", json!({"leaseId": id})).await)];
        for (method, route) in
            [(Method::GET, "/events"), (Method::POST, "/rpc"), (Method::DELETE, "")]
        {
            answer.push(HttpLease::outcome(lease.request(method, route)).await);
        }
        answers.push(answer);
    }
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    assert_eq!(kind(&answers[0][0].1), (-32010, "unknown_lease"));
    assert!(
        answers[0][1..]
            .iter()
            .all(|(status, problem)| *status == 404 && problem["kind"] == "unknown_lease")
    );
    let listed = HttpLease::outcome(http().get(gateway.url("/v1/leases")).bearer_auth(token)).await;
    assert_eq!(listed, (200, json!({"leases": []})));

    owner.start_turn(json!({}), "undisturbed").await;
    assert_eq!(text(&stream.until("turn/completed").await), "undisturbed");
}

#[tokio::test]
async fn a_normal_close_or_the_end_of_the_grace_time_closes_stdin() {
    for grace in ["10m", "300ms"] {
        let gateway = Setup::with_crm().set("resume.grace", grace).start().await;
        let mut host = gateway.host(json!({})).await;
        let (mut client, _) = gateway.client_calling("lookup").await;
        let lease = client.resumable().await;
        host.event("tool_request").await;
        if grace == "10m" {
            client.close_normally().await
        } else {
            client.reset()
        }
        assert_eq!(host.event("tool_request_cancelled").await["reason"], "client_gone");
        gateway.logged(1, "a child exited").await;
        let mut late = gateway.try_connect("/v1/rpc?resume=1", &gateway.token).await.unwrap();
        assert_eq!(
            kind(&late.err("gateway/resume", json!({"leaseId": lease})).await),
            (-32010, "unknown_lease")
        );
    }
}

#[tokio::test]
async fn a_lease_that_did_not_ask_cannot_be_resumed() {
    let gateway = Setup::new().start().await;
    let mut client = gateway.connect().await;
    let (_, listed) =
        HttpLease::outcome(http().get(gateway.url("/v1/leases")).bearer_auth(&gateway.token)).await;
    let mut other = gateway.try_connect("/v1/rpc?resume=1", &gateway.token).await.unwrap();
    let error =
        other.err("gateway/resume", json!({"leaseId": listed["leases"][0]["leaseId"]})).await;
    assert_eq!(kind(&error), (-32010, "unknown_lease"));
    client.assert_echoes().await;
}

#[tokio::test]
async fn users_who_never_acknowledge_give_way_to_one_who_keeps_less() {
    let setup = Setup::new().set("limits.total_buffer", "3MiB").set("resume.buffer", "1MiB");
    let gateway = setup.with_admin().puppets().start().await;
    let mut held = Vec::new();
    let mut keep = async |subject, kibibytes| {
        let mut client = gateway.connect_as(subject).await;
        let (mut child, lease) = (gateway.puppet(held.len() + 1).await, client.resumable().await);
        child.accept_turn(&mut client).await;
        for _ in 0..kibibytes / 16 {
            child.say(item(json!({"type": "token", "text": "a".repeat(16 << 10)}))).await;
            client.next().await;
        }
        child.complete_turn("completed").await;
        client.finish_turn().await;
        held.push((client, child));
        lease
    };
    for subject in ["bob", "bob", "bob", "eve", "eve", "eve"] {
        keep(subject, 640).await;
    }
    // More than any one of their leases, but less than either of them.
    let lease = keep("alice", 768).await;
    keep("bob", 640).await;

    until_it_says("the budget to hold", async || gateway.gauge("buffered_bytes").await <= 3 << 20)
        .await;
    let (mut reloaded, _) = gateway.resume(json!({"leaseId": lease})).await;
    assert_eq!(text(&reloaded.finish_turn().await).len(), 768 << 10);
}

#[tokio::test]
async fn the_reply_to_a_resume_says_where_the_replay_ends() {
    let gateway = Setup::new().start().await;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    let lease = client.resumable().await;
    let frames = client.turn(&session, "one two three").await;
    let count = client.frames_read;

    let attached = client.ok("gateway/resume", json!({"leaseId": lease})).await;
    assert_eq!((&attached["received"], &attached["replayEnd"]), (&json!(0), &json!(count)));
    for received in [2, count] {
        let (_, state) = gateway.resume(json!({"leaseId": lease, "received": received})).await;
        assert_eq!((&state["received"], &state["replayEnd"]), (&json!(received), &json!(count)));
    }

    // A reloaded page is sent the turn again, under new counts and without the response.
    let (mut page, state) = gateway.resume(json!({"leaseId": lease})).await;
    let replayed = state["replayEnd"].as_u64().unwrap() - state["received"].as_u64().unwrap();
    assert_eq!((replayed, page.finish_turn().await), (frames.len() as u64, frames));
}
