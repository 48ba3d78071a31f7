//! SIGTERM.

use rustix::process::Signal;

use crate::support::*;

async fn readiness(gateway: &Gateway) -> u16 {
    http().get(gateway.url("/readyz")).send().await.unwrap().status().as_u16()
}

async fn terminate(gateway: &Gateway) {
    process::signal(gateway.pid, Signal::TERM);
    gateway.logged(1, "draining").await;
}

#[tokio::test]
async fn running_turns_finish_with_their_calls_and_resumes_while_new_work_is_refused() {
    let mut gateway = Setup::with_crm().set("server.drain_timeout", "10m").start().await;
    let mut host = gateway.host(json!({})).await;
    let (mut running, session) = gateway.client_in_session(json!({})).await;
    let lease = running.resumable().await;
    running.start_turn(&session, "/call host__lookup").await;
    let routed = host.event("tool_request").await;
    let over_http = HttpLease::create(&gateway.url(""), &gateway.token).await;
    over_http.start_turn(json!({"tools": [read_tool("t")]}), "/call host__t").await;
    let mut stream = over_http.events(None).await;
    stream.until("item/tool_request").await;
    let mut idle = gateway.connect().await;
    assert_eq!(readiness(&gateway).await, 200);

    terminate(&gateway).await;
    assert_eq!(readiness(&gateway).await, 503);
    let (status, problem) = gateway.try_connect("/v1/rpc", &gateway.token).await.err().unwrap();
    assert_eq!((status, &problem["kind"]), (503, &json!("draining")));
    let refused = running.err("turn/start", json!({"sessionId": session, "input": "more"})).await;
    assert_eq!(refused["data"], json!({"kind": "draining", "retryable": true}));
    assert_eq!(idle.closed().await.0, 1012);

    over_http.ok("tool/respond", json!({"requestId": "host-1", "content": "posted"})).await;
    assert_eq!(text(&stream.until("turn/completed").await), "posted");
    assert_eq!(stream.closed().await, 1012);

    // This turn ends while its client is away, and the gateway waits for that client.
    running.hang_up().await;
    while running.next_text().await.is_some() {}
    host.respond(&routed, "routed").await;
    gateway.logged(2, "turn ended").await;
    host.ok("gateway/ping", json!({})).await;
    let (mut resumed, _) = gateway.resume(json!({"leaseId": lease, "received": 1})).await;
    assert_eq!(text(&resumed.finish_turn().await), "routed");
    assert_eq!((resumed.closed().await.0, host.closed().await.0), (1012, 1012));
    drop((resumed, host, idle, running));
    assert!(gateway.exited().await.success());
}

#[tokio::test]
async fn at_the_deadline_turns_are_failed_and_hosts_are_told_first() {
    let mut gateway = Setup::with_crm().set("server.drain_timeout", "2s").start().await;
    let mut host = gateway.host(json!({})).await;
    let (mut client, _) = gateway.client_calling("lookup").await;
    terminate(&gateway).await;
    let completed = client.finish_turn().await.pop().unwrap();
    assert_eq!(completed["params"]["error"], "the gateway is shutting down");
    assert_eq!(host.event("tool_request_cancelled").await["reason"], "interrupted");
    assert_eq!((client.closed().await.0, host.closed().await.0), (1012, 1012));
    assert!(gateway.exited().await.success());
}

#[tokio::test]
async fn neither_a_stalled_socket_nor_a_stubborn_child_holds_up_the_exit() {
    let started = json!({"jsonrpc": "2.0", "id": 1, "result": {"turnId": "T"}});
    let token = item(json!({"type": "token", "text": "x".repeat(1000)}));
    let stubborn = format!(
        r#"trap '' TERM PIPE; {ANSWER_PROBE}; read -r start; sleep 100 & echo $! >"$0/grandchild"
           echo '{started}'; yes '{token}'; sleep 100"#
    );
    // Either the deadline or a second signal ends it. Every other limit is far away.
    for (drain_timeout, signals) in [("1s", 1), ("10m", 2)] {
        let setup =
            Setup::new().set("server.drain_timeout", drain_timeout).set("pool.exit_grace", "10m");
        let setup = setup.set("limits.stall_timeout", "10m").set("server.ping_timeout", "10m");
        let mut gateway = setup.set("pool.warm", "0").script(&stubborn).start().await;
        let mut deaf = gateway.connect().await;
        deaf.start_turn(&json!("S"), "go").await;
        let grandchild = std::fs::read_to_string(gateway.home().join("grandchild")).unwrap();
        let pids = [gateway.child(1).await, grandchild.trim().parse().unwrap()];
        for _ in 0..signals {
            terminate(&gateway).await;
        }
        assert!(gateway.exited().await.success());
        eventually("the children's end", || !pids.into_iter().any(process::is_running)).await;
        assert_eq!(std::fs::read_dir(gateway.data_dir().join("run")).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn a_slow_reader_gets_its_whole_turn_before_the_exit() {
    let mut gateway = Setup::new().set("server.drain_timeout", "10m").start().await;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    let input = format!("{} ", "x".repeat(20_000)).repeat(300);
    client.start_turn(&session, &*input).await;
    gateway.logged(1, "turn ended").await;
    terminate(&gateway).await;
    for _ in 0..300 {
        client.event("token").await;
        tokio::time::sleep(std::time::Duration::from_millis(12)).await;
    }
    client.finish_turn().await;
    assert_eq!(client.closed().await.0, 1012);
    drop(client);
    assert!(gateway.exited().await.success());
}
