//! A real full disk: a small tmpfs over the data folder, in a mount namespace of the gateway's own.

use std::fs;

use crate::support::*;

const ON_A_SMALL_DISK: &str = r#"set -e; umask 077; data=$HOME/.local/share/jangate
    "$0" token --subject alice >/dev/null
    key=$(cat "$data/signing-key.json")
    mount -t tmpfs -o size=2m,mode=700 none "$data"
    echo "$key" >"$data/signing-key.json"
    [ -z "$FULL_FROM_THE_START" ] || { "$0" serve --config jangate.toml >"$data/../address" &
        until [ -s "$data/../address" ]; do sleep 0.05; done; kill $!; wait $!; cat /dev/zero >"$data/filler" || :; }
    exec "$0" serve --config jangate.toml"#;

async fn saved_turn(peer: &mut Peer, thread: &str, input: &str) -> Value {
    let session = peer.ok("session/start", json!({"threadId": thread})).await["sessionId"].take();
    peer.turn(&session, input).await.pop().unwrap()["params"].take()
}

/// A link to so long a path takes a block on tmpfs, as any of the gateway's does on ext4.
pub fn on_a_small_disk() -> Setup {
    let launcher = ["unshare", "-Urm", "sh", "-c", ON_A_SMALL_DISK, binary()];
    let setup = Setup::new().launcher(launcher.map(String::from).into());
    let users = format!("{}/.local/share/jangate/{}", setup.home.path().display(), "u".repeat(128));
    setup.set("server.users_dir", &users)
}

async fn stop(mut gateway: Gateway) {
    assert!(gateway.stop().await.success());
}

#[tokio::test]
#[ignore = "needs `unshare` and the right to make a user namespace"]
async fn the_gateway_starts_on_a_full_disk() {
    let gateway = on_a_small_disk().env("FULL_FROM_THE_START", "1").start().await;
    gateway.logged(1, "cannot note the address").await;
    let run = json!({"input": "hello", "ephemeral": true, "stream": false});
    assert_eq!(gateway.request("POST", "/v1/runs", &gateway.token, run).await.1["result"], "hello");
    stop(gateway).await;
}

#[tokio::test]
#[ignore = "needs `unshare` and the right to make a user namespace"]
async fn a_full_disk_fails_the_turn_that_needed_it_and_nothing_else() {
    let gateway = on_a_small_disk().start().await;
    let mut peer = gateway.connect().await;
    peer.handshake().await;
    for thread in ["kept", "spare"] {
        assert_eq!(saved_turn(&mut peer, thread, "hello").await["stopReason"], "completed");
    }
    let filler =
        |name: &str| format!("/proc/{}/root{}/{name}", gateway.pid, gateway.data_dir().display());
    let fill = |name| assert!(fs::write(filler(name), vec![0; 4 << 20]).is_err());
    fill("filler");

    // More than SQLite's journal could have had, and given back.
    let long = "word".repeat(64 << 10);
    let grown = peer.turn(&json!("kept"), &*long).await.pop().unwrap()["params"].take();
    for failed in [grown, saved_turn(&mut peer, "new", &long).await] {
        assert_eq!(failed["stopReason"], "error");
        assert_eq!(failed["kind"], "not_saved");
        assert_has(&failed["error"], "the turn could not be saved");
        assert_has(&failed["error"], "No space left on device");
    }

    fill("more");
    let mut others = Vec::new();
    for _ in 0..4 {
        let mut other = gateway.connect().await;
        other.handshake().await;
        let session =
            other.ok("session/start", json!({"ephemeral": true})).await["sessionId"].take();
        assert_eq!(text(&other.turn(&session, "still here").await), "still here");
        others.push(other);
    }
    gateway.logged(1, "server.data_dir is full").await;
    assert_eq!(gateway.get(gateway.url("/readyz")).await.0, 200);
    assert_eq!(gateway.me(&gateway.token).await["usage"]["turns"], 8);
    let (status, page) = gateway.request("GET", "/v1/threads", &gateway.token, Value::Null).await;
    assert_eq!((status, page["threads"].as_array().unwrap().len()), (200, 2), "{page}");
    assert_eq!(page["damaged"], json!([]));
    let kept = others[0].ok("thread/read", json!({"threadId": "kept"})).await;
    assert_eq!(kept["messages"].as_array().unwrap().len(), 2);
    others[0].ok("thread/delete", json!({"threadId": "spare"})).await;

    fs::remove_file(filler("filler")).unwrap();
    let resumed = peer.turn(&json!("kept"), "again").await;
    assert_eq!(resumed.last().unwrap()["params"]["stopReason"], "completed");
    let kept = others[0].ok("thread/read", json!({"threadId": "kept"})).await;
    assert_eq!(kept["messages"].as_array().unwrap().last().unwrap()["content"], "again");

    let in_memory = process::environment(gateway.child(5).await)
        .into_iter()
        .find(|it| it.0 == "HOME")
        .unwrap()
        .1;
    assert!(in_memory.starts_with("/dev/shm/"), "{in_memory}");
    drop((peer, others));
    stop(gateway).await;
    assert!(!std::path::Path::new(&in_memory).parent().unwrap().exists());
}
