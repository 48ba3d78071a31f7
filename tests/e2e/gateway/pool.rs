//! Children: starting, dying and being ended.

use std::collections::HashSet;
use std::fs;

use futures_util::StreamExt;
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::process::{children, descriptors, is_running};
use crate::support::*;

fn homes(gateway: &Gateway) -> usize {
    let gateways = fs::read_dir(gateway.data_dir().join("run")).unwrap();
    gateways.map(|folder| fs::read_dir(folder.unwrap().path()).unwrap().count()).sum()
}

#[tokio::test]
async fn a_thousand_connections_leave_only_the_warm_pool() {
    let setup = Setup::new().set("pool.warm", "3").set("limits.leases_per_user", "0");
    let gateway = &setup.start().await;
    gateway.logged(3, "a child is warm").await;
    let baseline = descriptors(gateway.pid);

    let connections = futures_util::stream::iter(0..1000).for_each_concurrent(8, async |n| match n % 5 {
        0 | 1 => {
            let mut client = gateway.connect().await;
            client.handshake().await;
            if n % 5 == 0 { client.hang_up().await } else { client.reset() }
        }
        2 => assert!(gateway.try_connect("/v1/rpc", "bad").await.is_err()),
        3 => gateway.connect_as_browser().await.reset(),
        _ => {
            // Gone between the request and the upgrade.
            let request = format!(
                "GET /v1/rpc HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
                 sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
                 authorization: Bearer {}\r\n\r\n",
                gateway.token
            );
            let mut stream = TcpStream::connect(gateway.address).await.unwrap();
            stream.write_all(request.as_bytes()).await.unwrap();
        }
    });
    connections.await;
    eventually("the baseline", || {
        children(gateway.pid).len() == 3
            && homes(gateway) == 3
            && descriptors(gateway.pid) == baseline
    })
    .await;
    gateway.connect().await.assert_echoes().await;
}

#[tokio::test]
async fn a_child_is_warm_before_its_lease_and_never_serves_another() {
    let gateway = Setup::new().start().await;
    let mut used = HashSet::new();
    for nth in 1..=4 {
        let warm = gateway.logged(nth, "a child is warm").await;
        let mut client = gateway.connect().await;
        let pid = gateway.child(nth).await;
        assert!(warm.ends_with(&format!("pid={pid}")) && used.insert(pid));
        client.hang_up().await;
        eventually("the child's end", || !is_running(pid)).await;
    }
}

#[tokio::test]
async fn a_child_that_ignores_eof_and_sigterm_is_killed_with_its_grandchild() {
    let stubborn = format!(
        r#"trap '' TERM; sleep 100 & echo $! >"$0/$$.grandchild"
           trap 'echo >"$0/$$.terminated"' TERM; {ANSWER_PROBE}; while :; do wait; done"#
    );
    let setup = Setup::new().set("pool.warm", "0").set("pool.exit_grace", "500ms");
    let gateway = setup.script(&stubborn).start().await;
    let mut client = gateway.connect().await;
    let child = gateway.child(1).await;
    let note = |name: &str| gateway.home().join(format!("{child}.{name}"));
    let grandchild = fs::read_to_string(note("grandchild")).unwrap().trim().parse().unwrap();
    assert!(is_running(grandchild));

    client.hang_up().await;
    eventually("both to end", || children(gateway.pid).is_empty() && !is_running(grandchild)).await;
    assert!(note("terminated").exists());
}

#[tokio::test]
async fn an_idle_child_outlives_retired_threads_but_not_a_killed_gateway() {
    let deaf = format!("{ANSWER_PROBE}; trap '' TERM HUP; exec sleep 100");
    let gateway = Setup::new().script(&deaf).start().await;
    let _client = gateway.connect().await;
    gateway.logged(2, "a child is warm").await;
    let pids = children(gateway.pid);
    // Main, two workers, the spawner, the two logs' writers, and the store's writer and two readers.
    eventually("the blocking threads to retire", || process::threads(gateway.pid) == 9).await;
    assert!(pids.len() == 2 && pids.iter().all(|pid| is_running(*pid)));

    process::signal(gateway.pid, Signal::KILL);
    eventually("the children's end", || !pids.iter().any(|pid| is_running(*pid))).await;
    // Their homes hold provider keys, so the next start clears them away.
    let gateway = gateway.restart().await;
    assert_eq!(fs::read_dir(gateway.data_dir().join("run")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_childs_death_answers_everything_and_closes_only_its_lease() {
    let gateway = Setup::new().puppets().start().await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    let (mut bystander, mut other_child) = (gateway.connect().await, gateway.puppet(2).await);
    let id = client.send("slow", json!({})).await;
    child.expect("slow").await;
    child.request_tool("host-1").await;
    drop(child);

    let frames = client.finish_turn().await;
    assert_eq!(tags(&frames), "tool_request response tool_request_cancelled error turn/completed");
    assert_eq!(frames[1]["id"], id);
    assert_eq!(frames[1]["error"]["data"], json!({"kind": "runtime_exited", "retryable": true}));
    let completed = json!({"sessionId": "S", "turnId": "T", "stopReason": "error", "error": "the runtime exited", "kind": "runtime_exited"});
    assert_eq!(frames[4]["params"], completed);
    assert_eq!(client.closed().await, (1011, "the runtime exited".into()));
    other_child.assert_quiet(&mut bystander).await;
}

#[tokio::test]
async fn an_exit_is_seen_though_a_grandchild_holds_the_pipe() {
    let script =
        format!(r#"{ANSWER_PROBE}; read -r request; sleep 100 & echo $! >"$0/grandchild"; exit 3"#);
    let gateway = Setup::new().script(&script).start().await;
    let mut client = gateway.connect().await;
    assert_eq!(kind(&client.err("anything", json!({})).await), (-32010, "runtime_exited"));
    assert_eq!(client.closed().await.0, 1011);
    let grandchild = fs::read_to_string(gateway.home().join("grandchild")).unwrap();
    eventually("the grandchild's end", || !is_running(grandchild.trim().parse().unwrap())).await;
}

#[tokio::test]
async fn a_runtime_that_cannot_start_is_refused_logged_and_retried() {
    let binary = binary();
    let script =
        format!(r#"[ -e "$0/mended" ] && exec '{binary}' agent rpc; echo no licence >&2; exit 7"#);
    let gateway = Setup::new().set("pool.start_timeout", "10m").script(&script).start().await;
    let (status, problem) = gateway.try_connect("/v1/rpc", &gateway.token).await.err().unwrap();
    assert_eq!((status, &problem["kind"]), (503, &json!("runtime_exited")));
    let mut browser = gateway.connect_as_browser().await;
    let error = browser.err("gateway/auth", json!({"token": gateway.token})).await;
    assert_eq!((kind(&error), browser.closed().await.0), ((-32010, "runtime_exited"), 1011));
    assert!(!error.to_string().contains("licence"));
    gateway.logged(1, "no licence").await;

    // The waits double from 100 ms, so clients cannot drive the respawns.
    for _ in 0..50 {
        assert!(gateway.try_connect("/v1/rpc", &gateway.token).await.is_err());
    }
    assert!(gateway.log().matches("did not start").count() < 10);
    fs::write(gateway.home().join("mended"), "").unwrap();
    gateway.logged(1, "a child is warm").await;
    gateway.connect().await.assert_echoes().await;
}

#[tokio::test]
async fn a_child_that_never_answers_is_not_leased() {
    let gateway =
        Setup::new().set("pool.start_timeout", "300ms").script("exec sleep 100").start().await;
    assert_eq!(gateway.try_connect("/v1/rpc", &gateway.token).await.err().unwrap().0, 503);
    gateway.logged(1, "pool.start_timeout").await;
}

#[tokio::test]
async fn a_dead_spare_is_replaced_and_a_flood_on_stderr_blocks_nothing() {
    let binary = binary();
    let script = format!("yes noise | head -n 50000 >&2; exec '{binary}' agent rpc");
    let gateway = Setup::new().script(&script).start().await;
    gateway.logged(1, "a child is warm").await;
    process::signal(children(gateway.pid)[0], Signal::KILL);
    gateway.logged(2, "a child is warm").await;
    gateway.connect().await.assert_echoes().await;
    assert!(gateway.log().matches("noise").count() < 1000);
}

#[tokio::test]
async fn a_full_pool_and_a_spent_quota_refuse_until_a_lease_ends() {
    let setup = Setup::new().set("pool.max", "2").set("pool.wait_timeout", "100ms");
    let gateway = setup.set("limits.leases_per_user", "1").start().await;
    let (mut alice, _bob) = (gateway.connect().await, gateway.connect_as("bob").await);
    let carol = gateway.token_for("carol", &[]).await;
    for (token, expected) in
        [(&gateway.token, (429, "quota_exceeded", 4429)), (&carol, (503, "no_capacity", 1013))]
    {
        let (status, _) = gateway.try_connect("/v1/rpc", token).await.err().unwrap();
        let mut browser = gateway.connect_as_browser().await;
        let error = browser.err("gateway/auth", json!({"token": token})).await;
        assert_eq!((status, kind(&error).1, browser.closed().await.0), expected);
    }
    assert_eq!(children(gateway.pid).len(), 2);
    alice.hang_up().await;
    gateway.logged(3, "a child is warm").await;
    gateway.connect().await.assert_echoes().await;
}

#[tokio::test]
async fn sigterm_closes_leases_and_leaves_no_child_or_home() {
    let mut gateway = Setup::new().start().await;
    let mut client = gateway.connect().await;
    gateway.logged(2, "a child is warm").await;
    let pids = children(gateway.pid);
    process::signal(gateway.pid, Signal::TERM);
    assert_eq!(client.closed().await.0, 1012);
    drop(client);
    assert!(gateway.exited().await.success());
    assert!(!pids.iter().any(|pid| is_running(*pid)));
    assert_eq!(fs::read_dir(gateway.data_dir().join("run")).unwrap().count(), 0);
}
